"""Who shares a flag that is cleared, and what a rewritten baseline keeps."""

import json
from collections import Counter

import pytest
import toolchain

from hangscope._scan.baseline import Identity, write_baseline
from hangscope._scan.images import images_in_file
from hangscope._scan.model import Filters, Job
from hangscope._scan.worker import do_job


@pytest.mark.parametrize("sm", [80, 120])
def test_a_flag_is_racy_only_where_another_waiter_may_miss_it(sm):
    cubin = toolchain.cubin(toolchain.ROOT / "tests/scan/shared_flags.cu", sm)
    [image] = images_in_file(cubin, cubin.name, may_be_text=False)
    functions = do_job(Job(image), Filters()).functions
    assert len(functions) == 11 and all(function.spin_loops for function in functions)
    warned = {function.name: [race["kind"] for race in function.races] for function in functions}
    assert warned == {name: ["flag"] if name.startswith("racy_") else [] for name in warned}


def test_a_rewritten_baseline_keeps_the_reasons_of_what_is_still_found(tmp_path):
    path = tmp_path / "accepted.json"
    kept, gone, new = (Identity(name, "sm_90", "flag", "c[0x0][0x210]") for name in ("kept", "gone", "new"))
    rows = [identity._asdict() | {"reason": "one CTA"} for identity in (kept, gone)]
    path.write_text(json.dumps({"hangscope_scan_baseline": 1, "accepted": rows}))
    write_baseline(path, Counter({kept: 2, new: 1}))
    assert json.loads(path.read_text())["accepted"] == [rows[0] | {"count": 2}, new._asdict() | {"count": 1}]
