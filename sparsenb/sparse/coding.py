"""The Lasso, for many signals at once."""

import math

import numpy as np

from sparsenb.dictionaries.base import Dictionary, as_dictionary
from sparsenb.errors import InputError
from sparsenb.kernels.devices import CPU, choose
from sparsenb.kernels.jit import thread_count
from sparsenb.kernels.operands import SOLVERS
from sparsenb.sparse.lasso import LARGEST_VALUE, Convergence, Lasso
from sparsenb.support import allocation
from sparsenb.support.array_types import AnyArray, Array, Shape, on_gpu
from sparsenb.support.checks import check_choice, check_number, real_array

_CODES_OF_A_TASK = 2**22  # with fewer, much of its time goes to scheduling and to fresh memory


def sparse_encode(
    signals: AnyArray,
    atoms: Dictionary | Array,
    *,
    penalty: float,
    solver: str = "coordinate",
    nonnegative: bool = False,
    initial: AnyArray | None = None,
    tolerance: float = 1e-3,
    max_steps: int | None = None,
    report: bool = False,
    device: str | None = None,
) -> AnyArray | tuple[AnyArray, Convergence]:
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
    check_number("penalty", penalty, 0, LARGEST_VALUE)
    check_number("tolerance", tolerance, 0, 1)
    if max_steps is not None:
        check_number("max_steps", max_steps, 0, 2**30, whole=True)
    labelled = hasattr(signals, "dims")
    dictionary = as_dictionary(CPU.put(atoms) if on_gpu(atoms) else atoms)
    unlabelled = getattr(signals, "data", signals) if labelled else signals
    device = choose(device, unlabelled).name
    lasso = Lasso(dictionary, penalty, solver, nonnegative, tolerance, max_steps, report, device)
    encode = _encode_labelled if labelled else _encode_array
    codes, *fields = encode(signals, initial, lasso)
    return (codes, Convergence(*fields)) if report else codes


def _encode_array(signals: AnyArray, initial: AnyArray | None, lasso: Lasso) -> tuple[AnyArray, ...]:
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


def _encode_lazily(signals: AnyArray, initial: AnyArray | None, lasso: Lasso) -> AnyArray:
    import dask.array as da

    rows = _worthwhile(signals.chunks[:-1], lasso)
    signals = signals.rechunk((*rows, -1))
    if initial is not None:
        initial = da.asarray(initial).rechunk((*rows, -1))
    chunks = *rows, (lasso.result_width,)
    meta = signals._meta.astype(lasso.result_dtype)
    return da.map_blocks(Lasso.solve, lasso, signals, initial, threads=1, chunks=chunks, meta=meta)


def _worthwhile(rows: tuple[Shape, ...], lasso: Lasso) -> tuple[Shape, ...]:
    """Many small chunks are joined, and large ones are cut if they are too few for the cores.

    The codes stay in those chunks, since copying them takes nearly as long as finding them.
    """
    threads = allocation.dask_threads() if lasso.device == "cpu" else 1
    count, codes = math.prod(map(len, rows)), math.prod(map(max, rows)) * len(lasso.dictionary)
    if not rows or not count * codes >= 2 * _CODES_OF_A_TASK:  # their number may be unknown
        return rows
    axis = max(range(len(rows)), key=lambda axis: sum(rows[axis]))
    sizes = rows[axis]
    if count < threads:
        parts = max(min(threads // math.gcd(count, threads), codes // _CODES_OF_A_TASK), 1)
        sizes = tuple((size + part) // parts for size in sizes for part in range(parts))
    else:
        group = max(min(_CODES_OF_A_TASK // codes, count // threads), 1)
        sizes = tuple(sum(sizes[first : first + group]) for first in range(0, len(sizes), group))
    return (*rows[:axis], tuple(filter(None, sizes)) or (0,), *rows[axis + 1 :])


def _encode_labelled(signals: AnyArray, initial: AnyArray | None, lasso: Lasso) -> tuple[AnyArray, ...]:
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
