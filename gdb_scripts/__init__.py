"""Plain cuda-gdb scripts, shipped as hangscope.gdb_scripts."""
