import io
import itertools
import re
import tarfile

import pytest
from damage import DAMAGE, PAGER
from gdb_logs import TABLES, assert_agrees_with_core, read, state, typed
from stage import core

from hangscope._errors import HangscopeError
from hangscope._read.files import open_snapshot
from hangscope._read.log import read_log, read_log_archive
from hangscope._snapshot.model import GLOBAL, Space, Thread
from hangscope._snapshot.store import read_snapshot, write_snapshot

COUNTERS = 0x7F9C7CD3A600
PARAMETERS = Space("constant", 0, 0)
READS = ("x/8xw (@parameter int*)0x210", f"p *(@global int*){COUNTERS:#x}@48", f"x/16dw (@global int*){COUNTERS:#x}")
LOOK = (*TABLES, "disassemble", "info registers", "cuda block (0,20,0) thread (0,0,0)", "info registers", *READS)


def session(version="12.9"):
    return typed(version, "tensorrt", 90, *LOOK)


def parts(text):
    return re.split(r"(?m)^(?=\(cuda-gdb\))", text)


def without(text, *commands):
    return "".join(part for part in parts(text) if not part.startswith(tuple(f"(cuda-gdb) {c}" for c in commands)))


def after_session(text):
    return read(without(session(), "x/", "p ") + "\n" + text)


@pytest.mark.parametrize("version", ["12.4", "12.9", "13.2"])
def test_a_typed_session_holds_what_the_core_holds(version):
    log = read(session(version))
    assert_agrees_with_core(log, open_snapshot(core("tensorrt", 90)))
    assert set(log.lane_registers) == {Thread(0, (0, 14, 0), 0), Thread(0, (0, 20, 0), 0)}
    assert log.read_integer(GLOBAL, COUNTERS + 4 * 47, 4) == 0
    assert log.read_integer(PARAMETERS, 0x214, 4) == 0x7F9C
    assert (log.origin, log.warnings, log.devices[0].architecture) == ("log", [], 90)


@pytest.mark.parametrize("version", ["12.4", "13.2"])
@pytest.mark.parametrize("name", sorted(set(DAMAGE) - {"no-commas", "relative-targets"}))
def test_damage_changes_nothing(name, version):
    assert state(read(DAMAGE[name](session(version)))) == state(read(session(version)))


def test_it_survives_saving():
    file = io.BytesIO()
    write_snapshot(read(session()), file)
    assert state(read_snapshot(file)) == state(read(session()))


def test_files_count_as_one_capture_in_any_order():
    pieces = parts(session())
    files = ["".join(pieces[:7]), pieces[7], "".join(pieces[8:11]), "".join(pieces[11:])]
    whole = state(read(session()))
    whole["registers"].pop(Thread(0, (0, 14, 0), 0))  # its file does not say whose they are
    assert all(state(read(*order)) == whole for order in itertools.islice(itertools.permutations(files), 0, 24, 5))


def test_registers_in_a_file_of_their_own_belong_to_the_only_focus():
    pieces = parts(session())
    assert list(read("".join(pieces[:8]), pieces[8]).lane_registers) == [Thread(0, (0, 14, 0), 0)]


def test_logs_of_different_launches_are_refused():
    with pytest.raises(HangscopeError, match="different captures"):
        read(session(), session().replace("(1,48,1)", "(1,96,1)"))


def archive(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    file.seek(0)
    return file


def test_an_archive_is_read_in_place_and_binary_members_are_named():
    members = {
        "../dmesg.txt": b"[   1.000000] NVRM: loading\n",
        "a/engine.bin": bytes(5000),
        "a/gdb": session().encode(),
    }
    log = read_log_archive(archive(members))
    assert state(log) == state(read(session()))
    assert ["engine.bin" in warning for warning in log.warnings] == [True]


def test_an_archive_has_a_member_limit():
    with pytest.raises(HangscopeError, match="1,000 members"):
        read_log_archive(archive({str(number): b"" for number in range(1001)}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[ 12.345678] NVRM: Xid (PCI:0000:01:00): 31, pid=7, name=a\n", "hangscope xid"),
        (b"\t.text.k:\n  /*0000*/  MOV R1, c[0x0][0x28] ;\n", "hangscope scan"),
        (b"It hangs with a grid (1,48,1), at 0x7f00.\n+1 ME TOO\n", "no cuda-gdb output"),
        (bytes(range(256)) * 4, "binary"),
        ("(cuda-gdb) info cuda kernels\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_other_files_are_named_for_what_they_are(data, message):
    with pytest.raises(HangscopeError, match=message):
        read_log([io.BytesIO(data)])


@pytest.mark.parametrize(
    "cut",
    [
        lambda text: without(text, "info cuda threads"),
        lambda text: re.sub(r"(?m)^ +\(0,30,0\) +\(32,0,0\).*", "...", text),
        lambda text: re.sub(r"(?m)^ +\(0,30,0\) +\(32,0,0\).*", "  (0,30,0)  (32,0,0) (0,", text),
        lambda text: re.sub(r"(?m)^ +\(0,47,0\) +\(32,0,0\).*", f"{PAGER}q\nQuit", text),
        lambda text: re.sub(r"(?m)^ +\(0,30,0\) .*\n", "", text),
        lambda text: re.sub(r"(?m)^ +\(0,30,0\) .*\n", "", without(text, "info cuda blocks")),
        lambda text: text.replace("info cuda threads", "info cuda threads sm 3"),
        lambda text: re.sub(r"(?s)\n[^\n]*<\+976>.*End of assembler dump.", "", text),
        lambda text: text + f"(cuda-gdb) p *(@global int*){COUNTERS:#x}\n$9 = 7\n",
    ],
)
def test_a_log_with_something_missing_or_changing_is_not_complete(cut):
    (grid,) = read(cut(session())).grids
    assert not grid.complete
    assert len(grid.ctas) >= 33


def test_blocks_without_threads_are_resident_at_unknown_places():
    (grid,) = read(without(session(), "info cuda threads", "cuda block", "info registers")).grids
    assert [cta.index[1] for cta in grid.ctas] == list(range(14, 48))
    assert [cta.index for cta in grid.ctas if cta.groups] == [(0, 14, 0)]
    assert sum(group.lanes.bit_count() for group in grid.ctas[0].groups) == 256


def test_prose_and_an_excerpt_give_code_and_no_launch():
    log = read(
        "It runs as grid (2,8,1), block (64,1,1), and c[0x0][0x170] = 3.\n```\n"
        "+320 LDG.E.STRONG.GPU R4, [R2.64] ; the flag\n+336 ISETP.NE.AND P0, PT, R4, c[0x0][0x170], PT\n"
        "+352 @P0 BRA 0x140\n```\n"
    )
    assert (log.grids, log.gpu_state, log.memory) == ([], "unknown", {})
    assert "/*0160*/ @P0 BRA 0x140" in log.modules[0].listings[0].text


@pytest.mark.parametrize(
    ("command", "output", "expected"),
    [
        ("p *(@global int*)0x5000", "$1 = -2", "feffffff"),
        ("p/x *(unsigned short @global *) 0x5000@2", "$1 = {0x1, 0xffff}", "0100ffff"),
        ("print *(@generic long long*)(0x4ff8+8)", "$1 = 4294967296", "0000000001000000"),
        ("p ((@global uint32_t*)0x4ff0)[4]", "$1 = 5", "05000000"),
        ("p *((@global int*)0x4ffc + 1)@3", "$1 = {7 <repeats 2 times>, \n  1}", "070000000700000001000000"),
        ("p/t {@global char}0x5000", "$1 = 101", "05"),
        ("p *(@global int*)0x5000@400", "$1 = {1, 2...}", "0100000002000000"),
        ("x/2xg (@global long*)0x5000", "0x5000:\t0x0000000000000001\t0x00000000", "0100000000000000"),
        ("x/1uw (@global int*)&flag", "0x5000 <flag>:\t9\n(cuda-gdb) \n0x5004 <flag+4>:\t1", "0900000001000000"),
        ("x/1xw (@global int*)0x5000", "0x5000:\t0x00000009\n0x5004:\t0x00000001", "09000000"),
        ("p *(@global int*)0x5000@3", "$1 = {1, 2}", None),
        ("p *(@global float*)0x5000", "$1 = 1", None),
        ("p *(int*)0x5000", "$1 = 0", None),
        ("x/1xw 0x5000", "0x5000:\t0x00000000", None),
        ("p *(@global int*)0x5000 + 1", "$1 = 1", None),
        ("p *(@global int*)0x5000", "Cannot access memory at address 0x5000", None),
    ],
)
def test_printed_memory(command, output, expected):
    log = after_session(f"(cuda-gdb) {command}\n{output}\n")
    runs = [(address, data.hex()) for address, data in log.memory.get(GLOBAL, ())]
    assert runs == ([(0x5000, expected)] if expected else [])


def test_banks_and_shared_memory_go_to_their_owner():
    log = after_session(
        "(cuda-gdb) x/1xw $_cuda_const_bank(3,0x10)\n0x7f9c62000010:\t0x00000007\n"
        "(cuda-gdb) p *(@shared int*)0x400\n$1 = 8\n(cuda-gdb) p/x {$R2,$R3}\n$2 = {0x10, 0x20}\n"
    )
    assert log.read_integer(Space("constant", 0, 3), 0x10, 4) == 7
    assert log.read_integer(Space("shared", 0, cta=(0, 20, 0)), 0x400, 4) == 8
    assert log.lane_registers[Thread(0, (0, 20, 0), 0)]["R3"] == 0x20


@pytest.mark.parametrize(
    ("between", "is_kept"),
    [
        ("(cuda-gdb) cuda block (0,1,0)\nRequest cannot be satisfied. CUDA focus unchanged.", True),
        ("(cuda-gdb) cuda block (0,21,0)", False),
        ("(cuda-gdb) up", False),
        ("(cuda-gdb) continue\nContinuing.", False),
    ],
)
def test_registers_are_kept_only_while_the_focus_is_sure(between, is_kept):
    log = after_session(f"{between}\n(cuda-gdb) p $R5\n$1 = 12345\n")
    owners = [thread.cta for thread, registers in log.lane_registers.items() if registers["R5"] == 12345]
    assert owners == ([(0, 20, 0)] if is_kept else [])


def test_host_backtraces():
    log = read(
        '(cuda-gdb) thread apply all bt\n\nThread 2 (Thread 0x7f00aa (LWP 41) "worker"):\n'
        "#0  0x00007f0000001000 in poll () from /lib/libc.so.6\n\n"
        "Thread 1 (Thread 0x7f00bb (LWP 40)):\n#0  0x00007f0000002000 in ?? () from /lib/libcuda.so.1\n"
        "#1  0x00007f0000003000 in cuStreamSynchronize ()\n   from /lib/libcuda.so.1\n#2  main (argc=1) at a.cu:9\n"
    )
    assert [(thread.id, thread.name) for thread in log.host_threads] == [(41, "worker"), (40, None)]
    assert [(frame.function, frame.library, frame.source) for frame in log.host_threads[1].frames] == [
        (None, "/lib/libcuda.so.1", None),
        ("cuStreamSynchronize", "/lib/libcuda.so.1", None),
        ("main", None, "a.cu:9"),
    ]
    assert log.gpu_state == "unknown"


def test_an_empty_table_means_idle_only_beside_a_device():
    empty = "(cuda-gdb) info cuda kernels\nNo CUDA kernels.\n"
    assert read(empty).gpu_state == "unknown"
    assert read(parts(session())[1] + empty).gpu_state == "captured"
