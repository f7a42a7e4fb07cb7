"""What the Lasso kernels of every device are given."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cpu.matmul import ROWS, multiply
from sparsenb.kernels.cpu.simd import LANES, aligned_copy, aligned_zeros
from sparsenb.kernels.formulas.shrinkage import Number, Rule
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Doubles, Floats, Shape

COORDINATE, ISTA, FISTA = range(3)
SOLVERS = {"coordinate": COORDINATE, "ista": ISTA, "fista": FISTA}
ATOM_GROUP = 4 * LANES
BATCH = 4 * ROWS  # signals that a CPU codes together


class Frame(NamedTuple):
    """Unit-norm float32 atoms, padded with zeros to `ATOM_GROUP` rows and `LANES` columns."""

    atoms: Floats
    transposed: Floats
    gram: Floats  # for the coordinate solvers; empty otherwise


class Solver(NamedTuple):
    """How to iterate, and when to stop."""

    kind: int
    step: Number  # the gradient step, at most 1 / upper frame bound
    tolerance: Number  # on the violation of any atom's optimality condition
    max_steps: int


class Penalty(NamedTuple):
    """An ℓ1 penalty on atoms of any length, as the frame's unit atoms bear it."""

    weights: Floats  # for each atom, and padded as they are
    norms: Floats  # what turns a unit atom's coefficient back into the given atom's
    floor: Number  # as in a `Rule`


class PatchCoder(NamedTuple):
    """Everything that turns a patch into its weighted residual."""

    frame: Frame
    solver: Solver
    rule: Rule
    weights: Floats  # each atom's penalty
    dead_zones: Floats  # each atom's largest correlation that shrinks to zero
    codes_mean: bool  # whether the atoms must explain the patch's mean too
    window: Floats  # the weight of each pixel of a patch
    crowding: Number  # how fast a patch's weight falls with the atoms that it uses


class PatchGrid(NamedTuple):
    """Patches in a (planes, Y, X) array. Every field has one number for each axis."""

    patch: Shape
    stride: Shape
    first: Shape  # where the first patch starts
    counts: Shape


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded(values: NDArray[np.number], *shape: int) -> Floats:
    """`values` in the corner of an aligned float32 array of zeros."""
    result = aligned_zeros(*shape)
    result[tuple(slice(side) for side in values.shape)] = values
    return result


def make_frame(unit_atoms: Doubles, solver_kind: int) -> Frame:
    count, size = unit_atoms.shape
    atoms = padded(unit_atoms, rounded_up(count, ATOM_GROUP), rounded_up(size, LANES))
    transposed = aligned_copy(atoms.T)
    gram = aligned_zeros(len(atoms) if solver_kind == COORDINATE else 0, len(atoms))
    _fill_gram(atoms, transposed, gram)
    np.fill_diagonal(gram, 1)
    return Frame(atoms, transposed, gram)


@kernel
def _fill_gram(atoms: Floats, transposed: Floats, gram: Floats) -> None:
    multiply(atoms, len(gram), transposed, gram)
