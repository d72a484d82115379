"""A pipe for cuda-gdb's output that neither breaks nor fills up when hangscope is killed.

cuda-gdb catches SIGPIPE, even if it was ignored, and exits without detaching. In mid-attach that kills the target.
"""

import os
import subprocess
from contextlib import suppress

# Its descriptor 1 is the lifeline, which ends when we close it or die.
_DRAIN = "read -r _ <&1; exec cat >/dev/null"


class OutputPipe:
    """cuda-gdb should inherit `read_end` too, so that the pipe has a reader even without the drainer."""

    def __init__(self) -> None:
        self.read_end, self.write_end = os.pipe()
        watched, self._lifeline = os.pipe()
        self._drainer: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self._drainer = subprocess.Popen(
                ["/bin/sh", "-c", _DRAIN],
                stdin=self.read_end,
                stdout=watched,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                start_new_session=True,
            )
        os.close(watched)

    def close(self, *, has_writer: bool) -> None:
        os.close(self._lifeline)
        os.close(self.read_end)
        if self._drainer and not has_writer:
            self._drainer.kill()
            self._drainer.wait()
