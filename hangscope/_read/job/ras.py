"""Reports of NCCL's RAS service, as text or JSON. They count launches, and a healthy job's counts differ too."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from hangscope._errors import HangscopeError
from hangscope._read.job.facts import MAX_RANKS, Call, RankFacts, Record, Sign, Standing

_JSON_START = re.compile(r'\{\s*"(?:nccl_version|communicators|communicators_count|cuda_\w+|timestamp)"\s*:')
_TEXT_MARK = re.compile(
    r"Communicators\.\.\.|#\d+-\d+ \([0-9a-f]+\) (?:MISMATCH|INCOMPLETE|ERROR)|unreachable via the RAS network"
)
_TOTALS = re.compile(r"\(total\)\n(?:\d+\s+){2,4}(\d{1,6})\n")
_GROUP_ROW = re.compile(r"(\d{1,6})\s+\d+\s+\d+\s+[\d-]+\s+(\d{1,6})\s+\d+\s+[A-Z]")
_BLOCK = re.compile(r"(?:#(\d{1,6})-\d+ \(([0-9a-f]{1,16})\) )?(MISMATCH|INCOMPLETE|ERROR|DEAD|TIMEOUT)$")
_PROCESS = re.compile(r"Process (\d{1,9}) on node (\S+) managing GPUs? (\d{1,4})")
_MISSING = re.compile(r"The missing ranks?: ([\d, ]+)")
_OPERATION = re.compile(r"Communicator ranks have different (\w+)")
_LAUNCHED = re.compile(r"(?:(\d{1,6}) ranks have|has) (?:launched up to operation (\d{1,18})|not launched any)")
_RANK = re.compile(r"Rank (\d{1,6})\b.*?-- (?:GPU (\d{1,4}).*? process (\d{1,9}) on node (\S+))?")
_DEAD = Sign("dead", "NCCL's RAS considers it dead")
_UNRESPONSIVE = Sign("unresponsive", "it does not answer NCCL's RAS")

Counts = dict[str, int]


@dataclass
class _Member:
    place: int | None
    host: str | None = None
    pid: int | None = None
    gpu: int | None = None
    counts: Counts = field(default_factory=dict)
    sign: Sign | None = None


@dataclass
class _Communicator:
    size: int | None = None
    members: list[_Member] = field(default_factory=list)
    usual: Counts = field(default_factory=dict)  # of the ranks that the text form does not list


@dataclass
class _Report:
    world_size: int | None = None
    communicators: dict[str, _Communicator] = field(default_factory=dict)
    lost: list[_Member] = field(default_factory=list)
    lists_all: bool = False


def is_ras_json(text: str) -> bool:
    return '"communicators"' in text and _JSON_START.search(text) is not None


def is_ras_text(text: str) -> bool:
    return _TEXT_MARK.search(text) is not None


def read_reports(reports: list[tuple[str, str]]) -> list[RankFacts]:
    """Each text with its source. Counts that moved between reports say nothing of a hang."""
    if not reports:
        return []
    found = read_ras(*reports[-1])
    if not _has_moved([text for text, _ in reports]):
        return found
    for facts in found:
        facts.records.clear()
        facts.signs = [sign for sign in facts.signs if sign.kind in ("dead", "unresponsive", "network")]
    return [*found, RankFacts([reports[-1][1]], signs=[Sign("moving")], is_process=False)]


def read_ras(text: str, source: str) -> list[RankFacts]:
    """Of several reports, the last counts."""
    if is_ras_json(text):
        return _facts(_json_reports(text)[-1], source)
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip()) + "\n"
    reports = [_text_report(part) for part in re.split(r"(?=Job summary)", lines) if is_ras_text(part)]
    return _facts(reports[-1], source) if reports else []


def _has_moved(texts: list[str]) -> bool:
    """Whether any count differs between two reports."""
    seen: dict[object, int] = {}
    for text in texts:
        parts = re.split(r"(?=Job summary)", "\n".join(map(str.strip, text.splitlines())))
        for report in _json_reports(text) if is_ras_json(text) else map(_text_report, parts):
            for name, communicator in report.communicators.items():
                tallies = [(None, communicator.usual), *((each.place, each.counts) for each in communicator.members)]
                counts = (((name, place, kind), count) for place, own in tallies for kind, count in own.items())
                if any(seen.setdefault(key, count) != count for key, count in counts):
                    return True
    return False


def _json_reports(text: str) -> list[_Report]:
    reports, at = [], 0
    try:
        while found := _JSON_START.search(text, at):
            value, at = json.JSONDecoder().raw_decode(text, found.start())
            reports.append(_json_report(value))
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise HangscopeError("the RAS report's JSON is cut short or corrupt") from error
    return reports


def _json_report(value: dict[str, Any]) -> _Report:
    report = _Report(lists_all=True)
    for each in value["communicators"]:
        members = [_json_member(member) for member in (*each["ranks"], *each.get("missing_ranks", ()))]
        name = " ".join(str(each[key]) for key in ("hash", "secondary_hash") if key in each)
        report.communicators[name] = _Communicator(min(int(each["size"]), MAX_RANKS), members)
    everyone = (member for each in report.communicators.values() for member in each.members)
    report.world_size = len({(member.host, member.pid, member.gpu) for member in everyone})
    return report


def _json_member(value: dict[str, Any]) -> _Member:
    status = value.get("status", {})
    member = _Member(int(value["rank"]), str(value["host"]), int(value["pid"]))
    member.gpu = int(value.get("nvml_dev", value.get("cuda_dev", 0)))
    member.counts = {str(kind): int(count) for kind, count in value.get("collective_counts", {}).items()}
    if status.get("considered_dead") or status.get("unresponsive"):
        member.sign = _DEAD if status.get("considered_dead") else _UNRESPONSIVE
    elif status.get("async_error"):
        member.sign = Sign("network", f"RAS reports NCCL's asynchronous error {int(status['async_error'])}")
    return member


def _text_report(text: str) -> _Report:
    totals = _TOTALS.search(text)
    report = _Report(int(totals[1]) if totals else None)
    sizes: dict[str, int] = {}
    blocks: list[tuple[re.Match[str], list[str]]] = []
    for line in text.split("\n"):
        if heading := _BLOCK.match(line):
            blocks.append((heading, []))
        elif blocks:
            blocks[-1][1].append(line)
        elif row := _GROUP_ROW.match(line):
            sizes[row[1]] = int(row[2])
    for heading, lines in blocks:
        group, name, kind = heading.groups()
        if name:
            communicator = report.communicators.setdefault(f"{name} #{group}", _Communicator(sizes.get(group)))
            _read_block(communicator, kind, lines)
            continue
        for found in filter(None, map(_PROCESS.match, lines)):
            sign = _DEAD if kind == "DEAD" else _UNRESPONSIVE
            report.lost.append(_Member(None, found[2], int(found[1]), int(found[3]), sign=sign))
    report.world_size = report.world_size or max(sizes.values(), default=None)
    return report


def _read_block(communicator: _Communicator, kind: str, lines: list[str]) -> None:
    operation, count, largest = "", 0, 0
    for line in lines:
        if found := _OPERATION.match(line):
            operation, largest = found[1], 0
        if found := _LAUNCHED.search(line):
            count = int(found[2] or 0)
            if int(found[1] or 1) > largest:
                communicator.usual[operation], largest = count, int(found[1] or 1)
        if found := _MISSING.match(line):
            places = map(int, re.findall(r"\d{1,6}", found[1]))
            communicator.members += [_Member(place, sign=_UNRESPONSIVE) for place in places]
        if (found := _RANK.match(line)) and operation != "status":
            communicator.members.append(member := _Member(int(found[1]), found[4]))
            member.pid, member.gpu = (int(number) if number else None for number in found.group(3, 2))
            member.counts = {operation: count} if kind == "MISMATCH" else {}
            member.sign = {"INCOMPLETE": _UNRESPONSIVE, "ERROR": Sign("network", f"RAS: {line[:200]}")}.get(kind)


def _facts(report: _Report, source: str) -> list[RankFacts]:
    processes: dict[object, RankFacts] = {}
    behind: dict[object, list[Sign]] = defaultdict(list)
    for member in report.lost:
        _process(processes, member, source)
    for name, communicator in report.communicators.items():
        is_world = communicator.size is not None and communicator.size == report.world_size
        own = []
        for member in communicator.members:
            _identify(member, report, is_world)
            if member.pid is not None or is_world:
                own.append((_process(processes, member, source), member))
                _give_rank(own[-1][0], member, is_world)
        if report.lists_all:
            _add_standings(name, communicator, own)
        else:
            _compare_with_usual(name, communicator, own, behind)
    # A rank that waits for the culprit falls behind too, but in fewer communicators.
    most = max(map(len, behind.values()), default=0)
    for facts in processes.values():
        facts.signs += behind[id(facts)][:1] if len(behind[id(facts)]) == most else []
    return [*processes.values(), RankFacts([source], is_process=False)]


def _identify(member: _Member, report: _Report, is_world: bool) -> None:
    """Old releases list the lost processes and the missing ranks apart."""
    if member.pid is None and member.sign and len(report.lost) == 1 and (is_world or len(report.communicators) == 1):
        member.host, member.pid, member.gpu = report.lost[0].host, report.lost[0].pid, report.lost[0].gpu


def _process(processes: dict[object, RankFacts], member: _Member, source: str) -> RankFacts:
    key = member.place if member.pid is None else (member.host, member.pid, member.gpu)
    facts = processes.setdefault(key, RankFacts([source], None, member.host, member.pid, member.gpu))
    facts.signs += [member.sign] if member.sign and member.sign not in facts.signs else []
    return facts


def _give_rank(facts: RankFacts, member: _Member, is_world: bool) -> None:
    if is_world and facts.rank is None and member.place is not None and 0 <= member.place < MAX_RANKS:
        facts.rank, facts.communicator_rank = member.place, None
    elif facts.rank is None and facts.communicator_rank is None:
        facts.communicator_rank = member.place


def _add_standings(name: str, communicator: _Communicator, own: list[tuple[RankFacts, _Member]]) -> None:
    tallies = [member.counts for _, member in own if member.counts]
    common = {kind: min(counts.get(kind, 0) for counts in tallies) for kind in (tallies[0] if tallies else ())}
    finished, furthest = sum(common.values()), max((sum(counts.values()) for counts in tallies), default=0)
    for facts, member in own:
        record = facts.records.setdefault("ras", Record(is_inferred=True))
        standing = Standing(name, "ras", size=communicator.size, place=member.place)
        record.standings[name] = standing
        if member.counts:
            further = [kind for kind, count in member.counts.items() if count > common.get(kind, 0)]
            standing.entered, standing.finished = sum(member.counts.values()), finished
            standing.pending = (Call(further[0] if len(further) == 1 else "", finished + 1),) if further else ()
        # The lost member's count is not known, so those that are not behind may all be waiting for it.
        if member.counts and len(tallies) < len(own) and standing.entered == furthest:
            facts.signs.append(Sign("waiting"))


def _compare_with_usual(
    name: str, communicator: _Communicator, own: list[tuple[RankFacts, _Member]], behind: dict[object, list[Sign]]
) -> None:
    leads: dict[int, Counts] = defaultdict(dict)
    for facts, member in own:
        leads[id(facts)] |= {kind: count - communicator.usual.get(kind, 0) for kind, count in member.counts.items()}
    for facts in {id(facts): facts for facts, _ in own}.values():
        lead = leads[id(facts)]
        counts = " and ".join(
            f"{communicator.usual[kind] + by} {kind} calls where most have {communicator.usual[kind]}"
            for kind, by in lead.items()
            if by and kind in communicator.usual
        )
        text = f"in communicator {name.split()[0]} it has launched {counts}"
        if min(lead.values(), default=0) < 0 < max(lead.values()):
            facts.signs.append(Sign("other-operation", text))
        elif sum(lead.values()) < 0:
            behind[id(facts)].append(Sign("behind", text))
        elif sum(lead.values()) > 0:
            facts.signs.append(Sign("waiting", text))
