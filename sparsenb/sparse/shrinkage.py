"""Proximal operators of sparsity penalties."""

from functools import partial
from numbers import Real

import numpy as np

from sparsenb.errors import InputError
from sparsenb.kernels.devices import choose, home_of
from sparsenb.kernels.formulas.shrinkage import Rule
from sparsenb.kernels.jit import thread_count
from sparsenb.support.array_types import AnyArray, Array
from sparsenb.support.checks import check_choice, check_number, real_array

KINDS = ("soft", "nonnegative", "firm", "lp")
FIRM_SLOPE = 5.0
LP_POWER = 0.5


def shrink(
    values: AnyArray,
    threshold: AnyArray,
    kind: str = "soft",
    *,
    p: float | None = None,
    slope: float | None = None,
    device: str | None = None,
) -> AnyArray:
    """Shrink every value towards zero.

    Parameters
    ----------
    values
        A NumPy, CuPy, Dask or xarray array, or a number. Dask stays lazy, and NaN stays NaN.
    threshold
        t ≥ 0: a number, or an array that broadcasts to the shape of `values`.
    kind
        "soft" is sign(v)·max(|v| − t, 0), and "nonnegative" is max(v − t, 0). "firm" is zero up to t, then
        rises at `slope` until it meets the identity. "lp" is the x that minimises ½(x − v)² + t·|x|ᵖ.
    p
        For "lp": 0 < p ≤ 2, by default 0.5.
    slope
        For "firm": at least 1, by default 5.
    device
        "cpu" or "cuda". By default, where `values` live.

    Returns
    -------
    A new array of the same kind: float64 for float64 values, otherwise float32.

    Examples
    --------
    >>> shrink([-3.0, 0.5, 1.1], 1.0)
    array([-2. ,  0. ,  0.1])
    >>> shrink([-3.0, 0.5, 1.1], 1.0, kind="firm")
    array([-3. ,  0. ,  0.5])
    """
    rule = make_rule(kind, p, slope)
    function = partial(shrink, kind=kind, p=p, slope=slope, device=device)
    if hasattr(values, "dims"):
        import xarray as xr

        return xr.apply_ufunc(function, values, threshold, dask="allowed", keep_attrs=True)
    if np.ma.isMaskedArray(values):
        return np.ma.array(function(values.data, threshold), mask=values.mask.copy())
    values, threshold = real_array("values", values), real_array("threshold", threshold)
    sides = zip(threshold.shape[::-1], values.shape[::-1], strict=False)
    if threshold.ndim > values.ndim or any(own not in (1, side) for own, side in sides):
        raise InputError(
            f"a threshold of shape {threshold.shape} does not fit values of shape {values.shape}"
        )
    wide = values.dtype.kind == "f" and values.dtype.itemsize >= 8
    dtype = np.dtype(np.float64 if wide else np.float32)
    work = partial(_shrink_array, rule=rule, dtype=dtype, device_name=choose(device, values).name)
    if hasattr(values, "dask"):
        import dask.array as da

        axes = tuple(range(values.ndim))
        own_axes = axes[values.ndim - threshold.ndim :]
        meta = values._meta.astype(dtype)
        return da.blockwise(work, axes, values, axes, da.asarray(threshold), own_axes, meta=meta)
    return work(values, threshold, threads=thread_count())[()]


def _shrink_array(
    values: Array,
    threshold: Array,
    rule: Rule,
    dtype: np.dtype,
    device_name: str,
    threads: int = 1,
) -> Array:
    device, home = choose(device_name), home_of(values)
    values = real_array("values", values)
    weights = home_of(threshold).put(threshold).astype(dtype)
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError("threshold must be finite and not negative")
    if weights.size != 1:
        weights = np.broadcast_to(weights, values.shape)
    result = home.arrays.empty(values.shape, dtype)
    out = result.reshape(-1)
    flat, weights = values.astype(dtype, copy=False).ravel(), weights.ravel()
    kernels = device.kernels("shrink")
    rule = Rule(*map(dtype.type, rule))
    if device is home:
        kernels.shrink(device.put(flat), device.put(weights), rule, out, threads)
        return result
    length = device.working_bytes // (3 * dtype.itemsize)
    for start in range(0, len(flat), length):
        part = slice(start, start + length)
        own = weights[part] if len(weights) > 1 else weights
        shrunk = device.arrays.empty(len(flat[part]), dtype)
        kernels.shrink(device.put(flat[part]), device.put(own), rule, shrunk, threads)
        out[part] = home.put(shrunk)
    return result


def make_rule(kind: str, p: float | None = None, slope: float | None = None) -> Rule:
    """The kernels' description of a kind of shrinkage."""
    check_choice("the kind of shrinkage", kind, KINDS)
    for name, value, owner in (("p", p, "lp"), ("slope", slope, "firm")):
        if value is not None and kind != owner:
            raise InputError(f'{name} belongs to "{owner}" shrinkage, not to "{kind}"')
    if kind == "lp":
        p = LP_POWER if p is None else p
        if not isinstance(p, Real) or not 0 < p <= 2:
            raise InputError(f"p must be above 0 and at most 2, not {p!r}")
        return Rule(power=p)
    if kind == "firm":
        return Rule(slope=check_number("slope", FIRM_SLOPE if slope is None else slope, 1, 1e30))
    return Rule(floor=0.0) if kind == "nonnegative" else Rule()
