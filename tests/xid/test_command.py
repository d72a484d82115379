import bz2
import gzip
import json
import lzma
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
import zstandard
from kernel_logs import DAY, GPU_B, at, page_fault, xid
from toolchain import HANGSCOPE, hangscope, hangscope_json

LOG = f"{at(0, page_fault(pid=5))}\n{at(0, xid(43, pid=5))}\n"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "kern.log").write_text(LOG)
    return tmp_path / "kern.log"


def machine_with(directory, **scripts):
    for name, body in scripts.items():
        (directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (directory / name).chmod(0o755)
    return {"env": os.environ | {"PATH": str(directory)}, "stdin": subprocess.DEVNULL}


@contextmanager
def following(*words, **options):
    command = [*HANGSCOPE, "xid", "--follow", "--json", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def test_a_file_and_stdin_read_the_same(log):
    document = hangscope_json("xid", log)
    assert [(event["line"], event["code"], event["pid"]) for event in document["events"]] == [(1, 31, 5), (2, 43, 5)]
    assert document == hangscope_json("xid", input=LOG) == hangscope_json("xid", "-", input=LOG)


@pytest.mark.parametrize(
    "saved",
    [
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        "\ufeff" + LOG,
        LOG.rstrip(),
        "\0" * 500 + LOG,
        LOG.replace("Ch ", "Ch \0", 1),
    ],
)
def test_the_way_a_file_was_saved_does_not_matter(log, saved):
    expected = hangscope_json("xid", log)
    log.write_bytes(saved.encode())
    assert hangscope_json("xid", log) == expected


@pytest.mark.parametrize("content", [bytes(range(256)) * 4, LOG.encode("utf-16")])
def test_other_encodings_are_not_called_clean(log, content):
    log.write_bytes(content)
    result = hangscope("xid", log)
    assert (result.returncode, result.stdout) == (1, "")
    assert "not UTF-8 text" in result.stderr


@pytest.mark.parametrize("path", ["/no/such/log", "/", "/dev/zero"])
def test_an_unreadable_path_is_named(path):
    result = hangscope("xid", path)
    assert result.returncode == 1
    assert result.stderr.startswith("hangscope: ")
    assert path in result.stderr


def test_rotated_logs_are_read_oldest_first_whatever_their_packing(tmp_path):
    packers = {"": bytes, ".1.gz": gzip.compress, ".2.xz": lzma.compress, ".3.bz2": bz2.compress}
    for age, (suffix, pack) in enumerate((packers | {".10.zst": zstandard.compress}).items()):
        (tmp_path / f"kern.log{suffix}").write_bytes(pack(f"{at(-age * DAY, xid(62))}\n".encode()))
    incidents = hangscope_json("xid", *sorted(os.listdir(tmp_path)), cwd=tmp_path)["incidents"]
    assert [(each["file"][8:], each["line"]) for each in incidents] == [
        (suffix, 1) for suffix in (".10.zst", ".3.bz2", ".2.xz", ".1.gz", "")
    ]
    assert incidents[-1]["rma"] == "yes"
    assert "1.0 days earlier, on line 1 of kern.log.1.gz" in incidents[-1]["notes"][0]["text"]


def test_a_compressed_log_that_is_cut_short_is_not_called_clean(log):
    log.write_bytes(gzip.compress(LOG.encode())[:40])
    result = hangscope("xid", log)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cut short" in result.stderr


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, bz2.compress, zstandard.compress])
def test_a_damaged_file_is_named_and_the_others_are_read(log, pack):
    (cut := log.with_suffix(".log.1")).write_bytes(pack(b"eth0: up\n" * 50)[:-6])
    result = hangscope("xid", log, cut, log.with_name("absent"), "--json", "--exit-code")
    document = json.loads(result.stdout)
    assert (result.returncode, [event["code"] for event in document["events"]]) == (3, [31, 43])
    first, second = (warning["text"] for warning in document["warnings"])
    assert f"{cut}: it is cut short" in first and "absent: No such file" in second


def test_the_lines_before_a_cut_are_used(log):
    log.write_bytes(gzip.compress((LOG + at(9, xid(79))).encode(), 0)[:-20])
    assert [event["code"] for event in hangscope_json("xid", log)["events"]] == [31, 43]
    result = hangscope("demo", "--kernel-log", log, "--json")
    assert [each["code"] for each in json.loads(result.stdout)["captures"][0]["xids"]] == [31, 43]
    assert f"{log}: it is cut short" in result.stderr


def test_part_of_a_log_with_no_incident_is_not_called_clean(log):
    log.write_bytes(gzip.compress(b"eth0: up\n" * 50, 0)[:-20])
    result = hangscope("xid", log, "--exit-code")
    assert (result.returncode, result.stdout) == (1, "")
    assert "cut short" in result.stderr and "holds no incident (lines read: 48)" in result.stderr


def test_every_frame_of_a_zstd_file_is_read(log):
    expected = hangscope_json("xid", log)
    log.write_bytes(b"".join(zstandard.compress(letter.encode()) for letter in LOG))
    assert hangscope_json("xid", log) == expected


def test_since_says_what_it_left_out_and_refuses_an_ambiguous_date(log):
    result = hangscope("xid", log, "--since", "2026-03-15", "--exit-code")
    assert result.returncode == 0 and "left out 2 earlier events" in result.stdout
    result = hangscope("xid", log, "--since", "03/04/2026")
    assert result.returncode == 2 and "is not a time such as" in result.stderr


def test_exit_code(log):
    assert hangscope("xid", log).returncode == 0
    assert hangscope("xid", log, "--exit-code").returncode == 3
    clean = hangscope("xid", "--exit-code", input="eth0: up\n")
    assert clean.returncode == 0
    assert "does not rule out a hang" in clean.stdout


def test_the_text_words_every_note_and_keeps_escapes_inert():
    lines = [
        at(0, page_fault("0x0_00001000", pid=5).replace("trainer", "\x1b]0;x\x07")),
        at(0, page_fault("0x0_00001000", pci=GPU_B)),
        at(1, xid(43)),
        at(100, xid(45)),
        at(DAY, xid(45)),
        at(2 * DAY, xid(62)),
        at(3 * DAY, xid(62)),
        *(at(day * DAY, xid(63)) for day in (4, 14, 15)),
        at(16 * DAY, xid(79)),
        at(16 * DAY, xid(95, pci=GPU_B)),
        at(16 * DAY, xid(154, "GPU recovery action changed from 0x0 (None) to 0x9 (New)")),
        xid(45, "caused by previous Xid 74"),
        "app[8]: segfault at 0 ip 0 sp 7ffd0 error 14",
        "app[9]: segfault at 8 ip 401000 sp 7ffd0 error 4",
        "Code: <8b> 07 c3",
    ]
    text = hangscope("xid", input="\n".join(lines)).stdout
    assert "\x1b" not in text
    assert "Note     \n" not in text
    for words in (
        "name=\\x1b]0;x\\x07",
        "ACCESS_TYPE_VIRT_WRITE at 0x1000 by GPCCLIENT_T1_5 of engine GRAPHICS: FAULT_PTE",
        "points away from hardware",
        "second Xid 62",
        "It is accelerating",
        "Examine the node",
        "are suspect",
        "Before a reboot or power cycle",
        "through a null pointer",
        "=> 0x401000  mov eax, dword ptr [rdi]",
    ):
        assert words in text


def test_the_text_folds_repeats_but_keeps_each_kind():
    lines = [at(minute * 60, xid(79 if minute == 20 else 13)) for minute in range(300)]
    text = hangscope("xid", input="\n".join(lines)).stdout
    assert "Xid 79:" in text
    assert "198 older repeats are not shown" in text


def test_the_machines_log_falls_back_to_the_journal(tmp_path):
    options = machine_with(tmp_path, dmesg="exit 1", journalctl=f"echo '{at(0, xid(79))}'")
    assert [event["code"] for event in hangscope_json("xid", **options)["events"]] == [79]


@pytest.mark.parametrize(
    ("dmesg", "reason"),
    [
        ("echo 'dmesg: Operation not permitted' >&2; exit 1", "Operation not permitted"),
        ("echo '[    0.000000] Starting gVisor...'", "sandbox"),
        ("echo '[    0.000000] Linux'; exit 1", "before the end"),
    ],
)
def test_a_log_that_cannot_be_seen_is_not_called_clean(tmp_path, dmesg, reason):
    result = hangscope("xid", **machine_with(tmp_path, dmesg=dmesg))
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr


def test_follow_prints_an_incident_while_stdin_is_open_and_remembers_it():
    with following("--exit-code", stdin=subprocess.PIPE) as child:
        print(at(0, xid(62)), file=child.stdin, flush=True)
        assert json.loads(child.stdout.readline())["rma"] == "conditional"
        print(at(DAY, xid(62)), file=child.stdin)
        child.stdin.close()
        assert json.loads(child.stdout.readline())["rma"] == "yes"
        assert child.wait() == 3


def test_follow_survives_rotation_and_stops_on_sigterm(log):
    with following(log) as child:
        assert json.loads(child.stdout.readline())["lines"] == [1, 2]
        log.rename(log.with_suffix(".1"))
        log.write_text(at(DAY, xid(79)) + "\n")
        assert json.loads(child.stdout.readline())["code"] == 79
        child.send_signal(signal.SIGTERM)
        assert child.wait() == 0


def test_follow_ends_its_dmesg(tmp_path):
    script = f"echo $$ >{tmp_path}/pid; echo '{at(0, xid(79))}'; exec /bin/sleep 600"
    with following(**machine_with(tmp_path, dmesg=script)) as child:
        assert json.loads(child.stdout.readline())["code"] == 79
        child.send_signal(signal.SIGTERM)
        assert child.wait() == 0
    assert not os.path.exists(f"/proc/{int((tmp_path / 'pid').read_text())}")


def test_follow_stops_while_stdin_is_still_open():
    with following(stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        print(at(0, xid(79)), file=child.stdin, flush=True)
        assert json.loads(child.stdout.readline())["code"] == 79
        child.send_signal(signal.SIGINT)
        assert (child.wait(), child.stderr.read()) == (0, "")


def test_a_reports_kernel_log_can_be_piped_in(log):
    result = hangscope("demo", "--kernel-log", "-", "--json", input=log.read_text())
    assert [each["code"] for each in json.loads(result.stdout)["captures"][0]["xids"]][:2] == [31, 43]
