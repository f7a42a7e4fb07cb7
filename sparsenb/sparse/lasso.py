"""The Lasso for an array in memory: between the public function and a device's kernels."""

import warnings
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparsenb.dictionaries.base import Dictionary
from sparsenb.errors import InputError
from sparsenb.kernels.devices import CPU, choose, home_of
from sparsenb.kernels.operands import BATCH, COORDINATE, SOLVERS, Frame, Penalty, Solver, make_frame, padded
from sparsenb.support.array_types import AnyArray, Array, Doubles, Floats
from sparsenb.support.checks import real_array

MOST_GRAM_ATOMS = 16384  # a Gram matrix of 1 GiB
LARGEST_VALUE = 1e30  # leaves float32 room for sums
_ACTIVE_SET_PASSES, _DEFAULT_STEPS = 10_000, 200_000
_REPORTED_CODES = 1 << 17  # at a time, so that they stay in the cache


class Convergence(NamedTuple):
    """How `sparse_encode` fared. Each field has one value for each signal, in the signals' kind of array."""

    converged: AnyArray
    steps: AnyArray
    objective: AnyArray
    gap: AnyArray  # the duality gap: the objective is at most this far above its minimum


def prepare(unit_atoms: Doubles, solver: str) -> tuple[Frame, np.float32]:
    """The kernels' form of unit-norm atoms, and the gradient step that is safe for them."""
    kind = SOLVERS[solver]
    if kind != COORDINATE:
        # Rounding up hides the last bits, which follow the threads that LAPACK had.
        bound = np.ceil(Dictionary(unit_atoms).frame_bounds[1] * 256 - 0.01) / 256
        return make_frame(unit_atoms, kind), np.float32(1 / max(bound, 1))
    if len(unit_atoms) > MOST_GRAM_ATOMS:
        raise InputError(
            f'solver="coordinate" takes up to {MOST_GRAM_ATOMS} atoms, not {len(unit_atoms)}: use "fista"'
        )
    return make_frame(unit_atoms, kind), np.float32(1)


@dataclass(frozen=True)
class Lasso:
    """The checked options of `sparse_encode`."""

    dictionary: Dictionary
    penalty: float
    solver: str
    nonnegative: bool
    tolerance: float
    max_steps: int | None
    report: bool
    device: str

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the operands that a Dask array's chunks share, which are large and must stay aligned."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def result_width(self) -> int:
        """A signal's result is its code and then, with `report`, the fields of its `Convergence`."""
        return len(self.dictionary) + (len(Convergence._fields) if self.report else 0)

    @property
    def result_dtype(self) -> type[np.floating]:
        return np.float64 if self.report else np.float32

    def solve(self, signals: Array, initial: Array | None, threads: int) -> Array:
        """The (..., `result_width`) results of (..., d) signals, on the device that holds the signals."""
        count, size = self.dictionary.atoms.shape
        device, home = choose(self.device), home_of(signals)
        kernels = device.kernels("coding")
        frame, penalty, solver = self._operands
        rows = real_array("signals", signals).reshape(-1, size)
        starts = None if initial is None else initial.reshape(-1, count)
        result = home.arrays.empty((len(rows), self.result_width), self.result_dtype)
        in_place = device is home and not self.report
        length = threads * max(kernels.CODES_PER_THREAD // max(frame.atoms.shape), BATCH)
        unfinished = 0
        for first in range(0, len(rows), length):
            part = slice(first, first + length)
            own = _checked("signals", device.put(rows[part]))
            codes = result[part] if in_place else device.arrays.empty((len(own), count), np.float32)
            steps = device.arrays.empty(len(own), np.intp)
            if starts is not None:
                start = _checked("initial", device.put(starts[part]))
                codes[...] = np.maximum(start, penalty.floor) * device.put(penalty.norms)
            plain = own.astype(np.float32, order="C")  # a copy, since even a read-only array compiles anew
            kernels.encode(plain, frame, penalty, solver, starts is not None, codes, steps, threads)
            unfinished += int((steps > solver.max_steps).sum())
            if not in_place:
                result[part, :count] = home.put(codes)
            if self.report:
                result[part, count:] = home.put(self._convergence(*map(CPU.put, (own, codes, steps))))
        if unfinished and self.max_steps is None and not self.report:
            message = f"{unfinished} signals did not converge in {solver.max_steps} steps"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return result.reshape(*signals.shape[:-1], self.result_width)

    @cached_property
    def _norms(self) -> Doubles:
        norms = np.linalg.norm(self.dictionary.atoms, axis=1)
        return np.where(norms > 0, norms, norms.max() or 1)

    @property
    def _step_limit(self) -> int:
        if self.max_steps is not None:
            return int(self.max_steps)
        uses_active_set = self.solver == "coordinate" and self.device == "cpu"
        return _ACTIVE_SET_PASSES if uses_active_set else _DEFAULT_STEPS

    @cached_property
    def _operands(self) -> tuple[Frame, Penalty, Solver]:
        frame, step = prepare(self.dictionary.atoms / self._norms[:, None], self.solver)
        weights = padded(self.penalty / self._norms, len(frame.atoms))
        floor = np.float32(0 if self.nonnegative else -np.inf)
        tolerance = np.float32(self.tolerance) * weights[: len(self.dictionary)].min()
        solver = Solver(SOLVERS[self.solver], step, tolerance, self._step_limit)
        return frame, Penalty(weights, self._norms.astype(np.float32), floor), solver

    def _convergence(self, signals: Array, codes: Floats, steps: Array) -> Doubles:
        """A column for each field of `Convergence`."""
        columns = np.empty((len(codes), len(Convergence._fields)))
        converged, taken, objective, gap = columns.T
        converged[:] = steps <= self._step_limit
        taken[:] = steps.clip(0, self._step_limit)
        length = max(_REPORTED_CODES // max(self.dictionary.atoms.shape), BATCH)
        for first in range(0, len(codes), length):
            part = slice(first, first + length)
            objective[part], gap[part] = self._objective_and_gap(signals[part], codes[part].astype(float))
        return columns

    def _objective_and_gap(self, signals: Array, codes: Doubles) -> tuple[Doubles, Doubles]:
        atoms = self.dictionary.atoms
        residuals = signals - codes @ atoms
        energy = (residuals**2).sum(axis=1)
        objective = energy / 2 + self.penalty * abs(codes).sum(axis=1)
        # The residual, scaled until no atom's correlation with it exceeds the penalty, is a dual point.
        correlations = residuals @ atoms.T
        top = (correlations if self.nonnegative else abs(correlations)).max(axis=1)
        scale = self.penalty / np.maximum(top, self.penalty or 1)
        dual = scale * (residuals * signals).sum(axis=1) - scale**2 * energy / 2
        return objective, np.maximum(objective - dual, 0)


def _checked(name: str, values: Array) -> Array:
    if not max(float(values.max()), -float(values.min())) < LARGEST_VALUE:
        raise InputError(f"{name} must be finite and below {LARGEST_VALUE:g}, with none masked")
    return values
