"""The Lasso, for many signals at once."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.dictionaries.base import Dictionary, as_dictionary
from sparsenb.errors import InputError
from sparsenb.kernels.devices import CPU, choose, home_of
from sparsenb.kernels.jit import thread_count
from sparsenb.kernels.operands import COORDINATE, SOLVERS, Frame, Solver, make_frame, padded
from sparsenb.support.array_types import on_gpu
from sparsenb.support.checks import check_choice, check_number, real_array

MOST_GRAM_ATOMS = 16384  # a Gram matrix of 1 GiB
_ACTIVE_SET_PASSES, _DEFAULT_STEPS = 10_000, 200_000
_FEWEST_PER_CALL = 24
_LARGEST_VALUE = 1e30  # leaves float32 room for sums


class Convergence(NamedTuple):
    """How `sparse_encode` fared. Each field has one value for each signal, in the signals' kind of array."""

    converged: Any
    steps: Any
    objective: Any
    gap: Any  # the duality gap: the objective is at most this far above its minimum


def prepare(unit_atoms: NDArray[np.float64], solver: str) -> tuple[Frame, np.float32]:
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


def sparse_encode(
    signals: Any,
    atoms: Any,
    *,
    penalty: float,
    solver: str = "coordinate",
    nonnegative: bool = False,
    initial: Any = None,
    tolerance: float = 1e-3,
    max_steps: int | None = None,
    report: bool = False,
    device: str | None = None,
) -> Any:
    """For each signal, the code c that minimises ½‖signal − c @ atoms‖² + penalty·‖c‖₁.

    Parameters
    ----------
    signals
        (n, d), or any (..., d): a NumPy, CuPy, Dask or xarray array. Dask stays lazy.
    atoms
        A (k, d) matrix or a `Dictionary`. Atoms need not have unit norm.
    penalty
        λ, in the units of the objective above.
    solver
        "coordinate", the fastest, or "ista" or "fista".
    nonnegative
        Keep every coefficient at or above zero.
    initial
        Codes to start from, with the result's shape.
    tolerance
        A signal is done when no atom violates its optimality condition by more than this share of `penalty`.
    max_steps
        Stop each signal after this many steps. By default, signals run until done, with a warning for any
        that 10,000 steps or more do not finish.
    report
        Also return a `Convergence`.
    device
        "cpu" or "cuda". By default, where `signals` live.

    Returns
    -------
    codes
        float32 of shape (..., k), in the signals' kind of array. Each depends on its own signal alone.
    convergence
        Only with `report`.

    Examples
    --------
    >>> sparse_encode([[3.0, -0.5]], np.eye(2), penalty=1.0).round(3)
    array([[2., 0.]], dtype=float32)
    """
    check_choice("solver", solver, SOLVERS)
    check_number("penalty", penalty, 0, _LARGEST_VALUE)
    check_number("tolerance", tolerance, 0, 1)
    if max_steps is not None:
        check_number("max_steps", max_steps, 0, 2**30, whole=True)
    labelled = hasattr(signals, "dims")
    dictionary = as_dictionary(CPU.put(atoms) if on_gpu(atoms) else atoms)
    device = choose(device, signals.data if labelled and hasattr(signals, "data") else signals).name
    lasso = _Lasso(dictionary, penalty, solver, nonnegative, tolerance, max_steps, report, device)
    results = (_encode_labelled if labelled else _encode_array)(signals, initial, lasso)
    return (results[0], Convergence(*results[1:])) if report else results[0]


@dataclass(frozen=True)
class _Lasso:
    dictionary: Dictionary
    penalty: float
    solver: str
    nonnegative: bool
    tolerance: float
    max_steps: int | None
    report: bool
    device: str

    @cached_property
    def norms(self) -> NDArray[np.float64]:
        norms = np.linalg.norm(self.dictionary.atoms, axis=1)
        return np.where(norms > 0, norms, norms.max() or 1)

    @property
    def step_limit(self) -> int:
        if self.max_steps is not None:
            return int(self.max_steps)
        return _ACTIVE_SET_PASSES if (self.solver, self.device) == ("coordinate", "cpu") else _DEFAULT_STEPS

    def solve(self, signals: Any, initial: Any, threads: int) -> Any:
        """The (..., k) codes. With `report`, each is followed by the fields of its `Convergence`."""
        (count, size), limit = self.dictionary.atoms.shape, self.step_limit
        device, home = choose(self.device), home_of(signals)
        kernels, arrays = device.kernels("coding"), device.arrays
        rows = real_array("signals", signals).reshape(-1, size)
        starts = None if initial is None else initial.reshape(-1, count)
        frame, step = prepare(self.dictionary.atoms / self.norms[:, None], self.solver)
        weights = padded(self.penalty / self.norms, len(frame.atoms))
        solver = Solver(SOLVERS[self.solver], step, np.float32(self.tolerance) * weights[:count].min(), limit)
        floor, norms = np.float32(0 if self.nonnegative else -np.inf), device.put(np.float32(self.norms))
        width = count + self.report * len(Convergence._fields)
        result = home.arrays.empty((len(rows), width), np.float64 if self.report else np.float32)

        def run(part: slice) -> int:
            own = _checked("signals", device.put(rows[part]))
            batch = arrays.zeros((len(own), frame.atoms.shape[1]), np.float32)
            codes, steps = arrays.zeros((len(own), len(weights)), np.float32), arrays.empty(len(own), np.intp)
            batch[:, :size] = own
            if starts is not None:
                codes[:, :count] = np.maximum(_checked("initial", device.put(starts[part])), floor) * norms
            kernels.encode(batch, frame, weights, floor, solver, codes, steps)
            codes = np.divide(codes[:, :count], norms, out=result[part, :count] if device is home else None)
            if device is not home:
                result[part, :count] = home.put(codes)
            if self.report:
                own, codes, steps = map(CPU.put, (own, codes, steps))  # the report needs float64
                fields = steps <= limit, steps.clip(0, limit), *self._objective_and_gap(own, codes)
                result[part, count:] = home.put(np.stack(fields, 1))
            return int((steps > limit).sum())

        length = max(kernels.CODES_PER_CALL // max(frame.atoms.shape), _FEWEST_PER_CALL)
        parts = [slice(start, start + length) for start in range(0, len(rows), length)]
        if threads > 1 and len(parts) > 1:
            with ThreadPoolExecutor(threads) as pool:
                unfinished = sum(pool.map(run, parts))
        else:
            unfinished = sum(map(run, parts))
        if unfinished and self.max_steps is None and not self.report:
            warnings.warn(
                f"{unfinished} signals did not converge in {limit} steps", RuntimeWarning, stacklevel=4
            )
        return result.reshape(*signals.shape[:-1], width)

    def _objective_and_gap(self, signals: Any, codes: Any) -> tuple[Any, Any]:
        atoms, codes = self.dictionary.atoms, codes.astype(np.float64)
        residuals = signals - codes @ atoms
        energy = (residuals**2).sum(axis=1)
        objective = energy / 2 + self.penalty * abs(codes).sum(axis=1)
        # The residual, scaled until no atom's correlation with it exceeds the penalty, is a dual point.
        correlations = residuals @ atoms.T
        top = (correlations if self.nonnegative else abs(correlations)).max(axis=1)
        scale = self.penalty / np.maximum(top, self.penalty or 1)
        dual = scale * (residuals * signals).sum(axis=1) - scale**2 * energy / 2
        return objective, np.maximum(objective - dual, 0)


def _checked(name: str, values: Any) -> Any:
    if not max(float(values.max()), -float(values.min())) < _LARGEST_VALUE:
        raise InputError(f"{name} must be finite and below {_LARGEST_VALUE:g}, with none masked")
    return values


def _encode_array(signals: Any, initial: Any, lasso: _Lasso) -> tuple[Any, ...]:
    count, size = lasso.dictionary.atoms.shape
    signals = real_array("signals", signals)
    if signals.shape[-1:] != (size,):
        raise InputError(
            f"signals must have a last axis of {size}, like the atoms, not shape {signals.shape}"
        )
    if initial is not None:
        initial = real_array("initial", initial)
        if initial.shape != (shape := (*signals.shape[:-1], count)):
            raise InputError(f"initial must have the codes' shape {shape}, not {initial.shape}")
    if hasattr(signals, "dask"):
        result = _encode_lazily(signals, initial, lasso)
    else:
        result = lasso.solve(signals, initial, thread_count() if lasso.device == "cpu" else 1)
    if not lasso.report:
        return (result,)
    converged, steps, objective, gap = (
        result[..., count + field] for field in range(len(Convergence._fields))
    )
    return result[..., :count].astype(np.float32), converged > 0, steps.astype(np.intp), objective, gap


def _encode_lazily(signals: Any, initial: Any, lasso: _Lasso) -> Any:
    import dask.array as da

    signals = signals.rechunk({-1: -1})
    rows = signals.chunks[:-1]
    if initial is not None:
        initial = da.asarray(initial).rechunk((*rows, -1))
    width = len(lasso.dictionary) + lasso.report * len(Convergence._fields)
    meta = signals._meta.astype(np.float64 if lasso.report else np.float32)
    return da.map_blocks(_Lasso.solve, lasso, signals, initial, 1, chunks=(*rows, (width,)), meta=meta)


def _encode_labelled(signals: Any, initial: Any, lasso: _Lasso) -> tuple[Any, ...]:
    import xarray as xr

    if not isinstance(signals, xr.DataArray):
        raise InputError(f"signals must be one array, not a {type(signals).__name__}")
    if isinstance(initial, xr.DataArray):
        initial = initial.transpose(*signals.dims[:-1], ..., missing_dims="ignore").data
    results = _encode_array(signals.data, initial, lasso)
    dims = (*signals.dims[:-1], "atom")
    coords = {name: values for name, values in signals.coords.items() if signals.dims[-1] not in values.dims}
    return tuple(
        xr.DataArray(values, coords, dims[: values.ndim], signals.name, signals.attrs) for values in results
    )
