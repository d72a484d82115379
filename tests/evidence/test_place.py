"""The rank of a worker whose variables /proc does not show."""

import pytest

from hangscope._live.evidence import read_environment
from hangscope._live.evidence.live_environment import current_environment
from hangscope._live.evidence.place import Place, place_in_job

RETITLE = "import setproctitle; setproctitle.setproctitle({!r})"


def test_the_variables_are_found_where_setproctitle_moved_them(start_rank):
    pid = start_rank(RETITLE.format("trainer"), RANK="5", WORLD_SIZE="8", LOCAL_RANK="1")
    assert read_environment(pid) is None
    assert place_in_job(pid) == Place("torchrun", 5, 8, 1, "environment")


def test_a_rank_that_the_program_set_outweighs_the_one_it_inherited(start_rank):
    pid = start_rank("os.environ['RANK'] = '3'", SLURM_PROCID="0")
    assert place_in_job(pid) == Place("torchrun", 3, None, None, "environment")


def test_a_program_with_its_own_copy_of_environ(start):
    assert current_environment(start(A="b=c")) == {"A": "b=c"}


@pytest.mark.parametrize(
    ("title", "rank"),
    [
        ("VLLM::Worker_TP12", 12),
        ("sglang::scheduler_TP3_EP3", 3),
        ("VLLM::Worker_PP1_TP0", None),
        ("sglang::scheduler_TP10_PP1", None),
    ],
)
def test_a_title_gives_the_rank_only_where_it_is_the_rank_in_the_job(start_rank, title, rank):
    assert place_in_job(start_rank(RETITLE.format(title), SLURM_PROCID="0")).rank == rank


def test_with_no_copy_the_pipe_gives_the_rank_and_a_parents_rank_is_never_taken(start_rank, tmp_path):
    fork = "child = os.fork(); child and (Path('pid').write_text(str(child)), sys.stdin.read(), os._exit(0))"
    wait = "\nwhile not Path('pid').exists() or not Path('pid').read_text(): time.sleep(0.01)"
    for pipe, expected in (("open_pipe(12)", Place(rank=12, rank_source="pipe")), ("pass", Place())):
        (tmp_path / "pid").unlink(missing_ok=True)
        start_rank(f"{fork}; {pipe}; wipe_environment(){wait}", RANK="0", TORCH_NCCL_DEBUG_INFO_PIPE_FILE="job7")
        worker = int((tmp_path / "pid").read_text())
        assert place_in_job(worker) == expected
