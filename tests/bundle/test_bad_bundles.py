import gzip
import hashlib
import io
import json
import tarfile
import zipfile

import pytest
from bundle.captures import members, staged
from hypothesis import given
from hypothesis import strategies as st
from toolchain import hangscope

from hangscope._errors import HangscopeError
from hangscope._read.bundle import read_bundle
from hangscope._report.bundle import write_bundle
from hangscope._snapshot import bundle_format

SNAPSHOT = "snapshots/capture-0.hangscope"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    write_bundle([("core", staged("tensorrt", 89))], path := tmp_path_factory.mktemp("good") / "hang.tar.gz")
    return members(path)


def entry(name, data=b"", **fields):
    header = tarfile.TarInfo(name)
    for field, value in ({"size": len(data)} | fields).items():
        setattr(header, field, value)
    return header.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


def tar(files, extra=b""):
    return b"".join(entry(f"hangscope-bundle/{name}", data) for name, data in files.items()) + extra + bytes(1024)


def with_manifest(files, **changes):
    listed = [
        {"name": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
        if name != "manifest.json"
    ]
    manifest = json.loads(files["manifest.json"]) | {"members": listed} | changes
    return files | {"manifest.json": json.dumps(manifest).encode()}


def read(data):
    return [snapshot for _, snapshot in read_bundle(io.BytesIO(data))]


def test_a_repacked_bundle_reads(good):
    folders = entry("hangscope-bundle/", type=tarfile.DIRTYPE) + entry("hangscope-bundle/a/", type=tarfile.DIRTYPE)
    (snapshot,) = read(folders + tar(dict(reversed(with_manifest(good).items()))))
    assert snapshot.grids[0].name == "gemm_fused"


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (entry("../outside"), "no safe path"),
        (entry("/absolute"), "no safe path"),
        (entry("hangscope-bundle/../outside"), "no safe path"),
        (entry("hangscope-bundle/a\\b"), "no safe path"),
        (entry("hangscope-bundle/\x1b[2J"), "no safe path"),
        (entry("hangscope-bundle/" + "long" * 99), "no safe path"),
        (entry("hangscope-bundle/link", type=tarfile.SYMTYPE, linkname="../outside"), "not a plain file"),
        (entry("hangscope-bundle/link", type=tarfile.LNKTYPE, linkname="../outside"), "not a plain file"),
        (entry("hangscope-bundle/pipe", type=tarfile.FIFOTYPE), "not a plain file"),
        (entry("hangscope-bundle/report.md"), "there twice"),
        (entry("hangscope-bundle/stranger"), "not in its manifest"),
        (entry("hangscope-bundle/huge", size=2**60), "does not hold"),
        (entry("hangscope-bundle/negative", size=-512), "does not hold"),
        (entry("hangscope-bundle/many") * bundle_format.MAX_MEMBERS, "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hostile_member_is_refused(good, extra, reason):
    with pytest.raises(HangscopeError, match=reason):
        read(tar(good, extra))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"version": 2}, "hangscope-bundle 2"),
        ({"snapshots": []}, "no snapshot"),
        ({"snapshots": [SNAPSHOT] * 2}, "twice"),
        ({"snapshots": ["../outside"]}, "missing"),
        ({"snapshots": ["report.md"]}, "corrupt"),
        ({"members": 7}, "manifest is corrupt"),
        ({"padding": " " * 2**23}, "past the limit"),
    ],
)
def test_a_manifest_that_lies_is_refused(good, changes, reason):
    with pytest.raises(HangscopeError, match=reason):
        read(tar(with_manifest(good, **changes)))


def test_a_changed_member_is_refused(good):
    with pytest.raises(HangscopeError, match=r"report\.md does not match its checksum"):
        read(tar(good | {"report.md": good["report.md"].swapcase()}))


def test_a_snapshot_that_claims_to_be_huge_is_not_unpacked(good):
    with zipfile.ZipFile(bomb := io.BytesIO(), "w") as archive:
        archive.writestr("snapshot.json", "{}")
        archive.infolist()[0].file_size = 2**30
    with pytest.raises(HangscopeError, match="snapshots unpack to more than"):
        read(tar(with_manifest(good | {SNAPSHOT: bomb.getvalue()})))


def test_the_command_refuses_in_one_line_and_extracts_nothing(good, tmp_path):
    (folder := tmp_path / "inside").mkdir()
    (path := folder / "hang.tar.gz").write_bytes(gzip.compress(tar(good, entry("../outside\x1b[2J", b"text"))))
    result = hangscope("analyze", path, cwd=folder)
    assert (result.returncode, result.stdout) == (1, "")
    assert "refused: ../outside\\x1b[2J is no safe path" in result.stderr.splitlines()[0]
    assert sorted(tmp_path.rglob("*")) == [folder, path]


@given(st.data())
def test_damage_is_refused_or_leaves_the_snapshot_as_it_was(good, data):
    whole = tar(good)
    damaged = bytearray(whole)
    places = st.integers(0, 2500) | st.integers(0, len(whole) - 1)
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        damaged[place] = byte
    try:
        (snapshot,) = read(damaged[: data.draw(st.none() | places)])
    except HangscopeError:
        return
    assert vars(snapshot.grids[0]) == vars(read(whole)[0].grids[0])


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | st.just(SNAPSHOT),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "size", "sha256"]), inner),
)


@given(st.sampled_from(["format", "version", "members", "snapshots", "unreadable"]), JSON)
def test_any_manifest_gives_the_snapshot_or_a_clear_error(good, name, value):
    try:
        assert len(read(tar(with_manifest(good, **{name: value})))) == 1
    except HangscopeError as error:
        assert "refused" in str(error) or "format" in str(error) or "when it was packed" in str(error)


def test_a_bundle_with_no_manifest_is_not_taken_for_a_log(good, tmp_path):
    (path := tmp_path / "hang.tar").write_bytes(tar({"kernel.sass": good["kernel.sass"]}))
    assert "it has no manifest" in hangscope("analyze", path).stderr
