"""PyTorch's Flight Recorder dumps, as pickle or JSON."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._read.job.facts import MAX_RANKS, Call, Frame, Record, Standing
from hangscope._read.job.plain_pickle import load_plain

MAX_BYTES = 64 * 2**20
Entry = dict[str, Any]

_KEPT_CALLS, _KEPT_TRANSFERS, _MOST_FRAMES, _MOST_TENSORS, _MOST_DIMENSIONS = 3, 16, 100, 256, 16
_MOST_ENTRIES, _MOST_GROUPS, _LONGEST_TEXT = 1_000_000, 4096, 500
_TRANSFER = re.compile(r"(send|recv)(?: (\d{1,7}) ?(?:->|<-) ?(\d{1,7}))?")
# The members of any other collective may bring tensors of different sizes. An all_gather's outputs must agree.
_SAME_SIZE = re.compile(r"all_?reduce(?:_coalesced)?|broadcast|reduce|all_gather|_\w+_base|\w+_tensor(?:_coalesced)?")
_SCALARS = (
    *("record_id", "pg_id", "collective_seq_id", "seq_id", "p2p_seq_id", "op_id", "profiling_name", "state"),
    *("retired", "is_p2p", "timeout_ms", "time_created_ns"),
)
_MALFORMED = (TypeError, ValueError, KeyError, AttributeError, IndexError, OverflowError)


def is_dump(value: object) -> bool:
    return isinstance(value, dict) and "version" in value and ("entries" in value or "pg_config" in value)


def parse_dump(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_BYTES:
        raise HangscopeError(f"it is past the limit of {MAX_BYTES >> 20} MiB for a Flight Recorder dump")
    try:
        dump = load_plain(data) if data.startswith(b"\x80") else json.loads(data)
    except (ValueError, RecursionError) as error:
        raise HangscopeError("its JSON is cut short or corrupt") from error
    if not is_dump(dump):
        raise HangscopeError("it is no Flight Recorder dump")
    found: dict[str, Any] = dump
    return found


def load_dump(data: bytes) -> dict[str, Any]:
    """The dump as a snapshot stores it: PyTorch's JSON form, with the frames of the calls that a report may show."""
    dump = parse_dump(data)
    try:
        entries = dump.get("entries", [])
        shown = {call.position for standing in read_record(dump).standings.values() for call in _calls(standing)}
        return {
            "version": _text(dump["version"]),
            "pg_config": {
                _text(name): {"desc": _text(config.get("desc", "")), "ranks": str(list(_members(config) or ()))}
                for name, config in _limited(dump.get("pg_config", {})).items()
            },
            "pg_status": {
                str(local_id): {"last_enqueued_collective": str(entered), "last_completed_collective": str(finished)}
                for local_id, (entered, finished) in _statuses(dump).items()
            },
            "entries": [_stored(entry, in_full=position in shown) for position, entry in enumerate(entries)],
        }
    except _MALFORMED as error:
        raise HangscopeError("the Flight Recorder dump is malformed") from error


def read_record(dump: dict[str, Any]) -> Record:
    try:
        return _record(dump)
    except _MALFORMED as error:
        raise HangscopeError("the Flight Recorder dump is malformed") from error


def world_size_of(dump: dict[str, Any]) -> int | None:
    """As far as its groups reach. Call it on a dump that `read_record` took."""
    groups = filter(None, map(_members, dump.get("pg_config", {}).values()))
    return max((max(members[0], members[-1]) + 1 for members in groups), default=None)


def rank_of(record: Record, named: int | None) -> int | None:
    """The rank in the file's name, unless the dump's groups rule that out and leave only one other."""
    groups = sorted((each.members for each in record.standings.values() if each.members), key=len)
    if not groups or (named is not None and named in groups[0]):
        return named
    common = set(groups[0]).intersection(*groups[1:])
    return min(common) if len(common) == 1 else named


def _record(dump: dict[str, Any]) -> Record:
    entries: list[Entry] = dump.get("entries", [])
    if len(entries) > _MOST_ENTRIES:
        raise HangscopeError(f"it lists more than {_MOST_ENTRIES:,} calls, which is the limit")
    positions: dict[str, list[int]] = defaultdict(list)
    for position, entry in enumerate(entries):
        positions[entry["process_group"][0] if "process_group" in entry else str(int(entry["pg_id"]))].append(position)
    is_gloo = bool(entries) and _text(entries[-1]["profiling_name"]).startswith("gloo:")
    record, statuses = Record(hides_failures=is_gloo), _statuses(dump)
    if entries and (nanoseconds := int(entries[-1].get("time_created_ns") or 0)) > 0:
        record.last_call_at = nanoseconds // 10**9
    for name, own in _limited(positions).items():
        last = entries[own[-1]]
        local_id = int(last.get("pg_id", -1))
        standing = _standing(_text(name), entries, own, statuses.pop(local_id, None), is_gloo)
        standing.local_id = local_id
        record.standings[name] = standing
        # gloo records no send or receive, but each takes an op_id.
        record.hides_transfers |= is_gloo and int(last.get("op_id", 0)) > _number(last)
    _add_configured(record, _limited(dump.get("pg_config", {})), statuses)
    return record


def _standing(
    name: str, entries: list[Entry], own: list[int], status: tuple[int, int] | None, is_gloo: bool
) -> Standing:
    last = entries[own[-1]]
    description = _text(last["process_group"][1]) if "process_group" in last else None
    standing = Standing(name, "flight-recorder", description, entered=_number(last))
    standing.transfers = int(last.get("p2p_seq_id", 0))
    standing.has_transfers = bool(standing.transfers) or _is_transfer(last)
    unfinished = _unfinished(entries, own, status, is_gloo)
    collectives = [position for position in unfinished if not _is_transfer(entries[position])]
    transfers = {entries[at]["profiling_name"]: at for at in reversed(unfinished) if _is_transfer(entries[at])}
    kept = sorted([*collectives[:_KEPT_CALLS], *sorted(transfers.values())[:_KEPT_TRANSFERS]])
    standing.pending = tuple(_call(entries[position], position, with_frames=position == kept[0]) for position in kept)
    standing.finished = _number(entries[collectives[0]]) - 1 if collectives else standing.entered
    if status and collectives[:1] == own[:1] and not (standing.has_transfers or is_gloo):
        standing.finished = min(standing.finished or 0, status[1])  # the buffer may have lost older pending calls
    end = own.index(collectives[0]) if collectives else len(own)
    standing.recent = tuple(
        _call(entries[position], position, with_frames=position == len(entries) - 1)
        for position in own[max(end - _KEPT_CALLS, 0) : end]
        if not _is_transfer(entries[position])
    )
    return standing


def _unfinished(entries: list[Entry], own: list[int], status: tuple[int, int] | None, is_gloo: bool) -> list[int]:
    if is_gloo:  # it leaves `state` alone, and its calls may end in any order
        return [position for position in own if not entries[position].get("retired")]
    # The members of a batch never change state, so only what follows the last finished call counts.
    unfinished = []
    for position in reversed(own):
        if _has_ended(entries[position], status):
            break
        unfinished.append(position)
    return unfinished[::-1]


def _has_ended(entry: Entry, status: tuple[int, int] | None) -> bool:
    if entry.get("retired") or entry.get("state") == "completed":
        return True
    if not status or not _is_transfer(entry):
        return False
    # The status counts collectives and transfers in one field, so it may be speaking of an earlier collective.
    entered, finished = status
    return finished >= int(entry.get("p2p_seq_id", _number(entry))) and (
        finished > _number(entry) or finished == entered
    )


def _add_configured(record: Record, configs: dict[str, Any], statuses: dict[int, tuple[int, int]]) -> None:
    """Adds the groups' members, and the counts of the groups in which the dump lists no call."""
    silent = [name for name in configs if name and name not in record.standings]
    for name in silent:
        record.standings[name] = Standing(_text(name), "flight-recorder", _text(configs[name].get("desc", "")))
    # Names and local ids both count up as groups are made.
    if len(silent) == len(statuses) and all(name.isdecimal() for name in silent):
        for name, local_id in zip(sorted(silent, key=int), sorted(statuses), strict=True):
            standing = record.standings[name]
            standing.local_id = local_id
            standing.entered, standing.finished = statuses.pop(local_id)
    record.unnamed = statuses
    for name, standing in record.standings.items():
        standing.members = _members(configs.get(name, {}))
    # gloo has one nameless configuration, which is the default group's until another is made.
    if (members := _members(configs.get("", {}))) and members == range(len(members)) and "0" in record.standings:
        record.standings["0"].members = members


def _statuses(dump: dict[str, Any]) -> dict[int, tuple[int, int]]:
    return {
        int(local_id): (max(int(row["last_enqueued_collective"]), 0), max(int(row["last_completed_collective"]), 0))
        for local_id, row in _limited(dump.get("pg_status", {})).items()
    }


def _members(config: dict[str, Any]) -> Sequence[int] | None:
    ranks = config.get("ranks", "")
    return _parse_members(ranks if isinstance(ranks, str) else str([int(rank) for rank in ranks]))


@lru_cache(maxsize=4096)
def _parse_members(text: str) -> Sequence[int] | None:
    """Every dump of a large job lists all of its ranks, so they share the result."""
    ranks = tuple(map(int, re.findall(r"\d+", text)))
    if ranks and (max(ranks) >= MAX_RANKS or len(ranks) > MAX_RANKS):
        raise ValueError("too many ranks")
    return range(len(ranks)) if ranks and ranks == tuple(range(len(ranks))) else ranks or None


def _number(entry: Entry) -> int:
    return int(entry["collective_seq_id"] if "collective_seq_id" in entry else entry["seq_id"])


def _is_transfer(entry: Entry) -> bool:
    return bool(entry.get("is_p2p")) or _operation(entry.get("profiling_name", ""))[1]


@lru_cache(maxsize=4096)
def _operation(profiling_name: str) -> tuple[str, bool, int | None]:
    """Its name, whether it is a transfer, and the peer."""
    name = _text(profiling_name).rpartition(":")[2]
    if found := _TRANSFER.match(name):
        return found[1], True, int(found[3]) if found[3] else None
    return name.replace("all_reduce_barrier", "barrier"), False, None


def _call(entry: Entry, position: int, *, with_frames: bool) -> Call:
    operation, _, peer = _operation(entry.get("profiling_name", ""))
    is_transfer = _is_transfer(entry)
    number = int(entry.get("p2p_seq_id", 0)) if is_transfer else _number(entry)
    size = dtype = None
    if _SAME_SIZE.fullmatch(operation) or peer is not None:
        shapes = _sizes(entry, "output_sizes" if operation == "all_gather" else "input_sizes")
        size = sum(map(math.prod, shapes)) if shapes else None
        dtype = _text(entry["input_dtypes"][0]) if entry.get("input_dtypes") else None
    frames = _shared(_frames(entry)) if with_frames else ()
    return Call(operation, number, position, size, dtype, is_transfer, peer, entry.get("state") == "started", frames)


def _sizes(entry: Entry, side: str) -> list[list[int]]:
    return [list(map(int, shape[:_MOST_DIMENSIONS])) for shape in entry.get(side, [])[:_MOST_TENSORS]]


def _frames(entry: Entry) -> tuple[Frame, ...]:
    frames = (entry.get("frames") or [])[:_MOST_FRAMES]
    return tuple(Frame(_text(frame["name"]), _text(frame["filename"]), int(frame["line"])) for frame in frames)


@lru_cache(maxsize=4096)
def _shared(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    return frames


def _calls(standing: Standing) -> tuple[Call, ...]:
    return *standing.pending, *standing.recent


def _stored(entry: Entry, *, in_full: bool) -> Entry:
    stored = {
        key: _text(entry[key]) if isinstance(entry[key], str) else int(entry[key]) for key in _SCALARS if key in entry
    }
    stored |= {key: bool(entry[key]) for key in ("retired", "is_p2p") if key in entry}
    described: Entry = dict(stored)
    if "process_group" in entry:
        described["process_group"] = [_text(part) for part in entry["process_group"][:2]]
    if in_full:
        described |= {side: _sizes(entry, side) for side in ("input_sizes", "output_sizes")}
        described["input_dtypes"] = [_text(dtype) for dtype in entry.get("input_dtypes", [])[:_MOST_TENSORS]]
        described["frames"] = [{"name": name, "filename": file, "line": line} for name, file, line in _frames(entry)]
    return described


def _limited(table: dict[str, Any]) -> dict[str, Any]:
    if len(table) > _MOST_GROUPS:
        raise HangscopeError(f"it lists more than {_MOST_GROUPS:,} process groups, which is the limit")
    return table


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("not a string")
    return value[:_LONGEST_TEXT]
