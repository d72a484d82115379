"""Short pastes, invented in the shape of public bug reports."""

import pytest
from gdb_logs import read

from hangscope._diagnose.host_waits import HostWait, host_wait
from hangscope._report.document import build_document
from hangscope._report.next_commands import next_commands
from hangscope._report.text import render_report

FOCUS = "[Switching focus to CUDA kernel 0, grid 1, block (0,0,0), thread (0,0,0), device 0, sm 0, warp 0, lane 0]\n"
SPLIT_WARP = """
(cuda-gdb) info cuda threads
  BlockIdx ThreadIdx To BlockIdx To ThreadIdx Count                 PC            Filename  Line
Kernel 0
*  (0,0,0)   (0,0,0)     (0,0,0)      (5,0,0)     6 0x00007fff10001a20 /my src/smooth.cu    21
   (0,0,0)   (6,0,0)     (0,0,0)      (6,0,0)     1 0x00007fff10001b40 /my src/smooth.cu    25
   (0,0,0)   (7,0,0)     (0,0,0)      (7,0,0)     1 0x00007fff10001c00               n/a     0
"""


def backtrace(*functions):
    return "".join(
        f"#{n}  {0x7F2000A01C50 + n:#018x} in {name} () from /lib/a.so\n" for n, name in enumerate(functions)
    )


def report(text):
    return render_report(build_document([("paste", read(text))]))


@pytest.mark.parametrize(
    "sentence",
    [
        "",
        "CUDA thread hit application kernel entry function breakpoint, ",
        'Thread 1 "app" hit Breakpoint 2.1, ',
        "CUDA thread hit Temporary breakpoint 1, ",
        "step 3 of 8: ",
    ],
)
@pytest.mark.parametrize("name", ["smooth_rows", "(anonymous namespace)::smooth<unsigned int, Tile<8, 8> >"])
def test_the_kernels_name_is_free_of_the_sentence_before_it(sentence, name):
    news = "[Launch of CUDA Kernel 1 (other<<<(2,1,1),(8,1,1)>>>) on Device 0]"
    log = read(f"{FOCUS}{sentence}{name}<<<(1,1,1),(8,1,1)>>> (dst=...)\n    at /src/smooth.cu:10\n{news}{SPLIT_WARP}")
    assert [grid.name for grid in log.grids] == [name]


def test_lanes_stand_at_the_source_lines_that_the_table_gives():
    text = report(f"{FOCUS}smooth_rows<<<(1,1,1),(8,1,1)>>> (){SPLIT_WARP}")
    assert "lanes 0-5 of warp 0 stand at smooth.cu:21" in text and "lane 6 of warp 0 stands at smooth.cu:25" in text
    assert "n/a" not in text


def test_an_empty_kernels_table_is_not_asked_for_again():
    log = read("(cuda-gdb) info cuda kernels\nNo CUDA kernels.\n(cuda-gdb) bt\n" + backtrace("??", "cudaStreamQuery"))
    asked = [command for command in next_commands(log) if command.startswith(("info", "thread"))]
    assert (log.gpu_state, asked) == ("unknown", ["info cuda devices", "thread apply all bt"])


def test_each_backtrace_with_no_heading_is_a_thread():
    first, second = backtrace("??", "cudaLaunchKernel"), backtrace("poll", "main")
    assert [thread.frames[1].function for thread in read(first + second + first).host_threads] == [
        "cudaLaunchKernel",
        "main",
    ]


@pytest.mark.parametrize(
    ("call", "callers", "wait"),
    [
        ("cuLaunchKernelEx", ["ncclLaunchKernel(ncclComm*)"], HostWait("launch", True)),
        ("cudaGraphLaunch", ["main"], HostWait("launch", False)),
        ("cudaEventQuery", [], HostWait("poll", False)),
        ("cudaFree", ["ncclCommDestroy"], HostWait("implicit-sync", True)),
        ("ncclCommInitRank", ["recv", "ncclCommInitRank"], HostWait("nccl-peers", True)),
        (None, ["poll", "ncclProxyService"], None),
    ],
)
def test_what_a_host_thread_waits_for(call, callers, wait):
    assert host_wait(call, callers) == wait
