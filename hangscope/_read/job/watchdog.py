"""The messages of PyTorch's NCCL watchdog. They come from many files, and mean something only together."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hangscope._read.job.facts import Call, Frame, RankFacts, Record, Sign, Standing
from hangscope._read.job.names import stated_rank
from hangscope._read.job.prefixes import Speaker

_DEFAULT_GROUP = "0"
_RANK = re.compile(r"\[rank(\d{1,6})\]:")


def _words(pattern: str) -> re.Pattern[str]:
    """Where a wrapped line was mended, a space may be gone."""
    return re.compile(pattern.replace(" ", " *"), re.IGNORECASE)


_TAG = _words(
    r"\[(?:PG (?:ID )?(?P<id>\w{1,64}?)(?: PG GUID (?P<name>\w{1,64}))? (?:\((?P<description>[^()]{0,100})\) )?)?"
    r"(?-i:Rank) (?P<place>\d{1,6})\]"
)
_WORK = _words(r"WorkNCCL\((?:SeqNum=(\d{1,18}), )?OpType=(\w{1,40})(?:, NumelIn=(\d{1,18}), NumelOut=(\d{1,18}))?")
_FAILED = _words(r"(?:Timeout at NCCL work|by watchdog at work(?: sequence id)?): (\d{1,18})")
_COUNTS = _words(r"last enqueued (?:NCCL )?work: (-?\d{1,20}), last completed (?:NCCL )?work: (-?\d{1,20})")
_ALIVE = _words(r"dump signal|Received a (?:global )?timeout|ProcessGroupNCCL preparing to dump")
_OWN_TIMEOUT = _words(r"timeout from this local rank")
_STUCK = _words(r"watchdog got stuck|Heartbeat monitor timed out|Could not acquire GIL")
_FRAME = re.compile(r"#(\d{1,4}) (\S{1,200}) from (.{1,600}):(\d{1,9})$")
_DESYNC = re.compile(
    r"\[([\d, ]{1,3000})\] (?:finished collective #(\d{1,18}), but didn't join|are the lagging ranks that caused)"
)
_TRANSFERS = ("send", "recv", "recvanysource", "coalesced")
_SAME_SIZE = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")


@dataclass
class _Group:
    place: int
    description: str | None = None
    failed: int | None = None
    entered: int | None = None
    finished: int | None = None


@dataclass
class _Timeout:
    call: Call
    place: int
    size: int | None  # the group's, where the operation shows it
    frames: list[Frame] = field(default_factory=list)


@dataclass
class _Writer:
    source: str
    speaker: Speaker
    place: int  # in the first group that it named
    groups: dict[str, _Group] = field(default_factory=dict)
    timeouts: dict[tuple[int, str], _Timeout] = field(default_factory=dict)
    signs: list[Sign] = field(default_factory=list)
    lagging: dict[int, int] = field(default_factory=dict)  # what the desync report says that others last entered


class WatchdogReader:
    def __init__(self) -> None:
        self.writers: dict[object, _Writer] = {}
        self._latest: dict[tuple[str, Speaker], _Writer] = {}

    def read(self, source: str, speaker: Speaker, text: str) -> bool:
        tags = list(_TAG.finditer(text)) if "Rank" in text else []
        if not tags:
            return self._read_continuation(self._latest.get((source, speaker.stream)), text)
        if not any(pattern.search(text) for pattern in (_WORK, _COUNTS, _ALIVE, _STUCK)):
            return False
        writer = self._writer(source, speaker, text, int(tags[0]["place"]))
        self._latest[source, speaker.stream] = writer
        _read_message(writer, tags[0], text)
        return True

    def contradicts(self, speaker: Speaker, text: str) -> bool:
        """Whether the line is of another run: it gives a rank counts that its hung self could not have come to."""
        writer = self.writers.get(speaker.rank)
        if not (writer and (tag := _TAG.search(text)) and (counts := _COUNTS.search(text))):
            return False
        group = writer.groups.get(_group_name(tag))
        if not group or group.entered is None or group.finished is None:
            return False
        entered, finished = _counts(counts)
        return entered < group.entered or (finished or 0) > max(group.entered, group.finished + 1)

    def take_over(self, earlier: "WatchdogReader", speaker: Speaker, text: str) -> None:
        """The timeout that this line speaks of came just before it, and belongs to the new run."""
        writer, failed = earlier.writers[speaker.rank], _FAILED.search(text)
        own = {key: each for key, each in writer.timeouts.items() if failed and key[0] == int(failed[1])}
        self.writers[speaker.rank] = _Writer(writer.source, writer.speaker, writer.place, timeouts=own)

    def _writer(self, source: str, speaker: Speaker, text: str, place: int) -> _Writer:
        if stated := _RANK.findall(text):  # behind a progress bar, or a prefix that is not known
            speaker = speaker._replace(rank=int(stated[-1]))
        key = speaker.rank if speaker.rank is not None else (source, speaker, place)
        return self.writers.setdefault(key, _Writer(source, speaker, place))

    def _read_continuation(self, writer: _Writer | None, text: str) -> bool:
        if writer and writer.timeouts and (found := _FRAME.match(text)):
            frames = next(reversed(writer.timeouts.values())).frames
            if int(found[1]) == len(frames):  # else another rank's stack is mixed in
                frames.append(Frame(found[2], found[3], int(found[4])))
            return True
        if writer and (found := _DESYNC.search(text)):
            writer.lagging |= dict.fromkeys(map(int, re.findall(r"\d{1,6}", found[1])), int(found[2] or 0))
            return True
        return False


def watchdog_facts(readers: list[WatchdogReader]) -> list[RankFacts]:
    ranked = _with_ranks(_one_each([each for reader in readers for each in reader.writers.items()]))
    found = [_facts(rank, writer) for rank, writer in ranked]
    _name_untagged(found)
    _part_namesakes(found)
    for (rank, writer), facts in zip(ranked, list(found), strict=True):
        found += _lagging(facts, writer) if rank == writer.place else []
    return found


def _one_each(writers: list[tuple[object, _Writer]]) -> list[_Writer]:
    """A rank's messages may stand in two files, such as its own and the launcher's. The fuller counts."""
    return list(dict(sorted(writers, key=lambda each: len(each[1].groups) + len(each[1].timeouts))).values())


def _read_message(writer: _Writer, tag: re.Match[str], text: str) -> None:
    place = int(tag["place"])
    work = _WORK.search(text)
    if work and re.search(r"time(?:d |out|ing)", text, re.IGNORECASE):
        timeout = _timeout(work, place, len(writer.timeouts))
        writer.timeouts.setdefault((timeout.call.number, timeout.call.operation), timeout)
    for kind, words in (("watchdog-stuck", _STUCK), ("waiting", _OWN_TIMEOUT)):
        writer.signs += [Sign(kind)] if words.search(text) and Sign(kind) not in writer.signs else []
    counts = _COUNTS.search(text)
    if counts or (work and tag["id"]):
        _read_group(writer, tag, work or _FAILED.search(text), counts)


def _read_group(
    writer: _Writer, tag: re.Match[str], failed: re.Match[str] | None, counts: re.Match[str] | None
) -> None:
    place = int(tag["place"])
    group = writer.groups.setdefault(_group_name(tag), _Group(place, tag["description"]))
    if failed and group.failed is None:
        group.failed = int(failed[1] or 0)
    if counts and group.entered is None:
        group.entered, group.finished = _counts(counts)


def _group_name(tag: re.Match[str]) -> str:
    return _DEFAULT_GROUP if tag["description"] == "default_pg" else tag["name"] or tag["id"] or _DEFAULT_GROUP


def _counts(found: re.Match[str]) -> tuple[int, int | None]:
    """Old releases print garbage for a count that was never set."""
    entered, finished = (int(count) if 0 < int(count) < 2**63 else 0 for count in found.groups())
    return entered, finished if finished <= entered else None


def _timeout(work: re.Match[str], place: int, position: int) -> _Timeout:
    operation = re.sub(r"all(?=reduce|gather)", "all_", work[2].lower()).replace("alltoall", "all_to_all")
    counts = sorted(map(int, work.group(3, 4))) if work[3] else [0, 0]
    size = int(work[3]) if work[3] and operation in _SAME_SIZE else None
    members = counts[1] // counts[0] if counts[0] and operation in _SAME_SIZE and operation.startswith("_") else None
    return _Timeout(
        Call(operation, int(work[1] or 0), position, size, is_transfer=operation in _TRANSFERS), place, members
    )


def _with_ranks(writers: list[_Writer]) -> list[tuple[int | None, _Writer]]:
    """Old releases give only the rank within the group, and every release leaves the job's off the last message."""
    stated = [(writer.speaker.rank, writer) for writer in writers if writer.speaker.rank is not None]
    if stated:
        return [*stated, *_settle_unstated(writers)]
    for ranks in (
        [stated_rank(writer.source) for writer in writers],
        [writer.place for writer in writers],
        [writer.speaker.task for writer in writers],
    ):
        if None not in ranks and len(set(ranks)) == len(ranks):
            return list(zip(ranks, writers, strict=True))
    return [(None, writer) for writer in writers]


def _settle_unstated(writers: list[_Writer]) -> list[tuple[int | None, _Writer]]:
    """Each repeats another's timeout, or is a rank whose prefix was cut off. Returns the latter."""
    stated = [writer for writer in writers if writer.speaker.rank is not None]
    owners: dict[tuple[int, int], list[_Writer]] = defaultdict(list)
    for writer in stated:
        for (number, _), timeout in writer.timeouts.items():
            owners[timeout.place, number].append(writer)
    others = [writer for writer in writers if writer.speaker.rank is None]
    for echo in others:
        for name, group in echo.groups.items():
            if len(own := owners[group.place, group.failed or 0]) == 1:
                own[0].groups.setdefault(name, group)
    if any(writer.speaker.rank != writer.place for writer in stated):
        return []
    taken = {writer.place for writer in stated}
    return [(writer.place, writer) for writer in others if writer.place not in taken]


def _facts(rank: int | None, writer: _Writer) -> RankFacts:
    record = Record(is_whole=False)
    timeouts = dict(writer.timeouts)
    for name, group in writer.groups.items():
        standing = Standing(name, "watchdog", group.description, place=group.place, entered=group.entered)
        standing.finished = group.finished
        own = next((key for key in timeouts if key[0] == group.failed), None)
        if own:
            _add_timeout(standing, timeouts.pop(own))
        elif number := group.failed or _next_unfinished(group):
            standing.pending = (Call("", number, len(writer.timeouts)),)
        record.standings[name] = standing
    for (number, _), timeout in timeouts.items():  # of a group that no line names
        record.standings[f"?{number}"] = standing = Standing(f"?{number}", "watchdog", place=timeout.place)
        _add_timeout(standing, timeout)
    facts = RankFacts([writer.source], rank, writer.speaker.host, writer.speaker.pid, signs=writer.signs)
    facts.communicator_rank = writer.place if rank is None else None
    facts.records["torch"] = record
    return facts


def _next_unfinished(group: _Group) -> int | None:
    if group.entered is None or group.finished is None or group.finished >= group.entered:
        return None
    return group.finished + 1


def _add_timeout(standing: Standing, timeout: _Timeout) -> None:
    call = timeout.call
    standing.pending, standing.size = (call._replace(frames=tuple(timeout.frames)),), timeout.size
    standing.has_transfers = call.is_transfer
    if call.is_transfer:  # the counts are then of transfers
        standing.entered = standing.finished = None
    else:
        standing.entered, standing.finished = max(standing.entered or 0, call.number), call.number - 1


def _name_untagged(found: list[RankFacts]) -> None:
    """A timeout whose group is not named belongs to the one group in which others are at the same number."""
    tagged: dict[int, set[str]] = defaultdict(set)
    for facts in found:
        for name, standing in facts.records["torch"].standings.items():
            if not name.startswith("?") and (standing.pending or standing.entered is not None):
                tagged[standing.pending[0].number if standing.pending else (standing.entered or 0) + 1].add(name)
    for facts in found:
        standings = facts.records["torch"].standings
        for name in [name for name in standings if name.startswith("?")]:
            names = tagged[standings[name].pending[0].number]
            if len(names) == 1 and (min(names) != _DEFAULT_GROUP or standings[name].place == facts.rank):
                standings[min(names)] = standing = standings.pop(name)
                standing.group = min(names)


def _part_namesakes(found: list[RankFacts]) -> None:
    """Old releases give sibling groups one number. Two ranks that claim one place in it give that away."""
    standings = [(facts, each) for facts in found for each in facts.records["torch"].standings.values()]
    claims = Counter((standing.group, standing.place) for _, standing in standings)
    shared = {name for (name, _), count in claims.items() if count > 1}
    for number, (facts, standing) in enumerate(standings):
        if standing.group in shared:
            own = facts.records["torch"].standings
            del own[standing.group]
            first = f"from rank {facts.rank - (standing.place or 0)}" if facts.rank is not None else number
            standing.group = f"?{standing.group} {first}"
            own[standing.group] = standing


def _lagging(reporter: RankFacts, writer: _Writer) -> list[RankFacts]:
    group = next((name for name, each in reporter.records["torch"].standings.items() if each.pending), None)
    if group is None:
        return []
    found = []
    for rank, number in writer.lagging.items():
        standing = Standing(group, "watchdog", place=rank, entered=number, finished=number)
        found.append(RankFacts([writer.source], rank, records={"torch": Record({group: standing}, is_whole=False)}))
    return found
