"""The Lasso for the rows of a matrix."""

from typing import Any

from sparsenb.kernels.cpu import active_set, proximal
from sparsenb.kernels.operands import COORDINATE, Frame, Solver

CODES_PER_CALL = 1 << 17  # they stay in the cache


def encode(
    signals: Any, frame: Frame, weights: Any, floor: Any, solver: Solver, codes: Any, steps: Any
) -> None:
    """Improve `codes` in place. `steps` gets the steps taken, or `max_steps + 1` if too few."""
    method = active_set if solver.kind == COORDINATE else proximal
    method.encode(signals, frame, weights, floor, solver, codes, steps)
