"""Writes a simulated machine as a GPU core, in the layout of cudacoredump.h."""

import struct

from stage.elf_writer import CUDA_SECTIONS, ElfWriter
from stage.simulator.constant_bank import parameters_offset
from stage.simulator.instruction import SIZE
from stage.simulator.memory import LOCAL_WINDOW, SHARED_WINDOW, STACK_BOTTOM
from stage.simulator.registers import ALL_LANES, lanes_of

SECTION_TYPES = {
    "global": 2,
    "local": 3,
    "shared": 4,
    "regs": 5,
    "elfimg": 6,
    "relfimg": 7,
    "bt": 8,
    "devtbl": 9,
    "ctxtbl": 10,
    "smtbl": 11,
    "gridtbl": 12,
    "ctatbl": 13,
    "wptbl": 14,
    "lntbl": 15,
    "modtbl": 16,
    "pred": 17,
    "param": 18,
    "uregs": 19,
    "upred": 20,
    "cbankstbl": 21,
    "meta": 22,
}
# Rows only ever grow at the end, so an older driver's row is the start of a newer one's.
FIXED_ROWS = {"ctxtbl": 40, "modtbl": 8, "cbankstbl": 16, "bt": 24, "meta": 32}
OLD_ROWS = FIXED_ROWS | {"devtbl": 80, "gridtbl": 120, "smtbl": 8, "ctatbl": 40, "wptbl": 40, "lntbl": 48}
NEW_ROWS = FIXED_ROWS | {"devtbl": 88, "gridtbl": 136, "smtbl": 48, "ctatbl": 56, "wptbl": 64, "lntbl": 56}
BANKS, CONTEXT, MODULE, FUNCTION, FIRST_GRID, HOST_THREAD = 0x7F9C62000000, 0x5555A000, 0x5555B000, 0x5555C000, 7, 4242
READY, BLOCKED_ALL, BLOCKED_COLLECTIVE, BLOCKED_ON_B0 = 1, 7, 8, 9
SKIPPED_ALL_MEMORY = 0x2F


def lane_state(instruction):
    if instruction.opcode == "BSYNC":
        return BLOCKED_ON_B0 + instruction.operands[0].number
    if instruction.opcode == "WARPSYNC":
        return BLOCKED_COLLECTIVE if instruction.has("COLLECTIVE") else BLOCKED_ALL
    return READY


class CoreWriter:
    def __init__(self, machine, has_memory):
        self.machine, self.gpu, self.has_memory = machine, machine.gpu, has_memory
        self.elf = ElfWriter()
        self.row_sizes = NEW_ROWS if self.gpu.driver >= 580 else OLD_ROWS

    def section(self, kind, tag, data, parent=(0, 0), **options):
        return self.elf.add(f".cudbg.{kind}{tag}", CUDA_SECTIONS + SECTION_TYPES[kind], data, parent, **options)

    def table(self, kind, tag, rows, parent=(0, 0)):
        size = self.row_sizes[kind]
        return self.section(kind, tag, b"".join(row[:size].ljust(size, b"\0") for row in rows), parent, row_size=size)

    def words(self, kind, tag, values, parent):
        self.section(kind, tag, values.astype("<u4").tobytes(), parent, row_size=4)

    def memory(self, kind, tag, data, parent=(0, 0), address=0):
        if self.has_memory and data:
            self.section(kind, tag, data, parent, address=address)

    def write(self):
        gpu, name = self.gpu, self.elf.strings.add
        for address, data in self.machine.memory.allocations.items():
            self.memory("global", f".{address:x}", data, address=address)
        devices = range(len(self.machine.modules))
        names = name(gpu.name), name(gpu.chip), name(f"sm_{gpu.sm}")
        shape = gpu.sms, gpu.warps_per_sm, 32, 255, 8, *divmod(gpu.sm, 10), SIZE, 0, 63, 8, 16
        table = self.table("devtbl", "", [struct.pack("<3Q15I", *names, id_, 1 + id_, 0, *shape) for id_ in devices])
        for device in devices:
            self.write_context(device, (table, device))
            self.write_grids(device, (table, device))
            self.write_sms(device, (table, device))
        if gpu.driver >= 565:
            flags = 0 if self.has_memory else SKIPPED_ALL_MEMORY
            self.table("meta", "", [struct.pack("<Q6I", name("staged"), gpu.driver, 0, 13, 0, flags, 1793881102)])
        return self.elf.finish()

    def write_context(self, device, parent):
        row = struct.pack("<4Q2I", CONTEXT + 0x100 * device, SHARED_WINDOW, LOCAL_WINDOW, 0, device, HOST_THREAD)
        contexts, tag = self.table("ctxtbl", f".dev{device}", [row], parent), f".dev{device}.ctx0"
        modules = self.table("modtbl", tag, [struct.pack("<Q", MODULE + 0x100 * device)], (contexts, 0))
        self.section("relfimg", tag, self.machine.modules[device].image, (modules, 0))
        self.memory("elfimg", tag, self.machine.modules[device].cubin, (modules, 0))

    def write_grids(self, device, parent):
        grids = [grid for grid in self.machine.grids if grid.launch.device == device and not grid.is_finished]
        table = self.table("gridtbl", f".dev{device}", map(self.grid_row, grids), parent)
        for row, grid in enumerate(grids):
            tag, banks = f".dev{device}.grid{row}", []
            self.memory("param", tag, grid.launch.parameters, (table, row))
            for number, data in sorted(grid.banks.items()):
                address = BANKS + 0x100000 * grid.number + 0x10000 * number
                self.memory("global", f".{address:x}", data, address=address)
                banks.append(struct.pack("<QII", address, len(data), number))
            if self.gpu.driver >= 550:
                self.table("cbankstbl", tag, banks, (table, row))

    def grid_row(self, grid):
        context, module = (handle + 0x100 * grid.launch.device for handle in (CONTEXT, MODULE))
        handles = FIRST_GRID + grid.number, context, FUNCTION + 0x100 * grid.number, grid.entry, module, 0
        shape = *grid.size, *grid.block, 0, HOST_THREAD, *self.cluster_size(grid)
        return struct.pack("<7Q15I", *handles, parameters_offset(self.gpu.sm), 2, 0, 2, grid.registers, *shape)

    @staticmethod
    def cluster_size(grid):
        return (grid.launch.cluster, 1, 1) if grid.launch.cluster > 1 else (0, 0, 0)

    def write_sms(self, device, parent):
        residents = [[] for _ in range(self.gpu.sms)]
        for cta in self.machine.ctas:
            if cta.grid.launch.device == device:
                residents[cta.sm].append(cta)
        table = self.table("smtbl", f".dev{device}", [self.sm_row(*pair) for pair in enumerate(residents)], parent)
        for sm, ctas in enumerate(residents):
            tag, first_slot = f".dev{device}.sm{sm}", 0
            cta_table = self.table("ctatbl", tag, map(self.cta_row, ctas), (table, sm))
            for row, cta in enumerate(ctas):
                self.write_cta(cta, first_slot, f"{tag}.cta{row}", (cta_table, row))
                first_slot += len(cta.warps)

    @staticmethod
    def sm_row(sm, ctas):
        faults = [(warp.exception, 1, warp.error_pc) for cta in ctas for warp in cta.warps if warp.exception]
        return struct.pack("<I4x2IQ", sm, *(faults[0] if faults else (0, 0, 0)))

    def cta_row(self, cta):
        size = self.cluster_size(cta.grid)
        cluster = (cta.index[0] // size[0], *cta.index[1:]) if size[0] else (0, 0, 0)
        return struct.pack("<Q3I4x3I4x3I", FIRST_GRID + cta.grid.number, *cta.index, *cluster, *size)

    def write_cta(self, cta, first_slot, tag, parent):
        self.memory("shared", tag, cta.shared, parent)
        warps = [warp for warp in cta.warps if warp.alive]
        table = self.table("wptbl", tag, [self.warp_row(warp, first_slot + warp.number) for warp in warps], parent)
        for row, warp in enumerate(warps):
            self.write_warp(warp, f"{tag}.wp{row}", (table, row))

    @staticmethod
    def warp_row(warp, slot):
        active = next(reversed((warp.ready or warp.blocked).values()))
        masks = slot, warp.alive, active, 0, warp.error_pc is not None
        sizes = warp.cta.grid.registers, len(warp.cta.shared)
        return struct.pack("<Q5I4xI4xI8x3I", warp.error_pc or 0, *masks, *sizes, active, warp.alive ^ ALL_LANES, 0)

    def write_warp(self, warp, tag, parent):
        files = warp.registers.files
        self.words("uregs", tag, files["UR"][:63, 0], parent)
        self.words("upred", tag, files["UP"][:, 0], parent)
        lanes = lanes_of(warp.alive)
        table = self.table("lntbl", tag, [self.lane_row(warp, lane) for lane in lanes], parent)
        for row, lane in enumerate(lanes):
            lane_tag, owner = f"{tag}.ln{row}", (table, row)
            self.words("regs", lane_tag, files["R"][:, lane], owner)
            self.words("pred", lane_tag, files["P"][:, lane], owner)
            if lane in warp.stacks:
                pointer = int(files["R"][1, lane])
                self.memory("local", lane_tag, warp.stacks[lane][pointer - STACK_BOTTOM :], owner, address=pointer)
            if returns := warp.returns.get(lane):
                frames = [
                    struct.pack("<2QI", warp.module.offset(pc), pc, level) for level, pc in enumerate(returns[::-1])
                ]
                self.table("bt", lane_tag, frames, owner)

    def lane_row(self, warp, lane):
        pc = next(pc for pc, lanes in [*warp.ready.items(), *warp.blocked.items()] if lanes >> lane & 1)
        state = READY
        if warp.blocked.get(pc, 0) >> lane & 1:
            instruction = warp.module.instruction_at(pc)
            state = lane_state(instruction)
            pc += SIZE * (instruction.opcode == "BAR" and self.gpu.reports_pc_past_barrier)
        thread = (int(axis[lane]) for axis in warp.thread_index)
        exception = (warp.exception or 0) * (warp.active >> lane & 1)
        depth = len(warp.returns.get(lane, ()))
        return struct.pack("<2Q9I", pc, warp.module.offset(pc), lane, *thread, exception, depth, 0, 0, state)
