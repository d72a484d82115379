"""Explains why a CUDA kernel hangs."""

__version__ = "0.1.0"
