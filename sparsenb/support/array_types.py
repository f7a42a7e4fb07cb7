"""Names for the kinds of array that the package passes around, and tests for each kind."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# CuPy and Dask share no base class with NumPy, so these say what a value is where a checker cannot.
Array: TypeAlias = Any  # NumPy or CuPy, of any dtype
AnyArray: TypeAlias = Any  # what a user may pass: also masked, Dask or xarray
ArrayModule: TypeAlias = Any  # NumPy or CuPy itself

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Shape: TypeAlias = tuple[int, ...]
ShapeAndType: TypeAlias = tuple[Shape, type[np.number]]  # of an array that is still to be made


def on_gpu(values: object) -> bool:
    """Whether `values` is a CuPy array, or a Dask array of them."""
    return type(getattr(values, "_meta", values)).__module__.partition(".")[0] == "cupy"


def is_dask(value: object) -> bool:
    """Whether `value` is lazy. Asking does not import Dask."""
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(value)
