"""Sources of a Snapshot: live processes, GPU cores and cuda-gdb logs."""
