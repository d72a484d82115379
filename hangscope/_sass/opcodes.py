"""What each opcode does besides computing a register. `semantics` has the arithmetic."""

from dataclasses import dataclass

from hangscope._sass.instruction import Instruction


@dataclass(frozen=True)
class Opcode:
    """An opcode's effects on memory, on control and on other threads."""

    memory: str | None = None  # load, store, atomic, copy, mbarrier, or none for one that only names an address
    space: str | None = None  # None for a copy whose modifiers say it
    arrives: bool = False  # on an mbarrier, later and from another unit
    control: str | None = None  # branch, switch, call, return, exit or trap
    sync: str | None = None  # the kind of wait at which it can block
    allocates: tuple[str, str] | None = None  # the modifier with which it asks for a resource, and that resource
    has_result: bool = True  # False where its first operand is read, not written


def _each(names: str, effects: Opcode) -> dict[str, Opcode]:
    return dict.fromkeys(names.split(), effects)


_SPACES = {"G": "global", "S": "shared", "L": "local", "": "generic"}
_KINDS = {"LD": "load", "ST": "store", "ATOM": "atomic", "RED": "atomic"}
OPCODES = {
    **{stem + suffix: Opcode(kind, space) for stem, kind in _KINDS.items() for suffix, space in _SPACES.items()},
    "LDGMC": Opcode("load", "global"),
    "STAS": Opcode("store", "shared", arrives=True),
    "REDAS": Opcode("atomic", "shared", arrives=True),
    "SYNCS": Opcode("mbarrier", "shared"),
    **_each("LDGSTS STSM", Opcode("copy", "shared")),
    **_each("UBLKCP UBLKRED", Opcode("copy", arrives=True)),
    **_each("UTMASTG UTMAREDG SUST SUATOM SURED", Opcode("copy", "global")),
    **_each("UTMALDG UTCBAR ARRIVES UGETNEXTWORKID", Opcode("none", arrives=True)),
    **_each("LDSM QSPC UTMAPF UBLKPF UTMACCTL CCTLL CCTLT", Opcode("none")),
    "CCTL": Opcode("none", has_result=False),
    **_each("BRA JMP", Opcode(control="branch", has_result=False)),
    **_each("BRX BRXU JMX JMXU", Opcode(control="switch", has_result=False)),
    "CALL": Opcode(control="call", has_result=False),
    "RET": Opcode(control="return", has_result=False),
    **_each("EXIT KILL", Opcode(control="exit", has_result=False)),
    "BPT": Opcode(control="trap", has_result=False),
    "BAR": Opcode(sync="barrier", has_result=False),
    **_each("WARPSYNC BSYNC", Opcode(sync="warp-sync", has_result=False)),
    **_each("UCGABAR_ARV UCGABAR_WAIT", Opcode(sync="cluster-barrier", has_result=False)),
    "ACQBULK": Opcode(sync="dependent-launch", has_result=False),
    "UTCATOMSWS": Opcode(allocates=("FIND_AND_SET", "tensor memory")),
    "USETMAXREG": Opcode(allocates=("TRY_ALLOC", "registers")),
    **_each("BREAK BSSY DEPBAR ENDCOLLECTIVE ERRBAR FENCE MEMBAR NANOSLEEP NANOTRAP", Opcode(has_result=False)),
    **_each("NOP PREEXIT R2B SETCTAID USETSHMSZ WARPGROUP YIELD", Opcode(has_result=False)),
}
COMPUTES = Opcode()
ARRIVE_LATER = frozenset({"ARRIVES", "UTCBAR"})  # the others that `arrive` only count bytes


def effects_of(instruction: Instruction) -> Opcode:
    return OPCODES.get(instruction.opcode, COMPUTES)


def only_arrives(instruction: Instruction) -> bool:
    """At a barrier, without waiting there."""
    return "ARV" in instruction.modifiers or instruction.opcode.endswith("_ARV")


def blocks_at(instruction: Instruction) -> str | None:
    """The kind of sync at which a thread can be held."""
    sync = effects_of(instruction).sync
    return sync if sync and not only_arrives(instruction) else None


def resource_asked_by(instruction: Instruction) -> str | None:
    allocates = effects_of(instruction).allocates
    return allocates[1] if allocates and allocates[0] in instruction.modifiers else None
