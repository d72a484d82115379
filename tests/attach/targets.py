"""A process to attach to, and what shows that it was left unharmed."""

import os
import re
import select
import subprocess
import time
from pathlib import Path

_PATIENCE_SECONDS = 45


def wait_for(condition):
    """For what gives no signal, such as a field of /proc."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.005)
    return result


def code_of(pid):
    """A breakpoint that was left behind changes this, and kills the process when it is reached."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    spans = [[int(each, 16) for each in span] for span in re.findall(r"^(\w+)-(\w+) r-xp .*/", maps, re.MULTILINE)]
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return {start: os.pread(memory.fileno(), end - start, start) for start, end in spans}


class Target:
    """Any program that prints "ready" and then answers each line with "alive"."""

    def __init__(self, *command, **variables):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=os.environ | variables, bufsize=0, **pipes)
        self.pid = self.process.pid

    def __enter__(self):
        try:
            assert self.next_line() == "ready"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        with self.process:
            pass

    def next_line(self):
        assert select.select([self.process.stdout], [], [], _PATIENCE_SECONDS)[0], "the target says nothing"
        return self.process.stdout.readline().decode().strip()

    def ask(self, line="are you there"):
        self.process.stdin.write(f"{line}\n".encode())
        return self.next_line()

    def tracer(self):
        return int(re.search(r"TracerPid:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1])

    def code(self):
        return code_of(self.pid)

    def is_free(self):
        return self.tracer() == 0 and self.ask() == "alive"
