"""What can still move, given what each node needs; and where each chain of the rest ends."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence

Node = Hashable  # a party, a word, or a need


class Need:
    """What something needs before it can move: by default, that all of `nodes` can. A need is a node too."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.nodes = tuple(dict.fromkeys(nodes))

    def is_met(self, free: Collection[Node]) -> bool:
        return all(node in free for node in self.nodes)

    @property
    def to_blame(self) -> Sequence[Node]:
        return self.nodes


class AnyOf(Need):
    """One of the nodes is enough."""

    def is_met(self, free: Collection[Node]) -> bool:
        return any(node in free for node in self.nodes)


class Unless(AnyOf):
    """A loop's own need, or one of the other ways out of it, which are never to blame."""

    def __init__(self, need: Need, ways_out: Iterable[Node]) -> None:
        super().__init__((need, *ways_out))

    @property
    def to_blame(self) -> Sequence[Node]:
        return self.nodes[:1]


NOTHING, NEVER = Need(), AnyOf()


def need_of(node: Node, needs: Mapping[Node, Need]) -> Need:
    return node if isinstance(node, Need) else needs.get(node, NOTHING)


def free_nodes(starts: Iterable[Node], needs: Mapping[Node, Need]) -> frozenset[Node]:
    """All that can move, each given the benefit of the doubt."""
    needed_by: dict[Node, list[Node]] = {start: [] for start in starts}
    nodes = list(needed_by)
    for node in nodes:
        for needed in need_of(node, needs).nodes:
            if needed not in needed_by:
                nodes.append(needed)
            needed_by.setdefault(needed, []).append(node)
    free: set[Node] = set()
    pending = dict.fromkeys(nodes)
    while pending:
        batch, pending = pending, {}
        for node in batch:
            if node not in free and need_of(node, needs).is_met(free):
                free.add(node)
                pending.update(dict.fromkeys(needed_by[node]))
    return frozenset(free)


def knots(starts: Iterable[Node], blames: Callable[[Node], Sequence[Node]]) -> Iterator[list[Node]]:
    """Tarjan's strongly connected components. Each comes after all that it blames."""
    order: dict[Node, int] = {}
    lowest: dict[Node, int] = {}
    stack: list[Node] = []
    for start in starts:
        path = [] if start in order else [(start, iter(blames(start)), len(stack))]
        while path:
            node, blamed, depth = path[-1]
            if node not in order:
                order[node] = lowest[node] = len(order)
                stack.append(node)
            for other in blamed:
                if other not in order:
                    path.append((other, iter(blames(other)), len(stack)))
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
