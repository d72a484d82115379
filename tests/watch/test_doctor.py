import json
import re

from toolchain import ROOT, cuda_gdb
from watch.jobs import ARMED


def doctor(bench, *words, version="12.9", **variables):
    command = bench.hangscope("doctor", "--json", "--exit-code", "--cuda-gdb", cuda_gdb(version), *words, **variables)
    document = json.loads(command.finish())
    assert command.returncode == (0 if document["ready"] else 3)
    for check in document["checks"]:
        assert check["text"] and (check["fix"] or check["status"] == "ok"), check
    return {check["name"]: f"{check['status']} {check['result']}" for check in document["checks"]}


def test_a_ready_process_passes_and_is_not_touched(bench):
    bench.nvml(0, 0)
    (bench.folder / "libcudadebugger.so.1").touch()
    job = bench.job(LD_LIBRARY_PATH=str(bench.folder), **ARMED)
    checks = doctor(bench, job.pid)
    assert not any(result.startswith("failed") for result in checks.values())
    expected = {"versions": "ok match", "ptrace": "ok allowed", "back end": "ok found", "dump pipe": "ok armed"}
    assert expected.items() <= checks.items()
    assert job.ask("sync") == "no error"


def test_each_fault_is_named(bench):
    bench.nvml(0, 0)
    (bench.folder / "control").touch()
    variables = {"TMPDIR": "/no/such", "CUDA_MPS_PIPE_DIRECTORY": str(bench.folder)}
    job = bench.job(CUDA_ENABLE_USER_TRIGGERED_COREDUMP="1", **variables)
    checks = doctor(bench, job.pid, "-o", "control/below", version="13.2", KUBERNETES_SERVICE_HOST="set")
    assert {
        "versions": "failed newer",
        "TMPDIR": "failed unwritable",
        "MPS": "warning on",
        "container": "warning pod",
        "disk": "failed unusable",
        "dump pipe": "warning aborts",
    }.items() <= checks.items()


def test_a_process_under_a_debugger_cannot_be_attached_to(bench):
    job = bench.job("--wipe", ATTACH_ERROR="0xa")
    debugger = bench.start(cuda_gdb(), "-nx", "-q", "-ex", f"attach {job.pid}", "-ex", "echo attached\\n")
    assert any("attached\n" in line for line in debugger.stdout)
    checks = doctor(bench, job.pid)
    assert {
        "ptrace": "failed traced",
        "TMPDIR": "warning unknown",
        "driver": "failed missing",
    }.items() <= checks.items()


def test_a_watch_that_could_not_attach_says_so_at_its_start(bench):
    job = bench.start("cat")
    debugger = bench.start(cuda_gdb(), "-nx", "-q", "-ex", f"attach {job.pid}", "-ex", "echo attached\\n")
    assert any("attached\n" in line for line in debugger.stdout)
    assert f"doctor {job.pid}" in bench.hangscope("watch", job.pid).expect("could not attach")


def test_the_pipe_route_needs_no_debugger_but_a_pipe_and_a_driver_with_skip_abort(bench):
    bench.nvml(0, 0)
    checks = doctor(bench, bench.job().pid, "--via", "pipe", NVML_DRIVER="535.183.01")
    assert not checks.keys() & {"cuda-gdb", "ptrace"}
    assert {
        "skip_abort": "failed too-old",
        "dump pipe": "failed missing",
        "py-spy": "ok found",
    }.items() <= checks.items()


def test_the_text_gives_a_fix_and_exits_with_0(bench):
    command = bench.hangscope("doctor", "--cuda-gdb", "/bin/true")
    text = command.finish()
    assert command.returncode == 0
    assert re.search(r"FAILED +cuda-gdb +/bin/true does not start.*\n +Fix: ", text)


def test_every_result_has_its_wording():
    source = (ROOT / "hangscope/_live/readiness.py").read_text()
    wording = (ROOT / "templates/doctor_check.txt.j2").read_text()
    cases = {f"{name}/{result}" for name, result in re.findall(r'_check\("([^"]+)", [A-Z]+, "([^"]+)"', source)}
    assert len(cases) > 20 and cases <= set(re.findall(r'case == "([^"]+)"', wording))
