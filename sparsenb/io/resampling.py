"""Smaller copies of an image, by any factor along any axis."""

import math

import numpy as np

from sparsenb.geometry.tiling import Window
from sparsenb.io.dither import Dither
from sparsenb.io.model import Image
from sparsenb.io.pixels import BLOCK_BYTES, Array, Pixels, gridded
from sparsenb.support.array_types import Integers, Shape


def _edges(size: int, smaller: int) -> Integers:
    """Where each smaller pixel starts, and the last one ends. Programs round sizes either up or down."""
    ratio = size / smaller
    factors = [f for f in (round(ratio), math.ceil(ratio), math.floor(ratio)) if f]
    factor = next((f for f in factors if smaller in (size // f, -(-size // f))), ratio)
    return np.minimum(np.arange(smaller + 1) * factor, size).astype(np.intp)


def reduced(image: Image, shape: Shape) -> Pixels:
    """The mean of the valid pixels that each new one covers, or the first where values must not be mixed."""
    edges = list(map(_edges, image.shape, shape))
    shrinkage = math.ceil(math.prod(image.shape) / math.prod(shape))
    ones = (1,) * len(shape)
    cell = Pixels(shape, np.dtype(float), ones, image.pixels.read).block_shape(BLOCK_BYTES // shrinkage)

    dither = Dither.of(image, level=1)

    def read_cell(index: Shape, window: Window) -> Array:
        place = tuple(
            slice(at * side + part.start, at * side + part.stop)
            for at, side, part in zip(index, cell, window, strict=True)
        )
        bounds = [along[part.start : part.stop + 1] for along, part in zip(edges, place, strict=True)]
        values = image.pixels.read(tuple(slice(b[0], max(b[-1], b[-2] + 1)) for b in bounds))
        starts = [b[:-1] - b[0] for b in bounds]
        first = values[np.ix_(*starts)]
        if image.has_classes:
            return first
        valid = np.isfinite(values) & (values != (np.nan if image.nodata is None else image.nodata))
        sums, counts = np.where(valid, values, 0).astype(float), valid.astype(np.int32)
        for axis, along in enumerate(starts):
            sums, counts = np.add.reduceat(sums, along, axis), np.add.reduceat(counts, along, axis)
        means = np.where(counts, sums / np.maximum(counts, 1), first)
        return means if image.dtype.kind == "f" else dither.rounded(means, place)

    return gridded(shape, image.dtype, cell, read_cell, ones)
