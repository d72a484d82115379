"""Finds the images in a file or a folder, without unpacking them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hangscope import _elf
from hangscope._errors import HangscopeError
from hangscope._scan import fatbin
from hangscope._scan.model import Image, Outcome

MAX_IMAGES = 50_000
_LONGEST_READ = fatbin.MAX_IMAGE_BYTES
_ARCHIVE = b"!<arch>\n"
_ARCHIVE_HEADER_SIZE = 60
Found = Iterator[Image | Outcome]  # an outcome names what was skipped


@contextmanager
def reader(path: Path) -> Iterator[_elf.Reader]:
    with path.open("rb") as file:
        length = os.fstat(file.fileno()).st_size
        yield (
            lambda at, size: os.pread(file.fileno(), min(size, length - at, _LONGEST_READ), at) if at < length else b""
        )


def images_in_folder(folder: Path) -> Found:
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        folders.sort()
        for path in filter(os.path.isfile, (Path(parent, name) for name in sorted(names))):
            if path.is_symlink() and path.resolve().is_relative_to(folder.resolve()):
                continue  # a library's other names
            is_listing = path.suffix == ".sass" and f"{path.stem}.cubin" not in names
            yield from images_in_file(path, str(path), may_be_text=is_listing)
    for error in errors:
        yield Outcome(Image(Path(error.filename), error.filename, Path(error.filename).name)).skip(error.strerror)


def images_in_file(path: Path, source: str, *, may_be_text: bool) -> Found:
    whole = Image(path, source, Path(source).name)
    try:
        size = path.stat().st_size
        with reader(path) as read:
            start = read(0, _elf.HEADER_SIZE)
            header = _elf.parse_header(start)
            if header and header.type == _elf.TYPE_CORE:
                raise HangscopeError("it is a core dump; `hangscope analyze` reads GPU cores")
            if header and header.machine == _elf.MACHINE_CUDA:
                yield Image(path, source, whole.name, fatbin.Entry(0, "cubin", 0, 0, size, size, 0))
            elif header:
                yield from _embedded(whole, read, _fat_sections(read, 0))
            elif start.startswith(_ARCHIVE):
                yield from _embedded(whole, read, _archived_fat_sections(read))
            elif start.startswith(fatbin.MAGIC):
                yield from _embedded(whole, read, iter([(0, size)]))
            elif path.suffix in (".cubin", ".fatbin"):
                raise HangscopeError(f"it is empty, cut short or no {path.suffix[1:]}")
            elif may_be_text:
                yield whole
    except HangscopeError as error:
        yield Outcome(whole).skip(error)
    except OSError as error:
        yield Outcome(whole).skip(error.strerror)


def _embedded(whole: Image, read: _elf.Reader, ranges: Iterator[tuple[int, int]]) -> Found:
    """Images are named and numbered as cuobjdump does it."""
    stem = whole.name.rpartition(".")[0] or whole.name
    counts: dict[str, int] = {}
    compiled: set[int] = set()
    uncompiled: dict[int, Image] = {}
    for start, end in ranges:
        for entry in fatbin.entries(read, start, end):
            counts[entry.kind] = number = counts.get(entry.kind, 0) + 1
            if sum(counts.values()) > MAX_IMAGES:
                raise HangscopeError(f"it has more than {MAX_IMAGES:,} images, the limit")
            image = Image(whole.path, whole.source, f"{stem}.{number}.{entry.target}.{entry.kind}", entry)
            if entry.kind == "cubin":
                compiled.add(entry.container)
                yield image
            else:
                uncompiled[entry.container] = image
    for container, image in uncompiled.items():
        if container not in compiled:
            yield Outcome(image).skip("it is PTX or other intermediate code, with no machine code beside it")


def _fat_sections(read: _elf.Reader, base: int) -> Iterator[tuple[int, int]]:
    def read_object(at: int, size: int) -> bytes:
        return read(base + at, size)

    if not (header := _elf.parse_header(read(base, _elf.HEADER_SIZE))):
        return
    rows, claimed = _elf.read_sections(header, read_object)
    names = _elf.section_names(header, rows, read_object)
    # A linked program keeps the unlinked copies of its code too; an object may have those alone.
    for name in (b".nv_fatbin\0", b"__nv_relfatbin\0"):
        if found := [row for row, at in enumerate(rows["name"].tolist()) if names.startswith(name, at)]:
            for start, size in rows[["offset", "size"]][found].tolist():
                yield base + start, base + start + size
            break
    if len(rows) < claimed or not names:
        raise HangscopeError("its section table is cut short or corrupt, so images may have been missed")


def _archived_fat_sections(read: _elf.Reader) -> Iterator[tuple[int, int]]:
    at = len(_ARCHIVE)
    while member := read(at, _ARCHIVE_HEADER_SIZE):
        size = member[48:58].strip()
        at += _ARCHIVE_HEADER_SIZE
        if not size.isdigit() or not read(at + int(size) - 1, 1):
            raise HangscopeError(f"the archive is cut short or corrupt at byte {at:,}; later images were not found")
        yield from _fat_sections(read, at)
        at += int(size) + int(size) % 2
