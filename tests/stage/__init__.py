"""Stages GPU cores of hung and healthy kernels, with the right answer for each. See README.md."""

from stage.answers import mismatch
from stage.build import answer, core, cubin, simulate, variants
from stage.cases import CASES
from stage.simulator.single import run_instruction

__all__ = ["CASES", "answer", "core", "cubin", "mismatch", "run_instruction", "simulate", "variants"]
