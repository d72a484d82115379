"""Reads registers and memory through cuda-gdb."""

import re
import struct
from collections.abc import Sequence
from itertools import groupby

from hangscope._live.debugger.replies import Reply, evaluate
from hangscope._live.debugger.session import Session, SessionError
from hangscope._sass.abi import parameters_offset
from hangscope._snapshot.model import WARP_SIZE, Cta, Dim3, Registers, Snapshot, Space, Thread, unflatten

_PAGE_BYTES = {"global": 1024, "shared": 256}
_MAX_READ_BYTES = 2**20
_MAX_FRAMES = 64
# No uniform predicates: cuda-gdb 12.4 to 13.2 can answer for them from uninitialised memory.
_REGISTER = re.compile(r"(U?R|P)(\d+)")
_REGISTER_VALUE = re.compile(r'number="(\d+)",value="0x([0-9a-f]+)"')
# setmaxnreg lets a warp of such a kernel hold more registers than the kernel declares.
_FEWEST_REGISTERS_TO_REALLOCATE, _FIRST_ARCHITECTURE_TO_REALLOCATE = 64, 90


class DebuggerSource:
    def __init__(self, session: Session, snapshot: Snapshot, host_memory: Sequence[range] = ()) -> None:
        self.kernels: list[int] = []  # cuda-gdb's number for each of the snapshot's grids
        self._session, self._snapshot, self._host_memory = session, snapshot, host_memory
        self._pages: dict[tuple[Space, int], bytes | None] = {}
        self._register_names: dict[int, dict[int, str]] = {}
        self._uniform: dict[Thread, Registers] = {}
        self._ctas_by_index: dict[int, dict[Dim3, Cta]] = {}

    def ask_in(self, thread: Thread, *commands: str) -> list[Reply] | None:
        """None if the thread is not there: the commands then ran in some other thread."""
        grid, cta = self._snapshot.grids[thread.grid], self._ctas(thread.grid).get(thread.cta)
        if not cta:
            return None
        sm = "" if cta.sm is None else f"device {grid.device} sm {cta.sm} "  # spares cuda-gdb a search of the GPU
        block, index = ("({},{},{})".format(*each) for each in (thread.cta, unflatten(thread.number, grid.block)))
        focus, *replies = self._session.ask_all(
            [f"-cuda-focus-switch {sm}kernel {self.kernels[thread.grid]} block {block} thread {index}", *commands]
        )
        # 12.4 gives no coordinates when the focus was there already.
        arrived = (focus.field("blockIdx"), focus.field("threadIdx")) in ((block, index), (None, None))
        return replies if focus.ok and arrived else None

    def _reply_in(self, thread: Thread, command: str) -> Reply | None:
        try:
            replies = self.ask_in(thread, command)
        except SessionError as error:
            self._snapshot.warn(f"Some registers or memory were not read, because {error}.")
            return None
        return replies[0] if replies and replies[0].ok else None

    def registers(self, thread: Thread) -> Registers | None:
        warp = thread._replace(number=thread.number // WARP_SIZE)
        names = self._names(thread)
        wanted = [number for number, name in names.items() if name[0] != "U" or warp not in self._uniform]
        found = self._values(thread, wanted)
        if found is None:  # One register that cannot be read fails the whole command.
            declared = self._snapshot.grids[thread.grid].registers_per_thread or 0
            found = self._values(thread, [n for n in wanted if names[n][0] == "R" and int(names[n][1:]) < declared])
        if not found:
            return None
        return found | self._uniform.setdefault(warp, {name: found[name] for name in found if name[0] == "U"})

    def _values(self, thread: Thread, numbers: list[int]) -> Registers | None:
        command = f"-data-list-register-values --skip-unavailable x {' '.join(map(str, numbers))}"
        reply = self._reply_in(thread, command) if numbers else None
        if not reply:
            return None
        names = self._register_names[thread.grid]
        return {names[int(n)]: int(value, 16) & 0xFFFFFFFF for n, value in _REGISTER_VALUE.findall(reply.record)}

    def _names(self, thread: Thread) -> dict[int, str]:
        """By number, which differs between versions. Registers that the kernel does not have would read as zero."""
        if thread.grid not in self._register_names and (reply := self._reply_in(thread, "-data-list-register-names")):
            grid = self._snapshot.grids[thread.grid]
            count, architecture = grid.registers_per_thread or 255, self._snapshot.device_of(grid).architecture or 0
            if count >= _FEWEST_REGISTERS_TO_REALLOCATE and architecture >= _FIRST_ARCHITECTURE_TO_REALLOCATE:
                count = 255
            limits = {"R": count, "P": 7, "UR": 255 if architecture >= 100 else 63}
            self._register_names[thread.grid] = {
                number: name
                for number, name in enumerate(reply.payload.get("register-names", []))
                if (found := _REGISTER.fullmatch(name)) and int(found[2]) < limits[found[1]]
            }
        return self._register_names.get(thread.grid, {})

    def return_addresses(self, thread: Thread) -> list[int] | None:
        reply = self._reply_in(thread, f"-stack-list-frames 0 {_MAX_FRAMES}")
        if not reply:
            return None
        addresses = [int(row["addr"], 16) for row in reply.rows("level") if row.get("addr", "").startswith("0x")]
        return [address for address, _ in groupby(addresses)][1:]  # inlined frames repeat an address

    def read(self, space: Space, address: int, size: int) -> bytes | None:
        page_bytes = _PAGE_BYTES.get(space.kind, 0)
        if page_bytes and (offset := address % page_bytes) + size <= page_bytes:
            key = space, address - offset
            if key not in self._pages:
                self._pages[key] = self.read_exactly(*key, page_bytes)
            if page := self._pages[key]:
                return page[offset : offset + size]
        return self.read_exactly(space, address, size)

    def read_exactly(self, space: Space, address: int, size: int) -> bytes | None:
        thread = self._thread_in(space)
        if not thread or not 0 < size <= _MAX_READ_BYTES:
            return None
        element, code = ("unsigned int", "I") if (address | size) % 4 == 0 else ("unsigned short", "H")
        if (address | size) % 2:
            element, code = "unsigned char", "B"
        count = size // struct.calcsize(code)
        for pointer in self._pointers(space, address, element):
            # Unary plus: an array of characters would be printed as a string.
            array = (
                f"*{pointer}@{count}" if code != "B" else f"{{{','.join(f'+({pointer})[{n}]' for n in range(count))}}}"
            )
            reply = self._reply_in(thread, evaluate(array))
            if reply and re.fullmatch(r"\{[\d, ]+\}", text := reply.field("value") or ""):
                numbers = [int(number) for number in text[1:-1].split(",")]
                return struct.pack(f"<{count}{code}", *numbers) if len(numbers) == count else None
        return None

    def _pointers(self, space: Space, address: int, element: str) -> list[str]:
        """The ways to reach an address, best first."""
        qualifiers = [space.kind]
        if space.kind == "constant":
            in_bank = f"({element}*)$_cuda_const_bank({space.bank or 0},{address:#x})"
            device = self._snapshot.device_of(self._snapshot.grids[space.grid or 0])
            if space.bank or address < parameters_offset(device.architecture):
                return [in_bank]
            return [f"(@parameter {element}*){address:#x}", in_bank]
        mapping = next((each for each in self._host_memory if address in each), None)
        if space.kind == "global" and mapping:
            qualifiers.append("generic")  # pinned host memory is not the device's
            if (mapping.start, len(mapping)) not in self._snapshot.host_visible:
                self._snapshot.host_visible.append((mapping.start, len(mapping)))
        return [f"(@{qualifier} {element}*){address:#x}" for qualifier in qualifiers]

    def _thread_in(self, space: Space) -> Thread | None:
        """A live thread that sees the space."""
        if space.kind == "local" and space.grid is not None and space.cta:
            return Thread(space.grid, space.cta, space.thread or 0)
        for number in range(len(self.kernels)) if space.grid is None else [space.grid]:
            ctas = self._ctas(number)
            if cta := ctas.get(space.cta) if space.cta else next(iter(ctas.values()), None):
                return Thread(number, cta.index, cta.groups[0].first_thread)
        return None

    def _ctas(self, number: int) -> dict[Dim3, Cta]:
        if number not in self._ctas_by_index:
            self._ctas_by_index[number] = {cta.index: cta for cta in self._snapshot.grids[number].ctas}
        return self._ctas_by_index[number]
