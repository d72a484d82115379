"""NCCL's RAS reports, written here in the forms that its source prints."""

import json

import pytest

HEAD = """Job summary
===========

  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      2          4            1          8        8

Communicators... (0.01s)
=============

Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         2         4         8         8   RUNNING  MISMATCH
    1         2         1         4         4         8   RUNNING  MISMATCH

"""


def process(rank):
    return f"GPU {rank % 4} managed by process {500 + rank} on node 10.0.0.{rank // 4}"


def mismatch(group, usual, *outliers, operation="AllReduce"):
    lines = [f"#{group}-0 (abc{group}) MISMATCH", f"  Communicator ranks have different {operation} operation counts"]
    lines += [f"  {(8, 4)[group] - len(outliers)} ranks have launched up to operation {usual}"]
    lines += [f"  Rank {at} has launched up to operation {count} -- {process(rank)}" for at, rank, count in outliers]
    return "\n".join(lines) + "\n\n"


def as_json(communicators, dead=()):
    def member(place, rank):
        return {"rank": place, "host": f"10.0.0.{rank // 4}", "pid": 500 + rank, "cuda_dev": rank % 4}

    listed = [
        {
            "hash": name,
            "size": len(counts),
            "ranks": [
                member(place, rank) | {"collective_counts": own}
                for place, (rank, own) in enumerate(counts.items())
                if rank not in dead
            ],
            "missing_ranks": [
                member(place, rank) | {"status": {"unresponsive": True, "considered_dead": True}}
                for place, rank in enumerate(counts)
                if rank in dead
            ],
        }
        for name, counts in communicators.items()
    ]
    return json.dumps({"nccl_version": "2.29.1", "communicators": listed}, indent=2)


def counts(ranks, usual, **others):
    return {rank: {"Broadcast": 0, "AllReduce": usual} | others.get(f"rank{rank}", {}) for rank in ranks}


def test_a_rank_that_is_behind_is_possible(log):
    [suspect] = log(HEAD + mismatch(0, 70, (5, 5, 69))).suspects
    assert [suspect[key] for key in ("rank", "host", "pid", "gpu", "certainty")] == [5, "10.0.0.1", 505, 1, "possible"]


def test_ranks_that_are_ahead_are_not_blamed(log):
    assert log(HEAD + mismatch(0, 70, (5, 5, 71))).named == []


def test_a_rank_that_is_behind_only_because_it_waits_is_not_blamed(log):
    assert log(HEAD + mismatch(0, 70, (5, 5, 69), (6, 6, 69)) + mismatch(1, 9, (2, 6, 8))).named == [6]


def test_a_rank_known_only_within_a_communicator_is_marked_so(log):
    [suspect] = log(HEAD + mismatch(1, 9, (2, 6, 8))).suspects
    assert (suspect["rank"], suspect["rank_in"], suspect["pid"]) == (2, "communicator", 506)


def test_one_call_too_few_of_one_kind_and_too_many_of_another_is_a_mismatch(log):
    other = mismatch(0, 3, (5, 5, 4), operation="Broadcast").partition("\n")[2]
    assert log(HEAD + mismatch(0, 70, (5, 5, 69)) + other).causes == {("mismatch", "possible")}


@pytest.mark.parametrize("missing", ["The missing rank: 5", f"Rank 5 -- {process(5)}"])
def test_a_dead_process_is_joined_with_its_rank(log, missing):
    dead = "DEAD\n  1 job process is considered dead (unreachable via the RAS network)\n"
    dead += "  Process 505 on node 10.0.0.1 managing GPU 1\n\n"
    incomplete = f"#0-0 (abc0) INCOMPLETE\n  Missing communicator data from 1 rank\n  {missing}\n"
    assert [(each["rank"], each["cause"], each["pid"]) for each in log(HEAD + dead + incomplete).suspects] == [
        (5, "dead", 505)
    ]


def test_json_gives_the_graph_across_communicators(log):
    behind = {f"rank{rank}": {"AllReduce": 69} for rank in range(4, 8)}
    report = {"0x1": counts(range(8), 70, **behind), "0x2": counts(range(4, 8), 9, rank6={"AllReduce": 8})}
    assert log(as_json(report)).named == [6]
    assert log(as_json(report, dead=[6])).causes == {("dead", "likely")}


def test_json_shows_a_mismatch(log):
    analysis = log(as_json({"0x1": counts(range(4), 70, rank1={"AllReduce": 69, "Broadcast": 1})}))
    assert analysis.text.startswith("The odd one out is rank 1: called Broadcast where the others called AllReduce")


def test_counts_that_move_between_two_reports_blame_nobody(log, files):
    first, second = (as_json({"0x1": counts(range(4), at, rank1={"AllReduce": at - 1})}) for at in (70, 90))
    assert log(first + first).named == [1]
    assert log(first + second).ranks["verdict"] == "moving"
    assert files({f"ras{at}.txt": HEAD + mismatch(0, at, (5, 5, at - 1)) for at in (70, 90)}).named == []


def test_a_stack_joins_a_rank_by_its_pid(files):
    stack = 'Process 505: python\nThread 505 (idle): "MainThread"\n    save (train.py:9)\n'
    [suspect] = files({"ras.txt": HEAD + mismatch(0, 70, (5, 5, 69)), "spy_505.txt": stack}).suspects
    assert (suspect["rank"], suspect["where"]["line"]) == (5, 9)
