"""Runs real SASS on the CPU, so that a staged core holds registers and memory that agree with its code."""
