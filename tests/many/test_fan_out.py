"""What all launchers share, with shell scripts for nodes."""

import os
import threading

from watch.jobs import until

from hangscope._live.launchers import lines
from hangscope._live.launchers.fan_out import Limits, gather_from_nodes
from hangscope._live.launchers.launcher import Plan, Route
from hangscope._live.launchers.receiver import Receiver
from hangscope._live.launchers.turns import Turns


def gather(folder, limits, **scripts):
    routes = [Route([node], ["sh", "-c", f"cd {folder}; {script}"]) for node, script in scripts.items()]
    return gather_from_nodes(Plan(routes), folder, limits, say=print, cancelled=threading.Event())


def test_a_node_that_never_answers_falls_silent_or_dies_is_named(tmp_path):
    gathered = gather(
        tmp_path,
        Limits(4, start_seconds=3, patience=3),
        mute="exec sleep 100",
        silent="echo 'hangscope silent found 7 x'; cat",
        dead="echo 'hangscope dead found 7 x'; echo 'hangscope dead data 7 AAAA'; echo Broken pipe >&2",
        well="echo 'hangscope mute done 0 '; echo 'hangscope well done 0 '; read answer",
    )
    assert set(gathered.failures) == {"mute", "silent", "process 7 on silent", "dead", "process 7 on dead"}
    assert "nothing came from it for 3 s" in gathered.failures["mute"] and "Broken pipe" in gathered.failures["dead"]
    assert not list(tmp_path.iterdir())


def test_no_more_routes_run_at_once_than_allowed(tmp_path):
    script = "mkdir busy || exit; sleep 0.1; rmdir busy; echo 'hangscope {} done 0 '"
    assert not gather(tmp_path, Limits(1, 60, 60), **{node: script.format(node) for node in "abc"}).failures


def test_the_output_of_a_route_does_not_break_when_hangscope_is_killed(bench):
    (bench.folder / "ssh").write_text(
        "#!/bin/sh\necho 'hangscope north ready 0 A'; read go && touch started; cat\n"
        "head -c 1000000 /dev/zero && head -c 1000000 /dev/zero >&2\necho $? >status\n"
    )
    (bench.folder / "ssh").chmod(0o755)
    command = bench.hangscope("attach", "--hosts", "north", PATH=f"{bench.folder}:{os.environ['PATH']}")
    until((bench.folder / "started").exists)
    command.end()
    status = bench.folder / "status"
    assert until(lambda: status.exists() and status.read_text()) == "0\n"


def test_one_node_asks_ras_and_those_with_ranks_in_it_pause_nothing_until_then():
    turns = Turns()
    for node, holder, mark in (("a", 7, "A"), ("b", 7, "B"), ("c", 0, "C"), ("d", 7, "A")):
        turns.take(lines.Line(node, lines.READY, holder, mark))
    assert [line[:2] for line in turns.due()] == [("a", lines.ASK), ("c", lines.GO), ("d", lines.TWIN)]
    assert turns.due() == []
    turns.take(lines.Line("a", lines.ASKED))
    turns.take(lines.Line("e", lines.READY, 7, "E"))
    assert [line[:2] for line in turns.due()] == [("b", lines.GO), ("e", lines.GO)]


def test_interleaved_lines_are_sorted_and_a_damaged_file_stays_on_its_node(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "received"
    source.write_bytes(os.urandom(5000))
    folder.mkdir()
    whole, damaged, cut = (list(lines.file_lines(node, 7, source)) for node in "abc")
    damaged[3] = damaged[4]
    cut[-1] = cut[-2]
    receiver = Receiver("abc", folder, print)
    for line in (line for trio in zip(whole, damaged, cut, strict=True) for line in trio):
        assert len(line.encode()) < 1024 and receiver.take(lines.parse_line(line.encode())) is None
    answers = [receiver.take(lines.Line(node, lines.DONE)).kind for node in "ab"]
    gathered = receiver.finish()
    assert answers == [lines.RELEASE, lines.KEEP]
    assert list(folder.iterdir()) == gathered.paths == [folder / "a-7.hangscope"]
    assert gathered.paths[0].read_bytes() == source.read_bytes()
    assert set(gathered.failures) == {"process 7 on b", "c"}
