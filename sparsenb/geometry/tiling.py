"""Windows and tiles. Nothing here knows about denoising."""

import itertools
import math
from collections.abc import Iterator, Sequence

Window = tuple[slice, ...]


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, side) for side in shape)


def shape_of(window: Window) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in window)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def grow(window: Window, halo: Sequence[int], alignment: Sequence[int], shape: Sequence[int]) -> Window:
    """Move the edges outwards to multiples of `alignment`, add `halo`, and cut at the image's edges."""
    return tuple(
        slice(max(part.start // step * step - reach, 0), min(round_up(part.stop, step) + reach, side))
        for part, reach, step, side in zip(window, halo, alignment, shape, strict=True)
    )


def with_halo(side: int, halo: int, size: int) -> int:
    """The most that any tile of this side covers of an axis. Of two tiles, each has one neighbour."""
    return min(side + halo * (1 if 2 * side >= size else 2), size)


def shared(first: Window, second: Window) -> Window:
    """Where they do not overlap, it stops before it starts."""
    return tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)
    )


def within(inner: Window, outer: Window) -> Window:
    """`inner`, counted from the corner of `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def tile_count(shape: Sequence[int], tile_shape: Sequence[int]) -> int:
    return math.prod(-(-size // side) for size, side in zip(shape, tile_shape, strict=True))


def tiles(shape: Sequence[int], tile_shape: Sequence[int]) -> Iterator[Window]:
    """The tiles that cover `shape`, in C order."""
    return split(whole(shape), tile_shape, [1] * len(shape))


def split(window: Window, tile_shape: Sequence[int], alignment: Sequence[int]) -> Iterator[Window]:
    """Tiles that cover `window`, in C order, cut at multiples of `alignment` that divide `tile_shape`."""

    def spans(part: slice, side: int, step: int) -> list[slice]:
        if side >= part.stop - part.start:
            return [part]
        edges = [part.start, *range(part.start // step * step + side, part.stop, side), part.stop]
        return [slice(start, stop) for start, stop in itertools.pairwise(edges) if stop > start]

    return itertools.product(*map(spans, window, tile_shape, alignment))


def divisions(shape: Sequence[int], halo: Sequence[float], steps: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Ever smaller tiles that divide `shape` evenly, in multiples of `steps`, from the whole to one step.

    Each cut goes to the axis whose halo would be the smallest share of its tile.
    """
    tile, counts = list(shape), [1] * len(shape)
    yield tuple(tile)
    while cuttable := [axis for axis, side in enumerate(tile) if side > steps[axis]]:
        axis = min(cuttable, key=lambda axis: halo[axis] / tile[axis])
        counts[axis] += 1 + counts[axis] // 8
        side = round_up(-(-shape[axis] // counts[axis]), steps[axis])
        if side < tile[axis]:
            tile[axis] = side
            yield tuple(tile)
