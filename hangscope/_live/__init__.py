"""Running processes to Snapshots: cuda-gdb, the dump pipe, and the evidence around them."""
