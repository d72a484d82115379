"""Stops a healthy case at many instants of one run, and writes a core of each."""

import dataclasses
import random

from stage.build import launch
from stage.cases import CASES
from stage.core_writer import CoreWriter

# A straggler's tile is cut to this length, since its many rounds of plain work all look alike.
LONGEST_TILE = 6
# Enough for all but the long loops, of which the beginning is taken.
MOST_ROUNDS = 400
# A turn of 0 leaves a warp where it was: just released from a barrier, say, while the others have gone on.
TURN_LENGTHS = (0, 0, 1, 1, 2, 3, 5, 8, 13)


def rounds_of(case, build, seed):
    """Runs the case, and after each round yields the machine and whether anything new happened in it."""
    machine = launch(case, *build)
    machine.random, machine.turn_lengths = random.Random(seed), TURN_LENGTHS
    for _ in range(MOST_ROUNDS):
        before = machine.progress
        machine.run(rounds=1)
        if not machine.ctas:
            return
        yield machine, machine.progress != before


def instants(name, folder, count=20, seed=0, build=None):
    """Writes up to `count` cores into `folder`, yielding the path of each. `build` is (sm, "-O3" or "-G").

    Rounds in which a thread wrote, exited or reached a new instruction are drawn first.
    """
    case = CASES[name]
    assert case.cause is None, f"{name} does not finish"
    lengths = {tile: min(length, LONGEST_TILE) for tile, length in case.lengths.items()}
    case, build = dataclasses.replace(case, lengths=lengths), build or case.builds[0]
    is_dull = [not is_new for _, is_new in rounds_of(case, build, seed)]
    shuffled = random.Random(seed).sample(range(len(is_dull)), len(is_dull))
    chosen = set(sorted(shuffled, key=is_dull.__getitem__)[:count])
    for number, (machine, _) in enumerate(rounds_of(case, build, seed)):
        if number in chosen:
            path = folder / f"{name}.seed{seed}.round{number}.nvcudmp"
            path.write_bytes(CoreWriter(machine, case.has_memory).write())
            yield path
        if number == max(chosen):
            return
