"""The local check's work on cells. Each function does what its namesake on the CPU does."""

from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.runtime import arrays, cuda, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import cascade, local_check
from sparsenb.kernels.formulas.local_check import Limits
from sparsenb.kernels.formulas.shrinkage import ONE, ZERO
from sparsenb.kernels.formulas.variance_map import MOST
from sparsenb.support.array_types import Array, Floats, Mask

_mirror = from_formula(cascade.mirror)
_median_of_five, _median_around, _judged, _map_background, _map_terrain = (
    from_formula(getattr(local_check, name))
    for name in ("median_of_five", "median_around", "judged", "map_background", "map_terrain")
)


def median_nearby(cells: Floats) -> Floats:
    medians = arrays.empty(cells.shape, "float32")
    launch_each(_median_nearby, cells.size, cells, medians)
    return medians


@kernel
def _median_nearby(count: int, cells: Floats, medians: Floats) -> None:
    if cuda.grid(1) < count:
        (plane, y, x), rows = unravel(cuda.grid(1), cells.shape), cells.shape[1]
        medians[plane, y, x] = _median_of_five(
            _median_around(cells[plane, _mirror(y - 2, rows)], x),
            _median_around(cells[plane, _mirror(y - 1, rows)], x),
            _median_around(cells[plane, y], x),
            _median_around(cells[plane, _mirror(y + 1, rows)], x),
            _median_around(cells[plane, _mirror(y + 2, rows)], x),
        )


def judge_cells(shown: Floats, means: Floats, limits: Limits) -> tuple[Floats | None, Floats | None]:
    variance, rise = (arrays.empty(shown.shape, "float32") for _ in range(2))
    findings = arrays.zeros(2, "uint8")
    launch_each(_judge_cells, shown.size, shown, means, limits, variance, rise, findings)
    any_lower, any_rise = findings.get()
    return variance if any_lower or any_rise else None, rise if any_rise else None


@kernel
def _judge_cells(
    count: int, shown: Floats, means: Floats, limits: Limits, variance: Floats, rise: Floats, findings: Mask
) -> None:
    """Threads that write the same finding write the same value."""
    if cuda.grid(1) < count:
        cell = unravel(cuda.grid(1), shown.shape)
        variance[cell], rise[cell] = _judged(shown[cell], means[cell], limits)
        if variance[cell] < ONE:
            findings[0] = 1
        if rise[cell] > ZERO:
            findings[1] = 1


def map_cells(variance: Floats, means: Floats, medians: Floats) -> tuple[Floats, Array]:
    planes, rows, columns = means.shape
    maps = arrays.empty((planes, MOST + 1, rows, columns), "float32")
    terrain = arrays.empty(means.shape, "uint8")
    launch_each(_map_backgrounds, means.size, variance, means, medians, maps)
    launch_each(_map_terrains, means.size, maps, terrain)
    return maps, terrain


@kernel
def _map_backgrounds(count: int, variance: Floats, means: Floats, medians: Floats, maps: Floats) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), means.shape)
        _map_background(means[plane], medians[plane, y, x], variance[plane, y, x], y, x, maps[plane])


@kernel
def _map_terrains(count: int, maps: Floats, terrain: Array) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), terrain.shape)
        terrain[plane, y, x] = _map_terrain(maps[plane], y, x)
