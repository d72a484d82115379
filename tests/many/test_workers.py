import sys

from toolchain import ROOT

from hangscope._live.processes import family
from hangscope._live.workers import job_workers

# As torchrun under srun: a launcher with Slurm's rank, two workers with their own, and a data loader under each.
JOB = """
import mmap
Path("libtorch_cpu.so").write_bytes(b"x")
library = mmap.mmap(os.open("libtorch_cpu.so", os.O_RDWR), 1)
for rank in range(2):
    if os.fork() == 0:
        os.environ["RANK"] = str(rank)
        if os.fork():
            os.write(1, b"%d\\n" % os.getpid())
        signal.pause()
signal.pause()
"""


def test_ranks_that_hang_before_their_first_collective_are_found_without_launcher_or_loaders(bench):
    launcher = bench.start(sys.executable, ROOT / "tests/evidence/rank.py", JOB, SLURM_PROCID="0")
    workers = {int(launcher.stdout.readline()) for _ in range(2)}
    bystander = bench.start("cat", RANK="5")
    pids = [bystander.pid, *(process.pid for process in family(launcher.pid))]
    assert len(pids) == 6 and {process.pid for process in job_workers(pids)} == workers
