"""Where a plan looks at an image. The windows follow from its shape alone."""

import itertools
import math
from functools import lru_cache

import numpy as np

from sparsenb.geometry.axes import Layout
from sparsenb.geometry.spread import spread_over
from sparsenb.geometry.tiling import Window, whole
from sparsenb.kernels.cells import CELL

_SIDE = 96
_PIXELS = 36 * _SIDE**2  # per channel; four times as many in a huge image, whose run hides their cost
_HUGE = 2**28
_ALL_CHANNELS_PIXELS = 2**23
_WORTH_READING_WHOLE = 1.25  # times the budget
_MOST_WINDOWS = 256
_FEWEST_FRAMES, _MOST_FRAMES = 8, 256  # that show a fixed pattern, and that it is measured on
_MOST_SENSOR_PIXELS = 2**25  # in all channels
_SMALLEST_SENSOR_PIXELS = 48**2
_MOST_COLOURS = 4  # more bands are a cube, whose frames are not one sensor's
_RUN_PIXELS, _ALL_RUNS_PIXELS = 2**23, 2**28
_FEWEST_RUNS, _MOST_RUNS = 8, 32
_GLIMPSES, _LONGEST_GLIMPSE = 4, 4
_GLIMPSED_SHARE = 1 / 48  # of a recording's pixels, in a plane of the glimpse
_GLIMPSED_SIDES, _GLIMPSE_PIXELS = (128, 1024), 2**21
_GOLDEN = (5**0.5 - 1) / 2


@lru_cache(maxsize=16)
def sample_windows(layout: Layout) -> tuple[Window, ...]:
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
    for index, image in enumerate(np.transpose(spread_over(images, count)).tolist()):
        *outer, plane = (slice(at, at + 1) for at in image)
        top, left = corners[index % len(corners)]
        box = slice(plane.start, plane.start + depth), slice(top, top + tall), slice(left, left + wide)
        windows.append(layout.from_canonical((*outer, slice(0, channels), slice(0, bands), *box)))
    return tuple(windows)


def _lattice(height: int, width: int, tall: int, wide: int, most: int) -> list[tuple[int, int]]:
    """Up to `most` corners from edge to edge, shuffled so that they do not follow a stack's planes."""
    rows, columns = height // tall, width // wide
    down = min(rows, most, max(round((most * rows / columns) ** 0.5), -(-most // columns)))
    tops = np.linspace(0, height - tall, down).astype(int).tolist()
    lefts = np.linspace(0, width - wide, min(columns, most // down)).astype(int).tolist()
    corners = list(itertools.product(tops, lefts))
    return [corners[index] for index in np.argsort(np.arange(len(corners)) * _GOLDEN % 1)]


def frame_runs(layout: Layout) -> list[Window]:
    """Runs of whole frames, spread over a recording; none, if it cannot show a fixed pattern."""
    *_, channels, bands, _, height, width = layout.canonical_shape
    pixels = channels * bands * height * width
    frames = math.prod(layout.shape) // pixels
    is_sensor = bands <= _MOST_COLOURS and height * width >= _SMALLEST_SENSOR_PIXELS
    if frames < _FEWEST_FRAMES or pixels > _MOST_SENSOR_PIXELS or not is_sensor:
        return []
    wanted = min(frames, _MOST_FRAMES, _ALL_RUNS_PIXELS // pixels)
    longest = max(min(wanted // _FEWEST_RUNS, _RUN_PIXELS // pixels), 1)
    return _runs(layout, wanted, longest, (slice(0, height), slice(0, width)))


def glimpse_windows(layout: Layout) -> list[Window]:
    """A few short runs of the middle of the frame, which cost little beside denoising the recording."""
    if not frame_runs(layout):
        return []
    *_, channels, bands, _, height, width = layout.canonical_shape
    frames = math.prod(layout.shape) // (channels * bands * height * width)
    least, most = (side**2 for side in _GLIMPSED_SIDES)
    most = min(most, _GLIMPSE_PIXELS // (channels * bands))
    area = max(min(_GLIMPSED_SHARE * frames * height * width, most), least)
    tall = min(height, max(math.isqrt(int(area)), int(area) // width))
    wide = min(width, int(area) // tall)
    tops = ((side - part) // 2 // CELL * CELL for side, part in ((height, tall), (width, wide)))
    box = tuple(slice(top, top + part) for top, part in zip(tops, (tall, wide), strict=True))
    length = max(min(_LONGEST_GLIMPSE, frames // 32, _GLIMPSE_PIXELS // (channels * bands * tall * wide)), 1)
    return _runs(layout, _GLIMPSES * length, length, box, _GLIMPSES)


def _runs(layout: Layout, frames: int, longest: int, box: Window, most: int = _MOST_RUNS) -> list[Window]:
    """About so many frames in all, in runs along the longest axis of frames. `box` is (Y, X)."""
    sizes = {axis: size for axis, size in enumerate(layout.shape) if layout.axes[axis] not in "YXCS"}
    along = max(sizes, key=sizes.__getitem__)
    length = min(longest, sizes[along])
    slots = [size // length if axis == along else size for axis, size in sizes.items()]
    count = min(frames // length, math.prod(slots), most)
    spans = dict(enumerate(whole(layout.shape))) | dict(zip(map(layout.axes.index, "YX"), box, strict=True))
    windows = []
    for place in np.transpose(spread_over(tuple(slots), count)).tolist():
        for axis, at in zip(sizes, place, strict=True):
            step = length if axis == along else 1
            spans[axis] = slice(at * step, (at + 1) * step)
        windows.append(tuple(spans.values()))
    return windows
