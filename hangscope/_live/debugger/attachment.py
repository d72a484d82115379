"""hangscope's side of one attach. The warden runs it, and a failed one looks like an idle GPU."""

import signal
import subprocess
import time
from pathlib import Path
from threading import Event
from typing import NamedTuple

from hangscope._errors import HangscopeError
from hangscope._live.debugger import failures, target
from hangscope._live.debugger.folders import debugger_environment
from hangscope._live.debugger.program import command_line, version_numbers
from hangscope._live.debugger.session import Session, SessionError
from hangscope._live.thread_states import HELD, can_be_stopped_by, is_alive, is_suspended, read_threads, tracer_of
from hangscope._live.warden import Orders
from hangscope._live.warden.phases import Phase

_POLL_SECONDS = 0.1
_SETTLE_SECONDS = 1.0  # for which the tables must stay empty to be believed
_DETACH_SECONDS = 30.0
_SPARE_SECONDS = 5.0  # after the deadline, until the warden leaves by itself
_LAST_TO_DELIVER_ITS_INTERRUPT = (13, 2)  # later ones also need to interrupt the target in order to detach
_FIRST_TO_SHOW_REFUSALS = (12, 9)
_FIRST_TO_ATTACH_BY_DESCRIPTOR = (13, 1)
_NUDGES = (
    signal.SIGXFSZ,
    signal.SIGWINCH,
    signal.SIGPIPE,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_REAL_TIME_SIGNALS = " ".join(f"SIG{number}" for number in range(signal.SIGRTMIN, signal.SIGRTMAX + 1))

_wardens: set["subprocess.Popen[bytes]"] = set()


class NoDevicesError(HangscopeError):
    """cuda-gdb attached to the host side only, and did not say why."""


class Debugger(NamedTuple):
    program: Path
    version: str

    def attaches_by_call(self, pid: int) -> bool:
        """The older protocol, in which cuda-gdb also retries after a refusal."""
        is_older = version_numbers(self.version) < _FIRST_TO_ATTACH_BY_DESCRIPTOR
        return is_older or not target.driver_offers_descriptor(pid)


def wait_until_released() -> None:
    """Returns when every cuda-gdb that this process started has let its target go, however long that takes."""
    for process in list(_wardens):
        process.wait()


def choose_nudge(pid: int) -> signal.Signals:
    """A signal that reaches the target, and does nothing if it is delivered. Some servers act on SIGWINCH."""
    for thread in read_threads(pid)[:1]:
        harmless = thread.ignored | ({signal.SIGWINCH} - thread.caught)
        for number in _NUDGES:
            if number in harmless and can_be_stopped_by(pid, number):
                return number
    return signal.SIGWINCH  # cuda-gdb is told to swallow it, so only one that comes late is delivered


def _attach_command(debugger: Debugger, pid: int, nudge: signal.Signals, settings: list[str]) -> list[str]:
    """Attaching over MI makes cuda-gdb 12.9 and 13.0 print an uninitialised pointer, and crash with the target."""
    settings = [*settings, f"handle {_REAL_TIME_SIGNALS} nostop noprint pass"]
    if version_numbers(debugger.version) <= _LAST_TO_DELIVER_ITS_INTERRUPT:
        # After a refusal by the driver it would stop the target with SIGINT, and later deliver that signal.
        settings += ["set may-interrupt off", "handle SIGINT nostop pass"]
        settings += [f"handle {nudge.name} stop print nopass"] if debugger.attaches_by_call(pid) else []
    symbols = [f"file /proc/{pid}/exe"] if target.executable_is_here(pid) else []  # before the pause, not during it
    return command_line(debugger.program, settings, [*symbols, f"attach {pid}"])


class Attachment:
    def __init__(self, debugger: Debugger, pid: int, settings: list[str], ends_at: float, cancel: Event) -> None:
        nudge, seconds = choose_nudge(pid), ends_at - time.monotonic() + _SPARE_SECONDS
        is_silent = version_numbers(debugger.version) < _FIRST_TO_SHOW_REFUSALS
        orders = Orders(pid, seconds, _attach_command(debugger, pid, nudge, settings), nudge, is_silent)
        self.pid = pid
        self.session = Session(orders.command(), ends_at, cancel, debugger_environment(pid))
        _wardens.add(self.session.process)

    @property
    def paused_seconds(self) -> float:
        """From ptrace's first hold on the target until its last, or until now."""
        notices = self.session.notices
        return float(notices.get("freed", time.monotonic())) - float(notices["seized"]) if "seized" in notices else 0

    @property
    def stopped_every_thread(self) -> bool:
        return "seized" in self.session.notices and "unstoppable" not in self.session.notices

    def await_pause(self) -> None:
        """Returns when the target is stopped, and cuda-gdb takes commands."""
        session = self.session
        try:
            session.wait_until(lambda: "debugger" in session.notices or self._has_given_up())
        except SessionError:
            if failure := self._failure():
                raise failure from None
            if is_alive(self.pid):
                raise
        if not is_alive(self.pid):
            raise HangscopeError("the process ended during the attach")
        if "debugger" in session.notices and tracer_of(self.pid) != int(session.notices["debugger"]):
            raise failures.refusal(self.pid, session.messages)
        if failure := self._failure():
            raise failure
        if "debugger" not in session.notices:
            raise failures.silent_failure(self.pid, session.messages)

    def _has_given_up(self) -> bool:
        """cuda-gdb 13 also says that it has given up on a slow driver, or a process without CUDA, and then goes on."""
        notices = self.session.notices
        return "unanswered" in notices or ("idle" in notices and self._failure() is not None)

    def _failure(self) -> HangscopeError | None:
        if (threads := self.session.notices.get("unstoppable")) is not None:
            return failures.unstoppable(self.pid, [int(thread) for thread in threads.split()])
        return failures.logged_failure(self.session.messages)

    def await_gpus(self) -> None:
        """Returns only if the GPUs are attached: with kernels, or really idle."""
        session, settled_at = self.session, time.monotonic() + _SETTLE_SECONDS
        while True:
            devices, kernels = session.ask_all(["-cuda-info-devices", "-cuda-info-kernels"])
            if devices.rows("current") and kernels.rows("current"):
                return
            if failure := self._failure():
                raise failure
            if time.monotonic() >= settled_at:
                break
            session.listen(_POLL_SECONDS)
        if not (devices.ok and kernels.ok):
            raise HangscopeError(f"cuda-gdb said: {devices.field('msg') or kernels.field('msg')}")
        if not devices.rows("current") or "Failed to attach" in "".join(session.messages):
            failure = failures.silent_failure(self.pid, session.messages)
            raise NoDevicesError(str(failure), failure.remedy)

    def release(self) -> str | None:
        """Has the warden detach and end cuda-gdb. Says what is wrong, if the target is not left as it was."""
        session = self.session
        has_ended = session.hang_up(_DETACH_SECONDS)
        session.close()
        if not has_ended:
            return self._still_attached()
        _wardens.discard(session.process)
        return self._aftermath()

    def _still_attached(self) -> str:
        state = "paused" if any(thread.state == HELD for thread in read_threads(self.pid)) else "running"
        return (
            f"cuda-gdb (process {tracer_of(self.pid) or 'unknown'}) is busy and still attached; the target is {state}. "
            f"Process {self.session.process.pid} stays behind, and releases the target as soon as that is safe. "
            f"Killing either can kill the target. {self.session.advice_on_signals}"
        ).strip()

    def _aftermath(self) -> str | None:
        notices = self.session.notices
        if not is_alive(self.pid):
            return f"Process {self.pid} ended during the capture."
        if self.stopped_every_thread and notices.get("phase") not in (Phase.DETACHED.value, Phase.REPLACED.value):
            return "cuda-gdb ended without detaching, so the GPU may stay suspended. Check that the process works."
        if "skipped" in notices:
            return (
                "A kernel has faulted, which ends its CUDA context, and cuda-gdb would kill the process rather than "
                "resume it. So only the host side was let go, and the process's GPU work may stay suspended."
            )
        if "suspension" in notices and not is_suspended(self.pid):
            return "A signal to suspend the process came during the capture. It is running now."
        return None
