"""What running a capture on, and bounding its indices, tell of loops and waits."""

from functools import partial

import pytest
from diagnosis import document_of, findings_of, text_of
from short_runs import IN, OUT, STATE, captured, filled_with_copies
from stage.case import Wide, words

from hangscope._snapshot.model import GLOBAL, Thread


@pytest.fixture
def capture(tmp_path):
    return partial(captured, tmp_path / "core")


def verdicts(snapshot):
    return [(finding["cause"], finding["certainty"]) for finding in findings_of(snapshot)]


@pytest.mark.parametrize("sm", [80, 120])
@pytest.mark.parametrize(("kernel", "threads"), [("insert", 1), ("insert", 32), ("look_up", 32)])
def test_a_search_of_a_full_table_is_endless(capture, kernel, threads, sm):
    snapshot = capture(kernel, 1, threads, STATE, 127, OUT, state=words(*range(1, 129)), sm=sm)
    assert verdicts(snapshot) == [("endless-loop", "proven")]
    assert "no empty slot" in text_of(snapshot)


def test_one_warp_that_is_seen_to_repeat_stands_for_those_that_outlast_the_budget(capture):
    snapshot = capture("insert", 4, 64, STATE, 511, OUT, state=words(*range(1, 513)), rounds=3)
    (finding,) = findings_of(snapshot)
    assert (finding["cause"], finding["certainty"], len(finding["ctas"])) == ("endless-loop", "likely", 4)


@pytest.mark.parametrize("kernel", ["insert", "look_up"])
def test_a_search_of_a_table_with_one_free_slot_is_not(capture, kernel):
    snapshot = capture(kernel, 1, 1, STATE, 1023, OUT, state=words(*range(1, 1025)), rounds=2)
    snapshot.record(GLOBAL, STATE + 4 * 1023, bytes(4))
    assert verdicts(snapshot) == []


@pytest.mark.parametrize("sm", [80, 90, 120])
@pytest.mark.parametrize("bits", [8, 15, 16, 32])
def test_an_index_too_narrow_for_its_limit_is_endless_and_one_just_wide_enough_is_not(capture, bits, sm):
    assert verdicts(capture(f"index_{bits}", 1, 32, IN, OUT, Wide(2**bits), sm=sm)) == [("endless-loop", "proven")]
    assert verdicts(capture(f"index_{bits}", 1, 32, IN, OUT, Wide(2**bits - 1), sm=sm)) == []


def test_a_step_that_jumps_over_its_limit_is_endless(capture):
    assert verdicts(capture("step_by_two", 1, 32, IN, OUT, Wide(1_000_001))) == [("endless-loop", "proven")]


def test_a_loop_that_outlasts_the_budget_is_a_note(capture):
    document = document_of(capture("step_by_two", 2, 32, IN, OUT, Wide(1_000_000_000)))
    (note,) = document["captures"][0]["kernels"][0]["loops"]
    assert (document["findings"], note["reason"], note["ctas"]) == ([], "budget", [[0, 0, 0], [1, 0, 0]])
    assert "back-edge" in [line["role"] for line in note["code"]]


@pytest.mark.parametrize("kernel", ["rotate", "generations"])
@pytest.mark.parametrize("last_round", [1, 2, 4])
def test_a_counter_that_starts_afresh_each_round_has_lost_nothing(capture, kernel, last_round):
    (finding,) = findings_of(capture(kernel, 4, 64, STATE, 6, last_round, rounds=60))
    assert (finding["cause"], finding["facts"]["count"], finding["facts"]["needed"]) == ("missing-arrival", 3, 4)
    assert finding["facts"]["exited"] == [[1, 0, 0]]


def test_a_wait_that_takes_a_lock_on_each_turn_is_a_wait_on_its_flag(capture):
    (finding,) = findings_of(capture("wait_under_lock", 2, 32, STATE, IN))
    assert (finding["cause"], [wait["address"] for wait in finding["waits"]]) == ("missing-signal", [hex(STATE + 4)])


def test_a_deadlock_that_only_the_run_reaches_is_possible(capture):
    snapshot = capture("late_signal", 2, 32, STATE, IN, 500)
    (finding,) = findings_of(snapshot)
    assert (finding["cause"], finding["certainty"], finding["ctas"]) == ("missing-signal", "possible", [[0, 0, 0]])
    assert "stuck-when-captured" in finding["lacks"]


def test_a_signal_that_the_run_sees_sent_clears_the_wait(capture):
    snapshot = capture("late_signal", 2, 32, STATE, IN, 500)
    snapshot.record(GLOBAL, IN + 4 * 250, words(3))
    assert verdicts(snapshot) == []


def test_a_hang_beside_threads_that_still_work_is_only_likely(capture):
    (finding,) = findings_of(capture("stuck_beside_work", 3, 32, STATE, OUT, 10**9))
    assert (finding["cause"], finding["certainty"]) == ("missing-arrival", "likely")
    assert finding["lacks"] == ["nobody-working"]


def test_ctas_that_were_not_run_are_judged_by_those_that_were(capture):
    snapshot = capture("look_up", 1, 1, STATE, 7, OUT, state=words(*range(1, 9)))
    registers = snapshot.registers(Thread(0, (0, 0, 0), 0))
    filled_with_copies(snapshot, 100).record(GLOBAL, STATE, words(*range(1, 9)))
    snapshot.lane_registers |= {Thread(0, (x, 0, 0), 0): registers for x in range(100)}
    (finding,) = findings_of(snapshot)
    assert (finding["cause"], finding["certainty"], len(finding["ctas"])) == ("endless-loop", "likely", 100)


def test_of_very_many_waits_each_cta_keeps_one_that_is_unsatisfied(capture):
    snapshot = filled_with_copies(capture("own_flags", 1, 1024, STATE, 1), 40)
    snapshot.record(GLOBAL, STATE + 4 * 1024 * 39, words(*[1] * 1000))
    (finding,) = findings_of(snapshot)
    assert (finding["cause"], len(finding["ctas"]), finding["all_waits_listed"]) == ("external-wait", 40, False)
    assert {wait["observed"] for wait in finding["waits"]} == {0}


def test_a_count_of_tries_that_the_matcher_misses_is_run_through_or_costs_the_proof(capture):
    assert verdicts(capture("gives_up_by_vote", 3, 32, STATE, 300)) == []
    (finding,) = findings_of(capture("gives_up_by_vote", 3, 32, STATE, 10**9))
    assert (finding["certainty"], finding["lacks"]) == ("likely", ["no-timeout"])


@pytest.mark.parametrize(
    ("kernel", "grid", "parameters", "awaited"),
    [("helped_from_behind", 2, (STATE, STATE + 64, -16), STATE + 96), ("arrives_after_host", 1, (STATE,), STATE)],
)
def test_a_writer_that_waits_for_the_host_makes_that_the_root(capture, kernel, grid, parameters, awaited):
    (finding,) = findings_of(capture(kernel, grid, 64, *parameters))
    assert (finding["cause"], finding["certainty"]) == ("external-wait", "possible")
    assert hex(awaited) in [wait["address"] for wait in finding["waits"]]


def test_a_counter_that_comes_round_to_the_awaited_value_has_not_overshot(capture):
    assert findings_of(capture("wraps_to_zero", 4, 32, STATE))[0]["cause"] == "missing-arrival"


def test_a_store_that_a_parameter_switches_off_is_named(capture):
    (finding,) = findings_of(capture("switched_off", 2, 32, STATE, 1))
    assert (finding["cause"], finding["certainty"], len(finding["facts"]["stores"])) == (
        "missing-signal",
        "possible",
        1,
    )


def test_a_warp_that_left_a_loop_early_does_not_show_that_its_barrier_has_opened(capture):
    assert verdicts(capture("uneven_turns", 1, 64, OUT, 3)) == [("barrier-mismatch", "possible")]
