"""Adds the sends and receives that ranks have recorded to the graph."""

from hangscope._diagnose.job.graph import Blame, Cause, Graph, Wait
from hangscope._diagnose.job.groups import Group
from hangscope._diagnose.job.members import Rank


def add_transfers(graph: Graph, group: Group) -> None:
    for rank, standing in group.standings.items():
        transfers = [call for call in standing.pending if call.is_transfer]
        # A batch's own entry adds nothing to those of its members.
        for call in [call for call in transfers if call.peer is not None] or transfers[:1]:
            wait = Wait(call, [rank], standing, group.ledger)
            if call.peer is None or not group.in_order or not 0 <= call.peer < len(group.in_order):
                wait.is_open = True
            else:
                _find_other_end(graph, group, wait, group.in_order[call.peer])
            graph.add(wait)


def _find_other_end(graph: Graph, group: Group, wait: Wait, peer: Rank) -> None:
    record = peer.facts.records.get(group.ledger)
    if not record or not record.is_whole:
        wait.unheard.append(peer)
        return
    order = group.in_order or []
    towards = [
        call
        for call in (group.standings[peer].pending if peer in group.standings else ())
        if call.peer is not None and 0 <= call.peer < len(order) and order[call.peer] is wait.waiters[0]
    ]
    answer = next((call for call in towards if call.operation != wait.call.operation), None)
    head = peer.head(group.ledger)
    if answer is None:
        wait.absent.append(peer)
    elif (answer.size, answer.dtype) != (wait.call.size, wait.call.dtype) and head and head[1] is answer:
        graph.blame(Blame(peer, Cause.MISMATCH, "possible", "tie", wait, (group.standings[peer], answer)))
    elif head and not (head[1].is_transfer and head[1].number == answer.number and head[0].group == group.first.group):
        wait.queued.append(peer)
