"""Flight Recorder dumps of a modelled NCCL job, in which hosts run ahead of their GPUs."""

import pickle
import random

import pytest

from jobs import model
from jobs.reports import Analysis

SHAPES = [(2, 2, 2), (4, 2, 1), (1, 4, 3), (2, 3, 3), (4, 1, 4), (1, 1, 8)]
FORMS = {
    "whole": {},
    "json": {"as_json": True},
    "wrapped": {"buffer": 14},
    "active": {"only_active": True},
    "batched": {"batched": True},
    "batched-active": {"batched": True, "only_active": True},
}


def last_step(rank, *, with_majority=False):
    """`with_majority` keeps the collectives that have more than two members."""
    indices = range(len(rank.program) - rank.step_length, len(rank.program))
    large = [at for at in indices if rank.program[at].peer is None and len(rank.program[at].group.ranks) > 2]
    return large if with_majority else list(indices)


def analyse(ranks, folder, **options):
    return Analysis(model.write_dumps(model.run(ranks), folder / "dumps", **options))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("stuck", "not-entered"),
        ("dead", "silent"),
        ("gpu-error", "gpu-stopped"),
        ("operation", "mismatch"),
        ("size", "mismatch"),
        ("dtype", "mismatch"),
        ("swap", "order"),
    ],
)
def test_one_fault_anywhere_in_any_layout(tmp_path_factory, fault, cause, form):
    chance = random.Random(f"{fault} {form}")
    for shape in SHAPES:
        ranks = model.layout(*shape)
        guilty = chance.choice(ranks)
        model.break_rank(guilty, fault, chance.choice(last_step(guilty, with_majority=cause == "mismatch")))
        analysis = analyse(ranks, tmp_path_factory.mktemp("job"), **FORMS[form])
        assert [(each["rank"], each["cause"]) for each in analysis.suspects] == [(guilty.number, cause)], shape


@pytest.mark.parametrize("form", FORMS)
def test_a_job_that_has_finished_blames_nobody(tmp_path, form):
    analysis = analyse(model.layout(2, 2, 2), tmp_path, **FORMS[form])
    assert (analysis.named, analysis.ranks["verdict"]) == ([], "no-wait")


def test_several_ranks_can_be_guilty_in_different_ways(tmp_path):
    ranks = model.layout(4, 1, 4)
    for number, fault in ((1, "stuck"), (6, "stuck"), (11, "size")):
        model.break_rank(ranks[number], fault, last_step(ranks[number])[0])
    analysis = analyse(ranks, tmp_path)
    assert analysis.named == [1, 6, 11]
    assert analysis.text.startswith("3 processes stand out: ranks 1, 6, 11.")


@pytest.mark.parametrize("seed", range(12))
def test_a_lost_dump_beside_a_stuck_rank_is_not_named(tmp_path, seed):
    chance = random.Random(seed)
    ranks = model.layout(*SHAPES[seed % len(SHAPES)])
    guilty, lost = chance.sample(ranks, 2)
    model.break_rank(guilty, "stuck", last_step(guilty)[0])
    lost.is_dead = True
    assert analyse(ranks, tmp_path).named == [guilty.number]


def test_a_host_that_stopped_behind_a_pending_call_is_mentioned_and_not_named(tmp_path):
    ranks = model.layout(1, 1, 8)
    ranks[2].stops_at, ranks[5].stops_at = last_step(ranks[0])
    analysis = analyse(ranks, tmp_path)
    assert analysis.named == [2] and "Rank 5 waits too, but has queued fewer calls" in analysis.text


def stalled(size=4):
    """Every rank has made the same call, and it does not end."""
    ranks = model.layout(1, 1, size)
    for rank in ranks:
        rank.done = last_step(rank)[0]
    return ranks


def test_with_all_ranks_present_nobody_is_blamed(tmp_path):
    analysis = Analysis(model.write_dumps(stalled(), tmp_path / "dumps"))
    assert (analysis.named, analysis.ranks["verdict"]) == ([], "all-entered")
    assert "network" in analysis.text


def test_a_gpu_that_alone_has_not_started_the_call_has_stopped(files):
    dumps = [model.dump(rank) for rank in stalled()]
    for dump in dumps[:3]:
        dump["entries"][-2]["state"] = "started"
    analysis = files({f"trace_{rank}": pickle.dumps(dump) for rank, dump in enumerate(dumps)})
    assert (analysis.named, analysis.causes) == ([3], {("gpu-stopped", "likely")})


def test_dumps_of_a_running_job_from_different_instants_blame_nobody(tmp_path):
    ranks = model.layout(1, 1, 4, steps=9)
    for rank, done in zip(ranks, (2, 9, 9, 18), strict=True):
        rank.done = done
    analysis = Analysis(model.write_dumps(ranks, tmp_path / "dumps"))
    assert (analysis.named, analysis.ranks["verdict"]) == ([], "moving")


def test_two_dumps_of_many_ranks_do_not_blame_all_the_rest(tmp_path):
    assert Analysis(model.write_dumps(stalled(16)[:2], tmp_path / "dumps")).named == []


def test_a_pair_that_disagrees_is_settled_by_its_siblings_or_else_both_are_possible(tmp_path_factory):
    for shape, named, certainty in (((2, 1, 3), [1], "likely"), ((2, 1, 1), [0, 1], "possible")):
        ranks = model.layout(*shape, steps=1)
        model.break_rank(ranks[1], "size", 1)
        for rank in ranks:
            del rank.program[3:]
        analysis = analyse(ranks, tmp_path_factory.mktemp("job"))
        assert (analysis.named, analysis.causes) == (named, {("mismatch", certainty)})


def test_a_send_left_pending_does_not_excuse_a_stuck_host(tmp_path):
    ranks = model.layout(2, 2, 1, steps=1)
    for rank in ranks:
        world, tensor, _, pipeline = rank.groups
        first_stage = [model.Op(pipeline, "send", peer=1), model.Op(tensor, "all_reduce"), model.Op(world, "barrier")]
        rank.program = first_stage if rank.number < 2 else [model.Op(world, "barrier")]
    ranks[1].stops_at = 1
    analysis = analyse(ranks, tmp_path)
    assert next((each["rank"], each["cause"]) for each in analysis.suspects) == (1, "not-entered")


@pytest.mark.parametrize(
    "name", ["nccl_trace_rank_{}", "node7_{}", "rank{}-node12.pkl", "{}/trace", "_dump_{}", "t_{}_1798215436.pkl"]
)
def test_the_rank_is_found_in_the_files_name(files, name):
    ranks = model.layout(1, 1, 4)
    ranks[2].stops_at = 4
    assert files({name.format(rank.number): pickle.dumps(model.dump(rank)) for rank in model.run(ranks)}).named == [2]


def test_the_format_of_releases_with_one_sequence_number_is_read(files):
    ranks = model.layout(1, 1, 4)
    ranks[2].stops_at = 5
    dumps = {}
    for rank in model.run(ranks):
        kept = ("pg_id", "profiling_name", "state", "input_sizes", "retired")
        entries = [{key: each[key] for key in kept} | {"seq_id": each["op_id"]} for each in model.entries(rank)]
        dumps[f"trace_{rank.number}"] = pickle.dumps({"version": "1.0", "entries": entries})
    assert files(dumps).named == [2]


def test_groups_give_the_rank_where_the_name_does_not(files):
    ranks = model.layout(2, 1, 2)
    ranks[2].stops_at = 12
    dumps = {f"dump-{'abcd'[rank.number]}-gpu-77": pickle.dumps(model.dump(rank)) for rank in model.run(ranks)}
    assert files(dumps).named == [2]


def test_a_call_that_one_rank_alone_makes_does_not_blame_all_the_others(tmp_path):
    ranks = model.layout(1, 1, 8)
    ranks[5].program.append(ranks[5].program[-1])
    analysis = analyse(ranks, tmp_path)
    assert analysis.text.startswith("The odd one out is rank 5: called all_reduce #4, which most ranks never did")


def dumps_of(ranks, *, days_ago=0):
    dumps = {rank.number: model.dump(rank) for rank in model.run(ranks)}
    for entry in (entry for dump in dumps.values() for entry in dump["entries"]):
        entry["time_created_ns"] -= days_ago * 86_400 * 10**9
    return {f"trace_{rank}": pickle.dumps(dump) for rank, dump in dumps.items()}


@pytest.mark.parametrize(
    ("size", "days_ago", "left", "cause"), [(8, 7, [5], "silent"), (16, 0, [9, 11], "not-entered")]
)
def test_dumps_that_an_earlier_job_left_are_set_aside_and_named(files, size, days_ago, left, cause):
    earlier, ranks = model.layout(1, 1, size, steps=2), model.layout(1, 1, 8)
    earlier[-5].stops_at, ranks[5].stops_at = 2, 4
    old = dumps_of(earlier, days_ago=days_ago)
    analysis = files(dumps_of(ranks) | {f"trace_{rank}": old[f"trace_{rank}"] for rank in left})
    assert [(each["rank"], each["cause"]) for each in analysis.suspects] == [(5, cause)]
    assert all(f"trace_{rank}" in analysis.text.partition("Set aside")[2] for rank in left)


def test_an_error_does_not_make_a_rank_dead_that_its_dump_shows_waiting(files):
    ranks = model.layout(1, 1, 8)
    ranks[5].stops_at = 4
    caught = "[rank2]: Traceback (most recent call last):\n[rank2]: ConnectionError: read failed\n"
    assert files(dumps_of(ranks) | {"job.log": caught + '  File "a.py", line 1, in f\n'}).named == [5]


@pytest.mark.parametrize(("index", "words"), [(0, "_all_gather_base #9"), (2, "never sent what rank 5 waits for")])
def test_the_headline_names_the_call_that_others_stand_in(tmp_path, index, words):
    ranks = model.layout(2, 2, 2)
    ranks[1].stops_at = last_step(ranks[1])[index]
    assert words in analyse(ranks, tmp_path).ranks["headline"]


def run_ahead():
    """Twelve collectives in one step, of which the buffer keeps four."""
    ranks = model.layout(1, 1, 4, steps=1)
    for rank in ranks:
        rank.program = [model.Op(rank.groups[0], "all_reduce", 100 + at % 3) for at in range(12)]
        rank.step_length = 12
    return ranks


def test_a_buffer_that_has_lost_the_first_pending_call(tmp_path_factory):
    stuck, skipping = run_ahead(), run_ahead()
    stuck[3].stops_at = 4
    del skipping[3].program[5]
    assert "rank 3: never entered collective #5" in analyse(stuck, tmp_path_factory.mktemp("job"), buffer=4).text
    [suspect] = analyse(skipping, tmp_path_factory.mktemp("job"), buffer=4).suspects
    assert (suspect["rank"], suspect["cause"]) == (3, "mismatch")


def test_an_all_gather_is_compared_by_its_outputs(tmp_path):
    ranks = model.layout(1, 1, 4)
    for rank in ranks:
        model.alter(rank, 5, name="all_gather", size=9 if rank.number == 2 else 8)
    assert analyse(ranks, tmp_path).named == [2]


def test_two_ranks_that_both_receive(tmp_path):
    ranks = model.layout(1, 2, 1, steps=1)
    model.alter(ranks[0], 0, name="recv")
    for rank in ranks:
        del rank.program[1:]
    assert "ranks 0..1: both receive, and neither sends" in analyse(ranks, tmp_path).text
