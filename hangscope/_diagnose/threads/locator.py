"""Finds the place in the analysed code at which each captured thread stands."""

from hangscope._diagnose.launch import Launch
from hangscope._diagnose.threads.lane import Lane
from hangscope._diagnose.threads.party import Party, Position
from hangscope._sass import expression as x
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.instruction import INSTRUCTION_SIZE
from hangscope._sass.kernel import Kernel
from hangscope._sass.opcodes import blocks_at
from hangscope._snapshot.model import WARP_SIZE, Cta, Dim3, LaneGroup, Thread

_MOST_CALL_CHAINS = 64


class Locator:
    """Turns one launch's PCs into positions."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._positions: dict[int, list[Position]] = {}

    def parties(self, cta: Cta) -> list[Party]:
        found: dict[tuple[int, int, str | None], tuple[Position | None, LaneGroup, int]] = {}
        for group in cta.groups:
            position = self._position(cta.index, group)
            key = (group.pc, position.site if position else -1, group.exception)
            _, first, threads = found.get(key, (None, group, 0))
            found[key] = position, first, threads | group.lanes << WARP_SIZE * group.warp
        parties = (
            Party(self.launch, cta.index, threads, group.pc, position, group if group.exception else None)
            for position, group, threads in found.values()
        )
        return sorted(parties, key=lambda party: party.first_thread)

    def _position(self, cta: Dim3, group: LaneGroup) -> Position | None:
        if group.pc not in self._positions:
            kernel, sites = self.launch.sites_at(group.pc)
            self._positions[group.pc] = (
                [Position(kernel, site, _sync_site(kernel, site)) for site in sites] if kernel else []
            )
        positions = self._positions[group.pc]
        if len(positions) < 2:
            return positions[0] if positions else None
        thread = Thread(self.launch.number, cta, group.first_thread)
        return max(positions[:_MOST_CALL_CHAINS], key=lambda position: self._fit(position, thread))

    def _fit(self, position: Position, thread: Thread) -> tuple[int, bool]:
        """A function has a site for each chain of calls to it. The thread's stack or registers tell which."""
        frames = set(self.launch.snapshot.return_addresses(thread) or ())
        if not frames:
            return self._agreement(position, thread), position.spin is not None
        returns = self._return_addresses(position)
        return sum(1 if {at, at - INSTRUCTION_SIZE} & frames else -1 for at in returns), position.spin is not None

    def _return_addresses(self, position: Position) -> list[int]:
        functions = self.launch.library.functions
        return [(functions[function.name].address or 0) + offset for function, offset in position.block.calls]

    def _agreement(self, position: Position, thread: Thread) -> int:
        """Less one for each register that does not hold what the code would have put there, return addresses too."""
        lane, agreement = Lane(self.launch, thread.cta, thread.number, position.kernel, position.site), 0
        for location, value in position.kernel.operands_at(position.site).state.items():
            is_fixed = value.op == "symbol" or not value.flags & ~(x.PARAMETER | x.CTA | x.THREAD)
            if isinstance(location, str) and location[0] == "R" and is_fixed:
                expected = lane.from_code(value)
                agreement -= expected is not None and expected & MASK32 != lane.register(location)
        return agreement


def _sync_site(kernel: Kernel, site: int) -> int | None:
    """An H100 shows a warp just past its CTA barrier, and right on its warp sync. Either place is accepted."""
    block, here = kernel.flow.block_of[site], blocks_at(kernel.instruction(site))
    earlier = [site - 1]
    if site == block.start:
        earlier = [source.sites[-1] for source in block.predecessors if source.following is block]
    before = next((at for at in earlier if blocks_at(kernel.instruction(at))), None)
    if before is not None and (not here or here == "warp-sync" != blocks_at(kernel.instruction(before))):
        return before
    return site if here else None
