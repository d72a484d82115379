"""Reads the right answer off the simulator, and compares findings with it."""

from stage.case import SATISFIED, SYNC, SYNC_SIZE, UNSETTLED, Poll


def standing_polls(machine):
    """Runs on, to prove that nothing moves, and returns (poll, its place in memory) for what is read meanwhile."""
    warps = [warp for cta in machine.ctas for warp in cta.warps]
    for warp in warps:
        warp.reads.clear()
    progress = machine.progress
    machine.run()
    assert machine.progress == progress, "the kernel is not stuck"
    polls = {}
    for warp in warps:
        for (space, address), place in warp.reads.items():
            if space == "shared" or 0 <= address - SYNC < SYNC_SIZE:
                polls[Poll(machine.gpu.sm, warp.cta.index, space, address, place.read())] = place
    return sorted(polls.items(), key=lambda pair: (pair[0].cta, pair[0].address))


def expectation(case, poll):
    return case.expected(poll) if callable(case.expected) else case.expected


def describe_wait(case, poll, size):
    wait = {"cta": list(poll.cta), "space": poll.space, "address": hex(poll.address)}
    # A polled 64-bit word of shared memory is an mbarrier, for which `observed` is not defined.
    if "observed" not in case.unsettled and (poll.space, size) != ("shared", 8):
        wait["observed"] = int.from_bytes(poll.value.to_bytes(size, "little"), "little", signed=case.signed)
    if (expected := expectation(case, poll)) is not UNSETTLED:
        wait["expected"] = expected
    return wait


def read_answer(case, machine):
    faults = {warp.error_pc for cta in machine.ctas for warp in cta.warps if warp.exception}
    assert bool(faults) == (case.cause == "fault"), f"faults at {sorted(map(hex, faults))}"
    if case.cause is None:
        return {"cause": None, "ctas": [], "waits": []}
    polls = [(poll, place) for poll, place in standing_polls(machine) if expectation(case, poll) is not SATISFIED]
    answer = {
        "cause": case.cause,
        "ctas": sorted(map(list, {cta.index for cta in machine.ctas})),
        "waits": [describe_wait(case, poll, place.size) for poll, place in polls],
    }
    if case.cause == "lost-increment" and "suspect_stores" not in case.unsettled:
        stores = {pc for poll, _ in polls for pc in machine.stores[poll.address]}
        answer["suspect_stores"] = sorted(pc - machine.grids[0].entry for pc in stores)
    if len(case.launches) > 1 and case.has_one_root:
        answer["root_kernel"] = case.launches[0].kernel
    if case.also_fits:
        answer["also_fits"] = list(case.also_fits)
    if faults:
        answer["fault_pcs"] = sorted(map(hex, faults))
    return answer


def wait_key(wait):
    return tuple(wait["cta"]), wait["space"], int(wait["address"], 16)


def mismatch(findings, answer):
    """Says how the findings differ from the answer, or returns None."""
    cause = findings[0]["cause"] if findings else None
    if cause not in (answer["cause"], *answer.get("also_fits", ())):
        return f"cause is {cause}, should be {answer['cause']}"
    if "root_kernel" in answer and answer["root_kernel"] not in findings[0]["kernel"]:
        return f"the first finding is in {findings[0]['kernel']}, should be in {answer['root_kernel']}"
    ctas = {tuple(cta) for finding in findings for cta in finding["ctas"]}
    if wrong := ctas ^ set(map(tuple, answer["ctas"])):
        return f"{len(wrong)} CTAs are missing or extra, such as {min(wrong)}"
    waits = {wait_key(wait): wait for finding in findings for wait in finding["waits"] if wait.get("address")}
    if wrong := set(waits) ^ set(map(wait_key, answer["waits"])):
        cta, space, address = min(wrong)
        return f"{len(wrong)} waits are missing or extra, such as CTA {cta} on {space} {address:#x}"
    for wait in answer["waits"]:
        for name in ("observed", "expected"):
            if name in wait and (found := waits[wait_key(wait)].get(name)) != wait[name]:
                return f"CTA {wait['cta']}: {name} is {found}, should be {wait[name]}"
    stores = sorted({store["offset"] for finding in findings for store in finding["suspect_stores"]})
    if stores != answer.get("suspect_stores", stores):
        return f"suspect stores are at {stores}, should be at {answer['suspect_stores']}"
    return None
