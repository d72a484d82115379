"""Packs a bug report. Every member is made from the redacted snapshots, so none can hold more than they do."""

import gzip
import hashlib
import io
import json
import tarfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from hangscope import __version__
from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._report.bundle_includes import Included, member_name, read_included
from hangscope._report.bundle_members import details, vendor_report
from hangscope._report.bundle_trim import trim
from hangscope._report.document import build_document
from hangscope._report.redact import SnapshotRedactor, learn_log, learn_snapshot, learn_this_machine
from hangscope._report.redact_text import Redactor
from hangscope._snapshot import bundle_format as bundle
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import SUFFIX, write_snapshot


def write_bundle(
    inputs: Iterable[tuple[str, Snapshot]],
    path: Path,
    *,
    unreadable: Sequence[tuple[str, str]] = (),
    are_ranks: bool = False,
    include: Sequence[Path] = (),
    redact: bool = True,
) -> dict[str, Any]:
    """Returns what the manifest says of the contents. `unreadable` may grow while the inputs are read."""
    included = [read_included(file) for file in include]
    removed: Counter[str] = Counter()
    captures = [(source, trim(snapshot, removed) if redact else snapshot) for source, snapshot in inputs]
    snapshots = [snapshot for _, snapshot in captures]
    if redact:
        redactor = _informed_redactor(captures, unreadable, included)
        snapshots = list(map(SnapshotRedactor(redactor).redact, snapshots))
        unreadable = [(f"unreadable-{number}", redactor.text(why)) for number, (_, why) in enumerate(unreadable)]
        included = [_redact_included(redactor, file) for file in included]
        removed += redactor.removed
    # A file's name often holds its host's.
    names = [f"capture-{number}" for number in range(len(snapshots))]
    added = {member_name(number, file.name): file for number, file in enumerate(included, 1)}
    contents = {
        "redacted": redact,
        "removed": dict(+removed),
        "included": list(added),
        "not_redacted": [name for name, file in added.items() if file.text is None or not redact],
        "has_code": any(module.image or module.listings for snapshot in snapshots for module in snapshot.modules),
        "ranks": are_ranks,
        "snapshots": [f"snapshots/{name}{SUFFIX}" for name in names],
        "unreadable": [f"{source}: {why}" for source, why in unreadable],
    }
    document = build_document(zip(names, snapshots, strict=True), unreadable, are_ranks=are_ranks)
    try:
        texts = dict(details(document, snapshots))
        texts = {"report.md": vendor_report(document, snapshots, [*texts, *added], contents), **texts}
    except (TemplateError, TypeError, AttributeError) as error:
        raise HangscopeError(f"cannot write {path}: a capture's host evidence is malformed ({error})") from error
    members = {name: text.encode(errors="replace") for name, text in texts.items()}
    members |= {name: file.data for name, file in added.items()}
    members |= _stored(dict(zip((f"snapshots/{name}{SUFFIX}" for name in names), snapshots, strict=True)))
    _write_archive(members, contents, path)
    return contents


def _informed_redactor(
    captures: list[tuple[str, Snapshot]], unreadable: Sequence[tuple[str, str]], included: list[Included]
) -> Redactor:
    redactor = Redactor()
    for _, snapshot in captures:
        learn_snapshot(redactor, snapshot)
    for source, _ in (*captures, *unreadable):
        redactor.learn_from(source)
    for file in included:
        learn_log(redactor, file.text or "")
    learn_this_machine(redactor)
    return redactor


def _redact_included(redactor: Redactor, file: Included) -> Included:
    if file.text is None:
        return Included(redactor.text(file.name), file.data, None)
    text = redactor.free_text(file.text)
    return Included(redactor.text(file.name.removesuffix(".gz")), text.encode(), text)


def _stored(snapshots: dict[str, Snapshot]) -> dict[str, bytes]:
    stored, size = {}, 0
    for name, snapshot in snapshots.items():
        write_snapshot(snapshot, buffer := io.BytesIO())
        stored[name] = buffer.getvalue()
        size += bundle.unpacked_size(stored[name]) + sum(len(module.image or b"") for module in snapshot.modules)
        if size > bundle.MAX_BYTES:
            raise _too_large()
    return stored


def _too_large() -> HangscopeError:
    return HangscopeError(
        f"the bundle would be past the limit of {bundle.MAX_MEMBERS:,} members, "
        f"{bundle.MAX_MEMBER_BYTES >> 20} MiB for one and {bundle.MAX_BYTES >> 20:,} MiB in all",
        "Pack the odd rank and one of its victims, or include less.",
    )


def _write_archive(members: dict[str, bytes], contents: dict[str, Any], path: Path) -> None:
    listed = [
        {"name": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in members.items()
    ]
    manifest = {"format": bundle.FORMAT, "version": bundle.VERSION, "hangscope": __version__, **contents}
    members = {bundle.MANIFEST: json.dumps(manifest | {"members": listed}, indent=1).encode() + b"\n", **members}
    sizes = list(map(len, members.values()))
    if len(sizes) > bundle.MAX_MEMBERS or max(sizes) > bundle.MAX_MEMBER_BYTES or sum(sizes) > bundle.MAX_BYTES:
        raise _too_large()
    # Left to themselves, gzip records the file's name, and tar its owner's.
    with (
        atomic_write(path) as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive,
    ):
        for name, data in members.items():
            header = tarfile.TarInfo(f"{bundle.FOLDER}/{name}")
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
