"""Reads the snapshots of a bundle in place, once every member has been checked."""

import hashlib
import io
import json
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

from hangscope._errors import HangscopeError
from hangscope._read.job.facts import RankFacts
from hangscope._snapshot import bundle_format as bundle
from hangscope._snapshot import schema
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import read_snapshot

JOB = "job.json"
_MAX_MANIFEST_BYTES = 2**23
_REMEDY = "Ask for the bundle again, as `hangscope bundle` wrote it."


@dataclass
class _Listed:
    name: str
    size: int
    sha256: str


@dataclass
class _Manifest:
    members: list[_Listed]
    snapshots: list[str]
    unreadable: list[str] = field(default_factory=list)
    ranks: bool = False
    job: str | None = None


@dataclass
class BundledJob:
    """What a bundle says of a job, beside its snapshots."""

    facts: list[RankFacts] = field(default_factory=list)
    are_ranks: bool = False


def is_bundle(file: BinaryIO) -> bool:
    try:
        with suppress(HangscopeError):
            return any(header.name.startswith(f"{bundle.FOLDER}/") for header in _headers(file))
        return False
    finally:
        file.seek(0)


def read_bundle(file: BinaryIO, job: BundledJob | None = None) -> Iterator[tuple[str | None, Snapshot]]:
    """Each snapshot, with its member's name if there are several. `job` is filled in first."""
    members = _members(file)
    manifest = _manifest(file, members.pop(bundle.MANIFEST))
    _verify(file, members, manifest)
    if job is not None:
        job.facts += _facts(_content(file, members[manifest.job])) if manifest.job else []
        job.are_ranks |= manifest.ranks
    room = bundle.MAX_BYTES
    for name in manifest.snapshots:
        data = _content(file, members[name])
        with suppress(zipfile.BadZipFile, ValueError, RuntimeError):  # read_snapshot says what is wrong
            room -= bundle.unpacked_size(data)
        if room < 0:
            raise _refused(f"its snapshots unpack to more than {bundle.MAX_BYTES >> 20:,} MiB, which is the limit")
        snapshot = read_snapshot(io.BytesIO(data))
        room -= sum(len(module.image or b"") for module in snapshot.modules)
        yield name if len(manifest.snapshots) > 1 else None, snapshot
    if manifest.unreadable:  # among several inputs this stops nothing, and the report names it
        raise HangscopeError(
            f"{len(manifest.unreadable):,} of its inputs could not be read when it was packed: {manifest.unreadable[0]}"
        )


def _facts(data: bytes) -> list[RankFacts]:
    from hangscope._read.bundle_job import decode_facts

    try:
        return decode_facts(data)
    except ValueError as error:
        raise _refused(f"its {JOB} is corrupt ({error})") from error


def _refused(reason: str) -> HangscopeError:
    return HangscopeError(f"the bundle is refused: {reason}", _REMEDY)


def _headers(file: BinaryIO) -> Iterator[tarfile.TarInfo]:
    """tarfile's own walk would read long names and extended headers whole, at whatever size they claim."""

    def walk() -> Iterator[tarfile.TarInfo]:
        at = 0
        while any(block := _read(file, at, tarfile.BLOCKSIZE)):
            try:
                header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            except (tarfile.HeaderError, ValueError) as error:
                raise _refused("it is cut short or corrupt") from error
            header.offset_data = at + tarfile.BLOCKSIZE
            yield header
            if not 0 <= header.size <= length - header.offset_data:
                raise _refused(f"{header.name} claims {header.size:,} bytes, which the file does not hold")
            at = header.offset_data + -(-header.size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE

    length = file.seek(0, io.SEEK_END)
    return islice(walk(), bundle.MAX_MEMBERS + 1)


def _members(file: BinaryIO) -> dict[str, tarfile.TarInfo]:
    headers, members = list(_headers(file)), {}
    if len(headers) > bundle.MAX_MEMBERS or sum(header.size for header in headers) > bundle.MAX_BYTES:
        raise _refused(f"it is past the limit of {bundle.MAX_MEMBERS:,} members and {bundle.MAX_BYTES >> 20:,} MiB")
    for header in headers:
        folder, _, name = header.name.partition("/")
        if folder != bundle.FOLDER or not (bundle.SAFE_NAME.fullmatch(name) or (header.isdir() and not name)):
            raise _refused(f"{header.name} is no safe path within {bundle.FOLDER}/")
        if header.isdir():
            continue
        if header.type != tarfile.REGTYPE or name in members:
            raise _refused(f"{name} is not a plain file, or is there twice")
        if header.size > (limit := _MAX_MANIFEST_BYTES if name == bundle.MANIFEST else bundle.MAX_MEMBER_BYTES):
            raise _refused(f"{name} is past the limit of {limit >> 20} MiB")
        members[name] = header
    if bundle.MANIFEST not in members:
        raise _refused("it has no manifest")
    return members


def _manifest(file: BinaryIO, header: tarfile.TarInfo) -> _Manifest:
    try:
        stored = json.loads(_content(file, header))
        if (stored["format"], stored["version"]) != (bundle.FORMAT, bundle.VERSION):
            found = f"{stored['format']} {stored['version']}"[:80]
            raise HangscopeError(
                f"its format is {found}, and this hangscope reads {bundle.FORMAT} {bundle.VERSION}",
                "Upgrade hangscope.",
            )
        manifest: _Manifest = schema.decoder(_Manifest)(stored)
    except (TypeError, ValueError, KeyError, RecursionError) as error:
        raise _refused("its manifest is corrupt") from error
    return manifest


def _verify(file: BinaryIO, members: dict[str, tarfile.TarInfo], manifest: _Manifest) -> None:
    captured = [*manifest.snapshots, *filter(None, [manifest.job])]
    listed = {entry.name: entry for entry in manifest.members}
    if odd := (listed.keys() ^ members.keys()) | (set(captured) - members.keys()):
        raise _refused(f"{min(odd)[:200]} is {'not in its manifest' if min(odd) in members else 'missing'}")
    if not captured or len(set(captured)) < len(captured):
        raise _refused("its manifest lists no snapshot, or one twice")
    for name, header in members.items():
        if (header.size, hashlib.sha256(_content(file, header)).hexdigest()) != (
            listed[name].size,
            listed[name].sha256,
        ):
            raise HangscopeError(
                f"the bundle is refused: {name} does not match its checksum",
                "If it was edited on purpose, unpack the bundle and analyse its snapshots folder.",
            )


def _content(file: BinaryIO, header: tarfile.TarInfo) -> bytes:
    return _read(file, header.offset_data, header.size)


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
