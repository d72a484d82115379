"""How many CTAs of a grid fit on an SM, and so whether its absent CTAs have exited or never started."""

from collections import Counter
from dataclasses import dataclass

from hangscope._diagnose.launch import Launch
from hangscope._snapshot.model import WARP_SIZE, flatten, volume

_REGISTERS_PER_SM, _REGISTER_UNIT, _SCHEDULERS = 65536, 256, 4
# CTAs and KiB of shared memory per SM, from the CUDA programming guide's table of compute capabilities.
_LIMITS = {75: (16, 64), 80: (32, 164), 86: (16, 100), 87: (16, 164), 89: (24, 100), 90: (32, 228), 100: (32, 228)}
_LIMITS |= {103: (32, 228), 110: (24, 228), 120: (24, 100), 121: (24, 100)}


@dataclass(frozen=True)
class Holder:
    """A grid that takes up SMs."""

    kernel: str
    ctas: int
    sms: int


@dataclass(frozen=True)
class Occupancy:
    """How one grid fills its device."""

    launched: int
    resident: int
    sms: int | None
    fits_by: dict[str, int]  # CTAs on an SM, by each resource
    most_on_an_sm: int
    holders: list[Holder]  # the grids on this device, this one included
    last_resident: int  # CTAs start in order, so those before it that are absent have exited
    has_room: bool  # then every CTA has started

    @property
    def fits(self) -> int | None:
        return min(self.fits_by.values(), default=None)

    @property
    def knows_absent_ctas(self) -> bool:
        """Not if the SMs were not counted, nor if a free slot may be one that the next CTA was about to take."""
        if not self.has_room or self.last_resident + 1 == self.launched:
            return True
        return bool(self.sms) and all(holder.sms != self.sms for holder in self.holders)

    @property
    def limited_by(self) -> str | None:
        """None if the sum does not explain how few are resident."""
        explained = self.fits is not None and (self.fits <= self.most_on_an_sm or len(self.holders) > 1)
        return min(self.fits_by, key=lambda resource: self.fits_by[resource]) if explained else None


def occupancy_of(launch: Launch, launches: list[Launch]) -> Occupancy:
    grid, device = launch.grid, launch.device
    neighbours = [other for other in launches if other.grid.device == grid.device]
    own = Counter(cta.sm for cta in grid.ctas)
    used = {cta.sm for other in neighbours for cta in other.grid.ctas}
    holders = [Holder(o.grid.name, len(o.grid.ctas), len({cta.sm for cta in o.grid.ctas})) for o in neighbours]
    most = max(own.values(), default=0) if None not in own else 0
    if not device.sm_count:
        has_room = True  # nothing shows that the GPU is full
    elif None in used:
        has_room = sum(holder.ctas for holder in holders) < device.sm_count
    else:
        shared_with_others = {cta.sm for other in neighbours if other is not launch for cta in other.grid.ctas}
        free = sum(most - own[sm] for sm in used - shared_with_others) + max(most, 1) * (device.sm_count - len(used))
        # A cluster needs its SMs in one part of the chip, which can leave a quarter of them idle.
        has_room = free >= (
            max(volume(grid.cluster or (2, 1, 1)), most * device.sm_count // 4) if launch.uses_clusters else 1
        )
    last = max((flatten(cta.index, grid.size) for cta in grid.ctas), default=-1)
    return Occupancy(
        volume(grid.size), len(grid.ctas), device.sm_count, _fits_by(launch), most, holders, last, has_room
    )


def _fits_by(launch: Launch) -> dict[str, int]:
    grid, device, fits = launch.grid, launch.device, {}
    if device.warps_per_sm:
        fits["threads"] = device.warps_per_sm // launch.warps
    if grid.registers_per_thread:
        per_warp = -(-grid.registers_per_thread * WARP_SIZE // _REGISTER_UNIT) * _REGISTER_UNIT
        fits["registers"] = _REGISTERS_PER_SM // _SCHEDULERS // per_warp * _SCHEDULERS // launch.warps
    if limits := _LIMITS.get(device.architecture or 0):
        if grid.shared_bytes:
            fits["shared memory"] = max(1, limits[1] * 1024 // grid.shared_bytes)
        fits["CTA slots"] = limits[0]
    return fits
