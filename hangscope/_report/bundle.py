"""Packs a bug report. Every member is made from the redacted snapshots, so none can hold more than they do."""

import gzip
import hashlib
import io
import json
import tarfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from hangscope import __version__
from hangscope._errors import HangscopeError
from hangscope._files import atomic_write
from hangscope._read.bundle import JOB
from hangscope._read.bundle_job import encode_facts
from hangscope._read.job.facts import RankFacts
from hangscope._read.job.names import numbered_rank, stated_rank
from hangscope._report.bundle_includes import Included, member_name, read_included
from hangscope._report.bundle_members import details, vendor_report
from hangscope._report.bundle_trim import trim
from hangscope._report.capture import evidence_value
from hangscope._report.document import build_document
from hangscope._report.redact import SnapshotRedactor, learn_log, learn_snapshot, learn_this_machine
from hangscope._report.redact_job import FactsRedactor, learn_facts
from hangscope._report.redact_text import Redactor
from hangscope._snapshot import bundle_format as bundle
from hangscope._snapshot.model import Snapshot
from hangscope._snapshot.store import SUFFIX, write_snapshot


@dataclass
class _Cargo:
    """All that a bundle is made from."""

    captures: list[tuple[str, Snapshot]]
    facts: list[RankFacts]
    unreadable: list[tuple[str, str]]
    included: list[Included]


def write_bundle(
    inputs: Iterable[tuple[str, Snapshot]],
    path: Path,
    *,
    unreadable: Sequence[tuple[str, str]] = (),
    facts: Sequence[RankFacts] = (),
    are_ranks: bool = False,
    include: Sequence[Path] = (),
    kernel_log: str | None = None,
    redact: bool = True,
) -> dict[str, Any]:
    """Returns what the manifest says of the contents. `unreadable` and `facts` may grow while the inputs are read."""
    included = [read_included(file) for file in include]
    removed: Counter[str] = Counter()
    captures = [(source, trim(snapshot, removed) if redact else snapshot) for source, snapshot in inputs]
    if kernel_log and not captures:  # a capture carries it in its evidence
        included.append(Included("kernel-log.txt", kernel_log.encode(), kernel_log))
    cargo = _Cargo(captures, list(facts), list(unreadable), included)
    cargo = _without_file_names(_redacted(cargo, removed) if redact else cargo)
    added = {member_name(number, file.name): file for number, file in enumerate(cargo.included, 1)}
    snapshots = {f"snapshots/{name}{SUFFIX}": snapshot for name, snapshot in cargo.captures}
    contents = {
        "redacted": redact,
        "removed": dict(+removed),
        "included": list(added),
        "not_redacted": [name for name, file in added.items() if file.text is None or not redact],
        "has_code": any(map(_has_code, snapshots.values())),
        "has_kernels": any(snapshot.grids for snapshot in snapshots.values()),
        "ranks": are_ranks,
        "snapshots": list(snapshots),
        "job": JOB if cargo.facts else None,
        "unreadable": [f"{source}: {why}" for source, why in cargo.unreadable],
    }
    try:
        members = _reports(cargo, contents)
    except (TemplateError, TypeError, AttributeError) as error:
        raise HangscopeError(f"cannot write {path}: a capture's host evidence is malformed ({error})") from error
    members |= {name: file.data for name, file in added.items()} | _stored(snapshots)
    if cargo.facts:
        members[JOB] = encode_facts(cargo.facts)
    _write_archive(members, contents, path)
    return contents


def _has_code(snapshot: Snapshot) -> bool:
    return any(module.image or module.listings for module in snapshot.modules)


def _reports(cargo: _Cargo, contents: dict[str, Any]) -> dict[str, bytes]:
    document = build_document(cargo.captures, cargo.unreadable, are_ranks=contents["ranks"], facts=cargo.facts)
    snapshots = [snapshot for _, snapshot in cargo.captures]
    texts = dict(details(document, snapshots))
    texts = {"report.md": vendor_report(document, snapshots, [*texts, *contents["included"]], contents), **texts}
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def _without_file_names(cargo: _Cargo) -> _Cargo:
    """A file's name often holds its host's."""
    sources = dict.fromkeys(source for facts in cargo.facts for source in facts.sources)
    names = {source: f"input-{number}" for number, source in enumerate(sources)}
    return replace(
        cargo,
        captures=[(f"capture-{number}", _with_rank(*capture)) for number, capture in enumerate(cargo.captures)],
        facts=[replace(facts, sources=[names[source] for source in facts.sources]) for facts in cargo.facts],
    )


def _with_rank(source: str, snapshot: Snapshot) -> Snapshot:
    """A core or a backtrace has its rank only in its file's name."""
    process = evidence_value(snapshot, "process", dict)
    is_stack = snapshot.origin == "log" and not snapshot.grids
    rank = numbered_rank(source, snapshot.pid) if is_stack else stated_rank(source)
    if rank is None or process.get("rank") is not None:
        return snapshot
    return replace(snapshot, evidence=snapshot.evidence | {"process": {"value": process | {"rank": rank}}})


def _redacted(cargo: _Cargo, removed: Counter[str]) -> _Cargo:
    redactor = _informed_redactor(cargo)
    of_snapshots = SnapshotRedactor(redactor)
    redacted = _Cargo(
        [(source, of_snapshots.redact(snapshot)) for source, snapshot in cargo.captures],
        list(map(FactsRedactor(redactor).redact, cargo.facts)),
        [(f"unreadable-{number}", redactor.text(why)) for number, (_, why) in enumerate(cargo.unreadable)],
        [_redact_included(redactor, file) for file in cargo.included],
    )
    removed.update(redactor.removed)
    return redacted


def _informed_redactor(cargo: _Cargo) -> Redactor:
    redactor = Redactor()
    for _, snapshot in cargo.captures:
        learn_snapshot(redactor, snapshot)
    learn_facts(redactor, cargo.facts)
    for source, _ in (*cargo.captures, *cargo.unreadable):
        redactor.learn_from(source)
    for file in cargo.included:
        learn_log(redactor, file.text or "")
    learn_this_machine(redactor)
    return redactor


def _redact_included(redactor: Redactor, file: Included) -> Included:
    if file.text is None:
        return Included(redactor.text(file.name), file.data, None)
    text = redactor.free_text(file.text)
    return Included(redactor.text(file.unpacked_name), text.encode(), text)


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
