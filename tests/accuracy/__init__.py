"""Scores the diagnosis on the staged cases, for its cause and for its certainty."""
