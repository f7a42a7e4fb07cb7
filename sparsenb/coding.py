"""The Lasso, for many signals at once."""

from typing import Any

import numpy as np

from sparsenb.dictionaries.base import as_dictionary
from sparsenb.kernels.jit import kernel


@kernel
def _greedy(residuals: Any, gram: Any, codes: Any, low: float, high: float) -> None:
    for r, c in zip(residuals, codes):  # noqa: B905
        for _ in range(500):
            best, move = 0, 0.0
            for j in range(len(c)):
                z = r[j] + gram[j, j] * c[j]
                change = (z - min(max(z, low), high)) / gram[j, j] - c[j]
                if abs(change) > abs(move):
                    best, move = j, change
            if abs(move) <= 0.02 * high:
                break
            c[best] += move
            for j in range(len(c)):
                r[j] -= move * gram[best, j]


def sparse_encode(signals: Any, atoms: Any, *, penalty: float, nonnegative: bool = False, initial: Any = None) -> Any:
    """The codes c that minimise ½‖signal − c @ atoms‖² + penalty·‖c‖₁."""
    matrix = as_dictionary(atoms).atoms
    codes = np.zeros((len(signals), len(matrix))) if initial is None else np.array(initial, float)
    residuals = (signals - codes @ matrix) @ matrix.T
    _greedy(residuals, matrix @ matrix.T, codes, -np.inf if nonnegative else -float(penalty), float(penalty))
    return codes.astype(np.float32)
