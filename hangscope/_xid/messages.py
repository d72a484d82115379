"""Finds the messages that matter among a log's lines, and mends wrapped ones."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hangscope._xid.devices import Devices
from hangscope._xid.envelopes import Unwrapper, flatten
from hangscope._xid.headings import Headings
from hangscope._xid.mentions import Mentions
from hangscope._xid.message import Message
from hangscope._xid.stamps import has_stamp
from hangscope._xid.system import HINTS, TRACED, find_system_message
from hangscope._xid.traces import Traces

# The kernel cuts a message at about this length.
LONGEST_MESSAGE = 1024
_LONGEST_PREFIX = 200
_MOST_WRAPPED_LINES = 8
_TERMINAL_WIDTHS = (80, 100, 120, 132)

# For lower-case text. Each branch begins with a literal, which makes the search several times faster.
_START = re.compile(
    r"nvrm:(?:\s{0,9}xid\b)?|segfault at |code: (?=<?[0-9a-f]{2}>? |unable|bad)"
    r"|sxid\s?\((?=pci|[0-9a-f]{4}:)|xid\s?\((?=pci|[0-9a-f]{4}:)"
)
_OWNER = re.compile(r"(?:(?:(?<=\] )|(?<=: )|(?<=;)|^)[^\[\];]{1,15}|[^\s\[\];]{1,15})\[\d{1,9}\]: $|nvidia-\w+: $")
_JOINED_STAMP = re.compile(r"(?:[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d \S+ kernel: )?(?:\[[^\[\]]{5,40}\] ?)?$")
_QUOTING = re.compile(r"(?:> ?)+|(?:#|//) ")
_CUT_HEADER = re.compile(r"NVRM:\s*(?:Xi?)?$|(?:NVRM:\s*)?S?Xid[^,]*(?:, ?(?:p|pi|pid|pid=[^,]*))?$", re.IGNORECASE)
# These two match text with no spaces, since a cut may have added or eaten one.
_WHOLE_PAGE_FAULT = re.compile(r"intr\w{8}$|ACCESS_TYPE_\w*(?:READ|WRITE|ATOMIC|PREFETCH)", re.IGNORECASE)
_CUT_BODY = re.compile(
    r",$|\):31,|caused(?:by(?:previous(?:Xid)?)?)?$|actionchanged(?!.{0,50}to0x\w{1,8}\([^()]*\))|segfault(?!.{0,90}error\w)"
    r"|GPUhas(?:fallen(?:off(?:the)?)?)?$",
    re.IGNORECASE,
)
_DRIVER_WORDS = re.compile(r"[\d=@_)]|MMU|fault|engine|type|intr|channel|GPU|bus|Xid|previous", re.IGNORECASE)
_BARE_CODE = re.compile(r"NVRM:\s*Xid:? ?\d+(?![\d,])", re.IGNORECASE)
_CODE_BYTES = re.compile(r"[0-9a-f<> ]+$")
# Markdown, a prompt, JSON, or a field of a kmsg or journal record.
_OTHER_TEXT = re.compile(r"""```|~~~|\.\.\.|---|\$ |[{}"]|[A-Z_]{4,}=""")


class Scanner:
    """Takes lines one at a time. A message comes out when the next line shows that it is whole."""

    def __init__(self) -> None:
        self.lines = 0  # of all files
        self.devices = Devices()
        self.mentions = Mentions()
        self._open: Message | None = None
        self._last_line = ""
        self._indent = self._wrapped = 0
        self._begin(None)

    def _begin(self, file: Path | None) -> None:
        self._file, self._number, self._mid_line = file, 0, False
        self._unwrapper, self._headings, self._traces = Unwrapper(), Headings(), Traces()

    @property
    def holds_message(self) -> bool:
        return self._open is not None

    def scan(self, lines: Iterable[str], file: Path | None = None) -> Iterator[Message]:
        self._begin(file)
        for line in lines:
            yield from self.feed(line)
        yield from self.flush()

    def feed(self, piece: str) -> list[Message]:
        """A piece with no line end is continued by the next one."""
        if not self._mid_line:
            self.lines, self._number = self.lines + 1, self._number + 1
        self._mid_line = not piece.endswith("\n")
        line = self._unwrapper.unwrap(piece.rstrip("\r\n").replace("\0", ""))
        self._headings.feed(line)
        lower = line.lower()
        # Most lines are of no interest, and substrings rule them out far faster than the patterns.
        of_driver = "nvrm" in lower or "xid" in lower or "segfault" in lower or "code: " in lower
        of_system = any(map(lower.__contains__, HINTS))
        if of_driver or ".0:" in line:
            self.devices.learn(line[:LONGEST_MESSAGE])
        if not (of_driver or of_system or self._open or self._traces.is_open):
            return []
        if quoting := _QUOTING.match(line):
            line = line[quoting.end() :]
        line = line.replace("\xa0", " ").replace("**", "")
        # Through ASCII, because lower() can change the length of other text.
        starts = list(_START.finditer(line.encode("ascii", "replace").decode().lower())) if of_driver else []
        if not starts and (of_system or self._traces.is_open) and (message := self._system_message(line, of_system)):
            return [*self.flush(), message]
        return self._driver_messages(line, starts)

    def flush(self) -> list[Message]:
        finished = [self._open] if self._open else []
        self._open = None
        return finished

    def _driver_messages(self, line: str, starts: list[re.Match[str]]) -> list[Message]:
        if self._open and (not starts or self._open.text == "NVRM:") and self._mend(self._open, line):
            return []
        finished = self.flush()
        if starts:
            *whole, self._open = self._split(line, starts)
            finished += whole
            self._last_line, self._indent, self._wrapped = line, _indent(line), 0
        if "xid" in line.lower() and (not starts or _BARE_CODE.match(line, starts[0].start())):
            self.mentions.feed(line[:LONGEST_MESSAGE], self._number, self._file)
        return finished

    def _system_message(self, line: str, is_hinted: bool) -> Message | None:
        line = self._headings.prefix + line[: _LONGEST_PREFIX + LONGEST_MESSAGE]
        found = find_system_message(line) if is_hinted else None
        if found is None:
            return self._traces.feed(self._number, line)
        message = Message(self._number, line[: found.start], flatten(line[found.start :]), self._file, is_system=True)
        if found.kind in TRACED and "module" not in found.details:
            self._traces.open(message, found.pid)
            return None
        return message

    def _split(self, line: str, starts: list[re.Match[str]]) -> list[Message]:
        """A paste may have joined several messages into one line."""
        messages: list[Message] = []
        previous = 0
        for start in starts:
            begin = start.start()
            before = line[max(previous, begin - _LONGEST_PREFIX) : begin]
            if start[0][0] == "s" and (owner := _OWNER.search(before[-40:])):
                begin -= len(owner[0])
                before = before[: -len(owner[0])]
            if messages:
                stamp = _JOINED_STAMP.search(before[-100:])
                before = stamp[0] if stamp else ""
                messages[-1].text = flatten(line[previous : begin - len(before)][:LONGEST_MESSAGE])
            prefix = self._headings.prefix + before if before or not messages else messages[-1].prefix
            messages.append(Message(self._number, prefix, "", self._file))
            previous = begin
        messages[-1].text = flatten(line[previous : previous + LONGEST_MESSAGE])
        return messages

    def _mend(self, message: Message, line: str) -> bool:
        """Adds the line to the message if it is the rest of it."""
        rest = flatten(line[:LONGEST_MESSAGE])
        if self._wrapped >= _MOST_WRAPPED_LINES or _OTHER_TEXT.match(rest) or has_stamp(rest[:60]):
            return False
        packed = message.text.replace(" ", "")
        cut_header = _CUT_HEADER.match(message.text) is not None
        if not rest:
            self._wrapped += 1
            return cut_header or _is_cut_body(packed)
        if not (cut_header or self._continues_body(packed, line, rest)):
            return False
        in_address = cut_header and packed.count("(") > packed.count(")")
        in_number = cut_header and packed[-1].isdigit() and rest[0].isdigit()
        in_word = line[0] != " " and self._last_line[-1] != " " and (self._at_margin or in_address or in_number)
        message.text = f"{message.text}{'' if in_word else ' '}{rest}"[:LONGEST_MESSAGE]
        self._last_line, self._wrapped = line, self._wrapped + 1
        return True

    @property
    def _at_margin(self) -> bool:
        return len(self._last_line) in _TERMINAL_WIDTHS

    def _continues_body(self, packed: str, line: str, rest: str) -> bool:
        if _indent(line) > self._indent or (packed.startswith("Code:") and _CODE_BYTES.match(rest)):
            return True
        if _is_cut_body(packed) and (self._at_margin or _DRIVER_WORDS.search(rest)):
            return True
        may_go_on = not _WHOLE_PAGE_FAULT.search(packed) or line.startswith((".", "_"))
        return self._at_margin and not packed.endswith(".") and may_go_on


def _is_cut_body(packed: str) -> bool:
    return not _WHOLE_PAGE_FAULT.search(packed) and _CUT_BODY.search(packed) is not None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
