"""The rows of the `info cuda` tables."""

import re
from collections.abc import Callable
from typing import NamedTuple

from hangscope._read.log.records import ROW, indices
from hangscope._read.log.sitting import BlockRange, Focus, LaneRow, Sitting, Stop, ThreadRange, ThreadsTable, WarpRow
from hangscope._snapshot.model import Device, Dim3

_CUT = re.compile(r"[\s*\[(<#/-]{0,40}(?:\.\.\.|…|⋮|Quit$|snip|.{0,40}(?:omitted|truncated|more (?:rows|lines)))")
_BROKEN_ROW = re.compile(r"\(\d+,\d+,\d+\)\s+\(\d|\)\s+\d+\s+0x|^[\s*]{0,300}\(\d+,")
_WHOLE_KERNELS = re.compile(r"(?:(?:kernel|grid|device) (?:\d+|all) ?|\w+ all ?)*")
_FAULT = re.compile(r"(?:Warp|Lane|Device|Cluster) [A-Z][A-Za-z -]{3,60}")
_DEVICE = re.compile(r"(\d+)\s+(?:\w{4}:)?(\w+:\w+)\.\d\s(.*)\ssm_(\d+)\w?\s+(\d+)\s+(\d+)")
_SOURCE = re.compile(r"(\S.{0,1000}?\.\w{1,8})\s+([1-9]\d{0,8})$")


class _Row(NamedTuple):
    text: str
    words: list[str]
    at: list[Dim3]
    rest: str  # the columns of free text


class Tables:
    """Holds the headings under which rows stand. `row` returns what a row says of the focus, were it marked."""

    def __init__(self, sitting: Sitting) -> None:
        self._sitting = sitting
        self.kernel: int | None = None
        self._slot: list[int] = []
        self._threads: list[ThreadsTable] = []  # those of the table being read
        self._filter = ""
        self._is_whole = False

    def command(self, words: list[str]) -> None:
        self._close()
        self._filter = " ".join(words[3:]) if words[1:2] == ["cuda"] else ""

    def header(self, of_threads: bool) -> None:
        self._close()
        self._is_whole = of_threads and bool(_WHOLE_KERNELS.fullmatch(self._filter))

    def of_kernel(self, text: str) -> None:
        self.kernel = int(re.findall(r"\d+", text[:17])[0])

    def of_warp(self, text: str) -> None:
        self._slot = [int(word) for word in re.findall(r"(?:Device|SM|Warp) (\d{1,4})", text[:40])]

    def loose(self, text: str) -> None:
        if (self._is_whole or self._threads) and (_CUT.match(text) or _BROKEN_ROW.search(text[:1000])):
            self._is_whole = False
            for table in self._threads:
                table.is_whole = False

    def _close(self) -> None:
        self.kernel, self._slot, self._threads, self._is_whole = None, [], [], False

    def row(self, kind: str, text: str) -> Focus:
        found = ROW.match(text)
        if not found:
            return Focus()
        words, rest = found[0].replace(", ", ",").split(), text[found.end() :][:8192].strip()
        return _ROW_READERS[kind](self, _Row(found[0], words, indices(found[0]), rest))

    @property
    def _stop(self) -> Stop:
        return self._sitting.stops[-1]

    def _thread_range(self, row: _Row) -> Focus:
        _, words, at, rest = row
        self._add_threads(ThreadRange(at[0], at[1], at[2], at[3], int(words[4]), int(words[5], 16)), rest)
        return Focus(self.kernel, at[0] if at[0] == at[2] else None, at[1] if words[4] == "1" else None)

    def _thread(self, row: _Row) -> Focus:
        _, words, at, rest = row
        self._add_threads(ThreadRange(at[0], at[1], at[0], at[1], 1, int(words[2], 16)), rest)
        self._stop.owners[int(words[3]), int(words[4]), int(words[5])] = Focus(self.kernel, at[0])
        return Focus(self.kernel, at[0], at[1])

    def _block_range(self, row: _Row) -> Focus:
        self._stop.blocks.append(BlockRange(self.kernel, row.at[0], row.at[1], int(row.words[2])))
        return Focus(self.kernel)

    def _block(self, row: _Row) -> Focus:
        self._stop.blocks.append(BlockRange(self.kernel, row.at[0], row.at[0], 1, int(row.words[3])))
        return Focus(self.kernel, row.at[0])

    def _warp(self, row: _Row) -> Focus:
        _, words, at, _ = row
        active, divergent, pc = (int(word, 16) for word in words[1:4])
        warp = WarpRow(int(words[4]), at[0], at[1] if at[1:] else None, active, divergent, pc)
        device, sm = self._slot[:2] or (-1, -1 - len(self._stop.warps))
        self._stop.warps[device, sm, int(words[0])] = warp
        self._stop.owners[device, sm, int(words[0])] = Focus(warp.kernel, warp.block)
        return Focus(warp.kernel, warp.block)

    def _lane(self, row: _Row) -> Focus:
        slot = (self._slot[0], self._slot[1], self._slot[2]) if len(self._slot) == 3 else None
        fault = _FAULT.match(row.rest)
        self._stop.lanes.append((slot, LaneRow(row.at[0], int(row.words[2], 16), fault[0].strip() if fault else None)))
        owner = self._stop.owners.get(slot) if slot else None
        return owner._replace(thread=row.at[0]) if owner else Focus()

    def _kernel(self, row: _Row) -> Focus:
        _, words, at, rest = row
        if words[4] not in ("Active", "Sleeping"):
            return Focus()
        launch = self._sitting.launch(int(words[0]))
        launch.device, launch.grid_id, launch.size, launch.block = int(words[2]), int(words[3]), at[0], at[1]
        launch.sm_count = int(words[5], 16).bit_count()
        launch.name = launch.name or _kernel_name(rest)
        return Focus(int(words[0]))

    def _device(self, row: _Row) -> Focus:
        if found := _DEVICE.match(row.text):
            index, pci, names, architecture, sms, warps = found.groups()
            name, _, chip = " ".join(names.split()).rpartition(" ")
            self._sitting.devices[int(index)] = Device(
                int(index), name or None, chip or None, int(architecture), int(sms) or None, int(warps) or None, pci
            )
        return Focus()

    def _add_threads(self, row: ThreadRange, rest: str) -> None:
        if not self._threads or self._threads[-1].kernel != self.kernel:
            self._threads.append(ThreadsTable(self.kernel, self._is_whole))
            self._stop.threads.append(self._threads[-1])
        self._threads[-1].rows.append(row)
        if source := _SOURCE.match(rest):
            self._sitting.note_source(row.pc, f"{source[1]}:{source[2]}")


_ROW_READERS: dict[str, Callable[[Tables, _Row], Focus]] = {
    "thread_range": Tables._thread_range,
    "thread": Tables._thread,
    "block_range": Tables._block_range,
    "block": Tables._block,
    "warp": Tables._warp,
    "lane": Tables._lane,
    "kernel": Tables._kernel,
    "device": Tables._device,
}


def _kernel_name(invocation: str) -> str | None:
    """Less the arguments, which may hold brackets themselves."""
    depth = 0
    if invocation.endswith(")"):
        for at in range(len(invocation) - 1, 0, -1):
            depth += {")": 1, "(": -1}.get(invocation[at], 0)
            if not depth:
                return invocation[:at].strip() or None
    return invocation.partition(" ")[0] or None
