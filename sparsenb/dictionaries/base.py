"""A set of atoms, and the patch that they describe."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sparsenb.errors import InputError
from sparsenb.support.array_types import AnyArray, Doubles, Shape

PatchShape: TypeAlias = int | Shape  # one side stands for a square
AnyAtoms: TypeAlias = Any  # what a user may pass: a `Dictionary`, or what makes one


def checked_patch_shape(patch_shape: PatchShape) -> Shape:
    """A side, for a square, or a sequence of sides, as a tuple."""
    sides = tuple(patch_shape) if np.iterable(patch_shape) else (patch_shape, patch_shape)
    if not sides or not all(isinstance(side, int | np.integer) and side > 0 for side in sides):
        raise InputError(f"a patch's sides must be positive integers, not {patch_shape!r}")
    return tuple(int(side) for side in sides)


@dataclass(frozen=True, init=False, eq=False)
class Dictionary:
    """Atoms, one to a row, whose weighted sums are patches.

    Parameters
    ----------
    atoms
        A (k, d) matrix, or k atoms in the shape of a patch: (k, Y, X) or (k, planes, Y, X). They are copied,
        and not normalised.
    patch_shape
        The shape of one row of a (k, d) matrix. By default a square if d allows, otherwise (d,).
    name
        A label for people.

    Examples
    --------
    >>> dictionary = Dictionary([[1, 0, 0, 0], [1, 1, 1, 1]])
    >>> dictionary.patch_shape
    (2, 2)
    >>> dictionary.synthesis([2, 1])
    array([3., 1., 1., 1.])
    """

    atoms: Doubles = field(repr=False)
    patch_shape: Shape
    name: str

    def __init__(self, atoms: ArrayLike, patch_shape: PatchShape | None = None, name: str = "matrix") -> None:
        values = np.asarray(atoms)
        if values.dtype.kind not in "biuf" or values.ndim < 2 or not values.size:
            raise InputError(
                f"atoms must be a real (k, d) matrix, not {values.dtype} of shape {values.shape}"
            )
        if not np.isfinite(values).all():
            raise InputError("atoms must be finite: they hold NaN or infinity")
        matrix = np.array(values, np.float64, order="C").reshape(len(values), -1)
        matrix.flags.writeable = False
        size = matrix.shape[1]
        if patch_shape is None:
            square = values.ndim == 2 and math.isqrt(size) ** 2 == size
            patch_shape = math.isqrt(size) if square else values.shape[1:]
        shape = checked_patch_shape(patch_shape)
        if math.prod(shape) != size:
            raise InputError(f"atoms of {size} values do not fit a patch of shape {shape}")
        vars(self).update(atoms=matrix, patch_shape=shape, name=name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.atoms, self.patch_shape, self.name)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.atoms, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.atoms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dictionary) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        """A fingerprint of the atoms and their shape."""
        return hashlib.sha256(repr(self.patch_shape).encode() + self.atoms.tobytes()).hexdigest()[:16]

    @cached_property
    def frame_bounds(self) -> tuple[float, float]:
        """The tightest (A, B) with A‖x‖² ≤ ‖analysis(x)‖² ≤ B‖x‖². A is 0 if the atoms do not span."""
        count, size = self.atoms.shape
        spectrum = np.linalg.eigvalsh(
            self.atoms @ self.atoms.T if count < size else self.atoms.T @ self.atoms
        )
        spanning = count >= size and spectrum[0] > size * np.finfo(float).eps * spectrum[-1]
        return float(spectrum[0]) if spanning else 0.0, float(spectrum[-1])

    @cached_property
    def coherence(self) -> float:
        """The largest absolute cosine between two different atoms."""
        norms = np.linalg.norm(self.atoms, axis=1, keepdims=True)
        unit = self.atoms / np.where(norms > 0, norms, 1)
        return float(np.abs(np.triu(unit @ unit.T, 1)).max())

    def synthesis(self, codes: ArrayLike) -> Doubles:
        """The (..., d) signals that (..., k) codes stand for."""
        return _multiply(codes, self.atoms, "codes")

    def analysis(self, signals: ArrayLike) -> Doubles:
        """The (..., k) inner products of (..., d) signals with every atom: the adjoint of `synthesis`."""
        return _multiply(signals, self.atoms.T, "signals")


def as_dictionary(atoms: ArrayLike) -> Dictionary:
    """`atoms` itself if it is a `Dictionary`, otherwise one made of it."""
    return atoms if isinstance(atoms, Dictionary) else Dictionary(atoms)


def _multiply(values: AnyArray, matrix: Doubles, label: str) -> Doubles:
    if np.shape(values)[-1:] != matrix.shape[:1]:
        raise InputError(
            f"{label} must have a last axis of {len(matrix)}, but their shape is {np.shape(values)}"
        )
    return values @ matrix
