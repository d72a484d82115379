"""Runs a launcher's plan, so many routes at a time. A node that is lost stops no other."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from hangscope._live.launchers import lines
from hangscope._live.launchers.launcher import Plan
from hangscope._live.launchers.link import Link, ready
from hangscope._live.launchers.receiver import Gathered, Receiver
from hangscope._live.launchers.turns import Turns
from hangscope._live.many import Say, explain

_POLL_SECONDS = 0.05
# By default sshd drops logins beyond ten at once, and a jump host sees them all.
_MOST_LOGINS, _LOGIN_SECONDS = 8, 3.0
_FAREWELL_SECONDS = 10.0


@dataclass(frozen=True)
class Limits:
    at_once: int  # routes
    start_seconds: float  # for a route's first task to answer
    patience: float  # how long a route may be silent after that


def gather_from_nodes(plan: Plan, folder: Path, limits: Limits, *, say: Say, cancelled: threading.Event) -> Gathered:
    gathered = _FanOut(plan, folder, limits, say).run(cancelled)
    gathered.failures |= plan.unreachable
    return gathered


class _FanOut:
    def __init__(self, plan: Plan, folder: Path, limits: Limits, say: Say) -> None:
        self._routes, self._limits, self._say = deque(plan.routes), limits, say
        self._receiver = Receiver([node for route in plan.routes for node in route.nodes], folder, say)
        self._turns = Turns()
        self._links: list[Link] = []
        self._link_of: dict[str, Link] = {}

    def run(self, cancelled: threading.Event) -> Gathered:
        is_cancelling = False
        while self._routes or self._links:
            if cancelled.is_set() and not is_cancelling:
                is_cancelling = True
                self._cancel()
            self._start_more()
            self._listen()
            for answer in self._turns.due():
                self._link_of[answer.node].send(answer)
            for link in list(self._links):
                link.flush()
                self._check(link)
        return self._receiver.finish()

    def _cancel(self) -> None:
        self._say("Cancelling: waiting for each cuda-gdb to detach, so that no process is harmed.")
        self._routes.clear()
        for link in list(self._links):
            link.cancel()
            if not link.has_answered:
                self._drop(link, "it was cancelled before it answered")

    def _start_more(self) -> None:
        now = time.monotonic()
        logins = sum(not link.has_answered and now - link.heard_at < _LOGIN_SECONDS for link in self._links)
        for _ in range(min(len(self._routes), self._limits.at_once - len(self._links), _MOST_LOGINS - logins)):
            route = self._routes.popleft()
            try:
                link = Link(route)
            except OSError as error:
                for node in route.nodes:
                    self._receiver.give_up(node, explain(error))
                continue
            self._links.append(link)
            self._link_of |= dict.fromkeys(route.nodes, link)

    def _listen(self) -> None:
        links = {descriptor: link for link in self._links for descriptor in link.descriptors}
        for descriptor in ready(list(links), _POLL_SECONDS):
            for data in links[descriptor].read(descriptor):
                self._take(links[descriptor], data)

    def _take(self, link: Link, data: bytes) -> None:
        line = lines.parse_line(data)
        if line is None or self._link_of.get(line.node) is not link:
            self._pass_on(link, data.decode(errors="replace").strip())
            return
        link.has_answered, link.heard_at = True, time.monotonic()
        if line.kind in (lines.READY, lines.ASKED):
            self._turns.take(line)
        elif answer := self._receiver.take(line):
            link.send(answer)

    def _pass_on(self, link: Link, remark: str) -> None:
        """A single node's may be a login banner, so they are shown only as the reason for a failure."""
        if remark:
            link.last_remarks.append(remark[:300])
            if len(link.nodes) > 1:
                self._say(remark)

    def _check(self, link: Link) -> None:
        if (status := link.status()) is not None:
            self._drop(link, " ".join(link.last_remarks) or f"{link.program} ended with status {status}")
        elif time.monotonic() - link.heard_at > (seconds := self._silence_allowed(link)):
            if link.has_answered:
                self._say(f"{link.program} ({link.pid}) is left to end by itself: do not signal it.")
            self._drop(link, f"nothing came from it for {seconds:g} s")

    def _silence_allowed(self, link: Link) -> float:
        if not link.has_answered:
            return self._limits.start_seconds
        # A task that has delivered all stays only while a cuda-gdb is busy, and the report need not wait for that.
        return _FAREWELL_SECONDS if self._receiver.unfinished.isdisjoint(link.nodes) else self._limits.patience

    def _drop(self, link: Link, reason: str) -> None:
        self._links.remove(link)
        link.close()
        for node in link.nodes:
            self._receiver.give_up(node, reason)
