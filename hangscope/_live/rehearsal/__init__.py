"""Proves a whole capture on this machine, on a small hang of hangscope's own."""
