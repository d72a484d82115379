"""The threads of one CTA that stand at one instruction, and what holds them there."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hangscope._diagnose.launch import Launch
from hangscope._diagnose.policy import Name
from hangscope._diagnose.threads.lane import Lane
from hangscope._sass.flow import Block, Loop
from hangscope._sass.instruction import Instruction
from hangscope._sass.kernel import Kernel
from hangscope._sass.spin import SpinLoop
from hangscope._snapshot.model import WARP_SIZE, Dim3, LaneGroup

FULL_WARP = (1 << WARP_SIZE) - 1


class State(Name):
    """What holds a party where it is."""

    RUNNING = "running"
    SPIN = "spin"
    BARRIER = "barrier"
    WARP_SYNC = "warp-sync"
    CLUSTER_BARRIER = "cluster-barrier"
    DEPENDENT_LAUNCH = "dependent-launch"
    ALLOCATION = "allocation"
    ENDLESS_LOOP = "endless-loop"
    FAULT = "fault"


SYNCS = (State.BARRIER, State.WARP_SYNC, State.CLUSTER_BARRIER, State.DEPENDENT_LAUNCH)
DERAILED = (State.ALLOCATION, State.ENDLESS_LOOP, State.FAULT)  # held by nothing that another thread owes


@dataclass(frozen=True)
class Position:
    """A place in analysed code."""

    kernel: Kernel
    site: int
    sync_site: int | None  # the instruction that it may be blocked at: this one, or the one before

    @cached_property
    def spin(self) -> SpinLoop | None:
        return self.kernel.spin_loop_at(self.site)

    @property
    def block(self) -> Block:
        return self.kernel.flow.block_of[self.site]

    @property
    def sync(self) -> Instruction | None:
        return None if self.sync_site is None else self.kernel.instruction(self.sync_site)


@dataclass(frozen=True, eq=False)
class Party:
    """Threads of one CTA that stand at one place, in one state. Each stage makes new ones."""

    launch: Launch
    cta: Dim3
    threads: int  # a bit for each
    pc: int
    position: Position | None  # None in code that was not analysed
    fault: LaneGroup | None = None
    state: State = State.RUNNING
    barrier_id: int | None = None
    barrier_count: int | None = None  # zero for the whole CTA
    may_be_released: bool = False  # its barrier could have let it go just before the capture
    loop: Loop | None = None  # the one that it spins in, or cannot leave
    shown_site: int | None = None  # its poll or its request, wherever in the loop its PC was
    gives_up: bool = False  # it polls in vain, but only so many times
    is_leaving: bool = False  # a spin loop whose poll has just succeeded
    gets_out: bool = False  # of its wait, when the capture is run on

    @property
    def spin(self) -> SpinLoop | None:
        return self.position.spin if self.position else None

    @property
    def first_thread(self) -> int:
        return (self.threads & -self.threads).bit_length() - 1

    @cached_property
    def warps(self) -> list[int]:
        return warps_of(self.threads)

    def lane(self, thread: int | None = None, fresh_in: Loop | None = None) -> Lane:
        assert self.position
        number = self.first_thread if thread is None else thread
        return Lane(self.launch, self.cta, number, self.position.kernel, self.position.site, fresh_in)

    def but(self, **changes: Any) -> "Party":
        """As dataclasses.replace, which is too slow for the parties of a full GPU."""
        other = object.__new__(Party)
        vars(other).update(vars(self), **changes)
        if "threads" in changes:
            vars(other).pop("warps", None)
        return other

    def by_warp(self) -> Iterator["Party"]:
        return (self.but(threads=self.threads & warp_mask(warp)) for warp in self.warps)


def warp_mask(warp: int) -> int:
    return FULL_WARP << WARP_SIZE * warp


def warps_of(threads: int) -> list[int]:
    return [warp for warp in range(-(-threads.bit_length() // WARP_SIZE)) if threads >> WARP_SIZE * warp & FULL_WARP]
