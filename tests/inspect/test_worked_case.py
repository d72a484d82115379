"""docs/inspect.md shows what the product prints."""

import doctest
import re

from toolchain import ROOT

from hangscope._cli.main import main

PAGE = ROOT / "docs" / "inspect.md"


def test_its_commands_print_what_is_shown(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    examples = re.findall(r"^\$ hangscope ([^\n]*)\n(.*?)(?=^\$|^```)", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    for words, shown in examples:
        assert (main(words.split()), capsys.readouterr().out) == (0, shown)


def test_its_python_gives_what_is_shown(monkeypatch):
    monkeypatch.chdir(ROOT)
    result = doctest.testfile(str(PAGE), module_relative=False)
    assert result.attempted and not result.failed
