"""Stages GPU cores of hung and healthy kernels, with the right answer for each. See README.md."""

from stage.answers import mismatch
from stage.build import answer, core, cubin, simulate, variants
from stage.case import COLLECTIONS
from stage.cases import CASES
from stage.instants import instants
from stage.simulator.single import run_instruction

__all__ = [
    "CASES",
    "COLLECTIONS",
    "answer",
    "core",
    "cubin",
    "instants",
    "mismatch",
    "run_instruction",
    "simulate",
    "variants",
]
