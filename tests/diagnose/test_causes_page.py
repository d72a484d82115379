import re

from diagnosis import findings_of, staged
from toolchain import ROOT

from hangscope._diagnose.verdict import CAUSES

PAGE = (ROOT / "docs" / "causes.md").read_text()


def test_every_cause_has_a_section_in_order():
    assert tuple(re.findall(r"^## `(.*)`", PAGE, re.MULTILINE)) == CAUSES


def test_the_reports_on_the_page_are_what_hangscope_prints():
    examples = re.findall(r"// ([\w-]+), sm_(\d+)\n.*?```text\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == len(CAUSES) - 1
    for case, sm, shown in examples:
        finding = findings_of(staged(case, int(sm)))[0]
        assert shown.split() == " ".join([finding["title"], finding["summary"], *finding["evidence"][:1]]).split()
