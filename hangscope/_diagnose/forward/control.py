"""Runs one strand, instruction by instruction, until it goes back round a loop, waits or ends."""

from hangscope._diagnose.forward.collectives import COLLECTIVES, shared_values
from hangscope._diagnose.forward.lanes import Lanes, listed, numbers_of
from hangscope._diagnose.forward.plan import Step, plan_of
from hangscope._diagnose.forward.strand import Gap, Strand
from hangscope._diagnose.forward.transfers import Transfer
from hangscope._diagnose.forward.warp import Warp
from hangscope._diagnose.threads.party import FULL_WARP
from hangscope._errors import HangscopeError
from hangscope._sass import expression as x
from hangscope._sass.arithmetic import MASK32
from hangscope._sass.evaluate import UNKNOWN
from hangscope._sass.flow import Block
from hangscope._sass.instruction import INSTRUCTION_SIZE

_DEEPEST_CALL = 16


def advance(warp: Warp, strand: Strand) -> None:
    try:
        while _execute(warp, strand, strand.plan.step_from(strand.site)):
            pass
    except Gap as gap:
        strand.gap = str(gap)


def go_on(warp: Warp, strand: Strand, step: Step) -> bool:
    """To the instruction after this one. Like the others here, it says whether the strand's turn goes on."""
    if step.ends_block:
        return _enter(warp, strand, step.block.following, step)
    strand.site = step.site + 1
    return True


def _enter(warp: Warp, strand: Strand, block: Block | None, source: Step) -> bool:
    if not block:
        strand.gap = "its code ends"
        return False
    warp.enter(strand, block, source)
    return block.start > source.site


def _execute(warp: Warp, strand: Strand, step: Step) -> bool:
    warp.work += 1
    strand.site = step.site
    if step.skipped:
        strand.registers.update(step.skipped)
    lanes, opcode = strand.where(step.effect.guard), step.opcode
    if opcode.control and step.block.end != "next":
        return _transfer_control(warp, strand, step, lanes)
    if opcode.sync:
        return _sync(warp, strand, step, lanes)
    if lanes is None:
        if not all(access.only_reads for access in step.effect.accesses):
            raise Gap("whether it writes is unknown")
        strand.registers.update(dict.fromkeys(step.effect.results, UNKNOWN))
    elif lanes and (opcode.memory or step.effect.accesses):
        Transfer(warp, strand, step, lanes).perform()
    elif lanes and step.instruction.opcode in COLLECTIVES:
        strand.set_results(step, lanes, shared_values(strand, step, lanes))
    elif lanes:
        strand.set_results(step, lanes)
    return go_on(warp, strand, step)


def _sync(warp: Warp, strand: Strand, step: Step, lanes: Lanes | None) -> bool:
    if lanes is None:
        raise Gap("whether it syncs is unknown")
    if not lanes or (step.opcode.sync == "warp-sync" and len(warp.strands) == 1):
        return go_on(warp, strand, step)
    held = warp.part(strand, lanes)
    held.held_at = step
    return held is not strand and go_on(warp, strand, step)


def _transfer_control(warp: Warp, strand: Strand, step: Step, lanes: Lanes | None) -> bool:
    lanes = _taking_lanes(warp, strand, step, lanes)
    if not lanes:
        return go_on(warp, strand, step)
    taking = warp.part(strand, lanes)
    try:
        goes_on = _take(warp, taking, step)
    except Gap as gap:
        taking.gap, goes_on = str(gap), False
    return goes_on if taking is strand else go_on(warp, strand, step)


def _taking_lanes(warp: Warp, strand: Strand, step: Step, lanes: Lanes | None) -> Lanes:
    if lanes is None:
        return _guessed_lanes(strand, step)
    modifiers = step.instruction.modifiers
    if lanes and ("DIV" in modifiers or "CONV" in modifiers):
        mask = strand.integer(step.effect.operands[0], lanes) if step.effect.operands else FULL_WARP
        return lanes if bool(mask & warp.alive & ~strand.lanes) == ("DIV" in modifiers) else 0
    return strand.lanes if lanes and "ANY" in modifiers else lanes


def _guessed_lanes(strand: Strand, step: Step) -> Lanes:
    """A branch on an unknown ends the run, unless one way is a timeout or a failed check, which would clear nothing."""
    block = step.block
    if step.spin and step.plan.kernel.program.conditions.get(block, x.ZERO).flags & x.CLOCK:
        return 0 if block.following in step.spin.loop.body else strand.lanes
    if block.end == "trap" or (block.taken and all(map(_only_traps, block.taken))):
        return 0
    if block.following and _only_traps(block.following):
        return strand.lanes
    raise Gap("it branches on a value that is unknown")


def _only_traps(block: Block) -> bool:
    return block.end == "trap" and not block.successors


def _take(warp: Warp, strand: Strand, step: Step) -> bool:
    end = step.block.end
    if end == "branch":
        return _enter(warp, strand, next(iter(step.block.taken), None), step)
    if end == "exit":
        warp.exited |= strand.lanes
        strand.lanes, strand.gap = 0, "it has exited"
        return False
    if end == "trap":
        warp.trapped |= strand.lanes
        raise Gap("it traps")
    if end == "return" and strand.callers:
        (strand.plan, site), strand.callers = strand.callers[-1], strand.callers[:-1]
        warp.enter(strand, strand.plan.flow.block_of[site], step)
        return False
    for part, target in _by_target(warp, strand, step):
        _jump(warp, part, step, target)
    return False


def _by_target(warp: Warp, strand: Strand, step: Step) -> list[tuple[Strand, int]]:
    targets = listed(strand.evaluate(step.effect.operands[0]), strand.lanes) if step.effect.operands else [None]
    if None in targets:
        raise Gap("it jumps to an unknown address")
    lanes: dict[int, Lanes] = {}
    for lane, target in zip(numbers_of(strand.lanes), targets, strict=True):
        lanes[target or 0] = lanes.get(target or 0, 0) | 1 << lane
    return [(warp.part(strand, own), target) for target, own in lanes.items()]


def _jump(warp: Warp, strand: Strand, step: Step, target: int) -> None:
    """Through a jump table or a function pointer, or back to a caller that was entered before the capture."""
    if step.block.end == "switch":
        displacement = x.value_of(step.effect.operands[-1]) or 0
        offset = step.instruction.offset + INSTRUCTION_SIZE + displacement + target & MASK32
        _enter(warp, strand, next((at for at in step.block.taken if at.instructions[0].offset == offset), None), step)
        return
    launch = warp.origin.launch
    if "REL" in step.instruction.modifiers:
        base = launch.library.find(step.instruction.operands[-1][2:-1])
        target += (base[0].address or 0) if base else 0
    try:
        launch.library.load([target])
        kernel, sites = launch.sites_at(target)
    except HangscopeError:
        kernel, sites = None, []
    if not kernel or len(sites) != 1 or len(strand.callers) > _DEEPEST_CALL:
        strand.gap = "it goes to code that was not analysed"
        return
    if step.block.end == "call" and step.block.following:
        strand.callers = (*strand.callers, (strand.plan, step.block.following.start))
    strand.plan = plan_of(kernel)
    warp.enter(strand, kernel.flow.block_of[sites[0]], step)
    strand.site = sites[0]
