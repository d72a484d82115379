"""Compares captures and ranks: what moved in each process, and which rank holds up the job."""
