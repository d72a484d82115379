import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangscope._diagnose.host import describe_thread

BUSY = {"state": "R", "cpu_percent": 99, "running_share": 1.0, "system_call": None}
ASLEEP = {"state": "S", "cpu_percent": 0, "running_share": 0.0, "system_call": "futex"}
SYNC = ["??", "cuStreamSynchronize"]


@pytest.mark.parametrize(
    ("names", "call"),
    [
        (["??", "cuEGLApiInit", "cuStreamSynchronize_ptsz", "cudaStreamSynchronize", "main"], "cudaStreamSynchronize"),
        (["cuMemcpyDtoH_v2@plt"], "cuMemcpyDtoH"),
        (["pthread_cond_wait", "ncclGroupEndInternal(int)", "ncclGroupEnd"], "ncclGroupEnd"),
        (["current_time", "cuda_helper", "c10::cuda::check()"], None),
        ([], None),
    ],
)
def test_the_call_is_the_one_that_the_program_made(names, call):
    assert describe_thread(names, None, None, "x86_64", None).cuda_call == call


@pytest.mark.parametrize(
    ("machine", "before", "at_pc", "state"),
    [
        pytest.param("x86_64", "b8ca000000 0f05", "483d00f0ffff", "sleeping", id="after syscall"),
        pytest.param("x86_64", "f390", "8b07 85c0 74f8", "spinning", id="pause loop"),
        pytest.param("x86_64", "8b07", "85c0 74fa", "spinning", id="load and compare"),
        pytest.param("x86_64", "488b00", "4885c0 75f8", "running", id="list walk"),
        pytest.param("x86_64", "0307 4883c704", "4839f7 75f5", "running", id="sum"),
        pytest.param("x86_64", "", "31c0 c3 f390", "running", id="pause in the next function"),
        pytest.param("aarch64", "480c80d2", "010000d4", "sleeping", id="at svc"),
        pytest.param("aarch64", "3f2003d5", "01fcdf88 c1ffff34", "spinning", id="yield loop"),
        pytest.param("aarch64", "01fcdf88", "e1ffff34", "spinning", id="ldar loop"),
        pytest.param("aarch64", "014440b8", "e1ffff34", "running", id="post-indexed scan"),
        pytest.param("ppc64le", "44000002", "44000002", "unknown", id="other machine"),
    ],
)
def test_the_code_at_the_pc(machine, before, at_pc, state):
    assert describe_thread(["f"], bytes.fromhex(at_pc), bytes.fromhex(before), machine, None).state == state


@pytest.mark.parametrize(
    ("names", "seen", "state", "system_call"),
    [
        (SYNC, ASLEEP, "sleeping", "futex"),
        (SYNC, BUSY, "spinning", None),
        (SYNC, BUSY | {"cpu_percent": 10}, "spinning", None),
        (["sched_yield", *SYNC], None, "spinning", None),
        (["write", "main"], BUSY, "running", None),
        (SYNC, ASLEEP | {"state": "T"}, "stopped", None),
    ],
)
def test_a_pc_at_a_system_call_is_weighed_against_the_stack_and_proc(names, seen, state, system_call):
    activity = describe_thread(names, b"\xc3", b"\x0f\x05", "x86_64", seen)
    assert (activity.state, activity.system_call) == (state, system_call)


def test_graph_replay():
    assert describe_thread(["??", "at::cuda::CUDAGraph::replay()"], None, None, "x86_64", None).graph_replay
    assert not describe_thread(["cudaGraphInstantiate"], None, None, "x86_64", None).graph_replay


@given(st.binary(max_size=32), st.binary(max_size=32), st.sampled_from(["x86_64", "aarch64"]))
def test_no_code_makes_a_sleeping_thread_spin(at_pc, before, machine):
    assert describe_thread(SYNC, at_pc, before, machine, ASLEEP).state == "sleeping"
    assert describe_thread(SYNC, at_pc, before, machine, BUSY).state == "spinning"
