"""Reads one file from top to bottom, keeping track of the focus and of the command that is being answered."""

import hashlib
import re
from collections.abc import Callable
from typing import BinaryIO

from hangscope._read.log import reads, values
from hangscope._read.log.frames import Frame, parse_frame
from hangscope._read.log.lines import Allowance, batches, clean_lines
from hangscope._read.log.records import INDEX, ROWS, indices, records
from hangscope._read.log.sitting import Focus, Read, Sitting, Stop
from hangscope._read.log.tables import Tables
from hangscope._read.log.unwrap import unwrapped
from hangscope._snapshot.model import HostThread

_LONGEST_COMMAND = 2000
_BYTES_PER_RECORD = 64  # what a long value costs of the allowance
_ELEMENTS_PER_RECORD = 8
_MAX_FRAMES = 256
_RESUMES = re.compile(r"c|cont|continue|fg|s|step|si|stepi|n|next|ni|nexti|fin|finish|u|until|advance|jump|signal")
_RUNS = re.compile(r"r|run|start|starti")
_READ_COMMAND = re.compile(r"(x|p|print|inspect|output|call)(?![\w-])\s*(?:/\s*(\d{0,9})([a-z]*))?\s*(?:-.*?--\s)?(.*)")
_ADDRESSED = re.compile(r"0x([0-9a-f]{1,16})(?: <(.{0,8192}?)(?:\+(\d{1,9}))?>)?(:(?!:)|\s*$)")
_COORDINATE = re.compile(rf"(kernel|grid|cluster dim|block|thread|device|sm|warp) ?(-?\d{{1,19}}|{INDEX})")
_HOST_THREAD = re.compile(r'Thread (\d+) \((?:.{0,60}?(?:LWP|process) (\d{1,9})\)?)?(?: "([^"]{0,64})")?')
_KERNEL_LOG = re.compile(r"NVRM: |^\[ {0,9}\d{1,9}\.\d{6}\] | kernel: ", re.MULTILINE)
_NO_FRAME = re.compile(r"__global__|(?:Launch|Termination) of CUDA Kernel")  # source, or news of any kernel
_XYZ = re.compile(r"x = (\d+), y = (\d+), z = (\d+)")
_NO_FOCUS = Focus()


class Reader:
    sitting: Sitting
    _tables: Tables

    def __init__(self, file: BinaryIO, allowance: Allowance) -> None:
        self.looks_like_kernel_log = False
        self._allowance = allowance
        self._earlier: Sitting | None = None
        self._begin(Sitting())
        digest = hashlib.sha256()
        for batch in batches(file, allowance):
            digest.update(batch.encode())
            self.looks_like_kernel_log |= bool(_KERNEL_LOG.search(batch, 0, 2**16))
            self._read(clean_lines(batch))
        self.digest = digest.digest()
        self._end_backtrace()
        if self._earlier and not self.sitting.shows_something:
            self.sitting = self._earlier
        elif self._earlier:
            self._warn("The log holds several captures, one after another. Only the last was read.")

    def _begin(self, sitting: Sitting) -> None:
        self.sitting = sitting
        self._tables = Tables(sitting)
        self._focus = _NO_FOCUS
        self._focus_before_switch: Focus | None = None  # while a switch is unanswered
        self._in_outer_frame = False
        self._printing: tuple[str, str] | None = None  # an expression and its format letters
        self._examination: reads.Examination | None = None
        self._history: dict[str, int] = {}
        self._frames: list[Frame] = []
        self._host_thread: HostThread | None = None
        self._on_host = False
        self._opened_at: Focus | None = None  # some versions name a core's exception after its focus, not before
        self._exception: tuple[str, int | None] | None = None

    @property
    def _stop(self) -> Stop:
        return self.sitting.stops[-1]

    @property
    def _registers_are_the_threads(self) -> bool:
        return not (self._in_outer_frame or self._on_host or self._focus_before_switch is not None)

    def _warn(self, text: str) -> None:
        self.sitting.warnings[text] = None

    def _read(self, lines: list[str]) -> None:
        room = max(self._allowance.records, 0)
        self._allowance.records -= len(lines)
        for line in unwrapped(lines[:room]):
            for number, (kind, text, starred) in enumerate(records(line)):
                self._allowance.records -= number > 0
                if self._allowance.records < -len(lines):
                    return
                if kind in ROWS:
                    self._row(kind, text, starred)
                elif handler := _HANDLERS.get(kind):
                    handler(self, text)

    def _row(self, kind: str, text: str, starred: bool) -> None:
        marked = self._tables.row(kind, text)
        agrees = all(None in (old, new) or old == new for old, new in zip(self._focus, marked, strict=True))
        if starred and marked != _NO_FOCUS:
            kernel, block, thread = marked
            if agrees:
                known = self._focus
                kernel = known.kernel if kernel is None else kernel
                block, thread = block or known.block, thread or known.thread
            self._set_focus(Focus(kernel, block, thread))

    def _set_focus(self, focus: Focus) -> None:
        self._focus, self._focus_before_switch, self._on_host = focus, None, False
        self._stop.visited[focus] = None

    def _on_prompt(self, text: str) -> None:
        command = text.partition(")")[2][:_LONGEST_COMMAND].strip().lstrip("+")
        words = command.split()
        self._end_backtrace()
        self._exception = self._opened_at = None
        if not words:
            if self._examination:
                self._examination.repeat()
            return
        if words == ["bt"] and self._host_thread and not self._host_thread.frames:
            return  # the trace of `thread apply all bt`
        self._tables.command(words)
        self._printing = self._examination = self._host_thread = self.sitting.code.heading = None
        if found := _READ_COMMAND.match(command):
            self._begin_read(*found.groups(""))
        else:
            self._on_movement(command, words)

    def _begin_read(self, verb: str, count: str, letters: str, expression: str) -> None:
        if verb == "x":
            self._examination = reads.Examination(expression, int(count or 1), letters)
        else:
            self._printing = expression, letters

    def _on_movement(self, command: str, words: list[str]) -> None:
        """A command that may change the focus, the frame or the moment."""
        if words[0] == "cuda" and re.search(r"[\d$]", command):
            if self._focus_before_switch is None:
                self._focus_before_switch = self._focus
            self._focus = _NO_FOCUS
        elif words[0] in ("up", "down", "frame", "f") and (words[1:] or words[0] in ("up", "down")):
            self._in_outer_frame = words[1:] != ["0"] if words[1:2] != ["apply"] else self._in_outer_frame
        elif _RESUMES.fullmatch(words[0]):
            self._on_resumed("")
        elif _RUNS.fullmatch(words[0]):
            self._new_sitting(None)

    def _on_resumed(self, _: str) -> None:
        if self._stop.visited or self._stop.has_tables or self._stop.has_values:
            self.sitting.stops.append(Stop())
        self._in_outer_frame = False

    def _on_target(self, text: str) -> None:
        """A later look at the same process adds to the capture. Another process, or the script, starts a new one."""
        target = None if text.startswith("hangscope") else text[:4096].split()[-1]
        if target is None:
            if any(stop.threads for stop in self.sitting.stops):
                self._new_sitting(self.sitting.target)
        elif self.sitting.target in (None, target):
            self.sitting.target, self._focus = target, _NO_FOCUS
        else:
            self._new_sitting(target)

    def _new_sitting(self, target: str | None) -> None:
        self._end_backtrace()
        if self.sitting.shows_something:
            self._earlier = self.sitting
        self._begin(Sitting(target, self.sitting.version))

    def _on_focus(self, text: str) -> None:
        self._end_backtrace()
        found = dict(_COORDINATE.findall(text[:400]))
        numbers = {name: int(value) for name, value in found.items() if value[0] != "("}
        at = {name: indices(value)[0] for name, value in found.items() if value[0] == "("}
        focus = Focus(numbers.get("kernel"), at.get("block"), at.get("thread"))
        self._set_focus(focus)
        self._in_outer_frame, self._host_thread = False, None
        launch = self.sitting.launch(focus.kernel)
        launch.grid_id, launch.device = numbers.get("grid", launch.grid_id), numbers.get("device", launch.device)
        launch.cluster = at.get("cluster dim", launch.cluster)
        self._opened_at = focus if text.startswith("[Current") else None
        if {"device", "sm", "warp"} <= set(numbers):
            self._stop.owners[numbers["device"], numbers["sm"], numbers["warp"]] = focus
        if self._exception:
            self._stop.exceptions[focus], self._exception = self._exception, None

    def _on_same_focus(self, _: str) -> None:
        if self._focus_before_switch is not None:
            self._focus, self._focus_before_switch = self._focus_before_switch, None

    def _on_host_focus(self, _: str) -> None:
        self._end_backtrace()
        self._on_host = True

    def _on_exception(self, text: str) -> None:
        if found := re.match(r"CUDA Exception: ([A-Z][A-Za-z -]{3,60})", text):
            self._exception = found[1].partition(" The ")[0].strip(), None
        elif self._exception and (found := re.search(r"PC 0x([0-9a-f]{1,16})", text)):
            self._exception = self._exception[0], int(found[1], 16)
        if self._exception and self._opened_at:
            self._stop.exceptions[self._opened_at] = self._exception

    def _on_cluster(self, text: str) -> None:
        self.sitting.launch(self._tables.kernel).cluster = indices(text)[0]

    def _on_function(self, text: str) -> None:
        found = re.match(r"Dump of assembler code for function (.{1,8192}):", text)
        self.sitting.code.heading = found[1] if found else None

    def _on_addressed(self, text: str) -> None:
        found = _ADDRESSED.match(text)
        if not found:
            return
        address, name, offset, body = int(found[1], 16), found[2], int(found[3] or 0), text[found.end() :].strip()
        if not found[4].startswith(":"):
            self.sitting.code.note_symbol(address, name or "", offset)
        elif not re.match(r"-?\d", body):
            self.sitting.code.add(address, name, offset, body)
        else:
            self._keep(self._examination.row(self._focus, address, body[:1000]) if self._examination else None)

    def _keep(self, read: Read | None) -> None:
        if read and 0 <= read.address <= 2**64 - len(read.data) and self._focus_before_switch is None:
            self._stop.reads.append(read)
            self._allowance.records -= len(read.data) // _BYTES_PER_RECORD
        else:
            self._warn(
                "Some printed values were not used: the log does not show which GPU memory they come from. "
                "That takes the command, with an integer type and a space, as in `x/4xw (@global unsigned*)ADDRESS`."
            )

    def _on_register(self, text: str) -> None:
        if found := re.match(r"(\w+)\s+0x([0-9a-f]{1,16})(?![0-9a-fx])\s*(-?\d{1,20}(?!\S))?", text):
            value = int(found[2], 16)
            if not found[3] or (int(found[3]) - value) % 2**32 == 0:  # the decimal column shows damage
                self._set_register(found[1], value)

    def _set_register(self, name: str, value: int) -> None:
        if self._registers_are_the_threads:
            self._stop.registers.setdefault(self._focus, {})[name] = value % 2 ** (64 if name.endswith("pc") else 32)

    def _on_value(self, text: str) -> None:
        label, _, output = text.partition(" =")
        expression, letters = self._printing or ("", "")
        self._printing = None
        self._allowance.records -= output.count(",") // _ELEMENTS_PER_RECORD
        first = next(values.elements(output[:200], reads.format_letter(letters)), None)
        if first and "{" not in output[:200]:
            self._history[label] = first[0]
        if expression == "clusterDim" and (sizes := _XYZ.search(output[:100])):
            self.sitting.launch(self._focus.kernel).cluster = int(sizes[1]), int(sizes[2]), int(sizes[3])
        elif names := values.printed_registers(expression):
            found = [] if set(letters) & set("fcs") else values.elements(output, reads.format_letter(letters))
            spread = (value for value, repeats in found for _ in range(repeats))
            for name, value in zip(names, spread, strict=False):
                self._set_register(name, value)
        elif (not expression or "*" in expression or "@" in expression) and self._allowance.records >= 0:
            self._keep(reads.printed(self._focus, expression, letters, output, self._history))

    def _on_frame(self, text: str) -> None:
        frame = parse_frame(text)
        if not frame:
            return
        if self._frames and frame.level <= self._frames[-1].level:
            self._end_backtrace()
        if len(self._frames) < _MAX_FRAMES:
            self._frames.append(frame)
        if frame.launch and self._registers_are_the_threads and not self._host_thread:
            launch = self.sitting.launch(self._focus.kernel)
            launch.name = frame.place.function or launch.name
            launch.size, launch.block = launch.size or frame.launch[0], launch.block or frame.launch[1]
            launch.pc_in_kernel = frame.place.pc or launch.pc_in_kernel

    def _on_loose(self, text: str) -> None:
        self._tables.loose(text)
        self.sitting.code.add_loose(text)
        if "<<<" in text and not _NO_FRAME.search(text):
            self._on_frame(text.strip())

    def _on_host_thread(self, text: str) -> None:
        self._end_backtrace()
        if found := _HOST_THREAD.match(text):
            self._host_thread = HostThread(int(found[2] or found[1]), found[3])

    def _end_backtrace(self) -> None:
        frames, self._frames = self._frames, []
        if not frames:
            return
        in_kernel = any(frame.launch for frame in frames)
        host_like = self._host_thread or self._on_host or self._focus == _NO_FOCUS
        if not in_kernel and (host_like or any(frame.place.library for frame in frames)):
            thread = self._host_thread or HostThread(None)
            thread.frames = [frame.place for frame in frames]
            if len(frames) > 1 or self._host_thread:
                self._stop.host_threads[thread.id or repr(thread.frames)] = thread
            self._host_thread = None
        elif frames[0].level == 0 and self._registers_are_the_threads and not self._host_thread:
            self._keep_gpu_frames(frames, in_kernel)

    def _keep_gpu_frames(self, frames: list[Frame], in_kernel: bool) -> None:
        if frames[0].place.pc:
            self._stop.pcs[self._focus] = frames[0].place.pc
            self.sitting.note_source(frames[0].place.pc, frames[0].place.source)
        # Inlined frames have no address, and no return.
        callers = [frame.place.pc for frame in frames[1:] if frame.place.pc]
        if callers and in_kernel and frames[-1].level == len(frames) - 1:
            self._stop.callers[self._focus] = callers

    def _on_banner(self, text: str) -> None:
        if found := re.search(r"\d{1,3}\.\d{1,3}", text[:40]):
            self.sitting.version = found[0]

    def _on_no_kernels(self, _: str) -> None:
        self._stop.says_no_kernels = True


_HANDLERS: dict[str, Callable[[Reader, str], None]] = {
    "addressed": Reader._on_addressed,
    "banner": Reader._on_banner,
    "cluster": Reader._on_cluster,
    "exception": Reader._on_exception,
    "focus": Reader._on_focus,
    "frame": Reader._on_frame,
    "function": Reader._on_function,
    "host_focus": Reader._on_host_focus,
    "host_thread": Reader._on_host_thread,
    "loose": Reader._on_loose,
    "no_kernels": Reader._on_no_kernels,
    "of_kernel": lambda reader, text: reader._tables.of_kernel(text),
    "of_warp": lambda reader, text: reader._tables.of_warp(text),
    "other_header": lambda reader, _: reader._tables.header(of_threads=False),
    "prompt": Reader._on_prompt,
    "register": Reader._on_register,
    "resumed": Reader._on_resumed,
    "same_focus": Reader._on_same_focus,
    "stopped_at": Reader._on_frame,
    "target": Reader._on_target,
    "threads_header": lambda reader, _: reader._tables.header(of_threads=True),
    "value": Reader._on_value,
}
