"""One grid, joined to its code and its constants."""

from functools import cache, cached_property
from math import prod

from hangscope._errors import HangscopeError
from hangscope._sass.arithmetic import Number
from hangscope._sass.cubin import Cubin
from hangscope._sass.describe import launch_size_offsets
from hangscope._sass.expression import Expr
from hangscope._sass.kernel import Kernel
from hangscope._sass.library import Library
from hangscope._sass.listing import parse_listing
from hangscope._snapshot.model import WARP_SIZE, Dim3, Snapshot, Space, volume
from hangscope._snapshot.module import Module


def library_of(module: Module) -> Library:
    if module.image:
        return Library(cubin=Cubin(module.image))
    functions = []
    for listing in module.listings:
        for function in parse_listing(listing.text.splitlines()):
            function.name, function.address = listing.name, listing.address
            for instruction in function.instructions.values():
                instruction.function = listing.name
            functions.append(function)
    return Library(functions)


class Launch:
    """A grid of a snapshot, with the analysed code of its module."""

    def __init__(self, snapshot: Snapshot, number: int, libraries: dict[int, Library] | None) -> None:
        self.snapshot, self.number = snapshot, number
        self.grid = grid = snapshot.grids[number]
        self.device = snapshot.device_of(grid)
        self.threads = volume(grid.block)
        self.warps = -(-self.threads // WARP_SIZE)
        self.complete = grid.complete and all(cta.groups for cta in grid.ctas)
        self.inferred: dict[Expr, int] = {}  # bank words that only registers show
        self.code_problem: str | None = None
        self.library = Library()
        self._size_offsets = cache(launch_size_offsets)
        try:
            if grid.module is not None and libraries is not None:
                if grid.module not in libraries:
                    libraries[grid.module] = library_of(snapshot.modules[grid.module])
                self.library = libraries[grid.module]
                self.library.load({group.pc for cta in grid.ctas for group in cta.groups} | {grid.entry or 0})
        except HangscopeError as error:
            self.code_problem = str(error)
        start = None if grid.entry is None else self.library.find(grid.entry)
        self.kernel = self.library.kernel(start[0]) if start else None

    def sites_at(self, pc: int) -> tuple[Kernel | None, list[int]]:
        """A function that is called through a pointer is analysed by itself."""
        place = self.library.find(pc)
        if not place:
            return None, []
        key = (place[0].name, place[1])
        kernel = self.kernel if self.kernel and key in self.kernel.program.sites_at else self.library.kernel(place[0])
        return kernel, kernel.program.sites_at.get(key, [])

    @cached_property
    def uses_clusters(self) -> bool:
        if self.grid.cluster:
            return volume(self.grid.cluster) > 1
        return bool(self.kernel and self.kernel.cluster_barrier_sites)

    def cluster_of(self, cta: Dim3) -> Dim3:
        """Where the cluster's size was not captured, the whole grid counts as one."""
        size = self.grid.cluster or (self.grid.size if self.uses_clusters else (1, 1, 1))
        return cta[0] // size[0], cta[1] // size[1], cta[2] // size[2]

    def bank_word(self, kernel: Kernel, node: Expr, offset: int) -> int | None:
        if node.detail == 0 and (size := self._size_offsets(kernel.program).get(offset)):
            return (self.grid.block if size[0] == "blockDim" else self.grid.size)[size[1]]
        value = self.snapshot.read_integer(Space("constant", self.number, node.detail), offset, 4)
        return self.inferred.get(node) if value is None else value

    def symbol_value(self, node: Expr) -> int | None:
        """What the loader put in a relocated operand."""
        operand, word = node.detail
        return None if word else self.library.symbol_values.get(operand)

    def special(self, name: str, cta: tuple[Number, ...], thread: Number) -> Number:
        """A special register, for one thread or for arrays of them; None if it is not known."""
        kind, _, axis = name.partition(".")
        block, cluster = self.grid.block, self.grid.cluster or (None if self.uses_clusters else (1, 1, 1))
        if kind == "TID" and axis in ("X", "Y", "Z"):
            at = "XYZ".index(axis)
            return 0 if block[at] == 1 else thread // prod(block[:at]) % block[at]
        if kind == "CTAID" and axis in ("X", "Y", "Z"):
            return cta["XYZ".index(axis)]
        if kind == "CgaCtaId" and cluster:
            return cta[0] % cluster[0] + cluster[0] * (cta[1] % cluster[1] + cluster[1] * (cta[2] % cluster[2]))
        lane = thread % WARP_SIZE
        below, own = (1 << lane) - 1, 1 << lane
        masks = {"LTMASK": below, "LEMASK": below | own, "EQMASK": own, "GEMASK": below ^ 0xFFFFFFFF}
        return (masks | {"GTMASK": (below | own) ^ 0xFFFFFFFF, "LANEID": lane}).get(kind)
