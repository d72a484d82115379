from threading import Event
from types import SimpleNamespace

from hangscope._live.processes import Process
from hangscope._watch import routes
from hangscope._watch.load import Load
from hangscope._watch.looks import Outcome


def test_one_answer_of_nvml_clears_an_alarm_on_the_pipe_route(monkeypatch, tmp_path):
    """Each question starts a process, and waits for two samples."""
    job, answers = [Process(1, 0, "job")], [Load.WORKING]
    monkeypatch.setattr(routes, "gpu_processes", lambda pids: job)
    monkeypatch.setattr(routes, "gpu_load", lambda pids: answers.pop())
    alarm = SimpleNamespace(timeout=1, silent_for=lambda: 2, silence_unbroken=lambda: bool)
    scene = SimpleNamespace(alarm=alarm, stop=Event(), say=print)
    look = routes.PipeRoute({}, keep_cores=False, allow_abort=False).look(scene, job, tmp_path)
    assert (look.outcome, look.reason) == (Outcome.CLEARED, "the GPU is at work")
