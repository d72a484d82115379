"""Finds secrets that have no name, by their look."""

import re

from hangscope._report.redact_secrets import SECRET_WORD, Replace, where_a_name_may_be

_AFTER_A_NAME = re.compile(rf"(?:{SECRET_WORD}|login|private|signature|\bpass\b|\btokens\b).*", re.IGNORECASE)
_LETTERS_AND_DIGITS = re.compile(
    r"(?<![\w./-])(?!0x|(?:host|user|url|address|serial)-)"
    r"(?=[\w-]{0,200}[A-Za-z])(?=[\w-]{0,200}\d)[\w-]{8,200}(?![\w/-]|\.\w)"
)
_CANDIDATE = re.compile(r"[A-Za-z0-9+/_-]{16,}={0,2}")
_MANGLED_NAME = re.compile(r"_Z[NLK\d]")
_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+(?:x\d+)+")
_SYLLABLES = re.compile(r"[A-Z]?[a-z]{3,}")
_SHORTEST_RANDOM = 16
_SHORTEST_HEXADECIMAL = 24  # an address has 16 digits


def replace_random_words(text: str, replace: Replace) -> str:
    """It takes checksums and commit ids too, which cannot be told from keys."""
    text = _CANDIDATE.sub(lambda found: replace(found[0]) if _looks_random(found[0]) else found[0], text)
    return where_a_name_may_be(text, lambda passage: _replace_near_a_name(passage, replace))


def _replace_near_a_name(passage: str, replace: Replace) -> str:
    """On a line that speaks of a secret, in whatever words, a far shorter mix of letters and digits is suspect."""
    return _AFTER_A_NAME.sub(lambda rest: _LETTERS_AND_DIGITS.sub(lambda found: replace(found[0]), rest[0]), passage)


def _looks_random(word: str) -> bool:
    if _MANGLED_NAME.search(word):
        return False
    parts = re.split(r"[+/_=-]", _NUMBERS.sub("0", word))
    return any(map(_is_random_run, parts)) or _is_base64("".join(parts))


def _is_random_run(run: str) -> bool:
    if len(run) < _SHORTEST_RANDOM or run.isdecimal() or (run.isalpha() and (run.isupper() or run.islower())):
        return False
    if re.fullmatch(r"[0-9a-f]+|[0-9A-F]+", run):
        return len(run) >= _SHORTEST_HEXADECIMAL
    return _share_of_syllables(run) < 0.5 or len(re.findall(r"\d+", run)) >= 3


def _is_base64(letters: str) -> bool:
    """Its own punctuation may cut it into runs that are too short to judge."""
    rarer_case = min(sum(map(str.isupper, letters)), sum(map(str.islower, letters)))
    return len(letters) >= 20 and rarer_case >= len(letters) / 5 and _share_of_syllables(letters) < 0.4


def _share_of_syllables(text: str) -> float:
    return sum(map(len, _SYLLABLES.findall(text))) / len(text)
