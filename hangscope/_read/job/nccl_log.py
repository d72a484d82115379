"""NCCL's own INFO and WARN lines. They show launches and never completions, so what is pending is worked out."""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace

from hangscope._read.job.facts import MAX_RANKS, Call, RankFacts, Record, Sign, Standing
from hangscope._read.job.prefixes import Speaker

# A host cannot run further ahead of its GPU than the driver's queue of launches allows.
_MOST_IN_FLIGHT = 1024
_MOST_SIGNS = 3
_LINE = re.compile(
    r"(?<![\w.-])([\w.-]{1,253}):(\d{1,9}):\d{1,9} \[(\d{1,4})\] (?:\S{1,200} ){0,2}?NCCL (INFO|WARN) (.*)"
)
_INIT = re.compile(r"comm (0x\w{1,16}) rank (\d{1,6}) nranks (\d{1,6}) (.*?) ?- (Init START|Init COMPLETE)")
_IDENTITY = re.compile(r"commId (0x\w{1,16})")
_SPLIT = re.compile(r"parent (0x\w{1,16}) (?:\w+Count (\d{1,9}) )?color (-?\d{1,18})")
_LAUNCH = re.compile(
    r"(\w{1,30}): opCount ([0-9a-f]{1,16}) sendbuff \S+ recvbuff \S+ count (\d{1,18}) datatype (\d{1,3}) op \d+ "
    r"root \d+ comm (0x\w{1,16}) \[nranks=(\d{1,6})\]"
)
_WARNINGS = {
    "size-mismatch": re.compile(r"collective mismatch error|message truncated"),
    "network": re.compile(r"Got completion|async (?:fatal |error )?event|Connection closed by remote peer"),
    "gpu-error": re.compile(r"Cuda failure.*(?:illegal|ECC|launch failure|NVLink|device-side assert)"),
}
_DTYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16")


@dataclass(eq=False)
class _Communicator:
    name: str | None  # the same on every member
    size: int
    place: int | None = None
    is_ready: bool = True
    launches: int = 0
    splits: int = 0


@dataclass(eq=False)
class _Process:
    facts: RankFacts
    by_address: dict[str, _Communicator] = field(default_factory=dict)
    communicators: list[_Communicator] = field(default_factory=list)
    launches: deque[tuple[_Communicator, Call]] = field(default_factory=lambda: deque(maxlen=_MOST_IN_FLIGHT))
    count: int = 0
    ends_in_transfer: bool = False


class NcclLogReader:
    def __init__(self) -> None:
        self.processes: dict[tuple[str, int, int], _Process] = {}

    def read(self, source: str, speaker: Speaker, text: str) -> bool:
        if "NCCL " not in text or not (found := _LINE.search(text)):
            return False
        host, pid, device, level, message = found.groups()
        launch, init = _LAUNCH.match(message), _INIT.search(message)
        kind = next((kind for kind, words in _WARNINGS.items() if level == "WARN" and words.search(message)), None)
        if not (launch or init or kind):
            return True
        process = self._process(source, host, int(pid), int(device), is_warning=bool(kind))
        if speaker.rank is not None:
            process.facts.rank = speaker.rank
        if launch:
            _read_launch(process, launch)
        elif init:
            _read_init(process, init)
        elif kind and len(process.facts.signs) < _MOST_SIGNS:
            process.facts.signs.append(Sign(kind, message[:300]))
        return True

    def _process(self, source: str, host: str, pid: int, device: int, *, is_warning: bool) -> _Process:
        """One process may drive several GPUs, each a rank. Its helper threads print device 0 whichever they serve."""
        if is_warning and (host, pid, device) not in self.processes:
            device = next((each for each in range(64) if (host, pid, each) in self.processes), device)
        if (host, pid, device) not in self.processes:
            self.processes[host, pid, device] = _Process(RankFacts([source], None, host, pid, device))
        return self.processes[host, pid, device]


def nccl_facts(readers: list[NcclLogReader]) -> list[RankFacts]:
    processes = [replace(each, facts=replace(each.facts)) for reader in readers for each in reader.processes.values()]
    _assign_ranks(processes)
    _name_by_size(processes)
    members: dict[str, list[_Process]] = defaultdict(list)
    for process in processes:
        for name in {each.name for each in process.communicators if each.name}:
            members[name].append(process)
    finished = _play(processes, members)
    for process in processes:
        process.facts.records = {"nccl-log": _record(process, finished)}
        process.facts.signs = process.facts.signs + [Sign("waiting")] * process.ends_in_transfer
    return [process.facts for process in processes]


def _read_init(process: _Process, found: re.Match[str]) -> None:
    address, place, size, rest, stage = found.groups()
    known = process.by_address.get(address)
    if known and not known.is_ready:
        known.is_ready = stage == "Init COMPLETE"
        return
    name = f"{size} ranks"  # old releases print no identity
    if (split := _SPLIT.search(rest)) and (parent := process.by_address.get(split[1])):
        parent.splits += 1
        name = f"{parent.name}/{split[2] or parent.splits}/{split[3]}"
    elif identity := _IDENTITY.search(rest):
        name = identity[1]
    if int(place) < int(size) < MAX_RANKS:
        process.by_address[address] = _Communicator(name, int(size), int(place), stage == "Init COMPLETE")
        process.communicators.append(process.by_address[address])


def _read_launch(process: _Process, found: re.Match[str]) -> None:
    operation, op_count, count, dtype, address, size = found.groups()
    process.ends_in_transfer = operation in ("Send", "Recv")
    if process.ends_in_transfer:  # the log does not show which of them are batched
        return
    if address not in process.by_address:
        process.by_address[address] = _Communicator(None, int(size))
        process.communicators.append(process.by_address[address])
    communicator = process.by_address[address]
    communicator.is_ready = True
    # Where the log starts late, only NCCL's own count lines the ranks up.
    communicator.launches = int(op_count, 16) + 1 if communicator.place is None else communicator.launches + 1
    process.count += 1
    type_name = _DTYPES[int(dtype)] if int(dtype) < len(_DTYPES) else f"type {dtype}"
    process.launches.append(
        (communicator, Call(operation, communicator.launches, process.count, int(count), type_name))
    )


def _assign_ranks(processes: list[_Process]) -> None:
    """The job's rank is that in the largest communicator, if there is only one such."""
    largest = max((each.size for process in processes for each in process.communicators), default=0)
    places = {
        process: next((each.place for each in process.communicators if each.size == largest), None)
        for process in processes
    }
    known = [place for place in places.values() if place is not None]
    is_world = len(set(known)) == len(known) and sum(bool(each.communicators) for each in processes) <= largest
    for process, place in places.items():
        if is_world and process.facts.rank is None:
            process.facts.rank = place
        if process.facts.rank is None:
            process.facts.communicator_rank = next((each.place for each in process.communicators), None)


def _name_by_size(processes: list[_Process]) -> None:
    """Without an identity, a size names a communicator only if no more than its members claim it, once each."""
    unnamed = [
        (process, each)
        for process in processes
        for each in process.communicators
        if each.name == f"{each.size} ranks" or (each.name is None and each.launches > 1)
    ]
    claims = Counter(each.size for _, each in unnamed)
    twice = {size for (_, size), count in Counter((id(own), each.size) for own, each in unnamed).items() if count > 1}
    for _, each in unnamed:
        each.name = f"{each.size} ranks" if claims[each.size] <= each.size and each.size not in twice else None


def _play(processes: list[_Process], members: dict[str, list[_Process]]) -> dict[str, int]:
    """Runs every rank's launches in its own order. Returns the last collective of each communicator that can end."""
    finished = _out_of_flight(processes)
    queues = {process: deque(each for each in process.launches if each[0].name) for process in processes}
    arrived: dict[tuple[str, int], dict[_Process, Call]] = defaultdict(dict)
    ready = deque(processes)
    while ready:
        queue = queues[process := ready.popleft()]
        while queue and queue[0][1].number <= finished[queue[0][0].name or ""]:
            queue.popleft()
        if not queue:
            continue
        name, call = queue[0][0].name or "", queue[0][1]
        calls = arrived[name, call.number]
        calls[process] = call
        if len(calls) == len(members[name]) and len({_signature(each) for each in calls.values()}) == 1:
            finished[name] = call.number
            ready += arrived.pop((name, call.number))
    return finished


def _out_of_flight(processes: list[_Process]) -> dict[str, int]:
    """What lies further back than any host can be ahead has ended, as has what precedes the start of a cut log."""
    finished: dict[str, int] = defaultdict(int)
    for process in processes:
        first = {communicator: call.number for communicator, call in reversed(process.launches)}
        for each in process.communicators:
            finished[each.name or ""] = max(finished[each.name or ""], first.get(each, each.launches + 1) - 1)
    return finished


def _signature(call: Call) -> tuple[object, ...]:
    return call.operation, call.size, call.dtype


def _record(process: _Process, finished: dict[str, int]) -> Record:
    record = Record(is_inferred=True)
    for order, communicator in enumerate(process.communicators):
        if not (name := communicator.name):
            continue
        standing = Standing(name, "nccl-log", size=communicator.size, place=communicator.place, local_id=order)
        standing.entered, standing.finished = communicator.launches, min(finished[name], communicator.launches)
        pending = (call for own, call in process.launches if own is communicator and call.number > finished[name])
        first = next(pending, None) if communicator.is_ready else Call("ncclCommInitRank", 0, process.count + 1)
        standing.pending = (first,) if first else ()
        record.standings[name] = standing
    return record
