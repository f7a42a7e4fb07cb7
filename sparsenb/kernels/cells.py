"""Array operations on 8×8 cells of (planes, Y, X) arrays, for NumPy or CuPy as `xp`."""

from collections.abc import Callable

from sparsenb.support.array_types import Array, ArrayModule

CELL = 8


def cell_grid(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The shape of one value for each cell, cut ones included."""
    planes, height, width = shape
    return planes, -(-height // CELL), -(-width // CELL)


def cell_view(values: Array) -> Array:
    """Whole cells as (planes, rows, 8, columns, 8)."""
    planes, height, width = values.shape
    return values.reshape(planes, height // CELL, CELL, width // CELL, CELL)


def shifted(values: Array, radius: int, axis: int, xp: ArrayModule) -> list[Array]:
    """`values` moved by -radius to radius along `axis`, mirrored at the ends."""
    before = (slice(None),) * axis
    if 0 < radius < values.shape[axis]:  # `pad` takes longer to set up than to run on a grid of cells
        first, last = values[*before, radius:0:-1], values[*before, -2 : -radius - 2 : -1]
        padded = xp.concatenate([first, values, last], axis)
    else:
        padded = xp.pad(values, [(radius * (index == axis),) * 2 for index in range(values.ndim)], "reflect")
    return [padded[(*before, slice(start, start + values.shape[axis]))] for start in range(2 * radius + 1)]


def nearby(values: Array, radius: int, combine: Callable[[Array, Array], Array], xp: ArrayModule) -> Array:
    """`combine` over each element's square neighbourhood, always in the same order."""
    for axis in (1, 2):
        values, *others = shifted(values, radius, axis, xp)
        for other in others:
            values = combine(values, other)
    return values


def cell_means(values: Array, xp: ArrayModule, padding: str = "reflect") -> Array:
    """Each cell's mean, with cut cells padded. Adds in a fixed order, which `sum` does not."""
    _, height, width = values.shape
    if height % CELL or width % CELL:
        values = xp.pad(values, [(0, 0), (0, -height % CELL), (0, -width % CELL)], padding)
    rows: Array = sum(values[:, y::CELL] for y in range(CELL))
    return sum(rows[..., x::CELL] for x in range(CELL)) / CELL**2
