"""What the report says is missing, for each cause and each public hang that a case imitates."""

import pytest
from diagnosis import findings_of, staged, text_of

from hangscope._snapshot.model import Space

BANK_0 = Space("constant", 0, 0)
SAYS = {
    "tensorrt": [
        "Lost increment (proven) in gemm_fused<<<(1,48,1),(256,1,1)>>>",
        "34 of 48 CTAs, (0,14..47,0), wait forever",
        "Counters: 48 x int32 at 0x7f9c7cd3a600 (from a kernel parameter, c[0x0][0x5b8]), indexed by blockIdx.y",
        "0..13 1 finished 14..47 0 stuck",
        "the kernel zeroes its own counters after other blocks have already added to them",
        "With each counter at 1, all 34 CTAs leave the wait.",
        "run by CTA (0,0,0), with no grid-wide sync before the increment",
    ],
    "tensorrt-no-memory": ["(likely)", "which was not captured", "from its register", "Absent from this dump"],
    "foreign-memset": ["no store that can hit these counters, so the write came from outside"],
    "padded-counters-wiped": ["4 x int32", "128 bytes apart"],
    "wait-first-wiped": ["counting CTAs that have exited"],
    "leader-tidies-early": ["reach 3", "It reads 0", "after the wait", "exited"],
    "init-races-arrival": ["reach 3", "It reads 1 although 3 was added", "counters.cu:"],
    "stale-counter": ["equal 2", "It reads 4, already past that"],
    "early-exit": ["CTAs (19..23,0,0) exited before arriving"],
    "negative-counter-short": ["It reads -1"],
    "grid-sync-short": ["4 of its 5 arrivals", "CTA (3,0,0) exited before arriving"],
    "sense-barrier-short": ["That counter reads 4 of 5", "CTA (1,0,0) exited"],
    "too-many-threads": ["9 CTAs launched, 4 resident", "fits 2, limited by threads", "held by 4 CTAs of persistent"],
    "too-many-registers": ["limited by registers"],
    "too-much-shared": ["limited by shared memory"],
    "consumer-holds-the-sms": ["2 CTAs of consume_when_ready"],
    "shared-workspace": ["Shared buffer: exact_count"],
    "abandoned-lock": ["reads 4, and is free at 0"],
    "split-k-skipped-slice": ["equal 2 (blockIdx.z). It reads 1", "threads of CTA (1,0,1), which have exited"],
    "lock-order-cycle": ["in a cycle"],
    "ticket-never-passed": ["the holder of ticket 1"],
    "silent-peer": ["External wait (possible)", "peer 5 is at 40; peers 0..4, 6..7 are at 41"],
    "named-barriers": ["different barriers", "Barrier 1 at", "Barrier 2 at"],
    "arrived-twice": ["Barrier 1 counts 384 threads. 128 wait there", "128 still alive"],
    "half-warp-shuffle": ["different syncs", "lanes 0-15 of warp", "lanes 16-31 of warp"],
    "bytes-owed": ["256 transaction bytes still owed"],
    "two-phases-ahead": ["completes the phase of parity 0", "0x400 0 1 0 warp 1"],
    "pair-out-of-step": ["CTA (2,0,0), stuck", "CTA (3,0,0), stuck", "1 arrival of 2"],
    "last-cluster-blocks-rank": ["2 of 6 CTAs, (4..5,0,0)", "a victim"],
    "pair-allocation-spins": ["; poll", "; back edge", "CTA (0,0,0), stuck"],
    "guardrail-trap": ["in __cuda_sm10x_tcgen05_guardrail_trap", "Blocked (likely, a victim)"],
    "wild-store": ["raised Warp Illegal Address", "Faulting instruction: +528 STG.E"],
    "zero-stride": ["no turn changes that"],
    "hoisted-poll": ["The loop has no exit"],
    "bounded-poll": ["No hang found", "a bounded number of times"],
    "long-loop": ["No hang found", "8 CTAs resident", "runs at +"],
}


@pytest.mark.parametrize("case", SAYS)
def test_the_report_says_what_is_missing(case):
    text = text_of(staged(case))
    assert [phrase for phrase in SAYS[case] if phrase not in text] == []


def test_those_that_wait_for_a_faulted_cta_belong_to_the_fault():
    (finding,) = findings_of(staged("trap-before-barrier"))
    assert (finding["cause"], len(finding["ctas"])) == ("fault", 4)


@pytest.mark.parametrize("case", ["victim-kernel", "victim-device", "trap-blocks-dependent"])
def test_another_kernel_that_is_blocked_comes_second_as_a_victim(case):
    root, victim = findings_of(staged(case))
    assert (root["victim"], victim["victim"], victim["blocked_by"]) == (False, True, root["kernel"])


def test_a_capture_that_may_lack_threads_never_says_that_they_exited():
    snapshot = staged("early-exit")
    snapshot.grids[0].complete = False
    assert [finding["cause"] for finding in findings_of(snapshot)] == ["unexplained-wait"]


def test_the_signature_depends_on_the_fault_and_not_on_the_launch():
    first, second, other = (
        findings_of(staged(case, 89))[0]["signature"] for case in ("tensorrt", "partly-lost", "reset-race")
    )
    assert first == second != other


def test_tensor_memory_code_is_called_invalid_only_on_a_device_without_it():
    snapshot = staged("pair-allocation-spins")
    assert "tcgen05), which this device" not in text_of(snapshot)
    snapshot.devices[0].architecture = 120
    assert "tcgen05), which this device does not have" in text_of(snapshot)


def test_a_warp_that_a_counted_barrier_has_just_let_go_is_not_stuck():
    snapshot = staged("count-too-large", 120)
    assert findings_of(snapshot)[0]["cause"] == "barrier-mismatch"
    (count,) = (at for at in range(0x380, 0x3A8, 4) if snapshot.read_integer(BANK_0, at, 4) == 128)
    snapshot.record(BANK_0, count, (96).to_bytes(4, "little"))
    for cta in snapshot.grids[0].ctas:
        del cta.groups[1:]  # the other two warps have gone on and exited
    assert findings_of(snapshot) == []


def test_ctas_that_would_leave_at_once_are_not_said_to_wait_for_room():
    snapshot = staged("early-exit", 89)
    snapshot.devices[0].sm_count = 19
    (finding,) = findings_of(snapshot)
    assert (finding["cause"], finding["facts"]["exited"]) == ("missing-arrival", [[x, 0, 0] for x in range(19, 24)])
