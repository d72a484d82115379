"""From a Snapshot to findings. Nothing here knows where the Snapshot came from."""
