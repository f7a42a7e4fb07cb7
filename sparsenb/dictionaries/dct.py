"""Dictionaries of separable cosines."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.dictionaries.base import Dictionary, PatchShape, checked_patch_shape
from sparsenb.errors import InputError


def dct(patch_shape: PatchShape = 8) -> Dictionary:
    """The orthonormal DCT-II basis, with the constant atom first.

    Examples
    --------
    >>> dct((4, 8, 8)).atoms.shape
    (256, 256)
    """
    shape = checked_patch_shape(patch_shape)
    return Dictionary(reduce(np.kron, (_cosines(side, side) for side in shape)), shape, "dct")


def overcomplete_dct(patch_shape: PatchShape = 8, *, redundancy: float = 2) -> Dictionary:
    """Cosines at `redundancy` times as many frequencies along each axis as the DCT has.

    Every atom has unit norm. The first is constant and the others have zero mean, so `.atoms[1:]` suits
    mean-free patches.

    Examples
    --------
    >>> overcomplete_dct(8).atoms.shape
    (256, 64)
    """
    shape = checked_patch_shape(patch_shape)
    if not 1 <= redundancy < np.inf:
        raise InputError(f"redundancy must be at least 1, not {redundancy!r}")
    factors = (_cosines(side, round(side * redundancy) if side > 1 else 1) for side in shape)
    return Dictionary(reduce(np.kron, factors), shape, "overcomplete dct")


def _cosines(side: int, count: int) -> NDArray[Any]:
    waves = np.cos(np.pi / count * np.outer(np.arange(count), np.arange(side) + 0.5))
    waves[1:] -= waves[1:].mean(axis=1, keepdims=True)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
