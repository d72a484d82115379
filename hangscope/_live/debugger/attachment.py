"""Attaches and detaches. No reply says that the CUDA attach worked, and a failed one looks like an idle GPU."""

import time
from contextlib import suppress

from hangscope._errors import HangscopeError
from hangscope._live.debugger import failures, target
from hangscope._live.debugger.session import Session, SessionError

_POLL_SECONDS = 0.1
_SETTLE_SECONDS = 1.0  # for which the tables must stay empty to be believed
_AFTER_FAILURE_SECONDS = 1.0  # for an answer; 13.x may never give one again
_DETACH_SECONDS, _EXIT_SECONDS = 30.0, 2.0


class NoDevicesError(HangscopeError):
    """cuda-gdb attached to the host side only, and did not say why."""


class Attachment:
    def __init__(self, session: Session, pid: int) -> None:
        self.session, self.pid = session, pid
        self.is_ready = False  # the target is stopped, and cuda-gdb takes commands
        self.paused_seconds = 0.0
        self._paused_at: float | None = None

    def attach(self, *settings: str) -> None:
        session = self.session
        session.ask_all([f"-gdb-set {setting}" for setting in settings])
        if target.executable_is_here(self.pid):
            session.ask(f"-file-exec-and-symbols /proc/{self.pid}/exe")  # before the pause, not during it
        [token] = session.send(f"-target-attach {self.pid}")
        self._paused_at = time.monotonic()
        # From 13.1, a process without CUDA gets no reply at all.
        session.wait_until(lambda: session.has_reply(token) or session.stops)
        if session.has_reply(token) and not (reply := session.take_reply(token)).ok:
            if target.tracer_of(self.pid) != session.process.pid:
                self._paused_at = None
                raise failures.refusal(self.pid, reply.field("msg") or "")
            session.messages.append(f"{reply.field('msg')}\n")
        self._wait_for_stop()

    def await_gpus(self) -> None:
        """Returns only if the GPUs are attached: with kernels, or really idle."""
        settled_at, stops = time.monotonic() + _SETTLE_SECONDS, self.session.stops
        while True:
            devices, kernels = self.session.ask_all(["-cuda-info-devices", "-cuda-info-kernels"])
            if devices.rows("current") and kernels.rows("current"):
                return
            if failure := failures.logged_failure(self.session.messages):
                raise failure
            if time.monotonic() >= settled_at:
                break
            self.session.listen(_POLL_SECONDS)
            self._wait_for_stop()
            if self.session.stops != stops:
                settled_at, stops = time.monotonic() + _SETTLE_SECONDS, self.session.stops
        if not (devices.ok and kernels.ok):
            raise HangscopeError(f"cuda-gdb said: {devices.field('msg') or kernels.field('msg')}")
        if not devices.rows("current") or "Failed to attach" in "".join(self.session.messages):
            failure = failures.silent_failure(self.pid)
            raise NoDevicesError(str(failure), failure.remedy)

    def _wait_for_stop(self) -> None:
        """The CUDA attach lets the target run for a while, and from 13.1 cuda-gdb answers meanwhile."""
        self.is_ready = False
        while not any(row.get("state") == "stopped" for row in self._threads()):
            if not target.is_alive(self.pid):
                raise HangscopeError("the process ended during the attach")
            if failure := failures.logged_failure(self.session.messages):
                raise failure
            self.session.listen(_POLL_SECONDS)
        self.is_ready = True

    def _threads(self) -> list[dict[str, str]]:
        session = self.session
        [token] = session.send("-thread-info")
        session.wait_until(lambda: session.has_reply(token) or failures.logged_failure(session.messages))
        give_up_at = time.monotonic() + _AFTER_FAILURE_SECONDS
        session.wait_until(lambda: session.has_reply(token) or time.monotonic() > give_up_at)
        if not session.has_reply(token) and (failure := failures.logged_failure(session.messages)):
            raise failure
        return session.take_reply(token).rows("target-id")

    def release(self) -> str | None:
        """Detaches and ends cuda-gdb. Says what is wrong, if the target is not left running."""
        session, until = self.session, time.monotonic() + _DETACH_SECONDS
        if self.is_ready:
            with suppress(SessionError), session.last_words(_DETACH_SECONDS):
                if session.ask("-target-detach").ok:
                    self._end_pause()
        ended = session.hang_up(_EXIT_SECONDS)
        while not ended and not self._is_safe_to_kill() and time.monotonic() < until:
            ended = session.hang_up(_EXIT_SECONDS)
        if not ended and self._is_safe_to_kill():
            session.kill()
            ended = True
        has_crashed = self._paused_at is not None and session.process.returncode != 0
        self._end_pause()
        session.close()
        if not ended:
            state = "paused" if "t" in target.thread_states(self.pid) else "running"
            return (
                f"cuda-gdb (process {session.process.pid}) is busy and still attached; the target is {state}. "
                "It detaches by itself if its current step ends. Killing it now can kill the target."
            )
        if not target.is_alive(self.pid):
            return f"Process {self.pid} ended during the capture."
        return "cuda-gdb ended without detaching, so check that the process still works." if has_crashed else None

    def _is_safe_to_kill(self) -> bool:
        """Before the attach and after the detach; or when 13.x sits idle for good after its call has failed."""
        if self._paused_at is None or not target.is_alive(self.pid):
            return True
        has_failed = not self.is_ready and failures.logged_failure(self.session.messages) is not None
        return has_failed and target.thread_states(self.pid) <= {"t"}

    def _end_pause(self) -> None:
        if self._paused_at is not None:
            self.paused_seconds, self._paused_at = time.monotonic() - self._paused_at, None
