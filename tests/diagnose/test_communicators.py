"""Which ranks of a job NCCL's waits join, where there are several communicators, channels or gaps."""

import gc
import weakref

import pytest
from diagnosis import document_of, staged, text_of
from jobs.test_captures import captured

from hangscope._diagnose.engine import diagnose
from hangscope._diagnose.job import repeats
from hangscope._diagnose.job.engine import Examiner
from hangscope._diagnose.libraries.nccl_facts import NcclPost, NcclState, NcclWait

STRAIGHT, CROSSED = [0, 1, 2, 3], [0, 2, 1, 3]


@pytest.fixture
def waiting(monkeypatch):
    """Makes a capture whose finding has these fields of `nccl`. It waits for the rank before it, unless told."""
    states = {}

    def with_state(snapshot):
        diagnosis = diagnose(snapshot)
        for finding in diagnosis.findings[:1]:
            finding.nccl = states[snapshot.tools["state"]]
        return diagnosis

    def make(ring, place, *waits, posted=40, algorithm="ring", rank=None, at=100):
        snapshot = captured("silent-peer", rank, 16, at=at)
        snapshot.tools["state"] = key = str(len(states))
        before, after = (ring[(ring.index(place) + hop) % len(ring)] for hop in (-1, 1))
        waits, posts = list(waits) or [NcclWait(0, before, "receive", 41, 40)], [NcclPost(0, after, "send", posted)]
        states[key] = NcclState("AllReduce", algorithm, "LL", place, len(ring), waits, posts, ring)
        return snapshot

    monkeypatch.setattr(repeats, "diagnose", with_state)
    return make


def named(*snapshots):
    return [(each["rank"], each["cause"]) for each in document_of(*snapshots)["ranks"]["suspects"]]


def test_communicators_of_one_size_are_told_apart_by_their_rings(waiting):
    ranks = [waiting(STRAIGHT, 3), waiting(STRAIGHT, 0), waiting(CROSSED, 2), waiting(CROSSED, 1)]
    assert named(*ranks) == [(0, "silent"), (2, "silent")]


def test_the_rings_of_two_channels_make_no_second_communicator(waiting):
    on_channel_1 = waiting(CROSSED, 1, NcclWait(1, 2, "receive", 41, 40))
    assert named(waiting(STRAIGHT, 2), on_channel_1, waiting(STRAIGHT, 3, NcclWait(0, 0, "send"))) == [(0, "silent")]


@pytest.mark.parametrize(("ring", "posted"), [(CROSSED, 42), (STRAIGHT, 98)], ids=["other ring", "far ahead"])
def test_no_link_joins_two_communicators(waiting, ring, posted):
    assert "link" not in dict(named(waiting(ring, 3, posted=posted, at=99), waiting(STRAIGHT, 0))).values()


def test_a_step_from_a_sender_that_was_not_captured_first_is_a_note(waiting):
    ranks = waiting([0, 1], 0, posted=41), waiting([0, 1], 1)
    assert named(*ranks) == []
    assert "Rank 1 does not see step 41 on channel 0, which rank 0 has posted." in text_of(*ranks)


def test_a_place_that_all_of_several_like_communicators_lack_is_named(waiting):
    assert named(*(waiting(STRAIGHT, place) for place in (3, 0, 3, 0))) == [(2, "silent")]


def test_as_many_idle_ranks_as_gaps_are_named_by_the_jobs_numbers(waiting):
    ranks = [waiting(STRAIGHT, rank % 4, rank=rank) for rank in (0, 1, 3, 4, 5, 7)]
    assert named(*ranks, captured(None, 2, 16), captured(None, 6, 16)) == [(2, "not-entered"), (6, "not-entered")]


def test_idle_captures_of_unknown_rank_are_offered_for_several_gaps(waiting):
    ranks = waiting(STRAIGHT, 1), waiting(STRAIGHT, 3), captured(None), captured(None)
    assert named(*ranks) == [(0, "silent"), (2, "silent")]
    assert "may include the culprit: capture2, capture3." in text_of(*ranks)


def test_steps_are_compared_within_a_channel(waiting):
    ring = list(range(6))
    first = waiting(ring, 1, NcclWait(0, 0, "receive", 901, 900), NcclWait(1, 0, "receive", 41, 40))
    further = waiting(ring, 4, NcclWait(1, 3, "receive", 44, 43), NcclWait(2, 3, "receive", 12, 11))
    assert named(first, further) == [(0, "silent")]


def test_a_parent_is_no_suspect_while_a_child_is_awaited(waiting):
    up, down = NcclWait(0, 0, "receive", relation="parent"), NcclWait(0, 3, "receive", relation="child")
    sibling = waiting(STRAIGHT, 2, up, algorithm="tree")
    assert named(waiting(STRAIGHT, 1, up, down, algorithm="tree"), sibling) == [(3, "silent")]


def test_a_core_is_let_go_before_the_next_is_diagnosed():
    examiner, cores = Examiner(), []
    gc.disable()  # as the command nearly does
    try:
        for _ in range(3):
            snapshot = staged("silent-peer")
            cores.append(weakref.ref(snapshot))
            examiner.add("core", snapshot)
        assert [core() is None for core in cores] == [True, True, False]
    finally:
        gc.enable()
