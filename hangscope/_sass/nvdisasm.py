"""Runs NVIDIA's disassembler on chosen functions, with limits and a cache by content."""

import importlib.util
import os
import resource
import shutil
import signal
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

import zstandard

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._sass.cubin import CodeSection, Cubin

OLDEST_ARCHITECTURE = 75
_CACHE_BYTES = 256 * 2**20
_START_CPU_SECONDS, _START_MEMORY = 3, 900 * 2**20
_CODE_BYTES_A_SECOND, _IMAGE_BYTES_A_SECOND = 100_000, 4_000_000
# CPU time stops an nvdisasm that spins. The clock is only for one that blocks, and allows for a very busy machine.
_CLOCK_SECONDS_A_CPU_SECOND = 30


class _Failed(HangscopeError):
    """nvdisasm ran, and might do better with other options."""


@cache
def executable() -> str:
    if chosen := os.environ.get("HANGSCOPE_NVDISASM"):
        return chosen
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels.submodule_search_locations or []) if wheels else []
    found = next((str(path) for folder in folders for path in Path(folder).glob("cu*/bin/nvdisasm")), None)
    found = found or shutil.which("nvdisasm")
    if not found:
        raise HangscopeError("nvdisasm was not found", "Run: pip install nvidia-cuda-nvdisasm")
    return found


def disassemble(cubin: Cubin, sections: list[CodeSection]) -> str:
    if cubin.architecture < OLDEST_ARCHITECTURE:
        raise HangscopeError(f"its code is for {cubin.target}, and the oldest supported is sm_{OLDEST_ARCHITECTURE}")
    flags = ["--print-code"]
    if len(sections) < len(cubin.every_section):
        flags += ["--cuda-function-index", ",".join(str(section.symbol) for section in sections)]
    has_namesakes = len(cubin.sections) < len(cubin.every_section)  # whose attributes cannot be told apart by name
    if not has_namesakes and not any(map(cubin.is_annotated, sections)):
        flags.append("--no-dataflow")  # that pass takes a third of the time, and only adds the remarks to the text
    image, code_bytes = cubin.excerpt(sections), sum(section.size for section in sections)
    if cubin.has_line_table:
        with suppress(_Failed):  # an odd line table can set nvdisasm spinning, and the code matters more
            return _run(image, code_bytes, [*flags, "--print-line-info-inline"])
    return _run(image, code_bytes, flags)


def disassemble_raw(target: str, code: bytes) -> str:
    """Instructions with no image around them. Branch targets are printed as offsets."""
    return _run(code, len(code), ["--binary", target.replace("sm_", "SM"), "--no-dataflow"])


def _run(image: bytes | bytearray, code_bytes: int, flags: list[str]) -> str:
    cpu_seconds = round(_START_CPU_SECONDS + code_bytes / _CODE_BYTES_A_SECOND + len(image) / _IMAGE_BYTES_A_SECOND)
    deadline = cpu_seconds * _CLOCK_SECONDS_A_CPU_SECOND
    memory = _START_MEMORY + 100 * code_bytes + 16 * len(image)
    limits = {resource.RLIMIT_CPU: cpu_seconds, resource.RLIMIT_AS: memory, resource.RLIMIT_CORE: 0}
    try:
        with tempfile.NamedTemporaryFile(prefix="hangscope-", suffix=".cubin") as file:
            file.write(image)
            file.flush()
            with Popen([executable(), *flags, file.name], stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as child:
                try:
                    for kind, limit in limits.items():
                        with suppress(ProcessLookupError, PermissionError):  # it has ended, or has a lower limit
                            resource.prlimit(child.pid, kind, (limit, limit))
                    text, complaints = child.communicate(timeout=deadline)
                finally:
                    child.kill()
    except TimeoutExpired as error:
        raise HangscopeError(f"nvdisasm gave no answer in {deadline:.0f} s") from error
    except OSError as error:
        raise HangscopeError(f"nvdisasm could not be run: {error.strerror}") from error
    if child.returncode == -signal.SIGKILL:
        raise _Failed(f"nvdisasm was killed; its limit was {cpu_seconds} s of CPU time")
    if child.returncode:
        lines = complaints.decode(errors="replace").replace(file.name, "the image").strip().splitlines()
        complaint = " ".join(" ".join(line for line in lines if "warning" not in line).split())[:200]
        raise _Failed(f"nvdisasm failed: {complaint or f'exit status {child.returncode}'}")
    return text.decode(errors="replace")


def disassemble_cached(cubin: Cubin, sections: list[CodeSection]) -> str:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "hangscope"
    path = folder / f"{cubin.fingerprint(sections)}.sass.zst"
    with suppress(OSError, zstandard.ZstdError):
        return zstandard.decompress(path.read_bytes()).decode()
    text = disassemble(cubin, sections)
    with suppress(OSError, HangscopeError):  # a cache that cannot be written costs only time
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(zstandard.ZstdCompressor(write_checksum=True).compress(text.encode()))
        _trim(folder)
    return text


def _trim(folder: Path) -> None:
    used = 0
    for path in sorted(folder.glob("*.sass.zst"), key=lambda path: -path.stat().st_mtime):
        used += path.stat().st_size
        if used > _CACHE_BYTES:
            path.unlink(missing_ok=True)
