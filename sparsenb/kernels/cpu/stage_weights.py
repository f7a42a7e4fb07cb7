"""A stage's weights as the CPU multiplies them, and the ranges of what they are multiplied by."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cascade_stage import StageWeights
from sparsenb.kernels.cpu.fixed_point import LARGEST_OPERAND, Matrix, scaled
from sparsenb.kernels.cpu.simd import aligned_copy
from sparsenb.support.array_types import Floats

# The operand of a patch's largest pixel, and of a feature of 1. Fewer bits here leave more for the weights.
PER_PEAK, PER_FEATURE = 2**13, 2**12
# The operands of 1. Hidden values are held at 256 and steps at 32 sigmas, over twice what images give.
PER_HIDDEN, PER_STEP = 2**7, 2**10


class PackedWeights(NamedTuple):
    """As `StageWeights`, for hidden values that are `PER_HIDDEN` times as large."""

    analysis: Matrix
    synthesis: Matrix
    mix: Matrix
    heads: Matrix
    bias: Floats
    carry: Floats
    context: Floats
    context_bias: Floats
    head_bias: Floats
    direct: Floats
    blends: Floats
    blend: Floats


def packed(w: StageWeights, dtype: type[np.number]) -> PackedWeights:
    """For `run_stage`, with hidden values of this dtype."""
    return PackedWeights(
        analysis=scaled(w.analysis, PER_PEAK, PER_PEAK, dtype),
        synthesis=scaled(w.synthesis, PER_STEP, LARGEST_OPERAND, dtype, one_unit=True),
        mix=scaled(w.mix * PER_HIDDEN, PER_FEATURE, PER_FEATURE, dtype),
        heads=scaled(w.heads, PER_HIDDEN, LARGEST_OPERAND, dtype),
        bias=aligned_copy(w.bias * PER_HIDDEN),
        carry=w.carry,
        context=w.context,
        context_bias=aligned_copy(w.context_bias * PER_HIDDEN),
        head_bias=w.head_bias,
        direct=w.direct,
        blends=w.blends,
        blend=w.blend,
    )
