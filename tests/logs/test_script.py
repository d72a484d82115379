import subprocess

import pytest
from gdb_logs import SCRIPT, assert_agrees_with_core, collected, logged, read, typed
from stage import core
from toolchain import CUDA_GDB_VERSIONS, cuda_gdb, hangscope

from hangscope._read.files import open_snapshot
from hangscope._report.next_commands import next_commands
from hangscope._snapshot.model import GLOBAL, Space, Thread

COUNTERS = 0x7F9C7CD3A600


def test_the_command_prints_the_script():
    assert hangscope("script").stdout == SCRIPT.read_text()


@pytest.mark.parametrize(
    ("version", "case", "sm"),
    [
        ("12.4", "wild-store", 80),
        ("12.9", "victim-device", 80),
        ("13.2", "init-races-arrival", 90),
        ("13.2", "pair-out-of-step", 90),
    ],
)
def test_its_log_agrees_with_the_core(version, case, sm):
    log, dump = read(collected(version, core(case, sm))), open_snapshot(core(case, sm))
    assert_agrees_with_core(log, dump)
    assert (log.warnings, log.tools) == ([], {"cuda-gdb": version})
    assert sorted(grid.cluster or () for grid in log.grids) == sorted(grid.cluster or () for grid in dump.grids)
    assert len(log.lane_registers) >= sum(len(grid.ctas) for grid in log.grids)


@pytest.mark.parametrize("version", CUDA_GDB_VERSIONS)
def test_the_next_commands_supply_what_was_asked_for(version):
    thin = typed(version, "pair-out-of-step", 90, "info cuda kernels")
    threads = [Thread(0, (2, 0, 0), 0), Thread(0, (3, 0, 0), 32)]
    reads = [(GLOBAL, COUNTERS + 4 * n, 4) for n in range(6)]
    reads += [(Space("constant", 0, 0), 0x230, 8), (Space("shared", 0, cta=(3, 0, 0)), 0x400, 8)]
    log = read(thin)
    assert not any([*map(log.registers, threads), *(log.read(*place) for place in reads)])
    commands = next_commands(log)
    assert sum("@global" in command for command in commands) == 1

    log = read(thin, logged(version, core("pair-out-of-step", 90), commands))
    assert all([*map(log.registers, threads), *(log.read(*place) for place in reads)])
    assert_agrees_with_core(log, open_snapshot(core("pair-out-of-step", 90)))
    assert next_commands(log) == []


def test_an_excerpt_asks_for_the_launch_and_for_its_parameters_and_lends_no_text():
    log = read(
        "Dump of assembler code for function k; shell rm x:\n0x7f0000001000 <+0>:\tMOV R2, c[0x0][0x170]\n"
        "0x7f0000001010 <+16>:\tMOV R3, c[0x0][0x17c]\n"
    )
    commands = next_commands(log)
    assert {"info cuda kernels", "info cuda threads", "x/4xw (@parameter unsigned*)0x170"} <= set(commands)
    assert "shell" not in "".join(commands)


def test_a_live_process_without_cuda_runs_on(tmp_path):
    commands = ["starti", f"source {SCRIPT}", "continue"]
    words = [cuda_gdb("13.2"), "-nx", "-batch", *(f"-ex={command}" for command in commands), "--args", "echo", "alive"]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "alive\n" in result.stdout
    assert "exited normally" in result.stdout
    log = read((tmp_path / "hangscope-gdb.log").read_text())
    assert (log.gpu_state, len(log.host_threads)) == ("unknown", 1)
