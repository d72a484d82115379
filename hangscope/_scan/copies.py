"""A library holds the same kernel under several names. One is scanned, and its results stand for the others."""

from hangscope._sass.cubin import CodeSection, Cubin
from hangscope._sass.image import Image
from hangscope._sass.names import demangle
from hangscope._scan.model import FunctionResult, Outcome, Record


def originals_of_copies(cubin: Cubin, sections: list[CodeSection]) -> dict[str, str]:
    """For each kernel whose code an earlier one has, that one's name. Copies may differ in their source lines."""
    if cubin.has_line_table:
        return {}
    image = Image(cubin.image)
    first_with: dict[object, str] = {}
    originals = {}
    for section in sections:
        if section.is_kernel and cubin.sections[section.name] is section:
            code = cubin.code(section), *image.relocations(section.index)
            if first_with.setdefault(code, section.name) != section.name:
                originals[section.name] = first_with[code]
    return originals


def add_copies(outcome: Outcome, originals: dict[str, str]) -> None:
    results = {result.name: result for result in outcome.functions}
    reasons = {item["function"]: item["reason"] for item in outcome.skipped}
    for name, original in originals.items():
        if original in results:
            outcome.functions.append(_renamed(results[original], name))
        if original in reasons:
            outcome.skip(reasons[original], name)


def _renamed(result: FunctionResult, name: str) -> FunctionResult:
    def moved(record: Record) -> Record:
        places = {key: moved(value) for key, value in record.items() if isinstance(value, dict)}
        return record | places | ({"function": name} if record["function"] == result.name else {})

    kernel = {"kernel": name, "demangled": demangle(name)}
    loops, races = ([moved(record) | kernel for record in records] for records in (result.spin_loops, result.races))
    return FunctionResult(name, result.is_kernel, result.callees, loops, races)
