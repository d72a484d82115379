"""A log is redacted in each form in which a machine keeps it."""

import bz2
import lzma

import pytest
import zstandard
from bundle.captures import members

from hangscope._cli.main import main
from hangscope._report.bundle import write_bundle
from hangscope._report.redact_text import Redactor
from hangscope._snapshot.model import Snapshot

LOG = b"password=zebrastripe77\n"
FORMS = {
    "job.log.xz": lzma.compress(LOG),
    "job.log.bz2": bz2.compress(LOG),
    "job.log.zst": zstandard.compress(LOG),
    "job.log": bytes(4096) + LOG,
}


@pytest.mark.parametrize("name", FORMS)
def test_a_rotated_log_or_one_with_a_hole_is_text(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    write_bundle([("a", Snapshot("attach"))], tmp_path / "bundle", include=[tmp_path / name])
    assert members(tmp_path / "bundle")["included/1-job.log"] == b"password=<withheld>\n"


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("echo zebra | docker login --password-stdin", "echo <withheld> | docker login --password-stdin"),
        ("unlock --pin 4321 --pin-memory 1", "unlock --pin <withheld> --pin-memory 1"),
        ("GET https://db/x?token=zebra now", "GET https://url-1 now"),
    ],
)
def test_a_secret_goes_and_leaves_a_readable_line(line, left):
    assert Redactor().free_text(line) == left


def test_a_bundle_with_no_kernel_claims_to_have_removed_no_registers(tmp_path, capsys):
    stack = 'Thread 0x00007f0000000001 (most recent call first):\n  File "a.py", line 7 in load\n'
    (tmp_path / "rank3.txt").write_text(stack)
    assert main(["bundle", str(tmp_path / "rank3.txt"), "-o", str(tmp_path / "bundle")]) == 0
    assert "Removed: the inputs' file names.\n" in capsys.readouterr().err
