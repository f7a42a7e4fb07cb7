"""The one pass over the data that each step of ICA needs."""

import numpy as np

from sparsenb.kernels.cpu.matmul import multiply, multiply_runs
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Doubles, Floats

_BLOCK = 96  # rows whose sources stay in the first-level cache


@kernel
def score_sums(white: Floats, weights: Floats, widths: Floats, products: Doubles, slopes: Doubles) -> None:
    """Add gᵀ·white to `products` and Σg' to `slopes`, for g = y / sqrt(widths² + y²), y = white @ weights.

    The first three arrays are C-contiguous float32, padded with columns to a multiple of `LANES`.
    """
    columns = white.shape[1]
    zero, one = np.intp(0), np.intp(1)
    squares = widths * widths
    scores = np.empty((_BLOCK, columns), np.float32)
    block_products = np.empty((columns, columns), np.float32)
    block_slopes = np.empty(columns, np.float32)
    for start in range(0, len(white), _BLOCK):
        block = white[start : start + _BLOCK]
        multiply(block, len(block), weights, scores)
        block_slopes[:] = 0
        for row in range(len(block)):
            for column in range(columns):
                source = scores[row, column]
                gain = np.float32(1) / np.sqrt(squares[column] + source * source)
                scores[row, column] = source * gain
                block_slopes[column] += squares[column] * gain * gain * gain
        # Runs of one value, a row apart, read the scores transposed.
        multiply_runs(scores, zero, one, columns, len(block), columns, block, block_products, zero)
        for row in range(columns):
            slopes[row] += block_slopes[row]
            for column in range(columns):
                products[row, column] += block_products[row, column]
