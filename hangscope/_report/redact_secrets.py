"""Finds secrets in text: by the name that they are given, by their issuer's prefix, or by looking random."""

import re
from collections.abc import Callable

SECRET_WORD = (
    r"token(?!s|iz)|secret|pass(?:word|wd|phrase|code)|pwd|cred(?:ential|s?(?![a-z]))|auth(?!ors?\b)|cookie|keys?(?![a-z])"
    r"|licen[cs]e|bearer|jwt|webhook|session[_-]?id|conn(?:ection)?[_-]?str|(?<![a-z])(?:pw|pat|dsn|otp|psk|salt)(?![a-z])"
    r"|(?<![a-z] )(?<!by)pass(?![a-z])|(?<![a-z])(?:sig|signature|pin|pass|access_code)(?==)"
)

_NAME = rf"(?:{SECRET_WORD})[\w.-]{{0,40}}"
_QUOTE = r"""(?:\\{0,7}["']|&quot;)"""
# It ends at the quote that began it, so that JSON within JSON is read at its own depth.
_QUOTED = rf"""[bu]?(?P<quote>{_QUOTE})(?P<quoted>(?:(?!(?P=quote))(?:\\\\|\\["']|.)){{0,4000}})"""
_WORD = r"(?P<bare>\S+)"
_REST_OF_LINE = r"(?P<bare>\S.*)"
_GAP = r"[ \t]{0,80}"
_NEXT_LINE = r"\r?\n[ \t]{1,80}"
_SCHEME = r"(?:(?:basic|bearer|token) )?"
_NAMED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A Kubernetes variable, which has its name in one field and its value in the next.
        rf"{_NAME}{_QUOTE}?,?\s{{1,80}}{_QUOTE}?value{_QUOTE}?:{_GAP}(?:{_QUOTED}|{_REST_OF_LINE})",
        rf"{_NAME}{_QUOTE}?[, ]{_QUOTE}?value{_QUOTE}?[:=]{_QUOTED}",
        rf"{_NAME}{_QUOTE}?{_GAP}[:=]{_GAP}\\?\r?\n{_GAP}{_QUOTED}",
        rf"{_NAME}=\w{{0,40}}[(\[](?P<bare>[^()\[\]\n]{{1,4000}})",  # a list, or a call that makes a credential
        # YAML's text on the lines below a name.
        rf"{_NAME}:{_GAP}(?:[|>][+-]?{_GAP})?{_NEXT_LINE}(?![\w-]+:\s)(?P<bare>\S.*(?:{_NEXT_LINE}(?![\w-]+:\s)\S.*)*)",
        # A header, YAML, an INI file or a table. With no quotes, a value there may hold spaces.
        rf"{_NAME}{_QUOTE}?\]?(?:{_GAP}(?::=|=>|:(?!:))|[ \t]{{1,80}}[=|](?!=)|\t){_GAP}(?:{_QUOTED}|{_REST_OF_LINE})",
        rf"{_NAME}{_QUOTE}?\]?(?:=(?!=)|%3D|\\u003d){_GAP}(?:{_QUOTED}|{_SCHEME}{_WORD})",
        rf"{_NAME}{_QUOTE},\s{{0,80}}{_QUOTED}",  # a list of arguments, or a pair
        rf"{_NAME}{_QUOTE}?>(?P<bare>[^<\n]{{1,4000}})</",
        rf"(?<![\w-])--?[\w.-]{{0,40}}?{_NAME} +(?!-)(?:{_QUOTED}|{_WORD})",
        # Prose and netrc: only what is not itself a word.
        rf"{_NAME}(?: (?:is|was|set to))? +(?:{_QUOTED}|(?=[a-z]{{0,80}}[\d!#$%&*+@_])(?P<bare>\S{{6,}}))",
        r"\bbearer +(?P<bare>[\w.~+/=-]+)|\bbasic +(?=[a-z]{0,80}[\d+=])(?P<quoted>[a-z\d+/=]{8,})",
        rf"\b(?:login|sshpass|mysql\w*|redis-cli|curl|wget)\b.{{0,200}}? (?:-p ?|-a |(?:-u|--user) \S{{1,80}}?:)"
        rf"(?:{_QUOTED}|{_WORD})",
        rf"\bidentified by +{_QUOTED}",
        r"(?<![\w.+/-])[\w.+-]{1,64}:(?!//)(?P<bare>[^\s:@]{1,200})@[a-z\d]",
    )
]
# Each pattern with a name needs one of these, which rule a passage out far faster.
_HINTS = (
    "token", "secret", "pass", "pw", "cred", "auth", "cookie", "key", "licen", "bearer", "jwt", "webhook", "session",
    "conn", "pat", "dsn", "otp", "psk", "salt", "sig", "pin", "basic", "login", "mysql", "redis-cli", "curl",
    "wget", "@", "access_code", "identified", "private",
)  # fmt: skip
_PASSAGE = re.compile(r""".+(?:\n(?:[ \t"']|value).*)*""")  # a line, with those that may continue it
_ISSUED = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:(?:(?!-----BEGIN)[\s\S]){0,20000}?-----END [A-Z ]{1,40}-----"
    r"|[\w\s+/=:,\\-]*)"
    r"|(?:hf_|gh[pousr]_|npm_|[rs]k_(?:live|test)_)[A-Za-z0-9]{16}[\w-]*|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}(?:\.[\w-]*){0,2}"
    r"|(?:github_pat_|glpat-|xox[a-z]-|nvapi-|pypi-Ag|AIza|ya29\.|hvs\.|dckr_pat_|wandb_v1_|(?<![A-Za-z0-9])sk-)[\w-]{16,}"
)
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

Replace = Callable[[str], str]


def replace_known_forms(text: str, replace: Replace) -> str:
    text = _ISSUED.sub(lambda found: replace(found[0]), text)
    return _PASSAGE.sub(lambda found: _replace_named(found[0], replace), text)


def _replace_named(passage: str, replace: Replace) -> str:
    def replace_value(found: re.Match[str]) -> str:
        group = "quoted" if found.groupdict().get("quoted") is not None else "bare"
        start, end = found.span(group)
        value = replace(found[group]) if found[group] else ""
        return f"{found.string[found.start() : start]}{value}{found.string[end : found.end()]}"

    lower = passage.lower()
    if any(map(lower.__contains__, _HINTS)):
        for pattern in _NAMED:
            passage = pattern.sub(replace_value, passage)
    return passage


def replace_random_words(text: str, replace: Replace) -> str:
    """It takes checksums and commit ids too, which cannot be told from keys."""
    text = _CANDIDATE.sub(lambda found: replace(found[0]) if _looks_random(found[0]) else found[0], text)
    return _PASSAGE.sub(lambda found: _replace_near_a_name(found[0], replace), text)


def _replace_near_a_name(passage: str, replace: Replace) -> str:
    """On a line that speaks of a secret, in whatever words, a far shorter mix of letters and digits is suspect."""
    lower = passage.lower()
    if not any(map(lower.__contains__, _HINTS)):
        return passage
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
