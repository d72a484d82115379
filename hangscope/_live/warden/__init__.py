"""The process that stands between hangscope and a cuda-gdb that attaches, and sees the target released.

It relays MI both ways, and adds records of its own, `=warden,NAME="VALUE"`. It lets the target go when its input ends
or its time is up, so an orderly end and a hangscope that was killed take the same path. It imports only the standard
library, to start quickly and to stay small.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

NOTICE = "=warden,"
_START = "import sys; sys.path.append(sys.argv[1]); from hangscope._live.warden.keeper import main; main(sys.argv[2])"


class Orders(NamedTuple):
    pid: int
    seconds: float  # after which it leaves unasked
    debugger: list[str]  # a command that attaches to `pid`
    nudge: int  # a signal at which that cuda-gdb stops the target
    refusals_are_silent: bool  # that cuda-gdb prints nothing when the driver has said "not now"

    def command(self) -> list[str]:
        return [sys.executable, "-I", "-S", "-c", _START, str(Path(__file__).parents[3]), json.dumps(self)]
