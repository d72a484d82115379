"""What a GPU core still shows when it ends before its section table, which alone says where each section lies.

The driver writes global memory, then each module's image, then the table of grids, then the threads. An image is an
ELF file and states its own length, so the grids can be found and checked against the code. Nothing else can.
"""

import mmap
import os
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from hangscope import _elf
from hangscope._errors import HangscopeError
from hangscope._read.core_layout import SHORTEST_ROW, Kind, parse_rows
from hangscope._read.modules import cubin_of, describe_code
from hangscope._snapshot.checks import launch_problem
from hangscope._snapshot.model import Device, Grid, Snapshot
from hangscope._snapshot.module import MAX_MODULE_BYTES, Module

_SEARCHED_BYTES = 4 * 2**30  # from the end: the threads of a full GPU take far less
_MOST_IMAGES = 20_000
_MOST_GRIDS = 128
_MOST_TRIED_IMAGES = 64
_GRID_ROW = SHORTEST_ROW[Kind.GRID]
_GRID_ROW_SIZES = range(_GRID_ROW, 2 * _GRID_ROW, 8)  # drivers add fields
_PROGRAM_HEADER_SIZE = 56
_NEXT_TIME = "Let the next dump finish before the job is killed, or use `hangscope attach`, which reads far less."


def is_cut_short(file: BinaryIO) -> bool:
    header = _elf.parse_header(os.pread(file.fileno(), _elf.HEADER_SIZE, 0))
    if header is None:
        return False
    table_end = header.table_offset + max(header.section_count, 1) * _elf.SECTION.itemsize
    return not header.table_offset or table_end > os.fstat(file.fileno()).st_size


def read_cut_core(file: BinaryIO) -> Snapshot:
    snapshot = Snapshot("core", gpu_state="unknown")  # with no thread, it is a capture that failed
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        _Salvage(data, snapshot).read_grids()
    if not snapshot.grids:
        raise HangscopeError(
            "it is cut short: its section table is missing, and no kernel can be found in what is left", _NEXT_TIME
        )
    snapshot.warn(
        "The core is cut short before its section table. Only kernels' names, launches and code could be recovered: "
        f"not their threads, memory or GPU, and there may have been other kernels. {_NEXT_TIME}"
    )
    return snapshot


class _Salvage:
    def __init__(self, data: mmap.mmap, snapshot: Snapshot) -> None:
        self._data, self._snapshot = data, snapshot
        self._images = [span for start in islice(self._elf_starts(), _MOST_IMAGES) if (span := self._image_at(start))]
        self._modules: dict[range, Module] = {}

    def read_grids(self) -> None:
        starts = {image.start for image in self._images}
        for end in sorted({image.stop for image in self._images} - starts)[-_MOST_GRIDS:]:
            row: int | None = end if self._add_grid(end) else None
            while row is not None and len(self._snapshot.grids) < _MOST_GRIDS:
                row = next((row + size for size in _GRID_ROW_SIZES if self._add_grid(row + size)), None)

    def _elf_starts(self) -> Iterator[int]:
        at, first = len(self._data), max(1, len(self._data) - _SEARCHED_BYTES)
        while (at := self._data.rfind(_elf.MAGIC + b"\2\1", first, at)) >= 0:
            yield at

    def _image_at(self, start: int) -> range | None:
        def number(offset: int, size: int) -> int:
            return int.from_bytes(self._data[start + offset : start + offset + size], "little")

        header = _elf.parse_header(self._data[start : start + _elf.HEADER_SIZE])
        if not header or header.machine != _elf.MACHINE_CUDA:
            return None
        # An image ends with its section headers or its program headers. A large count stands in section 0.
        sections = header.section_count or number(header.table_offset + 32, 8)
        programs_end = number(32, 8) + number(56, 2) * _PROGRAM_HEADER_SIZE
        end = start + max(header.table_offset + sections * _elf.SECTION.itemsize, programs_end)
        return range(start, end) if end <= len(self._data) else None

    def _add_grid(self, at: int) -> bool:
        """The bytes count as a grid's row only if they give a valid launch of a kernel at its exact address."""
        for grid_id, entry, _, _, registers, size, block, _ in parse_rows(
            Kind.GRID, self._data[at : at + _GRID_ROW], _GRID_ROW
        ).tolist():
            grid = Grid(grid_id, 0, "", tuple(size.tolist()), tuple(block.tolist()), entry=entry, complete=False)
            grid.registers_per_thread = registers or None
            if entry and not launch_problem(grid) and (module := self._module_with_kernel_at(entry, before=at)):
                self._add(grid, module)
                return True
        return False

    def _module_with_kernel_at(self, entry: int, before: int) -> Module | None:
        for image in (image for image in self._images if image.stop <= before):
            held = sum(map(len, self._modules))
            has_room = len(self._modules) < _MOST_TRIED_IMAGES and held + len(image) <= MAX_MODULE_BYTES
            if image not in self._modules and has_room and self._mentions(image, entry):
                self._modules[image] = Module(self._data[image.start : image.stop])
            cubin = cubin_of(self._modules[image]) if image in self._modules else None
            section = cubin.section_at(entry) if cubin else None
            if section and section.is_kernel and section.address == entry:
                return self._modules[image]
        return None

    def _mentions(self, image: range, address: int) -> bool:
        return self._data.find(address.to_bytes(8, "little"), image.start, image.stop) >= 0

    def _add(self, grid: Grid, module: Module) -> None:
        snapshot, cubin = self._snapshot, cubin_of(module)
        if module not in snapshot.modules:
            snapshot.modules.append(module)
        grid.module = snapshot.modules.index(module)
        describe_code(snapshot, grid, start_disassembly=True)
        snapshot.grids.append(grid)
        snapshot.devices = snapshot.devices or [Device(0, architecture=cubin.architecture if cubin else None)]
