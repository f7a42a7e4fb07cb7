"""Checks of arguments, whose errors name the argument."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparsenb.errors import InputError
from sparsenb.support.array_types import on_gpu


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_number(name: str, value: Any, low: float, high: float, *, whole: bool = False) -> Any:
    if not isinstance(value, Integral if whole else Real) or not low <= float(value) <= high:
        kind = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {kind} from {low:g} to {high:g}, not {value!r}")
    return value


def real_array(name: str, values: Any) -> Any:
    """`values` as an array of real numbers, NaN where masked. Dask and CuPy arrays stay as they are."""
    if np.ma.is_masked(values):
        values = values.astype(float).filled(np.nan)
    if hasattr(values, "dims") or not (hasattr(values, "dask") or on_gpu(values)):
        values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must be real numbers, not {values.dtype}")
    return values
