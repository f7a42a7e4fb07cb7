"""A dictionary learned from signals, or straight from a noisy image."""

import numpy as np
from numpy.typing import ArrayLike

from sparsenb.dictionaries.base import Dictionary, PatchShape, checked_patch_shape
from sparsenb.dictionaries.operations import unit_norm
from sparsenb.errors import InputError
from sparsenb.learn.online import train
from sparsenb.learn.patches import sample_patches
from sparsenb.learn.rows import Reals, Samples, features_last, sample_rows
from sparsenb.support.array_types import AnyArray, Floats
from sparsenb.support.checks import check_number

MAX_ATOMS = 16_384
MAX_LENGTH = 16_384
_SAMPLE_VALUES = 1 << 25
_PENALTY_IN_SIGMAS = 3.0


def learn_dictionary(
    signals: AnyArray,
    n_atoms: int = 256,
    *,
    penalty: float | None = None,
    nonnegative: bool = False,
    patch: PatchShape | None = None,
    sigma: float | None = None,
    axes: str | None = None,
    nodata: float | None = None,
    initial: ArrayLike | None = None,
    steps: int = 1000,
    seed: int = 0,
) -> Dictionary:
    """The unit-norm atoms that minimise the mean of ½‖signal − c @ atoms‖² + penalty·‖c‖₁.

    Parameters
    ----------
    signals
        An (n, d) NumPy, Dask or xarray array; or, with `patch`, an image or stack. Large inputs are sampled,
        the same way for any chunking. Signals with a missing value are left out.
    n_atoms
        How many atoms to learn.
    penalty
        λ, in the data's units. By default it follows from the signals' size, or from an image's noise.
    nonnegative
        Keep atoms and codes at or above zero.
    patch
        A side, (Y, X) or (planes, Y, X): learn from the image's patches, without their means unless
        `nonnegative`.
    sigma
        The image's noise level. By default it is estimated from the patches.
    axes, nodata
        As in `denoise`.
    initial
        `n_atoms` atoms to start from. By default, signals drawn at random.
    steps
        How many batches of 512 signals to learn from.
    seed
        For every random choice.

    Returns
    -------
    Dictionary
        With the most used atoms first. `np.asarray` turns it into (n_atoms, d) atoms.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(size=(64, 64)) + 5 * np.sin(np.arange(64))
    >>> np.asarray(learn_dictionary(image, 16, patch=4, steps=50)).shape
    (16, 16)
    """
    check_number("n_atoms", n_atoms, 1, MAX_ATOMS, whole=True)
    check_number("steps", steps, 1, 2**30, whole=True)
    for name, value in (("penalty", penalty), ("sigma", sigma)):
        if value is not None:
            check_number(name, value, 0, np.finfo(float).max)
    rng = np.random.default_rng(seed)
    if patch is None:
        if any(option is not None for option in (sigma, axes, nodata)) or np.ndim(signals) != 2:
            raise InputError("expected (n, d) signals: to learn from an image, give a patch, such as patch=8")
        rows = _sample_signals(features_last(signals), rng)
    else:
        rows = sample_patches(signals, patch, axes=axes, nodata=nodata, keep_mean=nonnegative, seed=seed)
    if nonnegative and not (rows > 0).any():
        raise InputError("non-negative atoms need signals with positive values")
    codable = rows > 0 if nonnegative else rows != 0
    rows = rows[codable.any(axis=1)]
    if len(rows) < n_atoms:
        raise InputError(
            f"{n_atoms} atoms need as many complete, non-zero signals, and there are {len(rows)}"
        )

    scale = float(np.sqrt(np.mean(np.square(rows, dtype=float))))
    rows = np.ascontiguousarray(rows / scale, np.float32)
    if penalty is not None:
        penalty /= scale
    elif patch is None:
        penalty = 1.0
    else:
        penalty = _image_penalty(rows, None if sigma is None else sigma / scale)
    coded = np.linalg.norm(rows, axis=1) > penalty  # the rest have zero codes under any dictionary
    if not coded.any():
        raise InputError(
            f"a penalty of {penalty * scale:g} exceeds every signal's norm, so nothing can be learned"
        )
    if initial is None:
        initial = rows[rng.choice(len(rows), n_atoms, replace=False)]
    atoms = _first_atoms(initial, (n_atoms, rows.shape[1]), nonnegative)
    atoms = train(rows[coded], atoms, penalty, nonnegative, steps, rng)
    return Dictionary(atoms, None if patch is None else checked_patch_shape(patch), "learned")


def _sample_signals(array: Samples, rng: np.random.Generator) -> Reals:
    if not 1 <= array.shape[1] <= MAX_LENGTH:
        raise InputError(
            f"signals may have 1 to {MAX_LENGTH:,} values, not {array.shape[1]:,}: for an image, give a patch"
        )
    return sample_rows(array, max(_SAMPLE_VALUES // array.shape[1], MAX_ATOMS), rng)


def _image_penalty(patches: Floats, sigma: float | None) -> float:
    variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(patches[:20_000].T))).clip(0)
    if sigma is None:  # an image adds little to the weakest principal directions of its patches
        sigma = np.sqrt(variances[len(variances) // 4])
    # On a clean image, a penalty near zero would be met by any atoms that span the patch.
    return max(_PENALTY_IN_SIGMAS * sigma, 0.5 * np.sqrt(variances[:-1].sum() / len(variances)))


def _first_atoms(initial: ArrayLike, shape: tuple[int, int], nonnegative: bool) -> Floats:
    values = np.asarray(initial)
    atoms = unit_norm(values.clip(0) if nonnegative else values).atoms
    if atoms.shape != shape:
        raise InputError(f"initial must be {shape[0]} non-zero atoms of {shape[1]} values, not {atoms.shape}")
    return atoms.astype(np.float32)
