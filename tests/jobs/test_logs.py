"""Job logs: PyTorch's watchdog, NCCL's own lines and crashes, under launchers' prefixes."""

import json
import random
import re
import textwrap

import pytest

from hangscope import HangscopeError
from jobs import model

PREFIXES = {
    "none": "{line}",
    "torchrun": "[default{local}]:{line}",
    "srun": "{rank:2}: {line}",
    "srun-torchrun": "{node}: [default{local}]:{line}",
    "mpirun": "[1,{rank}]<stderr>:{line}",
    "ray": "\x1b[36m(RayTrainWorker pid={pid}, ip=10.0.0.{node})\x1b[0m {line}",
    "kubectl": "[pod/train-{node}/pytorch] 2026-03-03T10:20:01.123456789Z {line}",
    "compose": "worker-{node}  | {line}",
    "progress-bar": " 40%|####      | 4/10 [00:01<00:02]\r 50%|#####     | 5/10{line}",
    "numbered": "[80746] {line}",
    "crlf": "{line}\r",
}


def prefixed(form, rank, line):
    return PREFIXES[form].format(line=line, rank=rank, local=rank % 4, node=rank // 4, pid=500 + rank) + "\n"


def stuck_job(guilty=5, shape=(1, 1, 8), index=-1):
    ranks = model.layout(*shape)
    ranks[guilty].stops_at = len(ranks[guilty].program) + index
    return model.run(ranks)


def interleaved(lines_of_each):
    chance, queues = random.Random(1), [list(lines) for lines in lines_of_each]
    while queues := list(filter(None, queues)):
        yield chance.choice(queues).pop(0)


def timeout(rank, number, operation="ALLREDUCE", size=8, start=""):
    return (
        f"{start}[E ProcessGroupNCCL.cpp:475] [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL("
        f"SeqNum={number}, OpType={operation}, NumelIn={size}, NumelOut={size}, Timeout(ms)=600000) ran for 600027 "
        "milliseconds before timing out.\n"
    )


@pytest.mark.parametrize("form", PREFIXES)
def test_the_absent_rank_is_named_under_any_prefix(log, form):
    lines = ([prefixed(form, rank.number, line) for line in model.watchdog_lines(rank)] for rank in stuck_job())
    analysis = log("step 1 loss 2.5\n" + "".join(interleaved(lines)))
    assert (analysis.named, analysis.causes) == ([5], {("not-entered", "likely")})


def test_dockers_own_log_file_is_read(log):
    lines = model.watchdog_log(stuck_job()).splitlines(keepends=True)
    assert log("".join(json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in lines)).named == [5]


def test_each_ranks_log_may_be_a_file(files):
    assert files({f"{rank.number}/stderr.log": model.watchdog_log([rank]) for rank in stuck_job()}).named == [5]


@pytest.mark.parametrize("shape", [(4, 1, 4), (2, 2, 2), (2, 3, 3)])
@pytest.mark.parametrize("index", [-1, -2, -3, -4])
def test_ranks_that_time_out_in_other_groups_are_victims(log, shape, index):
    assert log(model.watchdog_log(stuck_job(5, shape, index))).named == [5]


def test_one_silent_rank_among_many_is_possible_unless_the_log_folds_lines(log):
    text = "".join(timeout(rank, 9, start=f"[rank{rank}]:") for rank in range(8) if rank != 3)
    assert (log(text).named, log(text).causes) == ([3], {("silent", "possible")})
    folded = log(text.replace("out.\n", "out. [repeated 2x across cluster]\n", 1))
    assert folded.named == [] and "RAY_DEDUP_LOGS" in folded.text


def test_an_excerpt_does_not_blame_the_ranks_that_it_leaves_out(log):
    assert log("".join(timeout(rank, 9) for rank in (0, 3, 6))).named == []


@pytest.mark.parametrize("odd", [{"operation": "BROADCAST"}, {"size": 16}])
def test_the_minority_of_an_old_log_is_suspect(log, odd):
    analysis = log("".join(timeout(rank, 9, **(odd if rank == 2 else {})) for rank in range(4)))
    assert (analysis.named, analysis.causes) == ([2], {("mismatch", "possible")})


def test_sibling_groups_that_share_a_number_in_an_old_log_are_not_compared(log):
    lines = [
        timeout(rank % 2, 9, size=8 + (rank > 3), start=f"[rank{rank}]:")
        + f"[rank{rank}]:[E ProcessGroupNCCL.cpp:1537] [PG 1 Rank {rank % 2}] Timeout at NCCL work: 9, "
        "last enqueued NCCL work: 9, last completed NCCL work: 18446744073709551615.\n"
        for rank in range(6)
    ]
    assert log("".join(lines)).named == []


def test_the_desync_report_names_the_rank_that_did_not_join(log):
    report = "\t - To our best knowledge, the lagging/dead/mismatched ranks that caused the desync are:\n"
    report += "\t     [2] finished collective #8, but didn't join collective #9 (count from 1)\n"
    assert log(timeout(1, 9) + timeout(0, 9) + report).named == [2]


def test_the_failed_collectives_stack_gives_the_line(log):
    stack = "#0 broadcast from /env/site-packages/torch/distributed/distributed_c10d.py:9\n#1 sync from /srv/a.py:31\n"
    text = timeout(0, 9) + timeout(1, 9) + timeout(2, 9, "BROADCAST") + stack
    assert log(text).suspects[0]["where"] == {"function": "sync", "file": "/srv/a.py", "line": 31}


def traceback(rank, error):
    lines = ["Traceback (most recent call last):", '  File "/srv/train.py", line 7, in load', "    x = f()", error]
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("error", "cause"),
    [("KeyError: 'label'", "dead"), ("RuntimeError: CUDA error: an illegal memory access was found", "gpu-stopped")],
)
def test_a_rank_that_failed_by_itself_is_named_and_not_those_that_failed_after(log, error, cause):
    others = traceback(0, "torch.distributed.DistBackendError: NCCL error") + timeout(1, 9, start="[rank1]:")
    [suspect] = log(traceback(3, error) + others + traceback(1, "ValueError: nan")).suspects
    assert (suspect["rank"], suspect["cause"], suspect["where"]["line"]) == (3, cause, 7)


@pytest.mark.parametrize(("status", "named"), [(-9, [6]), (-6, [])])
def test_torchruns_first_failure_counts_only_if_nothing_else_caused_it(log, status, named):
    summary = "Root Cause (first observed failure):\n[0]:\n  host      : node1\n  rank      : 6 (local_rank: 2)\n"
    assert log(timeout(0, 9, start="[rank0]:") + summary + f"  exitcode  : {status} (pid: 7)\n").named == named


def nccl_line(rank, message):
    return f"node{rank // 4}:{500 + rank}:{500 + rank} [{rank % 4}] NCCL INFO {message}\n"


def nccl_log(rank):
    for group in rank.groups:
        place, size = group.ranks.index(rank.number), len(group.ranks)
        start = f"ncclCommInitRank comm 0x{group.local_id}a rank {place} nranks {size} cudaDev 0 commId 0xc{group.name}"
        yield from (nccl_line(rank.number, f"{start} - Init {stage}") for stage in ("START", "COMPLETE"))
    for index, op in enumerate(rank.program[: rank.issued]):
        name = op.name.removesuffix("_base").title().replace("_", "")
        count = sum(each.group is op.group for each in rank.program[:index])
        yield nccl_line(
            rank.number,
            f"{name}: opCount {count:x} sendbuff 0x1 recvbuff 0x2 count {op.size} datatype 7 op 0 root 0 "
            f"comm 0x{op.group.local_id}a [nranks={len(op.group.ranks)}] stream 0x3",
        )


@pytest.mark.parametrize("shape", [(1, 1, 4), (4, 1, 3)])
@pytest.mark.parametrize(("fault", "cause"), [("stuck", "not-entered"), ("size", "mismatch"), ("swap", "order")])
def test_launches_in_nccls_log_are_played_through(log, shape, fault, cause):
    ranks = model.layout(*shape)
    model.break_rank(ranks[2], fault, len(ranks[2].program) - 2)
    [suspect] = log("".join(interleaved(map(nccl_log, model.run(ranks))))).suspects
    assert (suspect["rank"], suspect["cause"], suspect["host"], suspect["gpu"]) == (2, cause, "node0", 2)


def test_nccls_log_of_a_healthy_job_blames_nobody(log):
    assert log("".join(interleaved(map(nccl_log, model.run(model.layout(2, 2, 2)))))).named == []


def test_a_log_without_its_start_is_lined_up_by_nccls_own_count(log):
    tails = ([line for line in nccl_log(rank) if re.search("opCount [12] .* 0x0a", line)] for rank in stuck_job(5))
    [suspect] = log("".join(interleaved(tails))).suspects
    assert (suspect["rank"], suspect["host"], suspect["pid"]) == (None, "node1", 505)


def test_a_rank_that_never_began_the_set_up_is_possible(log):
    start = "ncclCommInitRank comm 0x1 rank {} nranks 4 cudaDev 0 commId 0xc - Init START"
    assert log("".join(nccl_line(rank, start.format(rank)) for rank in range(3))).named == [3]


def test_a_network_warning_is_shown_and_blames_nobody(log):
    warning = "[2026-03-03 10:20:01] node1:501:731 [0] transport/net_ib.cc:2453 NCCL WARN NET/IB: Got completion from "
    analysis = log(timeout(0, 9) + timeout(1, 9) + warning + "peer 10.0.0.2<4> with status=12 opcode=0\n")
    assert analysis.named == [] and "on node1 reports a network fault: NET/IB" in analysis.text


def test_a_log_with_nothing_to_go_on_says_what_to_turn_on(log):
    with pytest.raises(HangscopeError, match="show no communicator") as raised:
        log(nccl_line(0, "Using network IB"))
    assert "NCCL_DEBUG_SUBSYS" in raised.value.remedy


@pytest.mark.parametrize("width", [72, 80, 132])
@pytest.mark.parametrize("between_words", [False, True])
def test_a_wrapped_paste_is_mended(log, width, between_words):
    def wrap(line):
        cut = [line[start : start + width].rstrip() for start in range(0, len(line), width)]
        return textwrap.wrap(line, width) if between_words else cut

    lines = model.watchdog_log(stuck_job(5, (2, 2, 2), -2)).splitlines()
    assert log("\n".join(piece for line in lines for piece in wrap(line))).ranks == log("\n".join(lines)).ranks


def test_short_messages_of_equal_length_are_not_taken_for_wrapped(log):
    line = "[E ProcessGroupNCCL.cpp:8] [Rank {}] Watchdog caught collective operation timeout: WorkNCCL(OpType={}) ran "
    operations = ("ALLREDUCE", "BROADCAST", "ALLREDUCE")
    assert log("".join(line.format(*each) + "before timing out.\n" for each in enumerate(operations))).named == [1]


def test_a_rank_whose_prefix_was_cut_off_is_not_silent(log):
    text = timeout(1, 9) + "".join(timeout(rank, 9, start=f"[rank{rank}]:") for rank in (0, 2, 3, 4))
    assert log(text).ranks["verdict"] == "all-entered"


def test_a_rank_that_says_it_timed_out_itself_is_waiting(log):
    text = model.watchdog_log(stuck_job(5))
    assert log(text.replace("from  rank 1", "from this local rank")).named == []


def test_messages_of_two_ranks_on_one_line_are_parted(log):
    text = "".join(timeout(rank, 9, size=8 + (rank == 2), start=f"[rank{rank}]:").rstrip() for rank in range(4))
    assert log(text).named == [2]


@pytest.mark.parametrize(
    "marker", ["", "[default] Worker group FAILED. 2/3 attempts left; will restart worker group\n"]
)
@pytest.mark.parametrize("order", [1, -1])
def test_only_the_last_run_in_a_log_counts(log, marker, order):
    runs = [(2, model.layout(1, 1, 8)), (5, model.layout(1, 1, 8, steps=9))][::order]
    for guilty, ranks in runs:
        ranks[guilty].stops_at = len(ranks[guilty].program) - 1
    first, last = (model.watchdog_log(model.run(ranks)) for _, ranks in runs)
    analysis = log(traceback(1, "ValueError: bad shard") + first + marker + last)
    assert analysis.named == [runs[1][0]] and "holds several runs" in analysis.text
    assert log(first + marker + "step 1\n").named == [runs[0][0]]


def test_a_ranks_messages_may_stand_in_two_files(files):
    text = model.watchdog_log(stuck_job())
    assert files({"slurm.out": text, "copy.log": text}).causes == {("not-entered", "likely")}


def test_gloos_errors_point_to_the_rank_that_printed_none(log):
    error = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:1234"
    analysis = log("".join(traceback(rank, error) for rank in (0, 1, 3)))
    assert (analysis.named, analysis.causes) == ([2], {("silent", "possible")})
