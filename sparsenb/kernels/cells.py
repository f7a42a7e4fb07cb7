"""Array operations on 8×8 cells of (planes, Y, X) arrays, for NumPy or CuPy as `xp`."""

from collections.abc import Callable
from typing import Any

CELL = 8


def cell_view(values: Any) -> Any:
    """Whole cells as (planes, rows, 8, columns, 8)."""
    planes, height, width = values.shape
    return values.reshape(planes, height // CELL, CELL, width // CELL, CELL)


def shifted(values: Any, radius: int, axis: int, xp: Any) -> list[Any]:
    """`values` moved by -radius to radius along `axis`, mirrored at the ends."""
    margins = [(radius, radius) if index == axis else (0, 0) for index in range(values.ndim)]
    padded, before = xp.pad(values, margins, "reflect"), (slice(None),) * axis
    return [padded[(*before, slice(start, start + values.shape[axis]))] for start in range(2 * radius + 1)]


def nearby(values: Any, radius: int, combine: Callable[[Any, Any], Any], xp: Any) -> Any:
    """`combine` over each element's square neighbourhood, always in the same order."""
    for axis in (1, 2):
        values, *others = shifted(values, radius, axis, xp)
        for other in others:
            values = combine(values, other)
    return values


def cell_means(values: Any, xp: Any, padding: str = "reflect") -> Any:
    """Each cell's mean, with cut cells padded. Adds in a fixed order, which `sum` does not."""
    _, height, width = values.shape
    if height % CELL or width % CELL:
        values = xp.pad(values, [(0, 0), (0, -height % CELL), (0, -width % CELL)], padding)
    rows: Any = sum(values[:, y::CELL] for y in range(CELL))
    return sum(rows[..., x::CELL] for x in range(CELL)) / CELL**2


def spread(cells: Any, shape: tuple[int, ...], xp: Any) -> Any:
    """One value per cell, interpolated bilinearly to its pixels."""
    for axis in (2, 1):
        place = ((xp.arange(shape[axis]) + 0.5) / CELL - 0.5).clip(0, cells.shape[axis] - 1)
        before = place.astype(int)
        share = (place - before).astype(cells.dtype).reshape([-1] + [1] * (2 - axis))
        near, far = cells.take(before, axis), cells.take(xp.minimum(before + 1, cells.shape[axis] - 1), axis)
        cells = near + share * (far - near)
    return cells
