"""A process with no kernel: the report says where its host stands."""

from bundle.captures import members

from hangscope._report.bundle import write_bundle
from hangscope._report.document import build_document
from hangscope._report.text import render_report
from hangscope._snapshot.model import Snapshot

WAIT = {"function": "wait", "file": "/usr/lib/python3.11/threading.py", "line": 327}


def stuck(line, system_call="futex", pid=5, innermost=WAIT):
    frames = [innermost, {"function": "save", "file": "/srv/app/train.py", "line": line}]
    thread = {"tid": pid, "name": "python", "state": "S", "cpu_percent": 0, "system_call": system_call}
    evidence = {
        "python_stacks": {"value": [{"tid": pid, "name": "MainThread", "frames": frames}]},
        "threads": {"value": [thread]},
        "process": {"value": {"host_name": "node1"}},
        "debugger": {"absent": "the process was not paused"},
    }
    return Snapshot("attach", pid=pid, gpu_state="no-cuda", evidence=evidence)


def text_of(*snapshots):
    for seconds, snapshot in enumerate(snapshots, 1):
        snapshot.captured_at = float(seconds)
    return render_report(build_document([(f"out/{number}", each) for number, each in enumerate(snapshots)]))


def test_a_deadlock_on_the_host_leads_the_report_with_the_users_line():
    text = text_of(stuck(12), stuck(12), stuck(12))
    assert text.startswith(
        "The main thread waited on a lock at the same line in two captures, in save (app/train.py:12)."
    )
    assert "--pid 5" in text and "to compare" not in text and "Anything on the GPU" not in text


def test_a_thread_that_moved_or_was_seen_once_is_only_placed():
    for text in (text_of(stuck(11), stuck(12, "read")), text_of(stuck(12, "read"))):
        assert text.startswith("This process has not loaded CUDA") and "stands in save (app/train.py:12)" in text


def test_a_suspect_with_no_rank_is_named_by_its_pid():
    call = {"function": "all_reduce", "file": "/x/site-packages/torch/distributed/distributed_c10d.py", "line": 9}
    text = text_of(stuck(12), stuck(20, pid=6, innermost=call), stuck(20, pid=7, innermost=call))
    assert text.startswith("The odd one out is process 5: never entered all_reduce")


def test_the_vendors_report_does_not_deny_its_python_stacks(tmp_path):
    write_bundle([("a", stuck(12))], tmp_path / "bundle")
    report = members(tmp_path / "bundle")["report.md"].decode()
    assert "only Python's stacks were captured" in report and "It holds no kernel." in report
