"""Stages GPU cores of real library code. See README.md."""
