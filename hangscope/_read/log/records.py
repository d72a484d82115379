"""Finds cuda-gdb's records anywhere in a line, since copies join lines and programs print in front of them."""

import re
from collections.abc import Iterator

from hangscope._snapshot.model import Dim3

INDEX = r"\(\d{1,10}, ?\d{1,10}, ?\d{1,10}\)"
REGISTER = r"U?R\d{1,3}|U?P[0-6]"
_PARTS = {"I": INDEX, "N": r"\d{1,10}", "PC": r"0x[0-9a-f]{16}", "_": r"[ \t]{1,300}"}


def _shape(text: str) -> str:
    """I is an index, N a number, PC an address and _ the gap between columns."""
    return re.sub(r"<(I|N|PC|_)>", lambda found: _PARTS[found[1]], text.replace(" _ ", "<_>"))


# Rows hold indices and addresses themselves, so each is matched as far as its last such column.
ROWS = {
    "thread_range": _shape(r"<I> _ <I> _ <I> _ <I> _ <N> _ <PC>"),
    "thread": _shape(r"<I> _ <I> _ <PC> _ <N> _ <N> _ <N> _ <N>"),
    "block_range": _shape(r"<I> _ <I> _ <N> _ running"),
    "block": _shape(r"<I> _ running _ <N> _ <N>"),
    "warp": _shape(r"\d\d? _ 0x[0-9a-f]{8} _ 0x[0-9a-f]{8} _ <PC> _ <N> _ <I>(?: _ <I>)?"),
    "lane": _shape(r"\d\d? _ (?:active|divergent) _ <PC> _ <I>"),
    "kernel": _shape(r"<N> _ (?:-|<N>) _ <N> _ -?\d{1,19} _ [A-Za-z]{4,12} _ 0x[0-9a-f]{1,80} _ <I> _ <I>"),
    "device": _shape(r"\d\d? _ [0-9a-f:]{5,10}\.\d [^\n]{1,120}? sm_\d{2,3}[af]? _ <N> _ <N> _ 32"),
}
_OTHERS = {
    "prompt": r"\((?:cuda-)?gdb\)",
    "focus": r"\[(?:Switching focus|Current focus set) to CUDA |kernel \d{1,10}, (?:grid|cluster|block) ",
    "cluster": _shape(r"ClusterDim <I>"),
    "host_focus": r"\[Switching to (?:[Tt]hread|process) ",
    "same_focus": r"CUDA focus unchanged",
    "threads_header": _shape(r"BlockIdx _ ThreadIdx"),
    "other_header": _shape(r"BlockIdx _ (?:To BlockIdx|State)|Wp _ Active|Ln _ State|Kernel _ Parent|Dev _ PCI"),
    "of_kernel": r"Kernel \d{1,10}(?=\s{0,300}(?:$|[*(]|Cluster))",
    "of_warp": r"Device \d{1,3} SM \d{1,4}(?: Warp \d{1,3})?",
    "no_kernels": r"No CUDA kernels",
    "function": r"Dump of assembler code|End of assembler dump",
    "addressed": r"0x[0-9a-f]{1,16}(?::(?=\s|$)| <(?!repeats))",
    "register": _shape(rf"(?<![A-Z$,])(?:{REGISTER}) _ (?=0x[0-9a-f]{{1,8}} _ (?!0x)-?\d)|\b(?:error)?pc _ (?=0x)"),
    "value": r"\$\d{1,9} =",
    "frame": r"#\d{1,4} {1,4}(?=[\w<(?])",
    "stopped_at": r"0x[0-9a-f]{16} in ",
    "host_thread": r"Thread \d{1,6} \(",
    "exception": r"CUDA Exception: |The exception was triggered at PC ",
    "banner": r"NVIDIA \(R\) cuda-gdb |CUDA Toolkit (?=\d+\.\d+ release)",
    "target": r"Opening GPU coredump: |Attaching to process |hangscope collect\.gdb begins",
    "resumed": r"Continuing\.$",
}
_ROW = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in ROWS.items())
_OTHER = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _OTHERS.items())
ROW = re.compile(_ROW)
# The lookaheads spare the engine from trying every kind at every character.
RECORD = re.compile(rf"(?=[(\d])(?<!\d)(?:{_ROW})|(?=[(\[$#0A-EKLNOPRTUWehkp])(?:{_OTHER})")
_TRACED = re.compile(r"\s{0,40}\+{1,9}(?=[a-z])")  # how `set trace-commands on` echoes a command


def records(line: str) -> Iterator[tuple[str, str, bool]]:
    """Each record's kind and text, and whether `*` marks it as the focus. Text in front of them is `loose`."""
    if traced := _TRACED.match(line):
        line = f"(cuda-gdb) {line[traced.end() :]}"
    kind, start, starred = "loose", 0, False
    for found in RECORD.finditer(line):
        text = line[start : found.start()].rstrip()
        if found.lastgroup == "stopped_at" and kind == "frame" and text[1:].isdecimal():
            continue
        if shown := text.rstrip("*=> \t"):
            yield kind, shown if kind != "addressed" else text.removesuffix("=>").removesuffix("*>"), starred
        kind, start, starred = found.lastgroup or "", found.start(), text.endswith("*")
    yield kind, line[start:], starred


def indices(text: str) -> list[Dim3]:
    found = re.findall(r"\((\d{1,10}), ?(\d{1,10}), ?(\d{1,10})\)", text)
    return [(int(x), int(y), int(z)) for x, y, z in found]
