"""A whole scan: from paths to the document that --json prints."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from hangscope._errors import HangscopeError
from hangscope._sass.nvdisasm import OLDEST_ARCHITECTURE
from hangscope._scan.fatbin import refusal
from hangscope._scan.images import Found, images_in_file, images_in_folder
from hangscope._scan.model import Filters, FunctionResult, Image, Job, Outcome, Record
from hangscope._scan.pool import Progress, run_jobs
from hangscope._scan.worker import SHARE_BYTES

SCHEMA = 1


def scan(
    paths: Iterable[Path], filters: Filters, workers: int | None = None, progress: Progress = lambda *_: None
) -> Record:
    paths = list(dict.fromkeys(paths))
    jobs: list[Job] = []
    outcomes: list[Outcome] = []
    with ExitStack() as spools:
        found = list({id(item) if isinstance(item, Outcome) else item: item for item in _find(paths, spools)}.values())
        for item in found:
            entry = (item.image if isinstance(item, Outcome) else item).entry
            if entry and entry.architecture and not filters.takes_target(entry.target):
                continue
            if isinstance(item, Outcome):
                outcomes.append(item)
            elif entry and 0 < entry.architecture < OLDEST_ARCHITECTURE:
                outcomes.append(Outcome(item).skip(f"its code is older than sm_{OLDEST_ARCHITECTURE}"))
            elif entry and (reason := refusal(entry)):
                outcomes.append(Outcome(item).skip(reason))
            else:
                jobs += _jobs_for(item)
        outcomes += run_jobs(jobs, filters, workers, progress)
    document = _merge(outcomes)
    if not document["functions"]:
        raise _nothing_scanned(paths, document["skipped"], filters if found else Filters())
    return document


def _find(paths: list[Path], spools: ExitStack) -> Found:
    for path in paths:
        if path.is_dir():
            yield from images_in_folder(path)
        elif path.is_fifo() or str(path) == "-":
            spool = spools.enter_context(tempfile.NamedTemporaryFile(prefix="hangscope-"))  # noqa: SIM115
            with open(0 if str(path) == "-" else path, "rb", closefd=str(path) != "-") as stream:
                shutil.copyfileobj(stream, spool)
            spool.flush()
            yield from images_in_file(Path(spool.name), "stdin" if str(path) == "-" else str(path), may_be_text=True)
        elif path.exists() and not path.is_file():
            raise HangscopeError(f"cannot scan {path}: it is not a file, a pipe or a folder")
        else:
            yield from images_in_file(path, str(path), may_be_text=True)


def _jobs_for(image: Image) -> Iterator[Job]:
    size = image.entry.size if image.entry else image.path.stat().st_size
    shares = 1 + size // SHARE_BYTES if image.entry else 1
    return (Job(image, share, 1 + size // shares) for share in range(shares))


def _merge(outcomes: list[Outcome]) -> Record:
    by_image: dict[Image, list[FunctionResult]] = {}
    for outcome in outcomes:
        if outcome.functions:
            by_image.setdefault(outcome.image, []).extend(outcome.functions)
    roots = [function for functions in by_image.values() for function in _outermost(functions)]
    skipped = list({tuple(item.values()): item for outcome in outcomes for item in outcome.skipped}.values())
    return {
        "schema": SCHEMA,
        "spin_loops": [record for function in roots for record in function.spin_loops],
        "races": [record for function in roots for record in function.races],
        "complete": not skipped,
        "skipped": skipped,
        "images": len(by_image),
        "functions": len(roots),
    }


def _outermost(functions: list[FunctionResult]) -> list[FunctionResult]:
    """Leaves out the functions whose loops are listed under a caller."""
    called = {name for function in functions for name in function.callees}
    tops = {id(function): function for function in functions if function.is_kernel or function.name not in called}
    covered = {name for function in tops.values() for name in function.callees}
    return [function for function in functions if id(function) in tops or function.name not in covered]


def _nothing_scanned(paths: list[Path], skipped: list[Record], filters: Filters) -> HangscopeError:
    subject = ", ".join(map(str, paths))
    if skipped:
        first, others = skipped[0], f" (and {len(skipped) - 1:,} more were skipped)" if skipped[1:] else ""
        inner = [name for name in (first["image"], first["function"]) if name and name != Path(first["source"]).name]
        return HangscopeError(f"cannot scan {': '.join([first['source'], *inner, first['reason']])}{others}")
    if filters != Filters():
        return HangscopeError(f"no function in {subject} matches the --arch and --kernel given")
    return HangscopeError(f"{subject} holds no CUDA machine code")
