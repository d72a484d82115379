"""The snapshot file: a ZIP archive, described in docs/snapshot-format.md."""

import base64
import json
import zipfile
import zlib
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import zstandard

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._snapshot import schema
from hangscope._snapshot.checks import launch_problem
from hangscope._snapshot.host_state import check_host_state
from hangscope._snapshot.model import Device, Dim3, Grid, HostThread, Registers, Snapshot, Space, Thread
from hangscope._snapshot.module import MAX_MODULE_BYTES, Listing, Module

FORMAT, VERSION = "hangscope-snapshot", 1
SUFFIX = ".hangscope"
_STATE, _MI_LOG = "snapshot.json", "mi.log"
_MAX_TEXT_BYTES = 256 * 2**20
_MAX_CONTAINERS = 3_000_000  # JSON's lists and objects: each costs far more memory than text


@dataclass
class _StoredModule:
    image: str | None = None  # a member's name
    listings: list[Listing] = field(default_factory=list)
    target: str | None = None


@dataclass
class _StoredThread:
    grid: int
    cta: Dim3
    thread: int
    registers: str = ""
    return_addresses: list[int] = field(default_factory=list)


@dataclass
class _StoredMemory:
    space: str
    address: int
    data: str
    grid: int | None = None
    bank: int | None = None
    cta: Dim3 | None = None
    thread: int | None = None


@dataclass
class _Plain:
    """The fields that are stored as the Snapshot has them."""

    origin: str
    captured_at: float | None = None
    pid: int | None = None
    gpu_state: str = "captured"
    paused_seconds: float | None = None
    tools: dict[str, str] = field(default_factory=dict)
    devices: list[Device] = field(default_factory=list)
    loaded_modules: int | None = None
    grids: list[Grid] = field(default_factory=list)
    host_threads: list[HostThread] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    host_visible: list[tuple[int, int]] = field(default_factory=list)


def save_snapshot(snapshot: Snapshot, path: Path) -> None:
    with atomic_write(path) as file:
        write_snapshot(snapshot, file)


def write_snapshot(snapshot: Snapshot, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        modules = []
        for number, module in enumerate(snapshot.modules):
            name = f"modules/{number}.cubin.zst" if module.image else None
            modules.append(_StoredModule(name, module.listings, module.target))
            if name:
                archive.writestr(name, module.packed_image, zipfile.ZIP_STORED)
        state = {
            "format": FORMAT,
            "version": VERSION,
            **{plain.name: getattr(snapshot, plain.name) for plain in fields(_Plain)},
            "modules": modules,
            "threads": [
                _store_thread(snapshot, thread) for thread in {**snapshot.lane_registers, **snapshot.call_stacks}
            ],
            "memory": [
                _StoredMemory(space.kind, address, base64.b64encode(data).decode(), *space[1:])
                for space, memory in snapshot.memory.items()
                for address, data in memory
            ],
        }
        archive.writestr(_STATE, json.dumps(state, default=schema.encode, separators=(",", ":")))
        if snapshot.mi_log:
            archive.writestr(_MI_LOG, snapshot.mi_log.encode(errors="replace")[:_MAX_TEXT_BYTES])


def _store_thread(snapshot: Snapshot, thread: Thread) -> _StoredThread:
    registers = " ".join(f"{name}={value:x}" for name, value in snapshot.lane_registers.get(thread, {}).items())
    return _StoredThread(*thread, registers, snapshot.call_stacks.get(thread, []))


def read_snapshot(file: IO[bytes]) -> Snapshot:
    try:
        with zipfile.ZipFile(file) as archive:
            if _STATE not in archive.namelist():
                raise HangscopeError("it is a ZIP archive, but no hangscope snapshot")
            return _read(archive)
    except (zipfile.BadZipFile, zlib.error, zstandard.ZstdError, EOFError, OSError, RuntimeError) as error:
        raise HangscopeError(f"the snapshot is cut short or corrupt ({error})") from error
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError) as error:
        raise HangscopeError(f"the snapshot is corrupt: {error}") from error


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > limit or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise HangscopeError(f"its {name} is past the limit of {limit >> 20} MiB, or packed in an unknown way")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)


def _read(archive: zipfile.ZipFile) -> Snapshot:
    text = _member(archive, _STATE, _MAX_TEXT_BYTES)
    if text.count(b"[") + text.count(b"{") > _MAX_CONTAINERS or text.count(b",") > 5 * _MAX_CONTAINERS:
        raise HangscopeError(f"it holds more than {_MAX_CONTAINERS:,} records, which is the limit")
    state = json.loads(text)
    if state["format"] != FORMAT:
        raise HangscopeError("it is no hangscope snapshot")
    if state["version"] != VERSION:
        raise HangscopeError(
            f"it has format version {state['version']}, and this hangscope reads {VERSION}", "Upgrade hangscope."
        )
    snapshot = Snapshot(**schema.encode(schema.decoder(_Plain)(state)))
    check_host_state(snapshot)
    room = MAX_MODULE_BYTES
    for stored in schema.decoder(list[_StoredModule])(state["modules"]):
        image = _unpack_image(_member(archive, stored.image, room), room) if stored.image else None
        room -= len(image or b"")
        snapshot.modules.append(Module(image, stored.listings, stored.target))
    for entry in schema.decoder(list[_StoredThread])(state["threads"]):
        _restore_thread(snapshot, entry)
    for run in sorted(schema.decoder(list[_StoredMemory])(state["memory"]), key=lambda run: run.address):
        snapshot.record(
            Space(run.space, run.grid, run.bank, run.cta, run.thread), run.address, base64.b64decode(run.data)
        )
    for grid in snapshot.grids:
        if problem := launch_problem(grid) or (
            grid.module not in (None, *range(len(snapshot.modules))) and "a module is missing"
        ):
            raise ValueError(problem)
    if _MI_LOG in archive.namelist():
        snapshot.mi_log = _member(archive, _MI_LOG, _MAX_TEXT_BYTES).decode(errors="replace")
    return snapshot


def _restore_thread(snapshot: Snapshot, entry: _StoredThread) -> None:
    thread = Thread(entry.grid, entry.cta, entry.thread)
    if entry.registers:
        snapshot.lane_registers[thread] = dict(_parse_registers(entry.registers))
    if entry.return_addresses:
        snapshot.call_stacks[thread] = entry.return_addresses


@lru_cache(maxsize=1024)
def _parse_registers(text: str) -> Registers:
    """The ranks of a job mostly hold the same."""
    return {name: int(value, 16) & 0xFFFFFFFF for name, value in (pair.split("=") for pair in text.split())}


def _unpack_image(packed: bytes, room: int) -> bytes:
    if not 0 <= zstandard.frame_content_size(packed) <= room:
        raise HangscopeError(f"its modules are past the limit of {MAX_MODULE_BYTES >> 20} MiB")
    return zstandard.decompress(packed)
