"""What the Lasso kernels of every device are given."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cpu.matmul import multiply
from sparsenb.kernels.cpu.simd import LANES, aligned_copy, aligned_zeros
from sparsenb.kernels.formulas.shrinkage import Rule
from sparsenb.kernels.jit import kernel

COORDINATE, ISTA, FISTA = range(3)
SOLVERS = {"coordinate": COORDINATE, "ista": ISTA, "fista": FISTA}
ATOM_GROUP = 4 * LANES


class Frame(NamedTuple):
    """Unit-norm float32 atoms, padded with zeros to `ATOM_GROUP` rows and `LANES` columns."""

    atoms: Any
    transposed: Any
    gram: Any  # for the coordinate solvers; empty otherwise


class Solver(NamedTuple):
    """How to iterate, and when to stop."""

    kind: int
    step: Any  # the gradient step, at most 1 / upper frame bound
    tolerance: Any  # on the violation of any atom's optimality condition
    max_steps: int


class PatchCoder(NamedTuple):
    """Everything that turns a patch into its weighted residual."""

    frame: Frame
    solver: Solver
    rule: Rule
    weights: Any  # each atom's penalty
    dead_zones: Any  # each atom's largest correlation that shrinks to zero
    codes_mean: bool  # whether the atoms must explain the patch's mean too
    window: Any  # the weight of each pixel of a patch
    crowding: Any  # how fast a patch's weight falls with the atoms that it uses


class Grid(NamedTuple):
    """Patches in a (planes, Y, X) array. Every field has one number for each axis."""

    patch: tuple[int, ...]
    stride: tuple[int, ...]
    first: tuple[int, ...]  # where the first patch starts
    counts: tuple[int, ...]


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded(values: NDArray[Any], *shape: int) -> NDArray[np.float32]:
    """`values` in the corner of an aligned float32 array of zeros."""
    result = aligned_zeros(*shape)
    result[tuple(slice(side) for side in values.shape)] = values
    return result


def make_frame(unit_atoms: NDArray[np.float64], solver_kind: int) -> Frame:
    count, size = unit_atoms.shape
    atoms = padded(unit_atoms, rounded_up(count, ATOM_GROUP), rounded_up(size, LANES))
    transposed = aligned_copy(atoms.T)
    gram = aligned_zeros(len(atoms) if solver_kind == COORDINATE else 0, len(atoms))
    _fill_gram(atoms, transposed, gram)
    np.fill_diagonal(gram, 1)
    return Frame(atoms, transposed, gram)


@kernel
def _fill_gram(atoms: Any, transposed: Any, gram: Any) -> None:
    multiply(atoms, len(gram), transposed, gram)
