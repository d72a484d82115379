"""A core or snapshot that is cut, corrupt or lying ends in a report or a HangscopeError, and in nothing else."""

import io
import json
import lzma
import struct
import zipfile
from functools import cache

import pytest
import stage
import zstandard
from diagnosis import document_of, staged
from hypothesis import given
from hypothesis import strategies as st

from hangscope import HangscopeError, diagnose, open_dump
from hangscope._read.core_layout import Kind
from hangscope._report.document import build_document
from hangscope._report.text import render_report
from hangscope._snapshot.model import HostFrame, HostThread
from hangscope._snapshot.store import read_snapshot, write_snapshot

LIES = st.sampled_from([0, 1, 2, 7, 64, 255, 2**16, 2**31, 2**32 - 1, 2**63, 2**64 - 1])
# Name, type, address, offset, size, link, info and row size, in a section's header.
FIELDS = st.sampled_from([(0, 4), (4, 4), (16, 8), (24, 8), (32, 8), (40, 4), (44, 4), (56, 8)])
JSON_VALUES = st.sampled_from(
    [None, True, -1, 2**70, 2**31, 0, 1.5, "", "\x1b[2J", [], [0], [0, 0, 0], {}, {"value": 3}, [[]]]
)


@cache
def core():
    return stage.core("stale-counter", 90).read_bytes()


def section_headers(kinds):
    (table,) = struct.unpack_from("<Q", core(), 0x28)
    return [at for at in range(table, len(core()), 64) if struct.unpack_from("<I", core(), at + 4)[0] in kinds]


@pytest.fixture(scope="module")
def report_on(tmp_path_factory):
    path = tmp_path_factory.mktemp("damaged") / "file"

    def report(content):
        path.write_bytes(content)
        try:
            text = str(diagnose(open_dump(path)))
        except HangscopeError as error:
            text = str(error)
        assert text.strip()
        return text

    return report


@given(st.data())
def test_a_core_cut_anywhere_never_reads_as_whole(report_on, data):
    text = report_on(core()[: data.draw(st.integers(5, len(core()) - 1))])
    assert "cut short" in text


@given(st.data())
def test_section_headers_that_lie(report_on, data):
    damaged = bytearray(core())
    headers = section_headers(set(Kind) - {Kind.REGISTERS, Kind.PREDICATES, Kind.RELOCATED_IMAGE})
    for at, (offset, size), lie in data.draw(
        st.lists(st.tuples(st.sampled_from(headers), FIELDS, LIES), min_size=1, max_size=30)
    ):
        damaged[at + offset : at + offset + size] = (lie % 256**size).to_bytes(size, "little")
    assert "analysis failed" not in report_on(damaged)


@given(st.data())
def test_table_rows_that_lie(report_on, data):
    damaged = bytearray(core())
    kind = data.draw(
        st.sampled_from(
            [Kind.DEVICE, Kind.GRID, Kind.CTA, Kind.WARP, Kind.LANE, Kind.BANK, Kind.PARAMETERS, Kind.METADATA]
        )
    )
    spans = [span for at in section_headers({kind}) if (span := struct.unpack_from("<2Q", core(), at + 24))[1]]
    start, size = data.draw(st.sampled_from(spans))
    for word, lie in data.draw(st.lists(st.tuples(st.integers(0, size // 4 - 1), LIES), min_size=1, max_size=3)):
        struct.pack_into("<I", damaged, start + 4 * word, lie % 2**32)
    assert "analysis failed" not in report_on(damaged)


def test_a_section_count_that_lies_is_refused(report_on):
    damaged = bytearray(core())
    struct.pack_into("<H", damaged, 0x3C, 0)
    struct.pack_into("<Q", damaged, struct.unpack_from("<Q", damaged, 0x28)[0] + 32, 2**40)
    assert "the limit is 4,000,000" in report_on(damaged)


def test_a_core_that_lost_lane_tables_claims_no_exit(report_on):
    whole = stage.core("early-exit", 90).read_bytes()
    assert "exited before arriving" in report_on(whole)
    assert "exited" not in report_on(whole[:-64_000]).replace("cut short", "")


def test_a_bomb_is_refused_from_its_header(report_on):
    header = bytearray(core()[:64])
    struct.pack_into("<Q", header, 0x28, 2**40)
    assert "unpacks to more than" in report_on(lzma.compress(bytes(header) + bytes(2**20)))


@cache
def snapshot_members():
    snapshot, file = staged("stale-counter", 90), io.BytesIO()
    document_of(snapshot)
    snapshot.host_threads = [HostThread(1, "main", [HostFrame(16, "cuStreamSynchronize", "libcuda.so")], "90", "f390")]
    gpu = {
        "index": 0,
        "name": "H100",
        "samples": [{"utilization": 100, "memory_utilization": 0, "power_watts": 90.0}],
        "processes": [],
    }
    snapshot.evidence = {
        "process": {"value": {"rank": 0, "machine": "x86_64"}},
        "gpus": {"value": {"driver_version": "580", "devices": [gpu]}},
        "threads": {"value": [{"tid": 1, "state": "R", "cpu_percent": 100, "running_share": 1.0, "system_call": None}]},
        "python_stacks": {"value": [{"name": "MainThread", "frames": [{"function": "f", "file": "a.py", "line": 1}]}]},
        "kernel_log": {"absent": "not visible"},
    }
    write_snapshot(snapshot, file)
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@given(st.data())
def test_a_snapshot_cut_or_with_a_byte_changed(report_on, data):
    whole = bytearray(zipped(snapshot_members()))
    at = data.draw(st.integers(2, len(whole) - 1))
    assert "cut short or corrupt" in report_on(whole[:at])
    whole[at] ^= data.draw(st.integers(1, 255))
    report_on(whole)


@pytest.mark.parametrize(
    "part", ["grids", "devices", "threads", "memory", "modules", "evidence", "host_threads", "tools"]
)
@given(data=st.data())
def test_a_snapshot_with_a_value_of_the_wrong_shape(report_on, part, data):
    state = json.loads(snapshot_members()["snapshot.json"])
    owner, key = state, part
    for _ in range(data.draw(st.integers(0, 7))):
        if isinstance(owner[key], dict | list) and owner[key]:
            owner = owner[key]
            key = data.draw(st.sampled_from(list(owner) if isinstance(owner, dict) else range(len(owner))))
    owner[key] = data.draw(JSON_VALUES)
    assert "\x1b" not in report_on(zipped(snapshot_members() | {"snapshot.json": json.dumps(state)}))


def test_snapshots_past_the_limits_are_refused(report_on):
    members = snapshot_members()
    assert "which is the limit" in report_on(zipped(members | {"snapshot.json": "[" * 4_000_000}))
    assert "corrupt" in report_on(zipped(members | {"snapshot.json": "[" * 100_000}))
    claims_a_terabyte = b"\x28\xb5\x2f\xfd\xe0" + (2**40).to_bytes(8, "little") + zstandard.compress(b"")[-3:]
    assert "past the limit" in report_on(zipped(members | {"modules/0.cubin.zst": claims_a_terabyte}))


def test_a_later_format_version_asks_for_an_upgrade():
    state = json.loads(snapshot_members()["snapshot.json"]) | {"version": 2}
    with pytest.raises(HangscopeError, match="format version 2"):
        read_snapshot(io.BytesIO(zipped(snapshot_members() | {"snapshot.json": json.dumps(state)})))


def test_names_from_a_dump_cannot_steer_the_terminal():
    snapshot = staged("stale-counter", 90)
    snapshot.grids[0].name = snapshot.devices[0].name = "evil\x1b[2J\r\n---\nname\u202e"
    text = render_report(build_document([("a\x07b", snapshot)]))
    assert "evil\\x1b[2J" in text
    assert not set(text) & set("\x1b\r\x07\u202e")
