"""The two steps of online dictionary learning that follow the coding of a batch."""

import numpy as np

from sparsenb.kernels.formulas.shrinkage import Number
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Floats


@kernel
def accumulate(codes: Floats, signals: Floats, overlaps: Floats, targets: Floats) -> None:
    """Add codesᵀ·codes to `overlaps` and codesᵀ·signals to `targets`, visiting only the atoms in use."""
    used = np.empty(codes.shape[1], np.uintp)
    for row in range(len(codes)):
        code, signal, count = codes[row], signals[row], 0
        for atom in range(len(code)):
            used[count] = atom
            count += code[atom] != 0  # with no branch to mispredict: a zero's place is written over
        for first in used[:count]:
            weight = code[first]
            for second in used[:count]:
                overlaps[first, second] += weight * code[second]
            for column in range(len(signal)):
                targets[first, column] += weight * signal[column]


@kernel
def improve_atoms(atoms: Floats, overlaps: Floats, targets: Floats, floor: Number) -> None:
    """Give each atom in turn the unit vector, with no entry below `floor`, that best fits the codes."""
    count, size = atoms.shape
    best = np.empty(size, atoms.dtype)
    for atom in range(count):
        for column in range(size):
            best[column] = targets[atom, column]
        for other in range(count):
            weight = overlaps[atom, other]
            if weight != 0 and other != atom:
                for column in range(size):
                    best[column] -= weight * atoms[other, column]
        energy = 0.0
        for column in range(size):
            best[column] = max(best[column], floor)
            energy += np.float64(best[column]) ** 2
        if energy > 1e-40:
            for column in range(size):
                atoms[atom, column] = best[column] / np.sqrt(energy)
