"""Runs the captured threads on from where they stand, on a private copy of their memory."""
