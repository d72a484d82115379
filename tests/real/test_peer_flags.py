"""Which peer a custom all-reduce waits for, however its threads share out the flags."""

import pytest
from diagnosis import findings_of
from stage.case import Launch, pack, words

from hangscope._read.files import open_snapshot
from real.cases import FLAGS, TABLE
from real.running import run_until_hung, write_core
from real.small_kernels import Program

LATE = 5
REMOTE = [FLAGS + (peer + 1) * 2**21 for peer in range(8)]


def finding_in(kernel, folder, *, threads=256, late_value=0, skip=()):
    values = [late_value if peer == LATE else 41 for peer in range(64)]
    memory = {FLAGS: words(*values), TABLE: pack(*REMOTE)} | dict(zip(REMOTE, map(words, values), strict=False))
    launch = Launch(kernel, 1, threads, pack(FLAGS, TABLE))
    machine = Program("peer_flags.cu", 90, launch, {at: bytearray(data) for at, data in memory.items()}).machine()
    run_until_hung(machine)
    write_core(machine, folder / "core", skip)
    (finding,) = findings_of(open_snapshot(folder / "core.nvcudmp"))
    return finding


@pytest.mark.parametrize("kernel", ["a_warp_each", "second_warp", "rotated", "raised", "consumed", "pointer_each"])
def test_the_peer_is_named_and_not_the_thread(kernel, tmp_path):
    finding = finding_in(kernel, tmp_path)
    assert [flag["peer"] for flag in finding["facts"]["peers"] if flag["is_awaited"]] == [LATE]
    assert f"look at peer {LATE} next" in finding["summary"]
    assert (finding["counters"] is None) == (kernel == "pointer_each")  # the peers' buffers are not one array


def test_the_peer_is_named_without_memory(tmp_path):
    assert f"look at peer {LATE} next" in finding_in("second_warp", tmp_path, skip=["global"])["summary"]


@pytest.mark.parametrize(("kernel", "late_value"), [("lamport", 2**31), ("word_each", 40)])
def test_data_words_are_not_peers(kernel, late_value, tmp_path):
    assert finding_in(kernel, tmp_path, threads=64, late_value=late_value)["facts"]["peers"] == []
