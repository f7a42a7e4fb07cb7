"""A reproducible sample of the patches of an image of any size."""

import math

import dask
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from sparsenb.dictionaries.base import PatchShape, checked_patch_shape
from sparsenb.errors import InputError
from sparsenb.geometry.axes import Layout, axes_from_dims, resolve_axes
from sparsenb.learn.rows import Samples, as_array, as_floats
from sparsenb.support.array_types import AnyArray, Doubles, Floats, Integers, Shape
from sparsenb.support.checks import check_number

_WINDOW = 128  # patch corners along each side
_WINDOWS_PER_ROUND = 64
_ROUNDS = 8  # more are read only while the windows so far were nearly empty
_DEFAULT_VALUES = 1 << 24
_MOST_PIXELS = 4096


def sample_patches(
    image: AnyArray,
    patch: PatchShape = 8,
    *,
    count: int | None = None,
    axes: str | None = None,
    nodata: float | None = None,
    keep_mean: bool = False,
    seed: int = 0,
) -> Floats:
    """Patches from all over an image, as rows in random order.

    A bounded number of windows is read, and any chunking gives the same rows. Patches that are constant, or
    that touch a missing pixel, are left out.

    Parameters
    ----------
    image
        A NumPy, Dask or xarray array. Its channels, bands and planes all contribute.
    patch
        A side, (Y, X), or (planes, Y, X) for a stack.
    count
        The most patches to return. By default 262,144 of 8×8, and fewer of a larger size.
    axes, nodata
        As in `denoise`.
    keep_mean
        Do not subtract each patch's mean.
    seed
        For the choice of windows and patches.

    Examples
    --------
    >>> sample_patches(np.random.default_rng(0).normal(size=(100, 100)), 8, count=500).shape
    (500, 64)
    """
    sides = checked_patch_shape(patch)
    array = _patch_axes_last(image, axes, sides)
    count = _DEFAULT_VALUES // max(math.prod(sides), 64) if count is None else count
    check_number("count", count, 1, 2**31, whole=True)
    rng = np.random.default_rng(seed)
    places = _window_places(array.shape, sides, rng)
    windows, corners = [], []
    for start in range(0, len(places), _WINDOWS_PER_ROUND):
        for window in dask.compute(*(array[place] for place in places[start : start + _WINDOWS_PER_ROUND])):
            windows.append(as_floats(window if nodata is None else np.ma.masked_equal(window, nodata)))
            corners.append(_usable_corners(windows[-1], sides))
        if sum(map(len, corners)) >= count / 2:
            break
    ends = np.cumsum([len(found) for found in corners])
    if not ends[-1]:
        raise InputError(
            "every patch that was sampled is constant or has a missing pixel: try a smaller patch"
        )

    chosen = np.sort(rng.choice(ends[-1], min(count, ends[-1]), replace=False))
    patches = np.empty((len(chosen), math.prod(sides)), np.float32)
    splits = np.searchsorted(chosen, ends[:-1])
    all_picks = np.split(chosen, splits)
    all_targets = np.split(rng.permutation(len(chosen)), splits)
    for window, found, end, picks, targets in zip(
        windows, corners, ends, all_picks, all_targets, strict=True
    ):
        picked = found[picks - end]  # counted back from this window's last corner
        rows = sliding_window_view(window, sides)[tuple(picked.T)].reshape(-1, patches.shape[1])
        patches[targets] = rows if keep_mean else rows - rows.mean(axis=1, keepdims=True)
    return patches


def _patch_axes_last(image: AnyArray, axes: str | None, sides: Shape) -> Samples:
    if len(sides) not in (2, 3) or math.prod(sides) > _MOST_PIXELS:
        raise InputError(
            f"a patch must be (Y, X) or (planes, Y, X) of up to {_MOST_PIXELS:,} pixels, not {sides}"
        )
    array = as_array(image)
    layout = Layout(
        array.shape, resolve_axes(array.shape, axes or axes_from_dims(getattr(image, "dims", ())))
    )
    if len(sides) == 3 and not layout.stacked:
        raise InputError(f"a patch of {sides} needs a stack, and the axes are {layout.axes}")
    if 0 in array.shape or np.less(layout.canonical_shape[-len(sides) :], sides).any():
        raise InputError(f"the image, of shape {array.shape}, is smaller than a patch of {sides}")
    return array.transpose([axis for axis in layout.order if axis is not None])


def _window_places(shape: Shape, sides: Shape, rng: np.random.Generator) -> list[tuple[int | slice, ...]]:
    """Windows that share no patch, in random order. Each holds one patch's depth of planes."""
    outer = len(shape) - len(sides)
    steps = (*[1] * (len(sides) - 2), _WINDOW, _WINDOW)
    lengths = zip(shape[outer:], sides, steps, strict=True)
    grid = *shape[:outer], *((length - side) // step + 1 for length, side, step in lengths)
    numbers = rng.choice(math.prod(grid), min(math.prod(grid), _ROUNDS * _WINDOWS_PER_ROUND), replace=False)
    places = []
    for cell in np.transpose(np.unravel_index(numbers, grid)).tolist():
        spans = zip(cell[outer:], steps, sides, strict=True)
        places.append(
            (*cell[:outer], *(slice(i * step, (i + 1) * step + side - 1) for i, step, side in spans))
        )
    return places


def _usable_corners(window: Doubles, sides: Shape) -> Integers:
    marked = np.where(np.isfinite(window), window, np.inf)
    lowest, highest = ndimage.minimum_filter(marked, sides), ndimage.maximum_filter(marked, sides)
    whole = tuple(slice(side // 2, n - (side - 1) // 2) for n, side in zip(window.shape, sides, strict=True))
    return np.argwhere(((lowest < highest) & (highest < np.inf))[whole])
