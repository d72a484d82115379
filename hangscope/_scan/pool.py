"""Spreads the jobs over the machine's cores."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from queue import Empty, SimpleQueue

from hangscope._errors import HangscopeError
from hangscope._scan.model import Filters, Job, Outcome
from hangscope._scan.worker import do_job

Progress = Callable[[int, int], None]  # bytes done, of all
# The matcher makes millions of small objects that live long, and collecting at the usual pace doubles its time.
_OBJECTS_BETWEEN_COLLECTIONS = 300_000
_SECONDS_BETWEEN_UPDATES = 1


def run_jobs(jobs: list[Job], filters: Filters, workers: int | None, progress: Progress) -> list[Outcome]:
    """The outcomes, in the order of the jobs."""
    count = max(1, min(len(jobs), workers or len(os.sched_getaffinity(0))))
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_worker)
    try:
        largest_first = sorted(jobs, key=lambda job: -job.weight)
        futures = {pool.submit(_do_interruptibly, job, filters): job for job in largest_first}
        done, total = 0, sum(job.weight for job in jobs)
        progress(done, total)
        outcomes: dict[Job, Outcome] = {}
        ended: SimpleQueue[Future[Outcome]] = SimpleQueue()
        for future in futures:
            future.add_done_callback(ended.put)
        while len(outcomes) < len(futures):
            with suppress(Empty):
                future = ended.get(timeout=_SECONDS_BETWEEN_UPDATES)
                outcomes[futures[future]] = future.result()
                done += futures[future].weight
            progress(done, total)
        return [outcomes[job] for job in jobs]
    except BrokenProcessPool as error:
        raise HangscopeError("a worker was killed, perhaps for lack of memory", "Try fewer with --jobs.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, _note_interrupt)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, 2, 2)


def _note_interrupt(*_: object) -> None:
    """An idle worker must not die with a traceback; nor must it start the job that is already queued for it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _do_interruptibly(job: Job, filters: Filters) -> Outcome:
    if signal.signal(signal.SIGINT, signal.default_int_handler) == signal.SIG_IGN:
        _note_interrupt()
        raise KeyboardInterrupt
    try:
        outcome = do_job(job, filters)
    except KeyboardInterrupt:
        _note_interrupt()
        raise
    signal.signal(signal.SIGINT, _note_interrupt)
    return outcome
