"""New dictionaries from old: at unit length, or joined."""

import numpy as np
from numpy.typing import ArrayLike

from sparsenb.dictionaries.base import Dictionary, as_dictionary
from sparsenb.errors import InputError
from sparsenb.support.array_types import Doubles

_VANISHING = 1e-6


def unit_norm(dictionary: ArrayLike) -> Dictionary:
    """The same atoms at unit length, so that one penalty means the same for each. Zero atoms are dropped.

    Examples
    --------
    >>> unit_norm([[3, 4], [0, 0]]).atoms
    array([[0.6, 0.8]])
    """
    source = as_dictionary(dictionary)
    atoms = without_zeros(source.atoms)
    return Dictionary(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), source.patch_shape, source.name)


def union(*dictionaries: ArrayLike) -> Dictionary:
    """The atoms of several dictionaries, at unit length, with those that they share kept once.

    Examples
    --------
    >>> from sparsenb.dictionaries import fourier, wavelet
    >>> len(union(fourier(8), wavelet(8, undecimated=False)))
    320
    """
    parts = [unit_norm(dictionary) for dictionary in dictionaries]
    if len(shapes := {part.patch_shape for part in parts}) != 1:
        raise InputError(f"a union needs dictionaries of one patch shape, not {sorted(shapes)}")
    atoms = parts[0].atoms
    for part in parts[1:]:
        atoms = np.vstack([atoms, part.atoms[np.abs(part.atoms @ atoms.T).max(axis=1) < 1 - 1e-9]])
    return Dictionary(atoms, shapes.pop(), " + ".join(part.name for part in parts))


def without_zeros(atoms: Doubles) -> Doubles:
    lengths = np.linalg.norm(atoms.reshape(len(atoms), -1), axis=1)
    return atoms[lengths > _VANISHING * lengths.max()]
