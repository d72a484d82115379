"""The alarm against a clock that the test moves, and the signs of life of real processes."""

import pytest
from watch.jobs import JOB, until

from hangscope._watch.alarm import Alarm
from hangscope._watch.load import Load, gpu_load
from hangscope._watch.signs import output_marks


class World:
    def __init__(self):
        self.now, self.lines, self.load = 0, 0, Load.UNKNOWN
        self.alarm = Alarm(100, lambda: self.lines, lambda: self.load, lambda: self.now)

    def seconds_to_ring(self, printing=False):
        for seconds in range(1, 2000):
            self.now += 1
            self.lines += printing
            if self.alarm.ringing():
                return seconds
        return None


def test_only_silence_or_a_held_spin_rings():
    world = World()
    assert world.seconds_to_ring(printing=True) is None
    assert world.seconds_to_ring() == 100
    world.load = Load.WORKING
    assert world.seconds_to_ring(printing=True) is None
    world.load = Load.SPINNING
    assert 100 <= world.seconds_to_ring(printing=True) <= 110


def test_each_cleared_alarm_doubles_the_wait_up_to_a_limit():
    world, waits = World(), []
    for _ in range(5):
        waits.append(world.seconds_to_ring())
        world.alarm.back_off()
    assert waits == [100, 200, 400, 800, 800]


def test_one_stall_rings_once_and_hangscopes_own_output_does_not_end_it():
    world = World()
    world.seconds_to_ring()
    world.alarm.answered()
    world.now += 1
    with world.alarm.own_output():
        world.lines += 1
    assert world.seconds_to_ring() is None
    world.lines += 1
    assert world.seconds_to_ring() == 101


@pytest.mark.parametrize(
    ("rates", "load"),
    [
        ((100, 0), Load.SPINNING),
        ((100, 35), Load.WORKING),
        ((40, 0), Load.WORKING),
        ((0, 0), Load.IDLE),
        (None, Load.UNKNOWN),
    ],
)
def test_nvmls_picture(bench, monkeypatch, rates, load):
    for name in ("LD_LIBRARY_PATH", "NVML_STATE"):
        monkeypatch.setenv(name, bench.variables[name])
    if rates:
        bench.nvml(*rates)
    assert gpu_load([1]) is load


def test_writes_to_a_pipe_are_seen_from_outside(bench):
    job = bench.job()
    before = output_marks(job.pid)
    job.ask("ping")
    until(lambda: output_marks(job.pid) != before)


def test_writes_to_a_file_are_seen_from_outside(bench):
    log = bench.folder / "log"
    with log.open("w") as file:
        job = bench.start(*JOB, streams={"stdout": file, "stderr": file})
    until(log.read_text)
    before = output_marks(job.pid)
    assert output_marks(job.pid) == before
    job.tell("ping")
    until(lambda: output_marks(job.pid) != before)
