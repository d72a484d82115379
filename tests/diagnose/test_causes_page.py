import re

from diagnosis import findings_of, staged
from toolchain import ROOT

from hangscope._diagnose.certainty import certainty_of
from hangscope._diagnose.policy import Cause, Premise

CAUSES = tuple(Cause)
PAGE = (ROOT / "docs" / "causes.md").read_text()


def test_every_cause_has_a_section_in_order():
    assert tuple(re.findall(r"^## `(.*)`", PAGE, re.MULTILINE)) == CAUSES


def test_every_premise_has_a_row_with_what_its_lack_costs():
    rows = re.findall(r"^\| `([a-z-]+)` \|.*\| `(likely|possible)`(\\\*)? \|$", PAGE, re.MULTILINE)
    eased = {premise: certainty_of([premise], stood_still=True) != certainty_of([premise]) for premise in Premise}
    assert rows == [(premise, certainty_of([premise]), "\\*" * eased[premise]) for premise in Premise]


def test_the_reports_on_the_page_are_what_hangscope_prints():
    examples = re.findall(r"// ([\w-]+), sm_(\d+)\n.*?```text\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == len(CAUSES) - 2  # all but allocation-stall and unexplained-wait
    for case, sm, shown in examples:
        finding = findings_of(staged(case, int(sm)))[0]
        assert shown.split() == " ".join([finding["title"], finding["summary"], *finding["evidence"][:1]]).split()
