"""The wait-for graph: what can still move, and where each chain of the rest ends."""

from collections.abc import Iterable, Iterator


class Node:
    """Threads, or something that threads wait for. By default it can move once all that it needs can."""

    def __init__(self) -> None:
        self.needs: list[Node] = []
        self.is_free = False

    def can_move(self) -> bool:
        return all(need.is_free for need in self.needs)

    def blames(self) -> list["Node"]:
        return [need for need in self.needs if not need.is_free]


class AnyOf(Node):
    def can_move(self) -> bool:
        return any(need.is_free for need in self.needs)


def release(roots: Iterable[Node]) -> list[Node]:
    """Frees all that can move, giving each the benefit of the doubt, and returns the rest."""
    needed_by: dict[Node, list[Node]] = {root: [] for root in roots}
    nodes = list(needed_by)
    for node in nodes:
        for need in node.needs:
            if need not in needed_by:
                nodes.append(need)
            needed_by.setdefault(need, []).append(node)
    pending = dict.fromkeys(nodes)
    while pending:
        batch, pending = pending, {}
        for node in batch:
            if not node.is_free and node.can_move():
                node.is_free = True
                pending.update(dict.fromkeys(needed_by[node]))
    return [node for node in nodes if not node.is_free]


def knots(nodes: list[Node]) -> Iterator[list[Node]]:
    """Tarjan's strongly connected components of the blame edges. Each comes after all that it blames."""
    order: dict[Node, int] = {}
    lowest: dict[Node, int] = {}
    stack: list[Node] = []
    for start in nodes:
        path = [] if start in order else [(start, iter(start.blames()), len(stack))]
        while path:
            node, blamed, depth = path[-1]
            if node not in order:
                order[node] = lowest[node] = len(order)
                stack.append(node)
            for other in blamed:
                if other not in order:
                    path.append((other, iter(other.blames()), len(stack)))
                    break
                lowest[node] = min(lowest[node], lowest.get(other, lowest[node]))
            else:
                path.pop()
                if lowest[node] == order[node]:
                    yield stack[depth:]
                    for member in stack[depth:]:
                        del lowest[member]
                    del stack[depth:]
                else:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
