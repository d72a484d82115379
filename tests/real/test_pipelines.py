"""What the report says of a real pipeline's mbarriers."""

from diagnosis import findings_of

from hangscope._read.files import open_snapshot
from real.cases import CASES


def test_the_table_leads_with_the_head_of_the_chain(tmp_path):
    CASES["triton-specialised-short-copy"](tmp_path / "core")
    head, downstream = findings_of(open_snapshot(tmp_path / "core.nvcudmp"))[0]["table"]["rows"]
    assert (head[3], head[5]) == ("8,192", "a copy") and head[4].startswith("warp 6 at matmul.py")
    assert downstream[5] == "warp 6 (stuck)" and downstream[0] < head[0]
