"""Keeps text from a dump, a log or a user inert."""

import re

# C0 and C1 controls, line separators, bidirectional overrides and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object) -> str:
    """One line that a terminal shows and does not obey."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))
