import base64
import gzip
import json
import re
import socket

import pytest
from bundle.captures import PID, attached, comparable, members, unpacked_members
from hypothesis import given
from hypothesis import strategies as st
from kernel_logs import xid
from markdown_it import MarkdownIt
from stage import core
from toolchain import hangscope, hangscope_json

from hangscope._read.files import open_snapshot
from hangscope._report.bundle import write_bundle
from hangscope._report.bundle_members import markdown_text
from hangscope._report.redact_text import Redactor
from hangscope._snapshot.model import GLOBAL, HostFrame, Snapshot
from hangscope._snapshot.store import save_snapshot
from hangscope._text import printable

UUID = "GPU-5c1e7a90-3b2d-4f6e-8a41-9d0c2b7e6f13"
REGISTER, MARGIN = 0x7E57AB1E, b"tensor in margin"
SECRETS = {
    "host": "quokka17",
    "domain": "lab.wombat.example",
    "host of the log": "numbat3",
    "host in a variable": "headbilby",
    "host in the included file": "dingo5",
    "user": "gwendolyn",
    "another user": "thaddeus",
    "folder at home": "project-kestrel",
    "IPv4": "192.0.2.77",
    "IPv6": "2001:db8::8a2e:370",
    "MAC": "00:00:5e:00:53:af",
    "UUID": UUID[4:],
    "serial": "1654922017733",
    "serial in the log": "1324023049911",
    "serial in the log's other form": "0322819075544",
    "serial in the included file": "1561220008822",
    "variable": "correct-horse",
    "login in a URL": "battery-staple",
    "option": "swordfish",
    "joined option": "opensesame",
    "numeric option": "739184",
    "positional argument": "tr0ub4dor",
    "token": "hf_" + "madeUp" * 5,
    "frame argument": "the-prompt-text",
    "MI log": "mi-log-line",
    "cubin": "ptx-of-the-module",
    "source path": "kernels.cu",
    "register": f"{REGISTER:x}",
    "margin": MARGIN.decode(),
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The words of a `hangscope bundle` whose inputs hold every secret."""
    folder, s = tmp_path_factory.mktemp("planted"), SECRETS
    snapshot = attached("tensorrt", 90, host=f"{s['host']}.{s['domain']}")
    home = f"/home/{s['user']}/{s['folder at home']}"
    evidence = {name: entry["value"] for name, entry in snapshot.evidence.items()}
    evidence["process"]["user"] = s["user"]
    evidence["process"]["command_line"] = [
        *(f"{home}/bin/python3", "train.py", "--batch", "64", "--api-key", s["option"], f"-p{s['joined option']}"),
        *(f"--password={s['numeric option']}", s["positional argument"], f"--master_addr={s['IPv4']}"),
    ]
    evidence["gpus"]["devices"][0] |= {"uuid": UUID, "serial": s["serial"]}
    evidence["environment"] |= {
        "VLLM_API_KEY": s["variable"],
        "TRITON_CACHE": f"redis://me:{s['login in a URL']}@cache/0",
        "NCCL_COMM_ID": f"{s['host in a variable']}:29500",
        "CUDA_VISIBLE_DEVICES": UUID,
        "LD_LIBRARY_PATH": f"/usr/lib:/home/{s['another user']}/{s['folder at home']}/lib",
        "TORCH_NOTE": f"{s['token']} [{s['IPv6']}]:80 {s['MAC']} /scratch/{s['another user']}",
    }
    frames = [{"function": "step", "file": f"{home}/train.py", "line": 3}]
    snapshot.evidence["python_stacks"] = {"value": [{"name": f"to-{s['IPv4']}", "frames": frames}]}
    snapshot.evidence["threads"] = {"absent": f"{s['user']} may not read them on {s['host'].upper()}"}
    frame = HostFrame(1, f'serve (text="{s["frame argument"]}")', f"{home}/lib.so", f"{home}/a.cc:3")
    snapshot.host_threads[0].frames.append(frame)
    snapshot.warn(f"{s['variable']} was refused")
    snapshot.mi_log = s["MI log"]
    snapshot.modules[0].image += s["cubin"].encode()
    for thread, registers in snapshot.lane_registers.items():
        registers |= {name: REGISTER for name in ("R0", "R7", "R11") if (thread, name) not in snapshot.used_registers}
    snapshot.record(GLOBAL, 0x7F9C7CD3A600 + 48 * 4, MARGIN)  # just past the counters
    save_snapshot(snapshot, source := folder / f"{s['host']}-{PID}.hangscope")
    lines = [
        f"NVRM: GPU at PCI:0000:01:00: {UUID}",
        f"NVRM: GPU Board Serial Number: {s['serial in the log']}",
        xid(13, pci="0000:01:00", pid=PID),
        "NVRM: GPU serial number is {}.".format(s["serial in the log's other form"]),
    ]
    (log := folder / "kern.log").write_text(
        "".join(f"Mar 14 09:26:00 {s['host of the log']} kernel: {line}\n" for line in lines)
    )
    text = f"Linux {s['host in the included file']} 6.8.0-45\n Serial Number   : {s['serial in the included file']}\n"
    (extra := folder / f"{s['host']} report.log.gz").write_bytes(gzip.compress(text.encode()))
    return ["bundle", source, "--kernel-log", log, "--include", extra]


def secrets_in(path):
    found = unpacked_members(path)
    texts = [*(name.encode() for name in found), *found.values(), gzip.decompress(path.read_bytes())]
    texts += [gzip.decompress(data) for name, data in found.items() if name.endswith(".gz")]
    for state in (json.loads(data) for name, data in found.items() if name.endswith("snapshot.json")):
        texts += [base64.b64decode(run["data"]) for run in state["memory"]]
    everything = b"\n".join(texts).lower()
    return {kind for kind, secret in SECRETS.items() if secret.lower().encode() in everything}


def test_no_planted_secret_is_in_any_member(planted, tmp_path):
    result = hangscope(*planted, "-o", path := tmp_path / "hang.tar.gz")
    assert result.returncode == 0, result.stderr
    assert secrets_in(path) == set()
    for removed in ("host name", "user name", "home path", "UUID", "serial number", "secret", "debugger log"):
        assert re.search(rf"\d {removed}", result.stderr)
    packed = hangscope_json("analyze", path)
    assert comparable(packed["findings"]) == comparable(hangscope_json("analyze", planted[1])["findings"])
    capture = packed["captures"][0]
    assert capture["evidence"]["process"]["value"]["command_line"][:4] == ["~/.../python3", "train.py", "--batch", "64"]
    (event,) = capture["xids"]
    assert (
        event["relation"] == "related" and event["uuid"] == capture["evidence"]["gpus"]["value"]["devices"][0]["uuid"]
    )


def test_without_redaction_every_planted_secret_is_found(planted, tmp_path):
    result = hangscope(*planted, "--no-redact", "-o", path := tmp_path / "hang.tar.gz")
    assert "NOT redacted" in result.stderr
    assert secrets_in(path) == set(SECRETS)


def test_the_packing_machines_own_names_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop9")
    monkeypatch.setenv("LOGNAME", "mirabel")
    write_bundle([("log", Snapshot("log", warnings=["mirabel on laptop9"]))], path := tmp_path / "hang.tar.gz")
    assert open_snapshot(path).warnings == ["user-1 on host-1"]


def test_a_bundle_holds_only_the_counters_of_global_memory(tmp_path):
    write_bundle([("capture", attached("tensorrt", 89))], path := tmp_path / "hang.tar.gz")
    assert [(address, len(data)) for address, data in open_snapshot(path).memory[GLOBAL]] == [(0x7F9C7CD3A600, 48 * 4)]


def test_a_binary_file_is_included_whole_and_called_unredacted(tmp_path):
    (extra := tmp_path / "a b\n.bin").write_bytes(data := bytes(range(256)))
    result = hangscope("bundle", core("tensorrt", 89), "--include", extra, "-o", path := tmp_path / "hang.tar.gz")
    assert "`included/1-a_b_.bin` is not text and is NOT redacted" in result.stderr
    assert members(path)["included/1-a_b_.bin"] == data


@pytest.mark.parametrize(
    "text",
    [
        "c10::cuda::add c10::(anonymous namespace)::f ::abc std::map<Key, int>::key::get memcpy@@GLIBC_2.14 puts@plt",
        "/usr/lib/libcudnn.so.9.1.0.70 /opt/TensorRT-10.6.0.26 550.163.01 6.8.0-45-generic",
        "2026-03-14T09:26:53+00:00 NVRM: Xid (PCI:0000:4e:00.0): 31, pid=1000, faulted @ 0x7e12_3a400000",
        "NVIDIA RTX 5000 Ada Generation, adapter, max_tokens=4 expandable_segments:True /usr/root/x host-1",
    ],
)
def test_what_only_looks_like_a_secret_is_kept(text):
    redactor = Redactor()
    redactor.versions.add("10.6.0.26")
    for user in ("ada", "1000", "host"):
        redactor.learn("user", user)
    assert redactor.text(text) == text


@given(st.ip_addresses(v=4) | st.ip_addresses(network="2001:db8::/32"), st.sampled_from(["{}", "to {}.", "x=[{}]:80"]))
def test_an_address_is_replaced_wherever_it_stands(address, form):
    assert Redactor().text(form.format(address)) == form.format("address-1")


MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = "<img src=x onerror=alert(1)> [evil](//evil) ``` *evil* | \x1b[2J\u202e\n# evil\n```"


@given(st.text(alphabet=" \n\\`*_[]()<>&|~#!-+=.:;/1aw\x1b", min_size=1).filter(lambda text: text.strip(" ")))
def test_escaped_text_renders_as_itself(text):
    opening, inline, _ = MARKDOWN.parse(markdown_text(text))
    assert opening.type == "paragraph_open"
    assert [(child.type, child.content) for child in inline.children] == [("text", printable(text).strip())]


def test_markup_and_escapes_stay_text_in_every_member(tmp_path):
    snapshot = attached("tensorrt", 89)
    snapshot.grids[0].name = snapshot.devices[0].name = snapshot.host_threads[0].name = HOSTILE
    snapshot.host_threads[0].frames.append(HostFrame(1, HOSTILE, HOSTILE))
    snapshot.evidence["kernel_log"]["value"] += xid(13, HOSTILE, pid=PID) + "\n"
    snapshot.evidence["environment"]["value"][HOSTILE] = HOSTILE
    snapshot.evidence[HOSTILE] = {"absent": HOSTILE}
    snapshot.warn(HOSTILE)
    write_bundle([(HOSTILE, snapshot)], path := tmp_path / "hang.tar.gz", unreadable=[(HOSTILE, HOSTILE)])
    texts = {name: data.decode() for name, data in members(path).items() if not name.startswith("snapshots/")}
    assert not [name for name, text in texts.items() if re.search("[\x1b\u202e]", text)]
    page = MARKDOWN.render(texts["report.md"])
    assert "&lt;img src=x" in page and "&lt;img src=x" in texts["report.html"]
    assert not re.search("<img|<a |<em>evil|<h1>evil", page) and "<img" not in texts["report.html"]
    assert "<h2>Attachments</h2>" in page


def redacted_alone(text):
    redactor = Redactor()
    redactor.learn_from(text)
    return redactor.free_text(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Got completion from peer quokka<4567> with status=12",
            "Got completion from peer host-1<4567> with status=12",
        ),
        ("Connect to quokka.hpc.example<40123> failed", "Connect to host-1<40123> failed"),
        ("Connection closed by remote peer quokka-ib<51234>", "Connection closed by remote peer host-1<51234>"),
        ("failed to connect to quokka:29500", "failed to connect to host-1:29500"),
        ("HTTPConnectionPool(host='quokka', port=80)", "HTTPConnectionPool(host='host-1', port=80)"),
        ("cannot reach db7.corp.example.com. Is db7 up?", "cannot reach host-1. Is host-2 up?"),
        ("cannot reach Store.Example.ORG for the store", "cannot reach host-1 for the store"),
        ("no route: trainer-0.jobs.svc.cluster.local", "no route: host-1"),
    ],
)
def test_a_host_is_known_by_its_port_or_its_domain(text, expected):
    assert redacted_alone(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "self.model.net scipy.io torch.distributed.local nvidia.com/gpu self.fc1.net(x) libnccl.so.2",
        "NVRM: GPU at PCI:0000:3b:00 stalled at step:12000",
        "raised from run at ProcessGroupNCCL.cpp:1234, in reduce<1024> called from reduce<512>(float*)",
    ],
)
def test_code_is_not_taken_for_a_host(text):
    assert redacted_alone(text) == text
