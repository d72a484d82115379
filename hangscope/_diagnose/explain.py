"""Turns a root and the threads that it blocks into findings."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hangscope._diagnose.counters import decode_counters, suspect_stores
from hangscope._diagnose.facts import facts_of
from hangscope._diagnose.findings import Finding, Line, Threads, Wait
from hangscope._diagnose.graph import Node
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.layout import code_at, standing_site, threads_of
from hangscope._diagnose.party import Party
from hangscope._diagnose.roots import Root
from hangscope._diagnose.verdict import CERTAINTIES, weakest
from hangscope._diagnose.word import Word
from hangscope._diagnose.writers import Writers
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import flatten

_LONGEST_LOOP_SHOWN = 24
_ARGUED_FROM_ABSENCE = ("missing-arrival", "missing-signal")


def findings_for(root: Root, writers: Writers) -> Iterator[Finding]:
    by_launch: dict[Launch, list[Party]] = {root.launch: []}
    for party in root.parties:
        by_launch.setdefault(party.launch, []).append(party)
    # One certain instance settles the cause.
    certainty = min((verdict.certainty for verdict in root.verdicts), key=CERTAINTIES.index)
    if any(word.first.spin.bound for word in root.words) and root.cause != "lost-increment":
        certainty = weakest(certainty, "likely")
    if root.cause in _ARGUED_FROM_ABSENCE and root.words and root.words[0].roster.occupancy.is_nearly_full:
        certainty = weakest(certainty, "likely")
    for launch, parties in by_launch.items():
        parties.sort(key=lambda party: (flatten(party.cta, launch.grid.size), party.first_thread))
        ctas = list(dict.fromkeys(party.cta for party in parties))
        finding = Finding(root.cause, certainty, launch.grid.name, ctas, _waits(parties), [], grid=launch.number)
        if launch is root.launch:
            _explain_root(finding, root, parties, writers)
        else:
            _explain_victim(finding, root, parties)
        finding.chain, finding.code = _chain(parties, root), _annotated_code(finding, root, parties)
        finding.signature = _signature(finding)
        yield finding


def _explain_root(finding: Finding, root: Root, parties: list[Party], writers: Writers) -> None:
    root.words.sort(key=lambda word: word.address or 0)
    finding.facts = facts_of(root, parties)
    if root.words and root.cause != "mbarrier-stall":
        finding.counters = decode_counters(root.words, writers)
    if root.cause in ("lost-increment", "overshoot"):
        finding.suspect_stores = suspect_stores(root.words)


def _explain_victim(finding: Finding, root: Root, parties: list[Party]) -> None:
    words = [need for party in parties for need in party.needs if isinstance(need, Word) and need.verdict]
    finding.victim, finding.blocked_by = True, root.launch.grid.name
    finding.cause = words[0].verdict.cause if words and words[0].verdict else "external-wait"
    finding.certainty = weakest(finding.certainty, "likely")
    finding.facts = {
        "blocked_by_grid": root.launch.number,
        "shares_the_word": any(word.roster.launch is root.launch for word in words),
    }


def _waits(parties: list[Party]) -> list[Wait]:
    waits: dict[tuple[Any, ...], Wait] = {}
    for party in parties:
        blocked = {polling for polling in party.pollings if not _word_of(party, polling.address).is_free}
        for polling in (polling for polling in party.pollings if polling in blocked):
            word, goal = _word_of(party, polling.address), polling.goal
            reading = polling if polling.observed_from in ("memory", "register") else word.reading
            offset = polling.lane.kernel.instruction(polling.poll.access.site).offset
            values = goal.shown(reading.observed), goal.shown(goal.expected)
            wait = Wait(
                party.cta,
                polling.space.kind,
                polling.address,
                *values,
                goal.relation,
                goal.bits,
                reading.observed_from,
                offset,
            )
            waits.setdefault((party.cta, wait.space, wait.address), wait)
    return list(waits.values())


def _word_of(party: Party, address: int | None) -> Word:
    needs = (inner for need in party.needs for inner in ([need] if isinstance(need, Word) else need.needs))
    return next(need for need in needs if isinstance(need, Word) and need.address == address)


def _chain(parties: list[Party], root: Root) -> list[Threads]:
    """The longest way from a waiting party to the root, or round it if it is a cycle."""
    start = max(parties[:64], key=lambda party: len(_path(party, root)), default=None)
    return [replace(threads_of(party), cta=party.cta) for party in _path(start, root)] if start else []


def _path(start: Party, root: Root) -> list[Party]:
    seen: dict[Node, None] = {}
    node: Node | None = start
    while node and len(seen) < 24:
        seen[node] = None
        onward = [other for other in node.blames()[:64] if other not in seen]
        node = max(
            onward,
            key=lambda other: (isinstance(other, Party) and other.state == "warp-sync", other in root.ends),
            default=None,
        )
    return [party for party in seen if isinstance(party, Party)]


def _annotated_code(finding: Finding, root: Root, parties: list[Party]) -> list[Line]:
    roles: dict[tuple[Kernel, int], str | None] = {}
    standing: Counter[tuple[Kernel, int]] = Counter()
    for party in parties:
        if party.position and (site := standing_site(party)) is not None:
            standing[party.position.kernel, site] += party.threads.bit_count()
            if (party.position.kernel, site) not in roles:
                roles |= _lines_around(party, party.position.kernel, site) | {
                    key: role for key, role in roles.items() if role
                }
    for word in root.words[:1] if not finding.victim else ():
        for writing in (*word.writings, *word.gate_writings):
            if writing.roster is word.roster and len(roles) < 64:
                kind = (
                    "increment"
                    if writing.access.increments
                    else "arrive"
                    if writing.access.kind == "arrive"
                    else "store"
                )
                roles[writing.kernel, writing.access.site] = kind
    launch = parties[0].launch if parties else root.launch
    ordered = sorted(
        roles,
        key=lambda key: (
            key[0].flow.root.name,
            bool(key[0].flow.block_of[key[1]].calls),
            key[0].instruction(key[1]).offset,
        ),
    )
    return [Line(**vars(code_at(launch, *key)), role=roles[key], threads=standing[key]) for key in ordered[:96]]


def _lines_around(party: Party, kernel: Kernel, site: int) -> dict[tuple[Kernel, int], str | None]:
    spin = party.spin if party.state == "spin" else None
    loop = spin.loop if spin else party.endless
    if not loop:
        return {(kernel, site): "fault" if party.state == "fault" else "sync"}
    body = [at for block in loop.body if kernel.program.is_live(block) for at in block.sites]
    lines: dict[int, str | None] = dict.fromkeys(body if len(body) <= _LONGEST_LOOP_SHOWN else [site])
    lines |= {latch.sites[-1]: "back-edge" for latch in loop.latches}
    if spin:
        lines |= {check.access.site: "abort-check" for check in spin.abort_checks}
        lines |= {poll.access.site: "poll" for poll in spin.polls}
    return {(kernel, at): role for at, role in lines.items()}


def _signature(finding: Finding) -> str:
    """The same for the same fault in the same code, whatever the run's addresses and sizes."""
    marked = sorted({(line.offset, line.role) for line in finding.code if line.role in ("poll", "fault", "back-edge")})
    name = re.sub(r"_GLOBAL__N__?[0-9a-f]{8}\w*?_cu_[0-9a-f]{8}(_\d+)?", "", finding.kernel)
    return hashlib.sha256(repr((finding.cause, name, marked)).encode(errors="replace")).hexdigest()[:12]
