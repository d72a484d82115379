"""What a log shows of which device is at a PCI address."""

import re
from typing import Literal

from hangscope._xid.pci import PciAddress, parse_pci

Role = Literal["gpu", "nic", "other"]

ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}"
# How the kernel begins a message about a device: its driver, its address, and perhaps its interface.
NAMED_DEVICE = re.compile(
    rf"(?<![\w-])(?P<driver>[a-z][\w-]{{0,30}}) (?P<pci>{ADDRESS}\.[0-7])(?: (?P<interface>[\w.-]{{1,30}}))?: ", re.I
)
_DRIVERS_GPU = re.compile(rf"(?:NVRM: ?(?:The NVIDIA )?GPU (?:at )?|(?<!S)Xid ?\()(?:PCI:)?(?P<pci>{ADDRESS})", re.I)
_VENDOR = re.compile(r"\[(?P<vendor>[0-9a-f]{4}):[0-9a-f]{4}\] (?:type 00 class 0x(?P<class>\w\w)|error status)", re.I)
_NVIDIA, _MELLANOX, _DISPLAY_CLASS = "10de", "15b3", "03"
_RDMA_DRIVER = re.compile(r"mlx[45]_\w+|efa|hfi1|bnxt_re|irdma")
# A bridge reports for whatever is below it, and these drivers take any device.
_ANY_DEVICE = frozenset({"pci", "pcieport", "pciehp", "dpc", "aer", "vfio-pci", "nvidia-nvswitch", "device"})
_MOST_DEVICES = 10_000


def role_of_driver(driver: str) -> Role | None:
    name = driver.lower()
    if name in _ANY_DEVICE:
        return None
    if name == "nvidia":
        return "gpu"
    return "nic" if _RDMA_DRIVER.fullmatch(name) else "other"


class Devices:
    def __init__(self) -> None:
        self._roles: dict[PciAddress, Role] = {}

    @property
    def has_gpu(self) -> bool:
        return "gpu" in self._roles.values()

    def learn(self, line: str) -> None:
        if found := _DRIVERS_GPU.search(line):
            self.add(found["pci"], "gpu")
        elif (found := NAMED_DEVICE.search(line)) and found["pci"].endswith(".0"):
            self.add(found["pci"], role_of_driver(found["driver"]) or _role_of_vendor(line))

    def role(self, pci: str | None) -> Role | None:
        address = _with_domain(pci)
        return self._roles.get(address) if address else None

    def add(self, pci: str, role: Role | None) -> None:
        address = _with_domain(pci)
        if address and role and self._roles.get(address) != "gpu" and len(self._roles) < _MOST_DEVICES:
            self._roles[address] = role


def _with_domain(pci: str | None) -> PciAddress | None:
    address = parse_pci(pci)
    return address._replace(domain=address.domain or 0) if address else None


def _role_of_vendor(line: str) -> Role | None:
    found = _VENDOR.search(line)
    if found is None or "pcieport" in line:
        return None
    vendor = found["vendor"].lower()
    if vendor == _NVIDIA:
        return "gpu" if found["class"] in (None, _DISPLAY_CLASS) else None
    return "nic" if vendor == _MELLANOX else "other"
