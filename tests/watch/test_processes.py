import os
import signal
import subprocess
import sys

from watch.jobs import until

from hangscope._live.evidence.procfs import read_stat
from hangscope._live.processes import find_process
from hangscope._live.thread_states import seems_suspended

MAIN_THREAD_LEAVES = """import ctypes, os, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(None)"""


def test_a_job_whose_main_thread_has_left_is_still_watched():
    with subprocess.Popen([sys.executable, "-S", "-c", MAIN_THREAD_LEAVES], stdin=subprocess.PIPE) as job:
        until(lambda: read_stat(f"/proc/{job.pid}").state == "Z")
        process = find_process(job.pid)
        assert process.still_runs() and not seems_suspended(job.pid)
        os.kill(job.pid, signal.SIGSTOP)
        try:
            until(lambda: seems_suspended(job.pid))
        finally:
            os.kill(job.pid, signal.SIGCONT)
    assert not process.still_runs()
