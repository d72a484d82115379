"""Shows the current step and the time so far, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hangscope._text import printable


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Yields the function that names the next step."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Starting")
        # Only rich's own thread draws, so a terminal that takes no output cannot hold up a capture.
        yield lambda step: progress.update(task, description=printable(step))
