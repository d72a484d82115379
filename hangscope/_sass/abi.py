"""What the driver and the compiler agree on: the layout of constant bank 0, address windows, and calls."""

from dataclasses import dataclass

WINDOW_OFFSET_MASK = 0xFFFFFF  # of a shared or local address; above it, a shared one has its CTA's rank in the cluster
RANK_SHIFT = 24
CALLER_SAVED = ("R0", *(f"R{n}" for n in range(3, 16)), *(f"P{n}" for n in range(7)))
ARGUMENTS = ("R1", *(f"R{n}" for n in range(4, 24)))  # with the stack pointer and the return address
KEPT_BY_A_CALL = ("R1", "R2", *(f"R{n}" for n in (*range(4, 8), *range(16, 255))))  # with the returned value


@dataclass(frozen=True)
class BankZero:
    """Offsets in constant bank 0, whose first part the driver fills."""

    block_size: int
    grid_size: int
    stack_pointer: int
    shared_window: int  # the generic address at which shared memory starts
    local_window: int
    own_address: int  # a generic pointer into this bank
    own_address_points_at: int
    parameters: int


# By oldest architecture.
_LAYOUTS = {
    100: BankZero(0x360, 0x370, 0x37C, 0x2F0, 0x2F8, 0x348, 0x380, 0x380),
    90: BankZero(0, 0xC, 0x28, 0x18, 0x20, 0x198, 0x210, 0x210),
    0: BankZero(0, 0xC, 0x28, 0x18, 0x20, 0x40, 0, 0x160),
}
NEWEST = max(_LAYOUTS)
STACK_POINTER_OFFSETS = frozenset(layout.stack_pointer for layout in _LAYOUTS.values())


def bank_zero(architecture: int | None) -> BankZero:
    return next(layout for oldest, layout in _LAYOUTS.items() if (architecture or 0) >= oldest)


def parameters_offset(architecture: int | None) -> int:
    return bank_zero(architecture).parameters
