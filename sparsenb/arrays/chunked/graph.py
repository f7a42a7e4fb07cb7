"""Tasks that read windows of Dask arrays.

Dask's own slicing, overlap and rechunking take several tasks and a copy for every chunk that they touch.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
from dask.array.chunk import getitem
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from dask.utils import cached_cumsum

from sparsenb.arrays.chunked.mosaic import Edges, Mosaic, overlaps
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window
from sparsenb.support.array_types import Array

Chunks = tuple[tuple[int, ...], ...]  # the sizes along each axis
Index = tuple[int, ...]  # of a chunk

_SMALL_BYTES = 2**27  # one of Dask's default chunks
_MOST_HANDED_OVER = 3  # times the window that a task may read
_MOST_PARTS_PER_CHUNK, _FEW_TASKS = 4, 5000


def is_small(array: da.Array) -> bool:
    """Whether all of it may wait in memory, and travel to any worker."""
    return array.nbytes <= _SMALL_BYTES


def edges_of(sizes: tuple[int, ...]) -> Edges:
    return cached_cumsum(sizes, initial_zero=True)


def windows_of(chunks: Chunks) -> dict[Index, Window]:
    spans = [list(itertools.starmap(slice, itertools.pairwise(edges_of(sizes)))) for sizes in chunks]
    indices = itertools.product(*(range(len(sizes)) for sizes in chunks))
    return dict(zip(indices, itertools.product(*spans), strict=True))


class Layer:
    """Collects tasks that read one array. `cut` takes a part of a chunk; by default a small one is copied."""

    def __init__(self, name: str, source: da.Array, cut: Callable[[Array, Window], Array] = getitem) -> None:
        self._name, self._source, self._cut = name, source, cut
        self._edges = list(map(edges_of, source.chunks))
        self._tasks: dict[Key, Task] = {}

    def add(self, key: Key, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        self._tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def mosaic(self, window: Window) -> Task:
        """An argument that becomes a `Mosaic` with this window in it.

        It has whole chunks, unless most of what would wait for the task and travel to it is of no use.
        """
        axes = list(map(overlaps, self._edges, window))
        edges = [along[min(parts) : max(parts) + 2] for along, parts in zip(self._edges, axes, strict=True)]
        chunks = [TaskRef(key) for key in itertools.product([self._source.name], *axes)]
        held = math.prod(along[-1] - along[0] for along in edges)
        if held > _MOST_HANDED_OVER * math.prod(tiling.shape_of(window)) and not is_small(self._source):
            chunks = list(map(self._part, chunks, itertools.product(*map(dict.values, axes))))
            edges = [(span.start, *along[1:-1], span.stop) for span, along in zip(window, edges, strict=True)]
        return Task(None, Mosaic, edges, *chunks)

    def _part(self, chunk: TaskRef, part: Window) -> TaskRef:
        return self.add((f"cut-{self._name}", len(self._tasks)), self._cut, chunk, part)

    def pixels(self, window: Window) -> Task:
        """An argument that becomes the window's pixels."""
        return Task(None, Mosaic.read, self.mosaic(window), window)

    def as_delayed(self, needs: Sequence[Delayed]) -> Delayed:
        """The task that has the layer's name."""
        return Delayed(self._name, self._graph(needs))

    def as_array(self, chunks: Chunks, meta: Array, needs: Sequence[Delayed] = ()) -> da.Array:
        """The tasks that have the layer's name and an index."""
        return da.Array(self._graph(needs), self._name, chunks, meta=meta)

    def _graph(self, needs: Sequence[Delayed]) -> HighLevelGraph:
        collections: list[Any] = [self._source, *needs]
        return HighLevelGraph.from_collections(self._name, self._tasks, collections)


def cross_often(old: Chunks, new: Chunks) -> bool:
    """Whether a task for each part that they share would swamp a scheduler, as from planes to deep tiles.

    Dask's own rechunking then goes in stages, with more copies and far fewer tasks.
    """
    parts = math.prod(
        len({*edges_of(one), *edges_of(other)}) - 1 for one, other in zip(old, new, strict=True)
    )
    chunks = math.prod(map(len, old)) + math.prod(map(len, new))
    return parts > max(_MOST_PARTS_PER_CHUNK * chunks, _FEW_TASKS)


def rechunked(array: da.Array, chunks: Chunks, name: str) -> da.Array:
    """One task for each new chunk, which is a view if it lies in one of the old."""
    if chunks == array.chunks:
        return array
    if cross_often(array.chunks, chunks):
        return array.rechunk(chunks)
    layer = Layer(name, array, cut=operator.getitem)
    sources = [
        [overlaps(edges_of(old), slice(*ends)) for ends in itertools.pairwise(edges_of(new))]
        for old, new in zip(array.chunks, chunks, strict=True)
    ]
    for (index, window), axes in zip(windows_of(chunks).items(), itertools.product(*sources), strict=True):
        if max(map(len, axes)) > 1:
            layer.add((name, *index), Mosaic.read, layer.mosaic(window), window)
        else:
            source, part = zip(*itertools.chain(*map(dict.items, axes)), strict=True)
            layer.add((name, *index), operator.getitem, TaskRef((array.name, *source)), part)
    return layer.as_array(chunks, array._meta)
