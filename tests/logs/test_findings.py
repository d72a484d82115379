from dataclasses import asdict

import pytest
from damage import DAMAGE
from gdb_logs import TABLES, collected, logged, read, typed
from stage import answer, core, mismatch

from hangscope._diagnose.engine import diagnose
from hangscope._report.next_commands import next_commands


def findings(snapshot):
    found = [asdict(finding) for finding in diagnose(snapshot).findings]
    for wait in (wait for finding in found for wait in finding["waits"]):
        wait["address"] = None if wait["address"] is None else hex(wait["address"])
    return found


@pytest.mark.parametrize(
    ("version", "case", "sm"),
    [("12.4", "stale-counter", 80), ("12.9", "abandoned-lock", 89), ("13.2", "reset-race", 120)],
)
def test_the_scripts_log_leads_to_the_finding(version, case, sm):
    assert mismatch(findings(read(collected(version, core(case, sm)))), answer(case, sm)) is None


@pytest.mark.parametrize("damage", ["no-commas", "relative-targets", "all-together"])
def test_a_thin_damaged_paste_needs_one_more_round(damage):
    thin = DAMAGE[damage](typed("12.9", "tensorrt", 89, *TABLES, "disassemble", "info registers"))
    log = read(thin)
    assert findings(log)
    more = logged("12.9", core("tensorrt", 89), next_commands(log))
    assert mismatch(findings(read(thin, more)), answer("tensorrt", 89)) is None
