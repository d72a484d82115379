"""Hangs in the code that the compiler adds around tensor-memory allocation."""

from functools import partial

from stage.case import BATCH, Case, Launch, builds, pack
from stage.simulator.mbarrier import Mbarrier

case = partial(Case, source="tensor_memory.cu", builds=builds("100"), architecture_suffix="a")
# The pair's mbarrier is in reserved shared memory, and no code in the kernel initialises it. Its count is assumed.
PAIR_MBARRIER = {0x48: pack(Mbarrier(expected=1, owed_bytes=0, pending=1, phase=0).encode())}

CASES = [
    case(
        "guardrail-trap",
        "A warp sits in a tcgen05 guardrail trap, and the next kernel waits at ACQBULK",
        "fault",
        launches=[
            Launch("free_columns", 3, 64, pack(*BATCH, 0), shared=16),
            Launch("next_layer", (1, 2), 64, pack(*BATCH), is_dependent=True),
        ],
        lengths={1: 0},
        report="flashinfer-ai/flashinfer#4611",
    ),
    case(
        "pair-allocation-spins",
        "The compiler's cold mbarrier loop in tcgen05.alloc waits for a peer that skipped it",
        "mbarrier-stall",
        launches=Launch("allocate_as_pair", 2, 64, pack(*BATCH), cluster=2, initial_shared=PAIR_MBARRIER),
        lengths={0: 0},
        report="vllm-project/vllm#51035",
    ),
]
