"""Online dictionary learning, after Mairal, Bach, Ponce and Sapiro, with atoms of little use replaced."""

import numpy as np

from sparsenb.kernels.cpu.online import accumulate, improve_atoms
from sparsenb.sparse.coding import sparse_encode
from sparsenb.support.array_types import Floats

_BATCH = 512
_REVIEW_EVERY = 20
_REVIEWED_SHARE = 0.7  # of the steps; the rest let the last newcomers settle
_LEAST_WORTH = 0.1  # of the median atom's
_TOLERANCE = 0.05


def train(
    signals: Floats, atoms: Floats, penalty: float, nonnegative: bool, steps: int, rng: np.random.Generator
) -> Floats:
    """Improve unit-norm `atoms` on signals of order 1. Returns them with the most used first."""
    overlaps = np.zeros((len(atoms), len(atoms)), np.float32)
    targets = np.zeros_like(atoms)
    floor = np.float32(0 if nonnegative else -np.inf)
    order = rng.permutation(len(signals))
    for step in range(steps):
        batch = signals[order.take(np.arange(min(_BATCH, len(order))) + step * _BATCH, mode="wrap")]
        codes = sparse_encode(
            batch, atoms, penalty=penalty, nonnegative=nonnegative, tolerance=_TOLERANCE, max_steps=100
        )
        # A short memory moves fast. Lengthening it at the end averages the batches' noise away.
        memory = 1 - 1 / (8 + 200 * (step / steps) ** 8)
        overlaps *= memory
        targets *= memory
        accumulate(codes, batch, overlaps, targets)
        if step and step % _REVIEW_EVERY == 0 and step < _REVIEWED_SHARE * steps:
            _replace_idle(atoms, overlaps, targets, np.maximum(batch - codes @ atoms, floor))
        improve_atoms(atoms, overlaps, targets, floor)
    return atoms[np.argsort(-np.diag(overlaps), kind="stable")]


def _replace_idle(atoms: Floats, overlaps: Floats, targets: Floats, residuals: Floats) -> None:
    """Swap atoms that are rarely used, or nearly repeat a busier one, for what the batch left unexplained."""
    use = np.diag(overlaps)
    other_is_busier = use[:, None] < use
    repeated = np.where(other_is_busier, (atoms @ atoms.T) ** 2, 0).max(axis=1)
    worth = use * (1 - repeated)
    lengths = np.linalg.norm(residuals, axis=1)
    worst = np.argsort(-lengths)[: np.count_nonzero(lengths > 1e-6)]
    worthless = np.count_nonzero(worth <= _LEAST_WORTH * np.median(worth))
    idle = np.argsort(worth)[: min(worthless, len(worst))]
    worst = worst[: len(idle)]
    targets -= overlaps[:, idle] @ atoms[idle]  # so that the others do not move to fill the gap
    atoms[idle] = residuals[worst] / lengths[worst, None]
    overlaps[idle] = overlaps[:, idle] = targets[idle] = 0
