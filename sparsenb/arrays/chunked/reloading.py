"""A copy of a Dask array's graph that runs later, so that chunks need not wait in memory until then."""

from collections.abc import Hashable
from typing import Any

import dask.array as da
import numpy as np
from dask.base import clone_key
from dask.blockwise import Blockwise
from dask.delayed import Delayed
from dask.graph_manipulation import bind, chunks
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, GraphNode, TaskRef

from sparsenb.arrays.chunked.graph import is_small


def loaded_after(array: da.Array, first: Delayed) -> da.Array:
    """The same values. They are loaded anew once `first` is done, unless keeping them costs little."""
    if is_small(array) or _is_in_memory(array):
        return array
    graph = array.dask
    if any("p2p" in name for name in graph.layers):  # a shuffle between workers can run only once
        return array
    layers = {
        name: layer if isinstance(layer, Blockwise) else _Tasks(layer) for name, layer in graph.layers.items()
    }
    rebuild, details = array.__dask_postpersist__()
    return bind(rebuild(HighLevelGraph(layers, graph.dependencies), *details), first, seed=first.key)


def _is_in_memory(array: da.Array) -> bool:
    """Whether it is persisted, or made from a NumPy array. A cluster's future is a `TaskRef`."""
    layer, *others = array.dask.layers.values()
    is_listed = isinstance(layer, MaterializedLayer) and not others
    return is_listed and all(isinstance(chunk, np.ndarray | DataNode | TaskRef) for chunk in layer.values())


class _Tasks(MaterializedLayer):
    """Dask's `clone` renames what tuples refer to, but misses it in task objects, such as a rechunk's."""

    def clone(self, keys: set, seed: Hashable, bind_to: Any = None) -> tuple[Layer, bool]:
        objects = {key: task for key, task in self.items() if isinstance(task, GraphNode)}
        others = MaterializedLayer({key: task for key, task in self.items() if key not in objects})
        cloned, is_bound = others.clone(keys, seed, bind_to)
        tasks = dict(cloned)
        for key, task in objects.items():
            renamed = {needed: clone_key(needed, seed) for needed in task.dependencies if needed in keys}
            key = clone_key(key, seed)
            tasks[key] = task.substitute(renamed, key=key)
            if bind_to is not None and not renamed:
                tasks[key], is_bound = (chunks.bind, tasks[key], bind_to), True
        return MaterializedLayer(tasks), is_bound
