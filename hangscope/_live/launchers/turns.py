"""Says when each node may start to capture.

NCCL's RAS reports on the whole job, so one node asks it. The other nodes with ranks in it wait for that, because
a rank that they had paused would be reported as unresponsive.
"""

import time

from hangscope._live.evidence.items import ASKING_SECONDS
from hangscope._live.launchers import lines

_LONGEST_WAIT = ASKING_SECONDS + 10


class Turns:
    def __init__(self) -> None:
        self._marks: set[str] = set()
        self._answers: list[lines.Line] = []
        self._waiting: list[str] = []
        self._asked_until: float | None = None

    def take(self, line: lines.Line) -> None:
        """For READY and ASKED."""
        if line.kind == lines.ASKED:
            self._asked_until = time.monotonic()
        elif line.text in self._marks:
            self._answers.append(lines.Line(line.node, lines.TWIN))
        elif not line.pid:
            self._answers.append(lines.Line(line.node, lines.GO))
        elif self._asked_until is None:
            self._asked_until = time.monotonic() + _LONGEST_WAIT
            self._answers.append(lines.Line(line.node, lines.ASK))
        else:
            self._waiting.append(line.node)
        self._marks.add(line.text)

    def due(self) -> list[lines.Line]:
        """The answers to send now. Call it often: an asker that is lost holds the others up only for a time."""
        answers, self._answers = self._answers, []
        if self._asked_until is not None and time.monotonic() >= self._asked_until:
            answers += [lines.Line(node, lines.GO) for node in self._waiting]
            self._waiting = []
        return answers
