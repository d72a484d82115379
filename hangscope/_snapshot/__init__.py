"""The captured state of a process and its GPUs, and its file format."""
