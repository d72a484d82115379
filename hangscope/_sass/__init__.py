"""GPU machine code: its meaning, control flow and waits. Knows no Snapshot."""
