"""Lists the spin loops and counter races in files of compiled code."""
