"""Does one job: disassembles its share of an image, and runs the matcher on each function."""

import gc
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate

from hangscope._errors import HangscopeError
from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.flow import Flow, has_no_target
from hangscope._sass.kernel import Kernel
from hangscope._sass.library import Library
from hangscope._sass.listing import MAX_INSTRUCTIONS, Function, original_name, parse_listing
from hangscope._sass.names import demangle
from hangscope._sass.nvdisasm import disassemble
from hangscope._sass.screen import may_spin
from hangscope._scan import fatbin
from hangscope._scan.budget import Budget
from hangscope._scan.copies import add_copies, originals_of_copies
from hangscope._scan.distinct import read_by_distinct_words
from hangscope._scan.hoisted import idle_loops
from hangscope._scan.images import reader
from hangscope._scan.model import Filters, FunctionResult, Job, Outcome, Record
from hangscope._scan.records import hoisted_records, race_records, spin_loop_records
from hangscope._scan.slicing import blank_irrelevant

SHARE_BYTES = 12 * 2**20
_LONGEST_LINE = 2**16


def do_job(job: Job, filters: Filters) -> Outcome:
    outcome = Outcome(job.image)
    try:
        if job.image.entry:
            with reader(job.image.path) as read:
                cubin = Cubin(fatbin.unpack(read, job.image.entry))
            _scan_cubin(cubin, job.share, filters, outcome)
        else:
            with job.image.path.open(encoding="utf-8-sig", errors="replace") as file:
                _scan_text(iter(partial(file.readline, _LONGEST_LINE), ""), filters, outcome)
    except HangscopeError as error:
        outcome.skip(error)
    except OSError as error:
        outcome.skip(error.strerror)
    return outcome


def _scan_cubin(cubin: Cubin, share: int, filters: Filters, outcome: Outcome) -> None:
    if not filters.takes_target(cubin.target):
        return
    if cubin.damage and not share:
        outcome.skip(cubin.damage)
    chosen = [section for section in cubin.every_section if filters.takes_function(section.name)]
    starts = accumulate((section.size for section in chosen), initial=0)
    mine = [section for section, start in zip(chosen, starts, strict=False) if start // SHARE_BYTES == share]
    originals = originals_of_copies(cubin, mine)
    _scan_sections(cubin, [section for section in mine if section.name not in originals], outcome)
    add_copies(outcome, originals)


def _scan_sections(cubin: Cubin, sections: list[CodeSection], outcome: Outcome) -> None:
    library = _with_callees(cubin, sections)
    budget = Budget()
    budget.allow_for(sum(len(function.instructions) for function in library.functions.values()))
    followed: set[str] = set()
    printed: dict[str, list[str]] = {}
    for name in library.functions:
        printed.setdefault(name if name in cubin.sections else original_name(name), []).append(name)
    for symbol, is_kernel in sorted(
        {section.name: section.is_kernel for section in sections}.items(), key=lambda pair: not pair[1]
    ):
        if symbol not in printed:
            outcome.skip("nvdisasm printed no code for it", symbol)
        for name in printed.get(symbol, ()):
            if is_kernel or name not in followed:
                followed |= _scan_function(library, name, is_kernel, cubin.target, outcome, budget)


def _with_callees(cubin: Cubin, sections: list[CodeSection]) -> Library:
    wanted = dict.fromkeys(sections)
    pending = list(sections)
    while pending:
        fresh = [section for section in cubin.referred_to_by(pending.pop()) if section not in wanted]
        wanted.update(dict.fromkeys(fresh))
        pending += fresh
    read = read_by_distinct_words(cubin, list(wanted))
    functions = list(read.values())
    if rest := [section for section in wanted if section not in read]:
        functions += parse_listing(disassemble(cubin, rest).splitlines())
    for function in functions:
        function.architecture = cubin.architecture
    return Library(functions)


def _scan_text(lines: Iterable[str], filters: Filters, outcome: Outcome) -> None:
    found, budget = False, Budget()
    for module in _modules(parse_listing(lines)):
        found, library = True, Library(module)
        budget.allow_for(sum(len(function.instructions) for function in module))
        for function in module:
            target = f"sm_{function.architecture}" if function.architecture else None
            wanted = not target or not filters.targets or target in (name.rstrip("af") for name in filters.targets)
            if wanted and filters.takes_function(function.name):
                _scan_function(library, function.name, False, target, outcome, budget)
    if not found:
        raise HangscopeError("it is no cubin, fat binary or program, and holds no SASS as UTF-8 text")


def _modules(functions: Iterable[Function]) -> Iterator[list[Function]]:
    """The functions that may call each other. A listing of a library has many modules, which are not held at once."""
    module: dict[str, Function] = {}
    size, architecture = 0, None
    for function in functions:
        if module and (function.name in module or function.architecture != architecture or size > MAX_INSTRUCTIONS):
            yield list(module.values())
            module, size = {}, 0
        module[function.name], architecture = function, function.architecture
        size += len(function.instructions)
    if module:
        yield list(module.values())


def _scan_function(
    library: Library, name: str, is_kernel: bool, target: str | None, outcome: Outcome, budget: Budget
) -> set[str]:
    """Returns the functions whose code was analysed as part of this one."""
    # What the last function left is all young, so freeing it now spares later collections the whole listing.
    gc.collect(0)
    function, result = library.functions[name], FunctionResult(name, is_kernel)
    try:
        with budget.spending():
            flow = Flow(function, library.find)
            result.callees = {block.instructions[0].function for block in flow.blocks} - {name}
            if (may_spin(flow) or idle_loops(flow)) and blank_irrelevant(flow):
                kernel = Kernel(flow)
                result.spin_loops = spin_loop_records(kernel) + hoisted_records(kernel)
                result.races = list(race_records(kernel))
    except (HangscopeError, RecursionError) as error:
        outcome.skip(error if isinstance(error, HangscopeError) else "its expressions nest too deeply", name)
        return set()
    except Exception as error:  # one odd function must not cost the scan of a whole library
        outcome.skip(f"the matcher failed on it ({type(error).__name__}: {error})", name)
        return set()
    if any(block.end == "call" and has_no_target(block.instructions[-1]) for block in flow.blocks):
        outcome.skip("the listing does not say what it calls; scan the cubin, or nvdisasm's text", name)
    if any(block.end == "switch" for block in flow.blocks) and function.blind_jumps:
        outcome.skip("the listing does not say where its jump table leads; scan the cubin, or nvdisasm's text", name)
    if result.spin_loops or result.races:
        image = outcome.image
        origin: Record = {"kernel": name, "demangled": demangle(name)}
        origin |= {"source": image.source, "image": image.name, "arch": target}
        result.spin_loops = [origin | record for record in result.spin_loops]
        result.races = [origin | record for record in result.races]
    outcome.functions.append(result)
    return result.callees
