"""Turns a root and the threads that it blocks into findings."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hangscope._diagnose.causes.evidence import Root
from hangscope._diagnose.certainty import certainty_of, in_order
from hangscope._diagnose.counters import decode_counters, suspect_stores
from hangscope._diagnose.findings import Finding, Line, Threads, Victim, Wait
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.places import line_at, roles_in, standing_site, threads_with
from hangscope._diagnose.policy import Cause, Premise
from hangscope._diagnose.roots import Blame
from hangscope._diagnose.threads.party import Party, State
from hangscope._diagnose.waits.graph import Node
from hangscope._diagnose.waits.polling import Polling
from hangscope._diagnose.waits.waitfor import WaitFor
from hangscope._diagnose.waits.writers import Writing
from hangscope._sass.kernel import Kernel
from hangscope._snapshot.model import flatten

_MOST_LINES, _MOST_TRIED, _LONGEST_CHAIN = 96, 64, 24
Roles = dict[tuple[Kernel, int], str | None]


def findings_for(root: Root, blame: Blame, lacks: frozenset[Premise]) -> Iterator[Finding]:
    """The root's own, then one for each other grid that it blocks."""
    by_launch: dict[Launch, list[Party]] = {root.launch: []}
    for party in root.parties:
        by_launch.setdefault(party.launch, []).append(party)
    for launch, parties in by_launch.items():
        parties.sort(key=lambda party: (flatten(party.cta, launch.grid.size), party.first_thread))
        own = lacks if launch is root.launch else lacks | {Premise.OWN_CAUSE}
        pollings = blocked_pollings(root.graph, parties)
        ctas, waits = list(dict.fromkeys(party.cta for party in parties)), _waits(root.graph, pollings)
        finding = Finding(root.rule.cause, certainty_of(own), launch.grid.name, ctas, waits, [], grid=launch.number)
        finding.lacks, finding.all_waits_listed = in_order(own), not any(at.stands_for_others for at in pollings)
        if launch is root.launch:
            _explain_root(finding, root)
        else:
            _explain_victim(finding, root, blame, pollings)
        finding.chain, finding.code = _chain(parties, root, blame), _annotated_code(launch, root, parties)
        finding.signature = _signature(finding)
        yield finding


def blocked_pollings(graph: WaitFor, parties: list[Party]) -> list[Polling]:
    pollings = dict.fromkeys(at for party in parties if party in graph.waiting for at in graph.waiting[party].pollings)
    return [polling for polling in pollings if graph.words[polling] not in graph.free]


def _explain_root(finding: Finding, root: Root) -> None:
    finding.facts = root.rule.facts(root)
    if root.words:
        finding.counters = decode_counters(root.words)
    if finding.cause in (Cause.LOST_INCREMENT, Cause.OVERSHOOT):
        finding.suspect_stores = suspect_stores(root.words)


def _explain_victim(finding: Finding, root: Root, blame: Blame, pollings: list[Polling]) -> None:
    words = [root.graph.words[polling] for polling in pollings]
    finding.victim, finding.blocked_by = True, root.launch.grid.name
    finding.cause = blame.judgement(words[0]).rule.cause if words else Cause.EXTERNAL_WAIT
    shares_the_word = any(word.roster.launch is root.launch for word in words)
    finding.facts = Victim(blocked_by_grid=root.launch.number, shares_the_word=shares_the_word)


def _waits(graph: WaitFor, pollings: list[Polling]) -> list[Wait]:
    waits: dict[object, Wait] = {}
    for polling in pollings:
        if (key := (polling.cta, polling.space.kind, polling.address)) in waits:
            continue
        reading = polling if polling.observed_from in ("memory", "register") else graph.words[polling].reading
        goal, offset = polling.goal, polling.lane.kernel.instruction(polling.site).offset
        values = goal.shown(reading.observed), goal.shown(goal.expected)
        waits[key] = Wait(*key, *values, goal.relation, goal.bits, reading.observed_from, offset)
    return list(waits.values())


def _chain(parties: list[Party], root: Root, blame: Blame) -> list[Threads]:
    """The longest way from a waiting party to the root, or round it if it is a cycle."""
    ends = {node for knot in root.knots for node in knot.nodes}
    path = max((_path(party, ends, blame) for party in parties[:_MOST_TRIED]), key=len, default=[])
    chain = [replace(threads_with(party, root.graph.rosters[party.launch.number]), cta=party.cta) for party in path]
    return [link for at, link in enumerate(chain) if link not in chain[:at]]


def _path(start: Party, ends: set[Node], blame: Blame) -> list[Party]:
    seen: dict[Node, None] = {}
    node: Node | None = start
    while node and len(seen) < _LONGEST_CHAIN:
        seen[node] = None
        onward = [other for other in blame(node)[:_MOST_TRIED] if other not in seen]
        node = max(onward, key=lambda other: (_is_at_a_warp_sync(other), other in ends), default=None)
    return [party for party in seen if isinstance(party, Party)]


def _is_at_a_warp_sync(node: Node) -> bool:
    return isinstance(node, Party) and node.state is State.WARP_SYNC


def _annotated_code(launch: Launch, root: Root, parties: list[Party]) -> list[Line]:
    roles: Roles = {}
    standing: Counter[tuple[Kernel, int]] = Counter()
    for party in parties:
        if party.position and (site := standing_site(party)) is not None:
            if not standing[party.position.kernel, site]:
                found = _roles_around(root.graph, party, party.position.kernel, site)
                roles |= {key: roles.get(key) or role for key, role in found.items()}
            standing[party.position.kernel, site] += party.threads.bit_count()
    for word in (stuck.word for stuck in root.words[:1] if launch is root.launch):
        writings = [at for at in (*word.writers.writings, *word.gate_writers.writings) if at.roster is word.roster]
        roles |= {(at.kernel, at.access.site): _role_of(at) for at in writings[: max(0, _MOST_TRIED - len(roles))]}
    loops = {party.loop for party in parties if party.loop}
    return [
        line_at(launch, kernel, site, roles[kernel, site], in_loop, standing[kernel, site])
        for kernel, site in sorted(roles, key=lambda key: _listing_order(*key))[:_MOST_LINES]
        for in_loop in [any(kernel.flow.block_of[site] in loop.body for loop in loops)]
    ]


def _listing_order(kernel: Kernel, site: int) -> tuple[str, bool, int]:
    return kernel.flow.root.name, bool(kernel.flow.block_of[site].calls), kernel.instruction(site).offset


def _role_of(writing: Writing) -> str:
    if writing.access.increments:
        return "increment"
    return "arrive" if writing.access.kind == "arrive" else "store"


def _roles_around(graph: WaitFor, party: Party, kernel: Kernel, site: int) -> Roles:
    if not party.loop:
        return {(kernel, site): "fault" if party.state is State.FAULT else "sync"}
    roles = roles_in(kernel, party.loop, site)
    if party.state is State.ALLOCATION:
        roles[site] = "poll"
    for polling in graph.waiting[party].pollings[:_MOST_TRIED] if party in graph.waiting else ():
        roles |= {check.access.site: "abort-check" for check in polling.spin.abort_checks}
        roles |= {poll.access.site: "poll" for poll in polling.spin.polls if poll is not polling.poll}
        roles[polling.site] = "poll"
    return {(kernel, at): role for at, role in roles.items()}


def _signature(finding: Finding) -> str:
    """The same for the same fault in the same code, whatever the run's addresses and sizes."""
    marked = sorted({(line.offset, line.role) for line in finding.code if line.role in ("poll", "fault", "back-edge")})
    name = re.sub(r"_GLOBAL__N__?[0-9a-f]{8}\w*?_cu_[0-9a-f]{8}(_\d+)?", "", finding.kernel)
    return hashlib.sha256(repr((finding.cause.value, name, marked)).encode(errors="replace")).hexdigest()[:12]
