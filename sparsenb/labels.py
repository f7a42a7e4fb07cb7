"""What an xarray object's labels say about missing pixels."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

_NODATA_KEYS = ("_FillValue", "nodata", "missing_value")


def nodata_values(array: "xr.DataArray") -> list[Any]:
    """The distinct numbers that the attributes declare as missing."""
    declared = (np.ravel(array.attrs.get(key, ())) for key in _NODATA_KEYS)
    numbers = (value for values in declared if values.dtype.kind in "iuf" for value in values.tolist())
    return list(dict.fromkeys(value for value in numbers if not np.isnan(value)))


def invalid_pixels(array: "xr.DataArray", values: list[Any]) -> "xr.DataArray | None":
    """True at `values`, and where the "valid" coordinate of `sparsenb.open` is false. None without either."""
    marks = [array.isin(np.array(values, array.dtype if array.dtype.kind == "f" else None))] if values else []
    if "valid" in array.coords and array["valid"].dtype == bool:
        marks.append(~array["valid"])
    return marks[0] | marks[-1] if marks else None
