"""The atoms that the Lasso estimators code with, and the noise along each."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sparsenb.dictionaries.base import AnyAtoms, Dictionary, PatchShape, checked_patch_shape
from sparsenb.dictionaries.dct import overcomplete_dct
from sparsenb.dictionaries.frames import fourier
from sparsenb.errors import InputError
from sparsenb.kernels.operands import Frame
from sparsenb.methods.lasso.patch_grid import mirrored
from sparsenb.sparse.lasso import prepare
from sparsenb.support.array_types import Doubles, Mask

_LEAST_VARIANCE = 0.01


class UnitAtoms(NamedTuple):
    """A dictionary's useful atoms at unit length, their former lengths, and their form for the kernels."""

    unit: Dictionary
    norms: Doubles
    frame: Frame
    step: np.float32


def patch_dictionary(atoms: AnyAtoms, patch: PatchShape | None) -> Dictionary:
    dictionary = atoms if isinstance(atoms, Dictionary) else Dictionary(atoms, patch)
    if patch is not None and checked_patch_shape(patch) != dictionary.patch_shape:
        raise InputError(f"patch={patch} contradicts the dictionary's patch of {dictionary.patch_shape}")
    if not _varying(dictionary.atoms).any():
        raise InputError("every atom of the dictionary is constant")
    return dictionary


def _varying(atoms: Doubles) -> Mask:
    return np.ptp(atoms, axis=1) > 1e-6 * abs(atoms).max(axis=1)


@lru_cache(4)
def default_dictionary(patch_shape: tuple[int, ...], nonnegative: bool) -> Dictionary:
    small = math.prod(patch_shape) <= 256
    if small and patch_shape == (patch_shape[0],) * 2:
        atoms = fourier(patch_shape[0]).atoms  # waves of any phase denoise better than cosines alone
    else:
        atoms = overcomplete_dct(patch_shape, redundancy=2 if small else 1).atoms
    return Dictionary(np.concatenate([atoms, -atoms]) if nonnegative else atoms, patch_shape)


@lru_cache(4)
def unit_atoms(dictionary: Dictionary, with_mean: bool, solver: str) -> UnitAtoms:
    """Taking the mean from the atoms as from the patches is the same as leaving the mean unpenalised."""
    atoms = dictionary.atoms if with_mean else dictionary.atoms - dictionary.atoms.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(atoms, axis=1)
    useful = norms > 0 if with_mean else _varying(dictionary.atoms)
    unit = atoms[useful] / norms[useful, None]
    return UnitAtoms(
        Dictionary(unit, (1, *dictionary.patch_shape)[-3:]), norms[useful], *prepare(unit, solver)
    )


@lru_cache(512)
def atom_variances(
    unit: Dictionary, sides: tuple[int, ...], covariance: bytes, lags: tuple[int, ...]
) -> Doubles:
    """The variance of the noise's correlation with each atom. A patch holds `sides` distinct pixels."""
    from scipy import ndimage  # slow to import, and the presets do not need it

    atoms = unit.atoms.reshape(-1, *unit.patch_shape)
    for axis, side in enumerate(sides, 1):
        if side < atoms.shape[axis]:  # mirroring repeats the pixels of so small an image, noise and all
            source = mirrored(np.arange(atoms.shape[axis]), side)
            atoms = np.stack([atoms.compress(source == pixel, axis).sum(axis) for pixel in range(side)], axis)
    spread = ndimage.correlate(atoms, np.frombuffer(covariance).reshape(1, 1, *lags), mode="constant")
    return np.maximum((atoms * spread).sum(axis=(1, 2, 3)), _LEAST_VARIANCE)
