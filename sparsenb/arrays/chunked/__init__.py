"""Dask arrays. Nothing here computes."""

from collections.abc import Sequence

import dask.array as da

from sparsenb.arrays.chunked.denoising import denoise_array
from sparsenb.arrays.chunked.planning import announced, plan_for
from sparsenb.arrays.in_memory import is_masked
from sparsenb.support.array_types import AnyArray

__all__ = ["announced", "denoise_array", "plan_for", "stacked"]


def stacked(arrays: Sequence[AnyArray]) -> da.Array:
    lazy = list(map(da.asanyarray, arrays))
    return da.stack(list(map(da.ma.masked_array, lazy)) if any(map(is_masked, lazy)) else lazy)
