"""Findings as text, JSON, HTML and the vendor bundle."""
