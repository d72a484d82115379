"""Disassembles functions in batches that ranks share, and starts early so that nvdisasm works beside the reader."""

from collections.abc import Collection, Iterable
from functools import partial

from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.instruction import INSTRUCTION_SIZE
from hangscope._sass.listing import Function, parse_listing
from hangscope._sass.nvdisasm import disassemble_cached
from hangscope._sass.shared_cache import SharedCache

# nvdisasm takes as long to start as to print this much, so a small module is printed whole.
_SMALL_MODULE_BYTES = 200_000
_REMEMBERED_INSTRUCTIONS = 400_000
_LEAST_WEIGHT = _SMALL_MODULE_BYTES // INSTRUCTION_SIZE
_parsed: SharedCache[list[Function]] = SharedCache(
    _REMEMBERED_INSTRUCTIONS, lambda functions: max(sum(len(each.instructions) for each in functions), _LEAST_WEIGHT)
)


def batches(
    cubin: Cubin, sections: Iterable[CodeSection], known: Collection[CodeSection] = ()
) -> list[list[CodeSection]]:
    """These sections and all that they call, less the known ones. Kernels come first, as they are prefetched."""
    wanted = set(sections)
    kernels = _with_callees(cubin, {section for section in wanted if section.is_kernel}).difference(known)
    others = _with_callees(cubin, wanted).difference(known, kernels)
    return [sorted(batch, key=lambda section: section.index) for batch in (kernels, others) if batch]


def _with_callees(cubin: Cubin, sections: set[CodeSection]) -> set[CodeSection]:
    if sections and sum(section.size for section in cubin.every_section) <= _SMALL_MODULE_BYTES:
        return set(cubin.every_section)
    wanted, pending = set(sections), list(sections)
    while pending:
        fresh = set(cubin.referred_to_by(pending.pop())) - wanted
        wanted |= fresh
        pending += fresh
    return wanted


def prefetch(cubin: Cubin, sections: Iterable[CodeSection], known: Collection[CodeSection] = ()) -> None:
    for batch in batches(cubin, sections, known):
        _parsed.start(cubin.fingerprint(batch), partial(_parse, cubin, batch))


def functions_of(cubin: Cubin, batch: list[CodeSection]) -> list[Function]:
    """They are shared, and hold no load address."""
    return _parsed.get(cubin.fingerprint(batch), partial(_parse, cubin, batch))


def _parse(cubin: Cubin, batch: list[CodeSection]) -> list[Function]:
    return list(parse_listing(disassemble_cached(cubin, batch).splitlines()))
