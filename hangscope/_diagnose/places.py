"""Instructions, and the threads that stand at them, as a report names them."""

from collections.abc import Iterable

from hangscope._diagnose.findings import Code, Line, Threads
from hangscope._diagnose.launch import Launch
from hangscope._diagnose.threads.party import SYNCS, Party, State
from hangscope._diagnose.threads.roster import Roster
from hangscope._sass.flow import Loop
from hangscope._sass.kernel import Kernel
from hangscope._sass.names import demangle

_LONGEST_LOOP_SHOWN = 24
_LARGEST_FUNCTION = 2**24
_BLOCKS_TO_THE_FIRST_TRY = 2


def code_at(launch: Launch, kernel: Kernel, site: int) -> Code:
    instruction = kernel.instruction(site)
    function = launch.library.functions.get(instruction.function)
    name = function.subroutine_at(instruction.offset) if function else instruction.function
    source = [f"{place.file}:{place.line}" for place in kernel.instruction(_written_at(kernel, site)).source]
    return Code(instruction.offset, instruction.text, None if name == launch.grid.name else demangle(name), source)


def _written_at(kernel: Kernel, site: int) -> int:
    """The retries of an mbarrier wait are moved out of line. Unless inlined, they get a line that is not theirs."""
    block = kernel.flow.block_of[site]
    retries = [found for found in block.instructions if "TRYWAIT" in found.modifiers]
    if block not in block.successors or len(retries) != 1 or len(retries[0].source) != 1:
        return site
    earlier = block.dominator
    for _ in range(_BLOCKS_TO_THE_FIRST_TRY):
        if not earlier or earlier in earlier.successors:
            break
        tries = [at for at in earlier.sites if "TRYWAIT" in kernel.instruction(at).modifiers]
        if tries and kernel.instruction(tries[-1]).memory_operand == retries[0].memory_operand:
            return tries[-1]
        earlier = earlier.dominator
    return site


def line_at(launch: Launch, kernel: Kernel, site: int, role: str | None, in_loop: bool, threads: int = 0) -> Line:
    block, here = kernel.flow.block_of[site], kernel.instruction(site)
    targets = [taken.instructions[0] for taken in block.taken] if site == block.sites[-1] else []
    is_near = len(targets) == 1 and targets[0].function == here.function and here.opcode != "RET"
    target = targets[0].offset if is_near else None
    return Line(**vars(code_at(launch, kernel, site)), role=role, threads=threads, target=target, in_loop=in_loop)


def roles_in(kernel: Kernel, loop: Loop, site: int) -> dict[int, str | None]:
    """The lines to show of a loop in which threads stand at `site`: all of a short one."""
    body = [at for block in loop.body if kernel.program.is_live(block) for at in block.sites]
    roles: dict[int, str | None] = dict.fromkeys(body if len(body) <= _LONGEST_LOOP_SHOWN else [site])
    return roles | {latch.sites[-1]: "back-edge" for latch in loop.latches}


def standing_site(party: Party) -> int | None:
    """A waiting thread is shown at its poll or its sync, wherever its PC happened to be."""
    if not party.position or party.shown_site is not None:
        return party.shown_site
    return party.position.sync_site if party.state in SYNCS else party.position.site


def place_of(party: Party) -> tuple[State, int]:
    site = standing_site(party)
    return party.state, party.pc if site is None else site


def runs_of(threads: int) -> list[tuple[int, int]]:
    runs = []
    while threads:
        first = (threads & -threads).bit_length() - 1
        length = (~(threads >> first) & (threads >> first) + 1).bit_length() - 1
        runs.append((first, first + length - 1))
        threads &= ~0 << first + length
    return runs


def by_place(parties: Iterable[Party]) -> dict[tuple[State, int], tuple[Party, int]]:
    """For each place, a party that stands there, and all the threads that do."""
    places: dict[tuple[State, int], tuple[Party, int]] = {}
    for party in parties:
        first, threads = places.get(place := place_of(party), (party, 0))
        places[place] = first, threads | party.threads
    return places


def threads_at(parties: Iterable[Party]) -> list[Threads]:
    return sorted((_threads_of(*pair) for pair in by_place(parties).values()), key=lambda found: found.threads)


def threads_with(party: Party, roster: Roster) -> Threads:
    """With the others of its CTA that stand at the same place."""
    return _threads_of(*by_place(roster.by_cta[party.cta])[place_of(party)])


def _threads_of(party: Party, threads: int) -> Threads:
    site, grid, at = standing_site(party), party.launch.grid, None
    if party.position and site is not None:
        at = code_at(party.launch, party.position.kernel, site)
    elif grid.entry is not None and 0 <= party.pc - grid.entry < _LARGEST_FUNCTION:
        at = Code(party.pc - grid.entry, "")
    found = Threads(runs_of(threads), party.state.value if party.position else "unknown", at, gives_up=party.gives_up)
    found.source = dict(grid.source_lines).get(party.pc)
    if party.state is State.BARRIER:
        found.barrier, found.barrier_count = party.barrier_id, party.barrier_count or None
    return found
