"""Frees a cuda-gdb that cannot catch up with its target's signals, as from a fast timer.

cuda-gdb works off the signals that it has collected in rounds, one in each. A round resumes the threads that hold no
such signal, stops them again at once, and reads the GPU's state. If a new signal came during that read, a thread takes
it in the next round, and cuda-gdb collects it. The backlog then never ends, and the driver's thread never runs.
"""

import signal
import time

from hangscope._live.thread_states import ASLEEP, HELD, ThreadState, read_threads
from hangscope._live.warden.signals import signal_process, stop_thread

_ROUNDS_OF_A_LIVELOCK = 15
_LONGEST_ROUND_SECONDS = 1.0
_LONGEST_DRAIN_SECONDS = 10.0
_POLL_SECONDS = 0.001


class Backlog:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._switches: dict[int, int] = {}
        self._rounds = 0

    def is_endless(self, threads: list[ThreadState]) -> bool:
        """Round after round, a new signal is waiting, and no thread gets as far as sleeping in a call of its own."""
        left_out = self._left_out(threads)
        if any(thread.state == ASLEEP for thread in threads):
            self._rounds = 0
        elif 0 < left_out < len(threads) and any(thread.sent_to_process - thread.blocked for thread in threads):
            self._rounds += 1
        return self._rounds >= _ROUNDS_OF_A_LIVELOCK

    def drain(self) -> None:
        """A thread takes a SIGSTOP of its own before the process's signals, and cuda-gdb thinks that it sent it.

        So while each thread has one pending, the backlog shrinks. A SIGCONT discards them just before the last round,
        in which cuda-gdb sends none, and would collect them. If that moment is missed, the backlog is found again.
        """
        self._rounds = 0
        began_at = last_round_at = time.monotonic()
        while time.monotonic() < min(began_at + _LONGEST_DRAIN_SECONDS, last_round_at + _LONGEST_ROUND_SECONDS):
            time.sleep(_POLL_SECONDS)
            threads = read_threads(self._pid)
            if any(thread.state == ASLEEP or not thread.tracer for thread in threads):
                break
            is_between_rounds = all(thread.state == HELD for thread in threads) and threads == read_threads(self._pid)
            if not is_between_rounds:
                continue
            left_out = self._left_out(threads)
            if left_out <= 1:
                break
            if left_out < len(threads):
                last_round_at = time.monotonic()
            for thread in threads:
                stop_thread(self._pid, thread.id)
        signal_process(self._pid, signal.SIGCONT)

    def _left_out(self, threads: list[ThreadState]) -> int:
        """How many have not run since the last look. After a round, that is the length of the backlog."""
        before, self._switches = self._switches, {thread.id: thread.switches for thread in threads}
        return sum(before.get(thread.id) == thread.switches for thread in threads)
