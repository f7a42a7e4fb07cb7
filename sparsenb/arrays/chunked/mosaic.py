"""Neighbouring chunks, from which a task copies only the windows that it turns out to need."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from dask.array.core import concatenate3, reshapelist

from sparsenb.geometry.tiling import Window
from sparsenb.support.array_types import Array

Edges = Sequence[int]  # along one axis: where each chunk starts, and where the last one stops


def overlaps(edges: Edges, span: slice) -> dict[int, slice]:
    """What each chunk holds of a span, by the chunk's number and from its own start. There is always one."""
    first = min(bisect_right(edges, span.start), len(edges) - 1) - 1
    numbers = range(first, max(bisect_left(edges, span.stop), first + 1))
    return {
        at: slice(max(span.start - edges[at], 0), min(span.stop, edges[at + 1]) - edges[at]) for at in numbers
    }


class Mosaic:
    """`edges` are in the image's coordinates, and `chunks` in C order."""

    def __init__(self, edges: Sequence[Edges], *chunks: Array) -> None:
        self._edges = edges
        indices = itertools.product(*(range(len(along) - 1) for along in edges))
        self._chunks = dict(zip(indices, chunks, strict=True))

    def read(self, window: Window) -> Array:
        """A view, if the window lies in one chunk."""
        axes = list(map(overlaps, self._edges, window))
        parts = zip(itertools.product(*axes), itertools.product(*map(dict.values, axes)), strict=True)
        views = [self._chunks[index][part] for index, part in parts]
        return views[0] if len(views) == 1 else concatenate3(reshapelist(tuple(map(len, axes)), views))
