"""Where a plan looks at an image. The windows follow from its shape alone."""

import itertools
import math

import numpy as np

from sparsenb.geometry.axes import Layout
from sparsenb.geometry.tiling import Window

_SIDE = 96
_PIXELS = 36 * _SIDE**2  # per channel; four times as many in a huge image, whose run hides their cost
_HUGE = 2**28
_ALL_CHANNELS_PIXELS = 2**23
_WORTH_READING_WHOLE = 1.25  # times the budget
_MOST_WINDOWS = 256
_GOLDEN = (5**0.5 - 1) / 2


def sample_windows(layout: Layout) -> list[Window]:
    """Windows of one shape, spread over the image. Each has all channels and bands of a plane, and in a stack
    also of the next plane.
    """
    *others, channels, bands, planes, height, width = layout.canonical_shape
    depth = 1 + layout.stacked
    images = (*others, planes - depth + 1)
    size = math.prod(images) * height * width
    budget = min(_PIXELS * (4 if size >= _HUGE else 1), _ALL_CHANNELS_PIXELS // (channels * bands * depth))
    budget, tall, wide = max(budget, 2 * _SIDE**2), height, width
    if size <= _WORTH_READING_WHOLE * budget:
        budget = size
    else:  # a thin image gets long windows
        tall, wide = min(height, _SIDE**2 // min(width, _SIDE)), min(width, _SIDE**2 // min(height, _SIDE))
    most = min(budget // (tall * wide), _MOST_WINDOWS)
    corners = _lattice(height, width, tall, wide, most)
    count = min(most // len(corners), math.prod(images)) * len(corners)
    windows = []
    for index in range(count):
        image = np.unravel_index((2 * index + 1) * math.prod(images) // (2 * count), images)
        *outer, plane = (slice(int(at), int(at) + 1) for at in image)
        top, left = corners[index % len(corners)]
        box = slice(plane.start, plane.start + depth), slice(top, top + tall), slice(left, left + wide)
        windows.append(layout.from_canonical((*outer, slice(0, channels), slice(0, bands), *box)))
    return windows


def _lattice(height: int, width: int, tall: int, wide: int, most: int) -> list[tuple[int, int]]:
    """Up to `most` corners from edge to edge, shuffled so that they do not follow a stack's planes."""
    rows, columns = height // tall, width // wide
    down = min(rows, most, max(round((most * rows / columns) ** 0.5), -(-most // columns)))
    tops = np.linspace(0, height - tall, down).astype(int).tolist()
    lefts = np.linspace(0, width - wide, min(columns, most // down)).astype(int).tolist()
    corners = list(itertools.product(tops, lefts))
    return [corners[index] for index in np.argsort(np.arange(len(corners)) * _GOLDEN % 1)]
