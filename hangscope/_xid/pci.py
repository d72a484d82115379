"""PCI addresses as the driver, NVML and a GPU core spell them."""

import re
from typing import NamedTuple

_ADDRESS = re.compile(
    r"(?:(?P<domain>[0-9a-f]{4,8}):)?(?P<bus>[0-9a-f]{1,2})(?::(?P<device>[0-9a-f]{1,2}))?(?:\.[0-7])?", re.IGNORECASE
)


class PciAddress(NamedTuple):
    domain: int | None
    bus: int
    device: int | None

    def agrees_with(self, other: "PciAddress") -> bool:
        """A part that one side leaves out agrees with anything."""
        return all(mine is None or theirs is None or mine == theirs for mine, theirs in zip(self, other, strict=True))


def parse_pci(text: str | None) -> PciAddress | None:
    found = _ADDRESS.fullmatch(text or "")
    if found is None:
        return None
    domain, device = (int(found[part], 16) if found[part] else None for part in ("domain", "device"))
    return PciAddress(domain, int(found["bus"], 16), device)


def device_name(pci: str) -> str:
    """One spelling for a device, with or without its function."""
    return re.sub(r"\.[0-7]$", "", pci.lower())
