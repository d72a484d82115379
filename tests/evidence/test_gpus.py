import pytest

from hangscope._errors import HangscopeError
from hangscope._live.evidence import gather, query_gpus


def test_a_lost_gpu_does_not_hide_the_healthy_one(nvml):
    gpus = query_gpus(60, samples=2)
    healthy, lost = gpus.pop("devices")
    assert gpus == {"driver_version": "570.86.15", "cuda_version": "12.8", "incomplete": None}
    assert healthy == {
        "index": 0,
        "name": "Stand-in GPU",
        "uuid": "GPU-1234",
        "serial": None,
        "pci_address": "0001:4e:00.0",
        "compute_capability": "8.9",
        "memory_total": None,
        "memory_used": None,
        "power_limit_watts": None,
        "processes": [{"pid": 4321, "memory_used": 1 << 20}],
        "ecc": {"enabled": True, "corrected": 40, "uncorrected": 1},
        "row_remap": {"correctable": 2, "uncorrectable": 1, "pending": True, "failed": False},
        "samples": [{"utilization": 100, "memory_utilization": 0, "power_watts": 61.5}] * 2,
        "errors": [],
    }
    assert (lost["name"], lost["processes"], lost["errors"]) == (None, None, ["GPU is lost"])


def test_what_came_before_a_call_that_hangs_is_kept(nvml):
    nvml.setenv("NVML_HANG", "nvmlDeviceGetRemappedRows")
    gpus = query_gpus(4)
    assert gpus["incomplete"] == "nvmlDeviceGetRemappedRows did not return within 4 s"
    assert gpus["devices"][0]["samples"][0]["utilization"] == 100


def test_a_crash_in_nvml_is_an_error(nvml):
    nvml.setenv("NVML_CRASH", "nvmlDeviceGetCount_v2")
    with pytest.raises(HangscopeError, match="nvmlDeviceGetCount crashed"):
        query_gpus(60)


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [("NVML_HANG", "nvmlInitWithFlags", "nvmlInit did not return"), ("NVML_UNLOADED", "1", "no NVIDIA driver")],
)
def test_the_rest_is_gathered_without_nvml(nvml, start, variable, value, reason):
    nvml.setenv(variable, value)
    pid = start()
    evidence = gather(pid)
    assert reason in evidence["gpus"]["absent"]
    assert evidence["process"]["value"]["pid"] == pid
    assert len(evidence["threads"]["value"]) == 1


def test_the_jobs_python_path_does_not_reach_the_probe(nvml, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('the job has a json.py of its own')")
    nvml.setenv("PYTHONPATH", str(tmp_path))
    assert query_gpus(60, samples=1)["incomplete"] is None
