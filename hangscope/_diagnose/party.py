"""The threads of one CTA that stand at one instruction, and what holds them there."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hangscope._diagnose.graph import Node
from hangscope._diagnose.lane import Lane
from hangscope._diagnose.launch import Launch
from hangscope._sass import expression as x
from hangscope._sass.flow import Loop
from hangscope._sass.instruction import INSTRUCTION_SIZE, Instruction
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import SpinLoop
from hangscope._snapshot.model import WARP_SIZE, Cta, Dim3, LaneGroup, Thread

if TYPE_CHECKING:
    from hangscope._diagnose.polling import Polling

_FULL_WARP = (1 << WARP_SIZE) - 1
_SYNCS = {"BAR": "barrier", "WARPSYNC": "warp-sync", "BSYNC": "warp-sync", "UCGABAR_WAIT": "cluster-barrier"}
_SYNCS |= {"ACQBULK": "dependent-launch"}


@dataclass(frozen=True)
class Position:
    kernel: Kernel
    site: int
    sync_site: int | None  # the instruction that it may be blocked at: this one, or the one before

    @cached_property
    def spin(self) -> SpinLoop | None:
        return self.kernel.spin_loop_at(self.site)

    @property
    def sync(self) -> Instruction | None:
        return None if self.sync_site is None else self.kernel.instruction(self.sync_site)


class Party(Node):
    def __init__(self, launch: Launch, cta: Dim3, threads: int, pc: int, position: Position | None) -> None:
        super().__init__()
        self.launch, self.cta, self.threads, self.pc, self.position = launch, cta, threads, pc, position
        self.state = "running"  # or spin, fault, endless-loop, or a kind of sync
        self.fault: LaneGroup | None = None
        self.endless: Loop | None = None
        self.pollings: list[Polling] = []
        self.gives_up = False  # it polls in vain, but only so many times
        self.is_leaving = False  # a spin loop whose poll has just succeeded

    def can_move(self) -> bool:
        return self.state not in ("fault", "endless-loop") and super().can_move()

    @property
    def spin(self) -> SpinLoop | None:
        return self.position.spin if self.position else None

    @property
    def first_thread(self) -> int:
        return (self.threads & -self.threads).bit_length() - 1

    @property
    def warps(self) -> list[int]:
        return [warp for warp in range(self.launch.warps) if self.threads >> WARP_SIZE * warp & _FULL_WARP]

    def lane(self, thread: int | None = None, fresh_in: Loop | None = None) -> Lane:
        assert self.position
        number = self.first_thread if thread is None else thread
        return Lane(self.launch, self.cta, number, self.position.kernel, self.position.site, fresh_in)

    def part(self, threads: int) -> "Party":
        part = copy(self)
        part.threads, part.needs = threads, []
        return part

    def by_warp(self) -> Iterator["Party"]:
        return (self.part(self.threads & warp_mask(warp)) for warp in self.warps)


def warp_mask(warp: int) -> int:
    return _FULL_WARP << WARP_SIZE * warp


def sync_kind(instruction: Instruction | None) -> str | None:
    blocks = instruction and "ARV" not in instruction.modifiers
    return _SYNCS.get(instruction.opcode) if instruction and blocks else None


class Locator:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._positions: dict[int, list[Position]] = {}

    def parties(self, cta: Cta) -> list[Party]:
        found: dict[tuple[object, ...], Party] = {}
        for group in cta.groups:
            position = self._position(cta.index, group)
            key = (group.pc, position, group.exception)
            if key not in found:
                found[key] = Party(self.launch, cta.index, 0, group.pc, position)
                found[key].fault = group if group.exception else None
            found[key].threads |= group.lanes << WARP_SIZE * group.warp
        return sorted(found.values(), key=lambda party: party.first_thread)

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
        return max(positions[:64], key=lambda position: self._fit(position, thread))

    def _fit(self, position: Position, thread: Thread) -> tuple[int, int, bool]:
        """A function has a site for each chain of calls to it. The thread's stack or registers tell which."""
        kernel, site = position.kernel, position.site
        frames = set(self.launch.snapshot.return_addresses(thread) or ())
        functions = self.launch.library.functions
        returns = [
            (functions[function.name].address or 0) + offset for function, offset in kernel.flow.block_of[site].calls
        ]
        on_stack = sum(1 if {at, at - INSTRUCTION_SIZE} & frames else -1 for at in returns) if frames else 0
        lane, agreement = Lane(self.launch, thread.cta, thread.number, kernel, site), 0
        if not frames:
            for location, value in kernel.operands_at(site).state.items():
                if (
                    isinstance(location, str)
                    and location[0] == "R"
                    and not value.flags & ~(x.PARAMETER | x.CTA | x.THREAD)
                ):
                    agreement -= lane.integer(value) != lane.register(location)
            agreement += bool(returns) and returns[-1] & 0xFFFFFFFF == lane.register("R20")  # the ABI's link register
        return on_stack, agreement, kernel.spin_loop_at(site) is not None


def _sync_site(kernel: Kernel, site: int) -> int | None:
    """An H100 shows a warp just past its CTA barrier, and right on its warp sync. Either place is accepted."""
    block = kernel.flow.block_of[site]
    here = kernel.instruction(site)
    earlier = (
        [site - 1]
        if site > block.start
        else [source.sites[-1] for source in block.predecessors if source.following is block]
    )
    before = next((at for at in earlier if sync_kind(kernel.instruction(at))), None)
    if before is not None and (
        not sync_kind(here) or (sync_kind(here) == "warp-sync" != sync_kind(kernel.instruction(before)))
    ):
        return before
    return site if sync_kind(here) else None
