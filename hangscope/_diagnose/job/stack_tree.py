"""All ranks' stacks as one tree of the user's own frames."""

from collections import defaultdict
from dataclasses import dataclass

from hangscope._diagnose.job.members import Rank
from hangscope._diagnose.job.places import Place, frame_key, python_place
from hangscope._read.job.facts import Frame

_MOST_DEPTH = 64


@dataclass
class Line:
    """A frame, as the JSON gives it."""

    function: str
    file: str | None
    line: int | None


@dataclass
class Branch:
    """Frames that the same ranks share, outermost first. It continues the last branch of less depth."""

    depth: int
    frames: list[Line]
    count: int
    ranks: list[int]
    sources: list[str]  # of the first few whose rank is not known
    has_suspect: bool


def shown_place(rank: Rank) -> Place | None:
    """Its stack or, for want of one, that of the call in which it waits."""
    head = rank.head("torch")
    return rank.place or (python_place(head[1].frames) if head and head[1].frames else None)


def merge_stacks(ranks: list[Rank], suspects: set[Rank]) -> list[Branch]:
    alike: dict[Place, list[Rank]] = defaultdict(list)
    for rank in ranks:
        if place := shown_place(rank):
            alike[place].append(rank)
    paths = [(_path(place), own) for place, own in alike.items()]
    return _branches(paths, 0, 0, suspects)


def _path(place: Place) -> list[Frame]:
    inside = [Frame(place.inside.function.rpartition(".")[2], None, None)] if place.inside else []
    return [*reversed(place.own[:_MOST_DEPTH]), *inside]


def _branches(paths: list[tuple[list[Frame], list[Rank]]], start: int, depth: int, suspects: set[Rank]) -> list[Branch]:
    forks: dict[object, list[tuple[list[Frame], list[Rank]]]] = defaultdict(list)
    for path, ranks in paths:
        if start < len(path):
            forks[frame_key(path[start])].append((path, ranks))
    subtrees = []
    for fork in forks.values():
        first, end = fork[0][0], start + 1
        while all(end < len(path) and frame_key(path[end]) == frame_key(first[end]) for path, _ in fork):
            end += 1
        ranks = [rank for _, own in fork for rank in own]
        numbers = sorted(rank.facts.rank for rank in ranks if rank.facts.rank is not None)
        sources = [rank.facts.sources[0] for rank in ranks if rank.facts.rank is None][:3]
        frames = [Line(*frame) for frame in first[start:end]]
        branch = Branch(depth, frames, len(ranks), numbers, sources, not suspects.isdisjoint(ranks))
        subtrees.append([branch, *_branches(fork, end, depth + 1, suspects)])
    subtrees.sort(key=lambda tree: (not tree[0].has_suspect, -tree[0].count))
    return [branch for tree in subtrees for branch in tree]
