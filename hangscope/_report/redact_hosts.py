"""Finds hosts' names in text: by where they stand, or by their domain."""

import re
from collections.abc import Callable, Iterator

_NAME = r"([A-Za-z][\w.-]{0,99})"
_BEFORE_A_PEER = r"\b(?:peer|to|from|on|at|with|via|addr|address|host|server) "
_NAMED = re.compile(
    "|".join(
        (
            rf":\d\d:\d\d\S{{0,16}} {_NAME} (?:kernel|[\w.-]{{1,40}}\[\d+\]): ",  # syslog
            r"Linux (?!version)(\S{1,99}) \d+\.\d+\.\d",  # uname -a
            rf"(?<![\w.-]){_NAME}:\d{{1,9}}:\d{{1,9}} \[\d+\] ",  # the start of NCCL's lines
            rf'(?:"host": ?"|process \d{{1,9}} on node |\bhost {{2,9}}: ){_NAME}(?![\w:])',  # RAS, and torchrun
            rf"\[{_NAME}\]:\d{{4,5}}\b|connect to \({_NAME}, \d{{2,5}}\)",  # PyTorch's sockets
            rf"\bhost='{_NAME}', port=",  # urllib3
            # NCCL's sockets. Only the word before one tells it from a C++ template.
            rf"{_BEFORE_A_PEER}{_NAME}<\d{{1,5}}>(?![(:]\S)",
            rf"(?:[Cc]onnect(?:ed|ing|ion)? (?:to|from)|[Ll]istening on|\bpeer|\bserver(?: at)?) {_NAME}:\d{{4,5}}\b",
        )
    )
)
_SURE_ENDINGS = "com|org|edu|gov|mil|localdomain"
# These also end the names of Python's modules and attributes.
_OTHER_ENDINGS = "net|io|ai|cloud|local|internal|lan|corp|svc|cluster|au|ca|ch|cn|de|eu|fi|fr|it|jp|kr|nl|se|sg|uk|us"
_DOTTED = re.compile(
    rf"(?<![\w.-])(?:[a-z\d][a-z\d-]{{0,62}}\.){{1,12}}(?:({_SURE_ENDINGS})|{_OTHER_ENDINGS})(?![\w(-]|\.\w)",
    re.IGNORECASE,
)


def named_hosts(text: str) -> Iterator[str]:
    """Those whose first label can be taken for the host wherever it stands."""
    for found in _NAMED.finditer(text):
        yield found[found.lastindex or 0]
    for found in filter(_is_host, _DOTTED.finditer(text)):
        if re.search(r"\d", found[0].partition(".")[0]):
            yield found[0]


def replace_domain_names(text: str, replace: Callable[[str], str]) -> str:
    return _DOTTED.sub(lambda found: replace(found[0]) if _is_host(found) else found[0], text)


def _is_host(found: re.Match[str]) -> bool:
    """Neither nvidia.com nor self.model.net is one."""
    return bool(re.search(r"[\d-]", found[0]) or (found[1] and found[0].count(".") > 1))
