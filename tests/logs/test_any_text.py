import io

from gdb_logs import TABLES, read, state, typed
from hypothesis import given
from hypothesis import strategies as st

from hangscope._errors import HangscopeError
from hangscope._read.log import lines, read_log, read_log_archive
from hangscope._report.next_commands import next_commands
from hangscope._snapshot.checks import launch_problem
from hangscope._snapshot.store import read_snapshot, write_snapshot

PIECES = [
    "",
    "\n",
    "0",
    "9" * 12,
    "f" * 17,
    "-",
    "(",
    ")",
    "<",
    ">:",
    "{",
    "}",
    "*",
    "...",
    "(cuda-gdb) c\n",
    "\0",
    "٣",
]


def session():
    reads = ("info registers", "bt", "x/8xw (@parameter int*)0x210", "p *(@shared int*)0x400@2")
    return typed("13.2", "pair-out-of-step", 90, *TABLES, "x/24i $pc", *reads)


def assert_result_or_one_line(reader, source):
    try:
        snapshot = reader(source)
    except HangscopeError as error:
        assert "\n" not in str(error)
        return
    assert not any(map(launch_problem, snapshot.grids))
    assert all(command.isascii() and "\n" not in command for command in next_commands(snapshot))
    file = io.BytesIO()
    write_snapshot(snapshot, file)
    assert len(read_snapshot(file).grids) == len(snapshot.grids)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 200), st.sampled_from(PIECES)), max_size=30))
def test_any_edit_of_a_log(edits):
    text = session()
    for place, length, piece in edits:
        at = int(place * len(text))
        text = text[:at] + piece + text[at + length % 7 ** (length % 4) :]
    assert_result_or_one_line(read, text)


@given(st.randoms(use_true_random=False))
def test_any_order_of_lines(chosen):
    assert_result_or_one_line(read, "\n".join(chosen.choices(session().splitlines(), k=80)))


@given(st.binary(max_size=2000))
def test_any_bytes(data):
    assert_result_or_one_line(read_log, [io.BytesIO(data)])
    assert_result_or_one_line(read_log_archive, io.BytesIO(data))


def test_a_long_program_log_in_front_is_skipped():
    assert state(read("step done in 33 ms\n" * 1_000_000 + session())) == state(read(session()))


def test_past_the_limit_the_start_is_kept_and_flagged(monkeypatch):
    monkeypatch.setattr(lines, "MAX_RECORDS", 60)
    log = read(session())
    assert [grid.complete for grid in log.grids] == [False]
    assert any("limits" in warning for warning in log.warnings)
