"""Replaces names, addresses and secrets in text. One value always gets the same stand-in."""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from hangscope._report.redact_hosts import named_hosts, replace_domain_names
from hangscope._report.redact_random import replace_random_words
from hangscope._report.redact_secrets import replace_known_forms
from hangscope._report.redact_variables import is_harmless

WITHHELD = "<withheld>"

_ALONE = r"(?<![A-Za-z0-9])(?:{})(?![A-Za-z0-9])"
_PATH_CHARACTER = r"""[^\s:;,"'()<>\[\]]"""
_HOME = re.compile(rf"(?:/(?:home\d{{0,2}}|homes|[Uu]sers)/([\w.@-]+)|(?<![\w.])/root(?![\w.-]))({_PATH_CHARACTER}*)")
# Below these, a path is a package's own, and tells a library's frames from the user's.
_PACKAGE_FOLDER = re.compile(r"/(?:site|dist)-packages/.*|/lib/python\d[\d.t]*/(?!(?:site|dist)-packages/).*")
# A terminal's colours, also as JSON, Python and syslog spell them. They would hide where a word begins.
_COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|[\\#]033|\^\[)\[[0-9;]{0,20}[mK]")
_VARIABLE = re.compile(r"""(?<![\w-])([A-Z][A-Z\d]{0,40}_[A-Z\d_]{1,80})=("[^"\n]*"|'[^'\n]*'|\S*)""")
_URL = re.compile(r"""(?<=[a-z0-9]://)[^\s"'>/](?:<withheld>|[^\s"'>])*""")
_LOGIN = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@(?!@|plt\b|GLIBC|CXXABI|libc|srel\b)[A-Za-z][\w.-]*")
_UUID = re.compile(r"(?i)(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SERIAL = re.compile(
    r"(?i)(serial[ _]?(?:number|no\.?)(?:[ \t]{0,80}[:=]|\s+is)\s{0,80})(?!N/A|serial-)([A-Z0-9][\w-]*)"
)
_IPV4 = re.compile(r"(?<!\d)(?<!\d\.)(?:\d{1,3}\.){3}\d{1,3}(?!\.?\d)")
# It must begin with a whole group or with "::", which no C++ name such as c10::add does.
_IPV6 = re.compile(r"(?i)(?<!\w)(?:[0-9a-f]{4}(?::[0-9a-f]{0,4}){2,7}|(?<![:>)])::[0-9a-f:]{1,37})(?!\w)")
_MAC = re.compile(r"(?i)(?<![\w:])[0-9a-f]{2}(?::[0-9a-f]{2}){5,19}(?![\w:])")
_SHORTEST_SECRET = 6
_COULD_RECUR = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s/<]\S{7,199}")
_MOST_LEARNT_SECRETS = 200


class Redactor:
    """Learn every name first: one that a later capture gives away may be in an earlier one's text."""

    def __init__(self) -> None:
        self.versions: set[str] = set()  # 10.6.0.26 is TensorRT's version, not an address
        self._stand_ins: dict[str, dict[str, str]] = {}
        self._kinds: dict[str, str] = {}
        self._spellings: set[str] = set()
        self._possible_secrets: set[str] = set()
        self._learnt: re.Pattern[str] | None = None

    @property
    def removed(self) -> Counter[str]:
        """How many different values of each kind were replaced."""
        return Counter({kind: len(values) for kind, values in self._stand_ins.items()})

    def learn(self, kind: str, value: object) -> None:
        if not isinstance(value, str) or not re.search(r"\w", value) or re.fullmatch(rf"{kind}-\d+", value):
            return
        if kind in ("secret", "serial") and len(value) < _SHORTEST_SECRET:
            return
        if kind in ("host", "user") and value.isdecimal():  # it would take pids and codes with it
            return
        self._kinds.setdefault(value.lower(), kind)
        self._spellings.add(value)
        self._learnt = None
        if kind == "host" and not _IPV4.fullmatch(value):
            name, _, domain = value.partition(".")
            for part in (part for part in (name, domain if "." in domain else "") if part and not part.isdecimal()):
                self._kinds.setdefault(part.lower(), kind)

    def learn_from(self, text: str) -> None:
        for home in _HOME.finditer(text):
            self.learn("user", home[1])
        for host in named_hosts(text):
            self.learn("host", host)
        for serial in _SERIAL.finditer(text):
            self.learn("serial", serial[2])

    def learn_possible_secret(self, value: str) -> None:
        """It is then removed wherever else it stands, unless it could as well be a word or a number."""
        if len(self._possible_secrets) < _MOST_LEARNT_SECRETS and _COULD_RECUR.fullmatch(value):
            self._possible_secrets.add(value)
            self.learn("secret", value)

    def stand_in(self, kind: str, value: str) -> str:
        known = self._stand_ins.setdefault(kind, {})
        number = len(known) + 1
        # A UUID keeps its shape, so that the kernel log still ties it to its GPU.
        name = f"00000000-0000-0000-0000-{number:012}" if kind == "uuid" else f"{kind}-{number}"
        return known.setdefault(value.lower(), WITHHELD if kind in ("secret", "value") else name)

    def host(self, name: str) -> str:
        """As it would be replaced in text, since a process is known by its host across a job's files."""
        is_address = _IPV4.fullmatch(name) or _IPV6.fullmatch(name)
        return self._without_names(name) if is_address else self.stand_in("host", name)

    def free_text(self, text: str) -> str:
        """For what a program or a person wrote, which may hold any variable, and secrets with no name."""
        text = _VARIABLE.sub(self._variable, _COLOUR.sub("", text))
        text = replace_known_forms(text, self._learnt_secret)
        return replace_random_words(self._without_names(text), self._secret)

    def text(self, text: str) -> str:
        return self._without_names(replace_known_forms(text, self._secret))

    def _secret(self, value: str) -> str:
        return value if value == WITHHELD else self.stand_in("secret", value)

    def _learnt_secret(self, value: str) -> str:
        self.learn_possible_secret(value)
        return self._secret(value)

    def _variable(self, found: re.Match[str]) -> str:
        value = found[2].strip("\"'")
        if is_harmless(found[1], value.rstrip(",;")):
            return found[0]
        self.learn_possible_secret(value)
        return f"{found[1]}={self.stand_in('value', value)}"

    def _without_names(self, text: str) -> str:
        steps: list[tuple[re.Pattern[str], Callable[[re.Match[str]], str]]] = [
            (_URL, lambda found: self.stand_in("url", found[0])),
            (_HOME, self._home),
            (_LOGIN, lambda found: self.stand_in("user", found[0])),
            (_UUID, lambda found: self.stand_in("uuid", found[0])),
            (_SERIAL, lambda found: found[1] + self.stand_in("serial", found[2])),
            (_MAC, lambda found: self.stand_in("address", found[0])),
            (_IPV4, self._address),
            (_IPV6, self._address),
        ]
        for pattern, replacement in steps:
            text = pattern.sub(replacement, text)
        text = replace_domain_names(text, lambda name: self.stand_in("host", name))
        return self._learnt_pattern().sub(self._name, text) if self._kinds else text

    def _learnt_pattern(self) -> re.Pattern[str]:
        if not self._learnt:
            names = "|".join(map(re.escape, sorted(self._kinds, key=len, reverse=True)))
            # A user called "user" must not be found again in the stand-in user-1.
            self._learnt = re.compile(_ALONE.format(rf"(?:host|user|serial|address|url)-\d+|{names}"), re.IGNORECASE)
        return self._learnt

    def _name(self, found: re.Match[str]) -> str:
        kind = self._kinds.get(found[0].lower())
        # Only a host's name is the same in any case: the user ada is not in "RTX 5000 Ada".
        is_other_word = kind == "user" and found[0] not in self._spellings
        return found[0] if not kind or is_other_word else self.stand_in(kind, found[0])

    def _home(self, found: re.Match[str]) -> str:
        self.stand_in("home", found[0])
        if package := _PACKAGE_FOLDER.search(found[2]):
            return f"~/...{package[0]}"
        folders, _, name = found[2].rpartition("/")
        return f"~{'/...' if folders else ''}{'/' if found[2] else ''}{name}"

    def _address(self, found: re.Match[str]) -> str:
        is_version = found[0] in self.versions or found.string.endswith(".so.", 0, found.start())
        with suppress(ValueError):
            if not is_version and re.search(r"\d", found[0]):
                return self.stand_in("address", str(ipaddress.ip_address(found[0])))
        return found[0]
