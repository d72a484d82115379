"""Every case of real library code gets its answer."""

import shutil

import pytest

from real.answers import check, mismatch
from real.cases import CASES, SLOW


@pytest.mark.parametrize("name", [name for name in CASES if name not in SLOW])
def test_the_report_matches_the_answer(name, tmp_path):
    _, fault = check(CASES[name], tmp_path / name)
    shutil.rmtree(tmp_path)  # a core of NCCL has 115 MB
    assert fault is None


def test_a_wrong_report_is_a_mismatch():
    waits = [{"channel": 0, "peer": 2, "direction": "receive"}]
    answer = {"causes": ["external-wait"], "healthy": False, "nccl": {"rank": 3, "waits": waits}}
    right = {"cause": "external-wait", "certainty": "possible", "nccl": {"rank": 3, "waits": waits}}
    assert mismatch({"findings": [right]}, answer) is None
    assert "cause is None" in mismatch({"findings": []}, answer)
    assert "nccl.rank" in mismatch({"findings": [right | {"nccl": {"rank": 4, "waits": waits}}]}, answer)
    assert "nccl.waits" in mismatch({"findings": [right | {"nccl": {"rank": 3, "waits": waits * 2}}]}, answer)
    assert "cause is" in mismatch({"findings": [right | {"certainty": "likely"}]}, {"causes": [], "healthy": True})
