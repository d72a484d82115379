"""The headings under which clush, dshbak, Ansible, pssh and tail put each node's lines."""

import re

_RULE = re.compile(r"-{15,16}$")
_BETWEEN_RULES = re.compile(r"([\w.,\[\]-]{1,100})(?: \(\d+\))?$")
_HEADING = re.compile(
    r"(\S{1,100}) \| (?:CHANGED|SUCCESS) \| rc=|==> (\S{1,100}) <==$|\[\d+\] [\d:]{8} \[SUCCESS\] (\S{1,100})$"
)


class Headings:
    def __init__(self) -> None:
        self.prefix = ""  # for each message under the heading, in the form that `read_host` knows
        self._after_rule = False
        self._candidate: str | None = None

    def feed(self, line: str) -> None:
        if self._after_rule or self._candidate or line.startswith("-"):
            is_rule = _RULE.match(line) is not None
            if is_rule and self._candidate:
                self.prefix, is_rule = f"(on {self._candidate}) ", False
            name = _BETWEEN_RULES.match(line) if self._after_rule else None
            self._after_rule, self._candidate = is_rule, name[1] if name else None
        if ("=" in line or "SUCCESS" in line) and (found := _HEADING.match(line)):
            self.prefix = f"(on {found[found.lastindex or 0]}) "
