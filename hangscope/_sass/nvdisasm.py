"""Runs NVIDIA's disassembler on chosen functions, with a deadline and a cache by content."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import zstandard

from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._sass.cubin import CodeSection, Cubin

OLDEST_ARCHITECTURE = 75
_CACHE_BYTES = 256 * 2**20
_START_SECONDS, _CODE_BYTES_A_SECOND, _IMAGE_BYTES_A_SECOND = 8, 50_000, 2_000_000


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
    if cubin.has_line_table:
        with suppress(HangscopeError):  # an odd line table can hang nvdisasm, and the code matters more
            return _run(cubin, sections, [*flags, "--print-line-info-inline"])
    return _run(cubin, sections, flags)


def _run(cubin: Cubin, sections: list[CodeSection], flags: list[str]) -> str:
    code_bytes = sum(section.size for section in sections)
    deadline = _START_SECONDS + code_bytes / _CODE_BYTES_A_SECOND + len(cubin.image) / _IMAGE_BYTES_A_SECOND
    try:
        with tempfile.NamedTemporaryFile(prefix="hangscope-", suffix=".cubin") as file:
            file.write(cubin.image)
            file.flush()
            command = [executable(), *flags, file.name]
            result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=deadline)
    except subprocess.TimeoutExpired as error:
        raise HangscopeError(f"nvdisasm gave no answer in {deadline:.0f} s") from error
    except OSError as error:
        raise HangscopeError(f"nvdisasm could not be run: {error.strerror}") from error
    if result.returncode:
        complaint = " ".join(result.stderr.decode(errors="replace").split())[:200]
        raise HangscopeError(f"nvdisasm failed: {complaint or f'exit status {result.returncode}'}")
    return result.stdout.decode(errors="replace")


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
            path.unlink()
