"""What a back end needs to run one stage of the cascade.

Patch i along an axis covers the pixels from 4i - 4 - shift, mirrored at the ends, and a side of n pixels has
ceil(n / 4) + 2 patches. Arrays of planes are rings: plane z lives at z % len(array).
"""

from typing import NamedTuple

from sparsenb.support.array_types import Floats


class StageWeights(NamedTuple):
    """A stage's weights for one noise spectrum. A stage for planes has 2 kinds of feature; for stacks, 4."""

    analysis: Floats  # (pixel, atom), divided by the atom's sigma
    synthesis: Floats  # (atom, pixel), times sigma; pixels in the order of the patch's four 4×4 quarters
    mix: Floats  # (kinds * 64, hidden)
    bias: Floats  # (hidden,)
    carry: Floats  # (hidden,)
    context: Floats  # (9, hidden)
    context_bias: Floats  # (hidden,)
    heads: Floats  # (hidden, kinds * 32)
    head_bias: Floats  # (kinds * 32,)
    direct: Floats  # (kinds, 64)
    blends: Floats  # (3, 64)
    blend: Floats  # (64,)
    taps: Floats  # weights of the planes 1, 2, ... away; empty for planes
    trust: Floats  # (1,): the share of the neighbours' noise estimate that is taken from them


class Span(NamedTuple):
    """A stage's work along one axis of the plane. Stops are exclusive."""

    start: int  # pixels to write
    stop: int
    first: int  # patches to synthesise; their neighbours are analysed too
    last: int
    shift: int
