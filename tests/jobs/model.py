"""A model of an NCCL job with tensor, pipeline and data parallelism, which writes what PyTorch would record of it.

Each host runs ahead to the end of its step. Each GPU runs its calls in order, and a call ends once it is next on all
of its members. The model shares no code with hangscope.
"""

import json
import pickle
from dataclasses import dataclass, replace
from functools import cached_property

_CALLERS = [{"name": f"caller{depth}", "filename": "/srv/job/loop.py", "line": depth} for depth in range(1, 9)]


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    description: str
    local_id: int
    ranks: tuple

    @cached_property
    def listed(self):
        return str(list(self.ranks))


@dataclass(frozen=True)
class Op:
    group: Group
    name: str
    size: int = 8
    peer: int | None = None
    dtype: str = "Float"

    @property
    def output_size(self):
        members = len(self.group.ranks)
        return {"_all_gather_base": self.size * members, "_reduce_scatter_base": self.size // members}.get(
            self.name, self.size
        )


@dataclass
class Rank:
    number: int
    groups: list
    program: list
    step_length: int
    stops_at: int | None = None  # the host makes no call from here on
    blind_from: int | None = None  # a CUDA error: nothing from here on is seen to end
    is_dead: bool = False
    done: int = 0

    @property
    def issued(self):
        step = min(self.done, len(self.program) if self.blind_from is None else self.blind_from) // self.step_length
        end = min((step + 1) * self.step_length, len(self.program))
        return end if self.stops_at is None else min(end, self.stops_at)

    @property
    def seen_done(self):
        return self.done if self.blind_from is None else min(self.done, self.blind_from)

    @property
    def head(self):
        return self.program[self.done] if self.done < self.issued else None


def layout(tensor, pipeline, data, steps=3):
    size = tensor * pipeline * data
    everyone = range(size)
    kinds = {
        "default_pg": lambda rank: 0,
        "TENSOR": lambda rank: rank // tensor,
        "DATA": lambda rank: (rank % tensor, rank // (tensor * data)),
        "PIPELINE": lambda rank: rank % (tensor * data),
    }
    groups, made = {rank: [] for rank in everyone}, 0
    for local_id, (description, key) in enumerate(kinds.items()):
        members = {}
        for rank in everyone:
            members.setdefault(key(rank), []).append(rank)
        for ranks in members.values():
            group = Group(str(made), description, local_id, tuple(ranks))
            made += 1
            for rank in ranks:
                groups[rank].append(group)
    step = {rank: _step(rank, *groups[rank]) for rank in everyone}
    return [Rank(rank, groups[rank], step[rank] * steps, len(step[rank])) for rank in everyone]


def _step(rank, world, tensor, data, pipeline):
    stage, last = pipeline.ranks.index(rank), len(pipeline.ranks) - 1
    layer = [Op(tensor, "_all_gather_base", 64), Op(tensor, "_reduce_scatter_base", 64 * len(tensor.ranks))]
    forward = [Op(pipeline, "recv", peer=stage - 1)] * (stage > 0) + layer
    forward += [Op(pipeline, "send", peer=stage + 1)] * (stage < last)
    backward = [Op(pipeline, "recv", peer=stage + 1)] * (stage < last) + layer
    backward += [Op(pipeline, "send", peer=stage - 1)] * (stage > 0)
    ops = [*forward, *backward, Op(data, "all_reduce", 1000 + stage), Op(world, "all_reduce", 1)]
    return [op for op in ops if len(op.group.ranks) > 1]


def alter(rank, index, **changes):
    rank.program[index] = replace(rank.program[index], **changes)


def run(ranks):
    moved = True
    while moved:
        moved = False
        for rank in ranks:
            while rank.head and (members := _ready(ranks, rank)):
                moved = True
                for member in members:
                    member.done += 1
    return ranks


def _ready(ranks, rank):
    op = rank.head
    if op.peer is None:
        members = [ranks[number] for number in op.group.ranks]
        return members if all(member.head == op for member in members) else None
    peer = ranks[op.group.ranks[op.peer]]
    answer = replace(op, name="send" if op.name == "recv" else "recv", peer=op.group.ranks.index(rank.number))
    return [rank, peer] if peer.head == answer else None


def entries(rank, batched=False):
    """As `batch_isend_irecv` leaves them if `batched`: a member that never changes state, then the batch's entry."""
    found, counts = [], {}
    for index, op in enumerate(rank.program[: rank.issued]):
        collectives, transfers = counts.get(op.group, (0, 0))
        counts[op.group] = collectives, transfers = collectives + (op.peer is None), transfers + (op.peer is not None)
        sign = "->" if op.name == "send" else "<-"
        arrow = "" if op.peer is None else f" {op.group.ranks.index(rank.number)}{sign}{op.peer}"
        entry = {
            "frames": [
                {"name": op.name, "filename": "/env/site-packages/torch/distributed/distributed_c10d.py", "line": 9},
                {"name": "train_step", "filename": "/srv/job/train.py", "line": 100 + index % rank.step_length},
                *_CALLERS,
            ],
            "record_id": len(found),
            "pg_id": op.group.local_id,
            "process_group": (op.group.name, op.group.description),
            "collective_seq_id": collectives,
            "p2p_seq_id": transfers,
            "op_id": collectives + transfers,
            "profiling_name": f"nccl:{op.name}{arrow}",
            "input_sizes": [[op.size]],
            "input_dtypes": [op.dtype],
            "output_sizes": [[op.output_size]],
            "output_dtypes": [op.dtype],
            "time_created_ns": 1_798_215_440_000_000_000 + index,
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
            "timeout_ms": 600_000,
            "thread_id": "139741568277376",
            "thread_name": "python",
            "state": "completed" if index < rank.seen_done else "scheduled",
            "retired": index < rank.seen_done,
            "is_p2p": op.peer is not None,
        }
        if batched and op.peer is not None:
            found.append(entry | {"state": "scheduled", "retired": False})
            entry |= {"profiling_name": "nccl:coalesced", "input_sizes": [], "input_dtypes": []}
        found.append(entry)
    return found


def _sequence(entry):
    return entry["p2p_seq_id" if entry["is_p2p"] else "collective_seq_id"]


def dump(rank, *, buffer=2000, only_active=False, batched=False):
    recorded, status = entries(rank, batched), {}
    for entry in recorded:
        row = status.setdefault(str(entry["pg_id"]), {"last_completed_collective": -1})
        row["last_enqueued_collective"] = _sequence(entry)
        if entry["retired"]:
            row["last_completed_collective"] = _sequence(entry)
    return {
        "version": "2.10",
        "pg_config": {
            group.name: {"name": group.name, "desc": group.description, "ranks": group.listed}
            for group in rank.groups
            if str(group.local_id) in status
        },
        "pg_status": status,
        "entries": [entry for entry in recorded[-buffer:] if not (only_active and entry["retired"])],
    }


def _as_json(content):
    entries = [{key: value for key, value in entry.items() if key != "frames"} for entry in content["entries"]]
    status = {key: {name: str(count) for name, count in row.items()} for key, row in content["pg_status"].items()}
    return json.dumps(content | {"entries": entries, "pg_status": status}).encode()


def write_dumps(ranks, folder, *, as_json=False, **options):
    folder.mkdir(exist_ok=True)
    for rank in (rank for rank in ranks if not rank.is_dead):
        content = dump(rank, **options)
        data = _as_json(content) if as_json else pickle.dumps(content, 2)
        (folder / f"trace_{rank.number}").write_bytes(data)
    return folder


def watchdog_lines(rank):
    """A rank times out in its oldest call. One with none pending only hears of it."""
    recorded = entries(rank)
    start = f"[rank{rank.number}]:[E303 10:20:01.000100200 ProcessGroupNCCL.cpp:632]"

    def counts(local_id):
        row = dump(rank)["pg_status"].get(str(local_id), {})
        return row.get("last_enqueued_collective", -1), row.get("last_completed_collective", -1)

    if rank.head:
        op, number = rank.head, _sequence(recorded[rank.done])
        place = op.group.ranks.index(rank.number)
        kind = op.name.upper().replace("ALL_", "ALL")
        yield (
            f"{start} [Rank {place}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={number}, "
            f"OpType={kind}, NumelIn={op.size}, NumelOut={op.output_size}, Timeout(ms)=600000) "
            "ran for 600011 milliseconds before timing out."
        )
        yield (
            f"{start} [PG ID {op.group.local_id} PG GUID {op.group.name}({op.group.description}) Rank {place}]  "
            f"failure detected by watchdog at work sequence id: {number} PG status: "
            "last enqueued work: {}, last completed work: {}".format(*counts(op.group.local_id))
        )
    yield (
        f"{start} [PG ID 0 PG GUID 0(default_pg) Rank {rank.number}] Received a dump signal due to a collective "
        "timeout from  rank 1 and we will try our best to dump the debug info. "
        "Last enqueued NCCL work: {}, last completed NCCL work: {}.".format(*counts(0))
    )


def watchdog_log(ranks):
    return "".join(f"{line}\n" for rank in ranks if not rank.is_dead for line in watchdog_lines(rank))


def break_rank(rank, fault, index):
    """`index` is a call of the last step, and a collective unless the rank only stops."""
    if fault in ("stuck", "dead"):
        rank.stops_at, rank.is_dead = index, fault == "dead"
    elif fault == "gpu-error":
        rank.blind_from = index - rank.step_length
    elif fault == "operation":
        alter(rank, index, name="broadcast")
    elif fault == "size":
        alter(rank, index, size=7)
    elif fault == "dtype":
        alter(rank, index, dtype="Half")
    elif fault == "swap":
        rank.program[-2:] = rank.program[:-3:-1]
