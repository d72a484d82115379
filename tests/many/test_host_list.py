import pytest

from hangscope._errors import HangscopeError
from hangscope._live.launchers.host_list import read_hosts


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a, b,,a", ["a", "b"]),
        ("gpu[08-10,3].x,c", ["gpu08.x", "gpu09.x", "gpu10.x", "gpu3.x", "c"]),
        ("r[1-2]n[1-2]", ["r1n1", "r1n2", "r2n1", "r2n2"]),
        ("me@10.0.0.1 fe80::1%eth0 ssh://me@[::1]:22", ["me@10.0.0.1", "fe80::1%eth0", "ssh://me@[::1]:22"]),
    ],
)
def test_lists(text, hosts):
    assert read_hosts(text) == hosts


def test_host_files_as_mpi_and_editors_write_them(tmp_path):
    (tmp_path / "hosts").write_bytes(b"\xef\xbb\xbf# the job\r\na slots=8 max-slots = 9\r\n\r\nb:8\r\na\r\n c # spare")
    assert read_hosts(str(tmp_path / "hosts")) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no host"),
        ("./no-such-file", "no host file"),
        ("-v", "not a host's name"),
        ("a;b", "not a host's name"),
        ("a 8", "not a host's name"),
        ("gpu[1-", "not a host's name"),
        ("a:2222", "does not take a port"),
        ("gpu[9-1]", "backwards"),
        ("gpu[1-999999999][1-999999999]", "more than 20,000"),
        ("a" + "[1]" * 5000, "too long"),
    ],
)
def test_what_is_no_list_of_hosts(text, message):
    with pytest.raises(HangscopeError, match=message):
        read_hosts(text)
