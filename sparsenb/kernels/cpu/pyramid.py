"""Halves and doubles planes, between the cascade's levels."""

import numpy as np

from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Floats


def halve(image: Floats) -> Floats:
    """The mean of each 2×2 square. An odd side repeats its last pixel."""
    planes, height, width = image.shape
    half = np.empty((planes, (height + 1) // 2, (width + 1) // 2), np.float32)
    _halve(image, half)
    return half


@kernel
def _halve(image: Floats, half: Floats) -> None:
    planes, height, width = image.shape
    for plane in range(planes):
        for y in range(half.shape[1]):
            upper, lower, out = image[plane, 2 * y], image[plane, min(2 * y + 1, height - 1)], half[plane, y]
            for x in range(width // 2):
                out[x] = ((upper[2 * x] + lower[2 * x]) + (upper[2 * x + 1] + lower[2 * x + 1])) * np.float32(
                    0.25
                )
            if width % 2:
                out[-1] = (upper[-1] + lower[-1]) * np.float32(0.5)


def double(coarse: Floats, fine: Floats, planes: range, rows: range, columns: range) -> None:
    """Interpolate `coarse` bilinearly into part of `fine`."""
    line = np.empty(coarse.shape[2] + 2, np.float32)
    _double(coarse, fine, planes.start, planes.stop, rows.start, rows.stop, columns.start, columns.stop, line)


@kernel
def _double(
    coarse: Floats,
    fine: Floats,
    first: int,
    last: int,
    top: int,
    bottom: int,
    left: int,
    right: int,
    line: Floats,
) -> None:
    _, height, width = coarse.shape
    far = np.float32(0.25)
    start, stop = max(left // 2 - 1, 0), min(right // 2 + 2, width)
    for plane in range(first, last):
        source = coarse[plane % len(coarse)]
        for y in range(top, bottom):
            own, other = (
                source[y // 2, start:],
                source[min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1), start:],
            )
            mixed = line[start + 1 :]
            for x in range(stop - start):
                mixed[x] = own[x] + far * (other[x] - own[x])
            line[0], line[-1] = line[1], line[-2]
            out, mixed = fine[plane % len(fine), y, left // 2 * 2 :], line[left // 2 :]
            pairs = min((right + 1) // 2 - left // 2, len(out) // 2)
            for x in range(pairs):
                out[2 * x] = mixed[x + 1] + far * (mixed[x] - mixed[x + 1])
                out[2 * x + 1] = mixed[x + 1] + far * (mixed[x + 2] - mixed[x + 1])
            if 2 * pairs < len(out):
                out[2 * pairs] = mixed[pairs + 1] + far * (mixed[pairs] - mixed[pairs + 1])
