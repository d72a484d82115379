"""One warp: which of its lanes run, which are blocked, and where."""

from collections import defaultdict

import numpy as np

from stage.simulator.arithmetic import ARITHMETIC
from stage.simulator.control import CONTROL
from stage.simulator.instruction import SIZE
from stage.simulator.mbarrier import MBARRIER
from stage.simulator.memory import MEMORY, STACK_SIZE, Fault
from stage.simulator.registers import LANES, Registers, mask_of

WARP_INSTRUCTIONS = CONTROL | MEMORY | MBARRIER
# What the hardware reports for a trap: CUDBG_EXCEPTION_WARP_ILLEGAL_INSTRUCTION.
TRAP = 4


class Warp:
    def __init__(self, cta, number):
        grid = cta.grid
        self.cta, self.number, self.machine, self.module = cta, number, grid.machine, grid.module
        threads, (width, height, _) = LANES + np.uint64(32 * number), map(np.uint64, grid.block)
        self.thread_index = (threads % width, threads // width % height, threads // (width * height))
        self.alive = mask_of(threads < grid.threads)
        self.registers = Registers(grid.banks, grid.registers)
        self.stacks = defaultdict(lambda: bytearray(STACK_SIZE))
        self.returns = defaultdict(list)
        self.convergence = np.zeros((16, 32), np.uint64)
        self.ready = {grid.entry: self.alive}  # PC: lanes. The last entry runs next.
        self.blocked = {}  # PC: lanes
        self.conditions = {}  # PC: function of the lanes blocked there, true once they may go on
        self.pc, self.active, self.falling_through, self.yielding = grid.entry, self.alive, 0, False
        self.barrier_result = self.cluster_arrivals = 0
        self.exception = self.error_pc = None
        self.visited, self.reads = set(), {}

    def step(self):
        """Runs one instruction for one group of lanes. Returns False when no lane can run."""
        if self.blocked:
            self.wake()
        if not self.ready or self.exception:
            return False
        self.pc, self.active = self.ready.popitem()
        if self.pc not in self.visited:
            self.visited.add(self.pc)
            self.machine.progress += 1
        instruction = self.module.instruction_at(self.pc)
        executing = self.active & mask_of(self.registers.test(instruction.guard)) if instruction.guard else self.active
        self.registers.executing, self.falling_through, self.yielding = executing, self.active, False
        if executing:
            self.execute(instruction)
        self.make_ready(self.falling_through, self.pc + SIZE)
        # The compiler keeps uniform registers live in divergent code, so groups take turns only where it allows.
        if self.yielding and len(self.ready) > 1:
            pc, lanes = self.ready.popitem()
            self.ready = {pc: lanes, **self.ready}
        return True

    def execute(self, instruction):
        try:
            if instruction.opcode in ARITHMETIC:
                ARITHMETIC[instruction.opcode](self.registers, instruction)
            else:
                WARP_INSTRUCTIONS[instruction.opcode](self, instruction)
        except Fault as fault:
            self.exception, self.error_pc = fault.code, self.pc

    def make_ready(self, lanes, pc):
        if lanes:
            self.ready[pc] = self.ready.pop(pc, 0) | lanes

    def jump(self, lanes, pc):
        self.falling_through &= ~lanes
        self.make_ready(lanes, pc)

    def block(self, until):
        self.falling_through &= ~self.registers.executing
        self.blocked[self.pc] = self.blocked.get(self.pc, 0) | self.registers.executing
        self.conditions[self.pc] = until

    def wake(self):
        for pc, lanes in list(self.blocked.items()):
            if self.conditions[pc](lanes):
                self.make_ready(self.blocked.pop(pc), pc + SIZE)

    def retire(self, lanes):
        self.falling_through &= ~lanes
        self.alive &= ~lanes
        self.machine.progress += lanes != 0

    def trap(self):
        self.jump(self.registers.executing, self.pc)
        raise Fault(TRAP)

    def write(self, place, value):
        self.machine.progress += place.write(value) and place.space != "local"

    def note_read(self, place):
        if place.space != "local":
            self.reads[place.space, place.address] = place
