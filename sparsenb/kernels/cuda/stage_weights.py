"""A stage's weights, as the GPU's kernels read them."""

from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from sparsenb.kernels.cascade_stage import StageWeights
from sparsenb.kernels.cuda.copies import upload
from sparsenb.kernels.cuda.streams import current_stream
from sparsenb.kernels.formulas.cascade import COEFFICIENTS


class PackedWeights:
    """Each stream uploads them once. Unlike a `resident` table, they are not compared at each use."""

    def __init__(self, plain: StageWeights) -> None:
        self.plain = plain

    def uploaded(self) -> StageWeights:
        """With the matrices flat, in the order of their use."""
        return _uploaded(self, current_stream())


def packed(weights: StageWeights, dtype: type[np.number]) -> PackedWeights:
    """As on the CPU, for float32 alone."""
    return PackedWeights(weights)


@lru_cache(maxsize=512)
def _uploaded(weights: PackedWeights, stream: Hashable) -> StageWeights:
    w = weights.plain
    heads = w.heads.reshape(len(w.heads), -1, COEFFICIENTS).transpose(1, 0, 2).ravel()
    flat = {name: getattr(w, name).ravel() for name in ("analysis", "mix", "synthesis")}
    return StageWeights(*map(upload, w._replace(heads=heads, **flat)))
