"""Kernel-log lines, the Xid catalogue and triage."""
