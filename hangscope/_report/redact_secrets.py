"""Finds secrets in text: by the name that they are given, or by their issuer's prefix."""

import re
from collections.abc import Callable

SECRET_WORD = (
    r"token(?!s|iz)|secret|pass(?:word|wd|phrase|code)|pwd|cred(?:ential|s?(?![a-z]))|auth(?!ors?\b)|cookie|keys?(?![a-z])"
    r"|licen[cs]e|bearer|jwt|webhook|session[_-]?id|conn(?:ection)?[_-]?str|(?<![a-z])(?:pw|pat|dsn|otp|psk|salt)(?![a-z])"
    r"|(?<![a-z] )(?<!by)pass(?![a-z])|(?<![a-z])(?:sig|signature|pin|pass|access_code)(?==)|(?<=--)pin(?![\w-])"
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
# In each, the group `quoted` or `bare` is the secret.
_NAMED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A Kubernetes variable, which has its name in one field and its value in the next.
        rf"{_NAME}{_QUOTE}?,?\s{{1,80}}{_QUOTE}?value{_QUOTE}?:{_GAP}(?:{_QUOTED}|{_REST_OF_LINE})",
        rf"{_NAME}{_QUOTE}?[, ]{_QUOTE}?value{_QUOTE}?[:=]{_QUOTED}",
        rf"{_NAME}{_QUOTE}?{_GAP}[:=]{_GAP}\\?\r?\n{_GAP}{_QUOTED}",  # on the next line
        rf"{_NAME}=\w{{0,40}}[(\[](?P<bare>[^()\[\]\n]{{1,4000}})",  # a list, or a call that makes a credential
        # YAML's text on the lines below a name.
        rf"{_NAME}:{_GAP}(?:[|>][+-]?{_GAP})?{_NEXT_LINE}(?![\w-]+:\s)(?P<bare>\S.*(?:{_NEXT_LINE}(?![\w-]+:\s)\S.*)*)",
        # A header, YAML, an INI file or a table. With no quotes, a value there may hold spaces.
        rf"{_NAME}{_QUOTE}?\]?(?:{_GAP}(?::=|=>|:(?!:))|[ \t]{{1,80}}[=|](?!=)|\t){_GAP}(?:{_QUOTED}|{_REST_OF_LINE})",
        rf"{_NAME}{_QUOTE}?\]?(?:=(?!=)|%3D|\\u003d){_GAP}(?:{_QUOTED}|{_SCHEME}{_WORD})",  # NAME=value
        rf"{_NAME}{_QUOTE},\s{{0,80}}{_QUOTED}",  # a list of arguments, or a pair
        rf"{_NAME}{_QUOTE}?>(?P<bare>[^<\n]{{1,4000}})</",  # XML
        rf"(?<![\w-])--?[\w.-]{{0,40}}?{_NAME} +(?!-)(?:{_QUOTED}|{_WORD})",  # an option
        # Prose and netrc: only what is not itself a word.
        rf"{_NAME}(?: (?:is|was|set to))? +(?:{_QUOTED}|(?=[a-z]{{0,80}}[\d!#$%&*+@_])(?P<bare>\S{{6,}}))",
        r"\bbearer +(?P<bare>[\w.~+/=-]+)|\bbasic +(?=[a-z]{0,80}[\d+=])(?P<quoted>[a-z\d+/=]{8,})",
        # Programs whose one-letter options take a password.
        rf"\b(?:login|sshpass|mysql\w*|redis-cli|curl|wget)\b.{{0,200}}? (?:-p ?|-a |(?:-u|--user) \S{{1,80}}?:)"
        rf"(?:{_QUOTED}|{_WORD})",
        rf"\b(?:echo|printf) +(?:-n +)?(?:{_QUOTED}|{_WORD})(?=.{{0,200}}(?:-stdin|--with-token)\b)",
        rf"\bidentified by +{_QUOTED}",  # SQL
        r"(?<![\w.+/-])[\w.+-]{1,64}:(?!//)(?P<bare>[^\s:@]{1,200})@[a-z\d]",  # user:password@host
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

Replace = Callable[[str], str]


def replace_known_forms(text: str, replace: Replace) -> str:
    text = _ISSUED.sub(lambda found: replace(found[0]), text)
    return where_a_name_may_be(text, lambda passage: _replace_named(passage, replace))


def where_a_name_may_be(text: str, change: Replace) -> str:
    def change_if_hinted(passage: re.Match[str]) -> str:
        return change(passage[0]) if any(map(passage[0].lower().__contains__, _HINTS)) else passage[0]

    return _PASSAGE.sub(change_if_hinted, text)


def _replace_named(passage: str, replace: Replace) -> str:
    def replace_value(found: re.Match[str]) -> str:
        group = "quoted" if found.groupdict().get("quoted") is not None else "bare"
        start, end = found.span(group)
        value = replace(found[group]) if found[group] else ""
        return f"{found.string[found.start() : start]}{value}{found.string[end : found.end()]}"

    for pattern in _NAMED:
        passage = pattern.sub(replace_value, passage)
    return passage
