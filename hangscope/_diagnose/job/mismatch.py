"""Members that disagree on a collective's operation, size or type."""

from collections import Counter
from itertools import islice

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.groups import Group
from hangscope._diagnose.job.members import Rank
from hangscope._read.job.facts import Call

_MOST_SIBLINGS = 64


def _signature(call: Call) -> tuple[object, ...]:
    return call.operation.replace("all_to_all_base", "all_to_all"), call.size, call.dtype


def _calls_numbered(group: Group, number: int, origin: str) -> dict[Rank, Call]:
    calls = ((rank, each.call(number)) for rank, each in group.standings.items() if each.origin == origin)
    return {rank: call for rank, call in calls if call and call.operation}


def blame_mismatch(graph: Graph, group: Group, wait: Wait) -> bool:
    assert wait.standing
    calls = _calls_numbered(group, wait.call.number, wait.standing.origin)
    votes = Counter(map(_signature, calls.values()))
    if len(votes) < 2:
        return False
    usual = _most_voted(votes) or _usual_elsewhere(group, wait, set(votes))
    if usual:
        wait.call = next(call for call in calls.values() if _signature(call) == usual)
    is_clear = usual is not None and not wait.standing.group.startswith("?") and wait.ledger != "ras"
    for rank, call in calls.items():
        if _signature(call) != usual:
            basis = "minority" if usual else "tie"
            own = group.standings[rank], call
            graph.blame(Blame(rank, Cause.MISMATCH, "likely" if is_clear else "possible", basis, wait, own))
    return True


def _most_voted(votes: Counter[tuple[object, ...]]) -> tuple[object, ...] | None:
    ranked = votes.most_common(2)
    return ranked[0][0] if len(ranked) == 1 or (ranked and ranked[0][1] > ranked[1][1]) else None


def _usual_elsewhere(group: Group, wait: Wait, rivals: set[tuple[object, ...]]) -> tuple[object, ...] | None:
    """Breaks a tie by what like groups did at that call or else, by what they do at other calls."""
    assert wait.standing
    number, origin = wait.call.number, wait.standing.origin
    siblings = list(islice((sibling for sibling in group.siblings if sibling is not group), _MOST_SIBLINGS))
    alike = (call for sibling in siblings for call in _calls_numbered(sibling, number, origin).values())
    standings = (standing for each in (group, *siblings) for standing in each.standings.values())
    habits = {_signature(call) for each in standings for call in (*each.recent, *each.pending) if call.number != number}
    votes = Counter(signature for signature in map(_signature, alike) if signature in rivals)
    return _most_voted(votes) or _most_voted(Counter(habits & rivals))
