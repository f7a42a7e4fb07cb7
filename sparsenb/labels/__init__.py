"""What the labels of an array say: which arrays are images, and which pixels are missing.

Files and xarray objects both ask here, so that they agree. Nothing here imports xarray.
"""

from typing import Any

from sparsenb.labels import xarrays


def nodata_values(array: Any) -> Any:
    """Only for learn/rows.py, until it calls `xarrays.holes_as_nan`."""


def invalid_pixels(array: Any, values: None) -> Any:
    return xarrays.invalid_pixels(array)
