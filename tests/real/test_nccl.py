"""What the report says of NCCL's own kernels, with whole, thin and damaged captures."""

import shutil
import struct
from functools import cache
from itertools import product

import pytest
from diagnosis import findings_of, text_of
from toolchain import hangscope, hangscope_json

from hangscope._diagnose.libraries.nccl_channel import plausible_channels
from hangscope._diagnose.libraries.nccl_names import operation_of
from hangscope._read.files import open_snapshot
from hangscope._snapshot.model import GLOBAL, Space
from hangscope._snapshot.store import save_snapshot
from real.cases import CASES
from real.nccl import lone_rank
from real.nccl_cluster import Job

FIRST_CTA = Space("shared", 0, cta=(0, 0, 0))
SIZE, PEERS = 0x400 + 52, 0x400 + 144  # in the shared memory of 2.27 on sm_90


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nccl")

    @cache
    def stage(name, *skip):
        CASES[name](folder / f"{name}{len(skip)}", skip=skip)
        return folder / f"{name}{len(skip)}.nvcudmp"

    yield stage
    shutil.rmtree(folder)


def nccl_of(snapshot):
    (finding,) = findings_of(snapshot)
    return finding["nccl"]


def waits_of(snapshot, *fields):
    return [tuple(wait[field] for field in fields) for wait in nccl_of(snapshot)["waits"]]


def test_the_report_names_the_rank_the_peer_and_the_step(core):
    assert (
        "Rank 3 of 8 is in AllReduce (ring, Simple). On channels 0-1 it waits to receive from rank 2: "
        "it needs step 42, and nothing after step 40 has arrived. Look at rank 2 next."
    ) in text_of(open_snapshot(core("nccl-simple")))


def test_the_count_between_checks_of_the_abort_flag_is_no_timeout(core):
    assert "no-timeout" not in findings_of(open_snapshot(core("nccl-simple")))[0]["lacks"]


def test_in_a_tree_the_parent_is_not_the_next_to_look_at(tmp_path):
    lone_rank(Job("LL", algorithm="TREE", channels=1), 1, [(0, 0, "receive"), (0, 3, "receive")], tmp_path / "core")
    snapshot = open_snapshot(tmp_path / "core.nvcudmp")
    assert sorted(waits_of(snapshot, "peer", "relation")) == [(0, "parent"), (3, "child")]
    assert "from rank 0 (its parent)" in text_of(snapshot) and "Look at rank 3 next." in text_of(snapshot)
    shutil.rmtree(tmp_path)


def test_a_thousand_polled_lines_are_one_wait_for_each_channel(core):
    (finding,) = findings_of(open_snapshot(core("nccl-ll")))
    assert len(finding["waits"]) == 2
    assert [(wait["needed_step"], wait["seen_step"]) for wait in finding["nccl"]["waits"]] == [(41, 40)] * 2


def test_a_sender_waits_for_room(core):
    text = text_of(open_snapshot(core("nccl-ll-send")))
    assert "to send to rank 4: it needs room, which comes when step 33 is read, and nothing after step 32" in text


def test_a_shuffled_ring_on_a_later_channel_through_a_proxy(core):
    snapshot = open_snapshot(core("nccl-ll-proxy"))
    nccl = nccl_of(snapshot)
    assert (nccl["rank"], nccl["size"], nccl["ring"]) == (3, 6, [0, 5, 3, 1, 4, 2])
    assert waits_of(snapshot, "needed_step", "seen_step", "via") == [(1238, 1237, "proxy")]
    posted = {(post["channel"], post["peer"], post["direction"]): post["step"] for post in nccl["posted"]}
    assert posted == {(5, 5, "receive"): 1237, (5, 1, "send"): 1238}
    assert "either end's proxy" in text_of(snapshot)


def test_a_saved_snapshot_says_the_same(core, tmp_path):
    snapshot = open_snapshot(core("nccl-ll-proxy"))
    whole = nccl_of(snapshot)
    save_snapshot(snapshot, tmp_path / "saved.hangscope")
    assert whole["rank"] == 3
    assert nccl_of(open_snapshot(tmp_path / "saved.hangscope")) == whole


def test_a_bundle_says_the_same(core, tmp_path):
    result = hangscope("bundle", core("nccl-ll-proxy"), "-o", tmp_path / "report.tar.gz")
    assert result.returncode == 0, result.stderr
    (finding,) = hangscope_json("analyze", tmp_path / "report.tar.gz")["findings"]
    assert finding["nccl"] == nccl_of(open_snapshot(core("nccl-ll-proxy")))


THIN = [
    ("nccl-simple", 2, "receive"),
    ("nccl-simple-send", 4, "send"),
    ("nccl-ll", 2, "receive"),
    ("nccl-ll-send", 4, "send"),
]


@pytest.mark.parametrize(("name", "peer", "direction"), THIN[:2])
def test_without_global_memory_the_ring_gives_the_peer(core, name, peer, direction):
    snapshot = open_snapshot(core(name, "global"))
    assert waits_of(snapshot, "channel", "peer", "direction") == [(0, peer, direction), (1, peer, direction)]
    assert "holds no global memory" in text_of(snapshot)


@pytest.mark.parametrize(("name", "peer", "direction"), THIN)
def test_without_memory_the_code_gives_the_collective_and_the_direction(core, name, peer, direction):
    snapshot = open_snapshot(core(name, "global", "shared", "local", "param"))
    nccl = nccl_of(snapshot)
    assert (nccl["collective"], nccl["protocol"], nccl["rank"]) == (
        "AllReduce",
        "LL" if "ll" in name else "Simple",
        None,
    )
    assert set(waits_of(snapshot, "channel", "peer", "direction")) == {(None, None, direction)}
    assert "This rank is in AllReduce" in text_of(snapshot)


def table_of_peers(snapshot):
    return snapshot.read_integer(FIRST_CTA, PEERS, 8)


def test_a_layout_counts_only_if_the_polled_word_is_in_one_of_its_connections(core):
    snapshot = open_snapshot(core("nccl-ll-proxy"))
    snapshot.record(GLOBAL, table_of_peers(snapshot) + 8 * 5, bytes(8))
    (finding,) = findings_of(snapshot)
    assert (finding["nccl"]["rank"], finding["nccl"]["waits"], finding["nccl"]["problem"]) == (None, [], "no-layout")
    assert "NCCL's AllReduce (ring, LL). No layout that hangscope knows" in " ".join(finding["evidence"])
    assert "Look at rank" not in finding["summary"]


@pytest.mark.parametrize(("index", "peer", "via"), [(700, 700, "proxy"), (1000, None, "CollNet"), (1003, None, "NVLS")])
def test_a_connection_is_found_anywhere_in_the_table_of_a_large_job(core, index, peer, via):
    snapshot = open_snapshot(core("nccl-ll-proxy"))
    table = [0] * 1008
    table[index] = snapshot.read_integer(GLOBAL, table_of_peers(snapshot) + 8 * 5, 8)
    snapshot.record(GLOBAL, table_of_peers(snapshot), struct.pack("<1008Q", *table))
    snapshot.read(FIRST_CTA, 0x400, 1024)  # so that the changed size is read with its neighbours
    snapshot.record(FIRST_CTA, SIZE, struct.pack("<i", 1000))
    assert waits_of(snapshot, "peer", "via") == [(peer, via)]


def test_a_damaged_word_of_shared_memory_never_blames_another_peer(core):
    snapshot = open_snapshot(core("nccl-ll-proxy"))
    (finding,) = findings_of(snapshot)
    polled, whole, outcomes = int(finding["waits"][0]["address"], 16), snapshot.read(FIRST_CTA, 0x400, 1024), set()
    for offset, value in product(range(32, 176, 4), [0, 1, 7, 2**19, -1, 2**31 - 1]):
        snapshot.record(FIRST_CTA, 0x400, whole[:offset] + struct.pack("<i", value) + whole[offset + 4 :])
        matches = (channel.identify([polled]) for channel in plausible_channels(snapshot, FIRST_CTA))
        outcomes.add(next((found[polled].connection.peer for found in matches if found), None))
    assert outcomes == {5, None}


@pytest.mark.parametrize(
    ("symbol", "operation"),
    [
        ("_Z46ncclDevFunc_AllReduce_Sum_f32_NVLS_TREE_SIMPLEv", ("AllReduce", "NVLS tree", "Simple")),
        ("_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LLP11ncclDevCommmP8ncclWork", ("AllReduce", "ring", "LL")),
        ("_Z32ncclDevKernel_AllReduce_f32_TREE24ncclDevKernelArgsStorageILm4096EE", ("AllReduce", "tree", "LL")),
        ("ncclDevFunc_ReduceScatter_Sum_bf16_RING_LL128()", ("ReduceScatter", "ring", "LL128")),
        ("_Z20ncclDevFunc_SendRecvv", ("SendRecv", None, None)),
        ("_Z21ncclDevKernel_Generic24ncclDevKernelArgsStorageILm4096EE", (None, None, None)),
        ("ncclSymDevKernel_AllReduce_AGxLL_R_sum_f32", ("AllReduce", "symmetric", None)),
        ("_Z10all_reducePf", None),
    ],
)
def test_names_are_read(symbol, operation):
    assert operation_of(symbol) == operation
