"""The child that compiles the templates changes no report, whatever becomes of it."""

import subprocess
import sys

import pytest
import stage

from hangscope import diagnose, open_dump

ANALYZE = """
import os, signal, sys
from hangscope._cli.main import main
from hangscope._report import precompile
def refuse():
    raise BlockingIOError
{mishap}
main(["analyze", sys.argv[1]])
print(bool(precompile.precompiled()), file=sys.stderr)
"""


@pytest.mark.parametrize(
    ("mishap", "is_used"),
    [
        ("signal.signal(signal.SIGCHLD, signal.SIG_IGN)", True),
        ("os.fork = refuse", False),
        ("precompile._compile_and_exit = lambda names, writing: os._exit(1)", False),
    ],
)
def test_the_report_is_the_same(mishap, is_used):
    core = stage.core("tensorrt", 90)
    expected = str(diagnose(open_dump(core)))
    result = subprocess.run([sys.executable, "-c", ANALYZE.format(mishap=mishap), core], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (expected, f"{is_used}\n")
