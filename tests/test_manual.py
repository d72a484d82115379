"""The manual's links lead somewhere, and its commands are ones that hangscope takes."""

import re
import shlex

import pytest
from toolchain import ROOT

from hangscope._cli.main import _parser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
PLACEHOLDERS = {"PID": "1"}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


@each_page
def test_the_commands_in_shell_blocks_are_accepted(page):
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    for command in re.findall(r"(?<![\w.])hangscope ([a-z]+\b[^|>#\n]*)", re.sub(r" # .*", "", blocks)):
        words = [PLACEHOLDERS.get(word, word) for word in shlex.split(command)]
        _parser(words).parse_args(words)
