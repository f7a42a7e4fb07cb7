"""Where a plan looks at an image. The windows follow from its shape alone."""

import math

import numpy as np

from sparsenb.axes import Layout
from sparsenb.tiling import Window

_SIDE = 96
_PIXELS = 36 * _SIDE**2  # per channel; four times as many in a huge image, whose run hides their cost
_HUGE = 2**28
_ALL_CHANNELS_PIXELS = 2**23
_MOST_WINDOWS = 256
_GOLDEN = (5**0.5 - 1) / 2


def sample_windows(layout: Layout) -> list[Window]:
    """Windows of one shape, each with all channels and bands of one plane, spread over the whole image."""
    *others, channels, bands, planes, height, width = layout.canonical_shape
    images = math.prod(others) * planes
    budget = _PIXELS * (4 if images * height * width >= _HUGE else 1)
    budget = max(min(budget, _ALL_CHANNELS_PIXELS // (channels * bands)), 2 * _SIDE**2)
    if images * height * width <= 1.25 * budget:
        tall, wide = height, width
    else:  # a thin image gets long windows
        tall, wide = (
            min(side, _SIDE**2 // min(other, _SIDE)) for side, other in ((height, width), (width, height))
        )
    rows, columns = height // tall, width // wide
    count = min(
        -(-int(1.25 * budget) // (tall * wide)) if rows * columns == 1 else budget // (tall * wide),
        _MOST_WINDOWS,
    )
    count = min(count, images * rows * columns)
    down = min(rows, count, max(round((count * rows / columns) ** 0.5), -(-count // columns), 1))
    across = min(columns, max(count // down, 1))
    tops, lefts = (
        np.linspace(0, height - tall, down).astype(int),
        np.linspace(0, width - wide, across).astype(int),
    )
    count = count // (down * across) * down * across
    # Images are taken evenly, in an order that does not follow the place in the plane.
    turns = np.argsort(np.argsort(np.arange(down * across) * _GOLDEN % 1)).tolist()
    windows = []
    for index in range(count):
        lap, place = divmod(index, down * across)
        image = (2 * (lap * down * across + turns[place]) + 1) * images // (2 * count)
        *outer, plane = (slice(int(at), int(at) + 1) for at in np.unravel_index(image, (*others, planes)))
        top, left = int(tops[place // across]), int(lefts[place % across])
        box = (slice(0, channels), slice(0, bands), plane, slice(top, top + tall), slice(left, left + wide))
        windows.append(layout.from_canonical((*outer, *box), slice(0, 1)))
    return windows
