"""Stacks alone, in the shapes in which people gather them."""

import pytest

from jobs.test_logs import interleaved, prefixed

ALL_REDUCE = ["all_reduce (torch/distributed/distributed_c10d.py:2050)", "step (train.py:30)", "main (train.py:50)"]
SAVING = ["acquire (threading.py:327)", "save_checkpoint (train.py:12)", "main (train.py:52)"]
ITEM = ["log_loss (train.py:40)", "main (train.py:51)"]


def py_spy(rank, frames):
    head = [f"Process {500 + rank}: python train.py", f'Thread {500 + rank} (idle): "MainThread"']
    return head + [f"    {frame}" for frame in frames]


def faulthandler(frames):
    parts = (frame.rstrip(")").replace(" (", ":").split(":") for frame in frames)
    lines = [f'  File "{file}", line {line} in {function}' for function, file, line in parts]
    return ["Current thread 0x00007f18 (most recent call first):", *lines]


def one_file_each(stacks):
    return {f"rank{rank}.txt": "\n".join(py_spy(rank, frames)) for rank, frames in enumerate(stacks)}


@pytest.mark.parametrize("heading", ["=== rank {} ===", "Rank {}:", "--- Stack of RANK={} (node1) ---"])
def test_stacks_pasted_under_headings(log, heading):
    parts = ([heading.format(rank), *py_spy(rank, SAVING if rank == 2 else ALL_REDUCE)] for rank in range(4))
    assert log("\n".join(line for part in parts for line in part)).named == [2]


@pytest.mark.parametrize("form", ["srun", "mpirun", "torchrun"])
def test_stacks_interleaved_in_a_log(log, form):
    stacks = (faulthandler(SAVING if rank == 2 else ALL_REDUCE) for rank in range(4))
    lines = ([prefixed(form, rank, line) for line in stack] for rank, stack in enumerate(stacks))
    [suspect] = log("".join(interleaved(lines))).suspects
    assert (suspect["rank"], suspect["where"]["function"], suspect["inside"]["function"]) == (
        2,
        "save_checkpoint",
        "acquire",
    )


def test_a_process_of_unknown_rank_is_named_by_its_pid_and_a_launcher_is_no_rank(log):
    launcher = py_spy(9, ["_invoke_run (torch/distributed/elastic/agent/server/api.py:870)"])
    stacks = [launcher, *(py_spy(rank, SAVING if rank == 2 else ALL_REDUCE) for rank in range(4))]
    [suspect] = log("\n".join(line for stack in stacks for line in stack)).suspects
    assert (suspect["rank"], suspect["pid"]) == (None, 502)


def test_a_rank_that_communicates_in_its_backward_thread_is_waiting(files):
    backward = ["backward (torch/autograd/__init__.py:266)", "step (train.py:29)"]
    stacks = one_file_each([backward, backward, SAVING])
    for name in ("rank0.txt", "rank1.txt"):
        stacks[name] += "\nThread 9 (idle)\nThread 10 (active)\n    " + ALL_REDUCE[0] + "\n    fetch (shards.py:18)"
    analysis = files(stacks)
    assert analysis.named == [2] and "Ranks 0..1 wait in all_reduce" in analysis.text


def test_a_crowd_at_one_line_is_waiting_there(files):
    assert files(one_file_each([ALL_REDUCE] * 11 + [ITEM] * 4 + [SAVING])).named == [15]


def test_with_no_rank_seen_in_a_collective_the_one_apart_is_only_possible(files):
    analysis = files(one_file_each([ITEM] * 7 + [SAVING]))
    assert (analysis.named, analysis.causes) == ([7], {("not-entered", "possible")})


def test_ranks_all_over_a_running_job_are_not_blamed(files):
    assert files(one_file_each([ALL_REDUCE, *([f"layer{rank} (net.py:{rank})"] for rank in range(1, 6))])).named == []


def test_native_stacks_from_gdb(files):
    def backtrace(*functions):
        frames = (f"#{depth}  0x00007f00000{depth}1000 in {text}" for depth, text in enumerate(functions))
        proxy = 'Thread 2 (Thread 0x7f01 (LWP 9) "nccl"):\n#0  0x00007f0000001000 in ncclProxyProgress ()\n\n'
        return proxy + 'Thread 1 (Thread 0x7f00 (LWP 8) "train"):\n' + "\n".join(frames) + "\n"

    waiting = backtrace("cudaStreamSynchronize () from /lib/libcudart.so.12", "main () at train.cc:40")
    stuck = backtrace("read () from /lib/libc.so.6", "load_batch (n=1) at data.cc:17", "main () at train.cc:38")
    [suspect] = files({f"bt_{rank}.txt": stuck if rank == 1 else waiting for rank in range(4)}).suspects
    assert (suspect["rank"], suspect["where"]) == (1, {"function": "load_batch", "file": "data.cc", "line": 17})


def test_helpers_in_files_of_their_own_are_no_ranks_and_a_rank_with_helper_threads_is_one(files):
    stacks = one_file_each([ALL_REDUCE] * 4)
    stacks["rank0.txt"] += "\nThread 9 (idle)\n    _read_thread (torch/_inductor/compile_worker/subproc_pool.py:9)"
    stacks["rank1.txt"] += '\n        Locals:\n            paths: ("a.py")'
    stacks["pid9.txt"] = "\n".join(py_spy(9, ["_worker_loop (torch/utils/data/_utils/worker.py:275)"]))
    stacks["pid8.txt"] = "\n".join(py_spy(8, ["select (selectors.py:4)", "join (torch/multiprocessing/spawn.py:9)"]))
    analysis = files(stacks)
    assert (analysis.named, analysis.ranks["count"], len(analysis.ranks["stacks"])) == ([], 4, 1)


def test_a_rank_that_waits_for_its_gpu_is_not_blamed(files):
    synchronizing = ["synchronize (torch/cuda/__init__.py:9)", "step (train.py:33)", "main (train.py:50)"]
    assert files(one_file_each([ALL_REDUCE] * 7 + [synchronizing])).named == []


def test_a_bare_line_beside_a_rank_that_is_seen_blocked_is_only_possible(files):
    suspects = files(one_file_each([ALL_REDUCE] * 6 + [ITEM, SAVING])).suspects
    assert [(each["rank"], each["certainty"]) for each in suspects] == [(7, "likely"), (6, "possible")]
