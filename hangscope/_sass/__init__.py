"""GPU machine code: its meaning, control flow and waits. Knows no Snapshot.

The matcher's steps: `listing` parses the code, `flow` finds its loops, `screen` passes over kernels that cannot spin,
`program` runs the rest on symbols, `spin` recognises the waits, `race` relates writes to them, and `describe` shows
the result.
"""
