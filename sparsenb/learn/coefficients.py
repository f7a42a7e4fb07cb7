"""Values as they are, or signals as their correlations with the atoms of a dictionary."""

from collections.abc import Callable

import numpy as np

from sparsenb.dictionaries.base import AnyAtoms
from sparsenb.dictionaries.operations import unit_norm
from sparsenb.errors import InputError
from sparsenb.learn.rows import Samples, Summary, as_array, features_last, fold, sample_rows
from sparsenb.support.array_types import AnyArray, Doubles

_SAMPLE_VALUES = 1 << 22


def sample_coefficients(values: AnyArray, dictionary: AnyAtoms | None = None) -> Doubles:
    """Up to a few million of the numbers that `fit_prior` would see."""
    array, atoms = _rows_and_atoms(values, dictionary)
    limit = _SAMPLE_VALUES // (1 if atoms is None else len(atoms))
    return _coefficients(sample_rows(array, limit, np.random.default_rng(0)).astype(float), atoms)


def _coefficients(rows: Doubles, atoms: Doubles | None) -> Doubles:
    with np.errstate(invalid="ignore"):
        values = (rows if atoms is None else rows @ atoms.T).ravel()
    return values[np.isfinite(values)]


def _rows_and_atoms(values: AnyArray, dictionary: AnyAtoms | None) -> tuple[Samples, Doubles | None]:
    """The atoms come at unit length, without any constant one: a patch's mean is not sparse."""
    if dictionary is None:
        return as_array(values)[None, ..., None], None
    array, atoms = features_last(values), unit_norm(dictionary).atoms
    if atoms.shape[1] != (length := array.shape[-1]):
        raise InputError(
            f"signals of length {length} need atoms of shape (k, {length}), not {atoms.shape}:"
            " for an image, pass its sample_patches"
        )
    varies = np.ptp(atoms, axis=1) > 1e-6
    if not varies.any():
        raise InputError("the dictionary has only constant atoms")
    return array, atoms[varies]


def fold_coefficients(
    values: AnyArray,
    dictionary: AnyAtoms | None,
    summarise: Callable[[Doubles], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """As `fold`, over the finite coefficients."""
    array, atoms = _rows_and_atoms(values, dictionary)
    return fold(array, lambda rows: summarise(_coefficients(rows, atoms)), merge)
