"""The committed samples: a core from real hardware, and the stored formats that every release must open."""

import pytest
from toolchain import ROOT, cuda_gdb, hangscope_json

SAMPLES = ROOT / "sample_dumps"
CORE = SAMPLES / "captured" / "host-flag.pipe.nvcudmp.xz"
ROUTES = {
    "core": [CORE],
    "core-through-cuda-gdb": [CORE, "--via", "cuda-gdb", "--cuda-gdb", cuda_gdb("13.2")],
    "snapshot-version-1": [SAMPLES / "formats" / "version-1.hangscope"],
    "bundle-version-1": [SAMPLES / "formats" / "version-1.tar.gz"],
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_h100_capture_waits_for_the_hosts_flag(route):
    document = hangscope_json("analyze", *ROUTES[route])
    (finding,), (capture,) = document["findings"], document["captures"]
    assert (finding["cause"], finding["demangled"]) == ("external-wait", "host_flag(int volatile*, int, int*)")
    assert [(wait["cta"], wait["observed"], wait["expected"]) for wait in finding["waits"]] == [
        ([0, 0, 0], 40, 41),
        ([1, 0, 0], 40, 41),
    ]
    assert [(group["state"], group["at"]["offset"]) for group in finding["chain"]] == [
        ("barrier", 240),
        ("warp-sync", 224),
        ("spin", 160),
    ]
    assert (capture["devices"][0]["name"], capture["staged"]) == ("NVIDIA H100 80GB HBM3", False)
