"""From one level of the cascade's pyramid to the next."""

import math

import numpy as np

from sparsenb.kernels.cuda.boxes import Cuboid, box_of, place_in, unravel
from sparsenb.kernels.cuda.runtime import arrays, cuda, device_function, kernel, launch_each
from sparsenb.support.array_types import Floats

_QUARTER = np.float32(0.25)


def halve(image: Floats) -> Floats:
    """As on the CPU."""
    planes, height, width = image.shape
    half = arrays.empty((planes, (height + 1) // 2, (width + 1) // 2), "float32")
    launch_each(_halve, half.size, image, half)
    return half


def double(coarse: Floats, fine: Floats, planes: range, rows: range, columns: range) -> None:
    """As on the CPU."""
    box = box_of(planes, rows, columns)
    launch_each(_double, math.prod(box[1]), coarse, box, fine)


@kernel
def _halve(count: int, image: Floats, half: Floats) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), half.shape)
        upper, lower = image[plane, 2 * y], image[plane, min(2 * y + 1, image.shape[1] - 1)]
        left, right = 2 * x, min(2 * x + 1, image.shape[2] - 1)
        half[plane, y, x] = ((upper[left] + lower[left]) + (upper[right] + lower[right])) * _QUARTER


@device_function
def _second_nearest(index: int, side: int) -> int:
    return min(max(index // 2 + 2 * (index % 2) - 1, 0), side - 1)


@kernel
def _double(count: int, coarse: Floats, box: Cuboid, fine: Floats) -> None:
    if cuda.grid(1) < count:
        plane, y, x = place_in(box, cuda.grid(1))
        source, other = coarse[plane % len(coarse)], _second_nearest(x, coarse.shape[2])
        near, far = source[y // 2], source[_second_nearest(y, coarse.shape[1])]
        own = near[x // 2] + _QUARTER * (far[x // 2] - near[x // 2])
        beside = near[other] + _QUARTER * (far[other] - near[other])
        fine[plane % len(fine), y, x] = own + _QUARTER * (beside - own)
