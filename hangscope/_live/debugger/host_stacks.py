"""Host backtraces, loading the symbols of only those libraries that are on a stack."""

import re
import time

from hangscope._live.debugger.replies import Reply, console
from hangscope._live.debugger.session import Session
from hangscope._snapshot.model import HostFrame, HostThread, Snapshot

_MAX_FRAMES = 96
_CODE_BYTES = 32
_SYMBOL_SECONDS = 5.0
_GPU_ARCHITECTURE = "m68k"  # what cuda-gdb calls a frame on the device


def read_host_stacks(session: Session, snapshot: Snapshot) -> None:
    rows = [row for row in session.ask("-thread-info").payload.get("threads", []) if "id" in row]
    rows.sort(key=lambda row: int(row["id"]))
    threads = {row["id"]: HostThread(_system_id(row.get("target-id", "")), row.get("name")) for row in rows}
    snapshot.host_threads = list(threads.values())
    loaded = {
        row["id"] for row in session.ask("-file-list-shared-libraries").rows("id") if row.get("symbols-loaded") == "1"
    }
    stop_at, unfinished = time.monotonic() + _SYMBOL_SECONDS, threads
    while unfinished:
        # Selecting a host thread takes the focus off the GPU.
        commands = [(f"-thread-select {number}", f"-stack-list-frames 0 {_MAX_FRAMES - 1}") for number in unfinished]
        replies = session.ask_all([command for pair in commands for command in pair])
        needed = {}
        for (number, thread), selected, stack in zip(unfinished.items(), replies[::2], replies[1::2], strict=True):
            thread.frames = _frames(stack) if selected.ok else []
            for depth, frame in enumerate(thread.frames):
                if frame.library and frame.library not in loaded:
                    needed[number] = frame.library
                    del thread.frames[depth + 1 :]  # without the library's unwind tables, the rest is a guess
                    break
        for library in dict.fromkeys(needed.values()):
            if time.monotonic() > stop_at:
                snapshot.warn("Some host stacks end early: loading more symbols would have lengthened the pause.")
                break
            pattern = re.sub(rb"[^\w-]", b".", library.rpartition("/")[2].encode()).decode()
            session.ask(console(f"sharedlibrary /{pattern}$"))
            loaded.add(library)
        unfinished = {number: threads[number] for number, library in needed.items() if library in loaded}
    _read_code(session, snapshot.host_threads)


def _system_id(target_id: str) -> int | None:
    found = re.search(r"(?:LWP|process) (\d+)", target_id)
    return int(found[1]) if found else None


def _frames(stack: Reply) -> list[HostFrame]:
    return [
        HostFrame(
            int(row["addr"], 16) if row.get("addr", "").startswith("0x") else None,
            None if row.get("func", "??") == "??" else row["func"],
            row.get("from"),
            f"{row['file']}:{row['line']}" if "file" in row and "line" in row else None,
        )
        for row in stack.rows("level")
        if row.get("arch") != _GPU_ARCHITECTURE
    ]


def _read_code(session: Session, threads: list[HostThread]) -> None:
    pcs = {thread.frames[0].pc for thread in threads if thread.frames}
    starts = [start for pc in pcs if pc and pc > _CODE_BYTES for start in (pc - _CODE_BYTES, pc)]
    replies = session.ask_all([f"-data-read-memory-bytes {start:#x} {_CODE_BYTES}" for start in starts])
    contents = {start: reply.field("contents") or "" for start, reply in zip(starts, replies, strict=True)}
    code = {start: text for start, text in contents.items() if len(text) == 2 * _CODE_BYTES}
    for thread in threads:
        if thread.frames and (pc := thread.frames[0].pc):
            thread.code_before_pc, thread.code_at_pc = code.get(pc - _CODE_BYTES), code.get(pc)
