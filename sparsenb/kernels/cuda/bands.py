"""Finds structure in what is taken from bands. Each function does what its namesake on the CPU does."""

from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.copies import resident
from sparsenb.kernels.cuda.runtime import arrays, cuda, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import bands
from sparsenb.kernels.formulas.bands import RUN, by_band, by_plane
from sparsenb.kernels.formulas.shrinkage import ZERO
from sparsenb.support.array_types import Floats

_area_at, _energy_of, _refined, _smoothed_at, _unless_odd = map(
    from_formula, (bands.area_at, bands.energy_of, bands.refined, bands.smoothed_at, bands.unless_odd)
)


def run_energies(values: Floats, per_sigma: Floats) -> tuple[Floats, Floats]:
    energies = arrays.empty((-(-len(values) // RUN), *values.shape[1:]), "float32")
    loudest = arrays.empty(values.shape[1:], "float32")
    launch_each(
        _run_energies,
        loudest.size,
        by_band(values),
        resident(per_sigma),
        by_band(energies),
        loudest.reshape(-1),
    )
    return energies, loudest


@kernel
def _run_energies(count: int, values: Floats, per_sigma: Floats, energies: Floats, loudest: Floats) -> None:
    at = cuda.grid(1)
    if at < count:
        most = ZERO
        for run in range(len(energies)):
            energy = ZERO
            for band in range(RUN * run, min(RUN * (run + 1), len(values))):
                size = abs(values[band, at]) * per_sigma[band]
                energy, most = energy + _energy_of(size), max(most, size)
            energies[run, at] = energy
        loudest[at] = most


def drop_odd_values(values: Floats, per_sigma: Floats, of_runs: Floats) -> None:
    launch_each(_drop_odd_values, values.size, by_band(values), resident(per_sigma), by_band(of_runs))


@kernel
def _drop_odd_values(count: int, values: Floats, per_sigma: Floats, of_runs: Floats) -> None:
    if cuda.grid(1) < count:
        band, at = cuda.grid(1) // values.shape[1], cuda.grid(1) % values.shape[1]
        values[band, at] = _unless_odd(values[band, at], per_sigma[band], of_runs[band // RUN, at])


def smoothed(values: Floats) -> Floats:
    means = arrays.empty(values.shape, "float32")
    launch_each(_smooth, values.size, by_plane(values), by_plane(means))
    return means


@kernel
def _smooth(count: int, planes: Floats, means: Floats) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), planes.shape)
        means[plane, y, x] = _smoothed_at(planes[plane], y, x)


def refine(
    means: Floats, per_sigma: Floats, of_runs: Floats, any_odd: Floats, odd: Floats, kept: Floats
) -> None:
    found = by_band(means), resident(per_sigma), by_band(of_runs), any_odd.reshape(-1)
    launch_each(_refine, means.size, *found, by_band(odd), by_band(kept))


@kernel
def _refine(
    count: int, means: Floats, per_sigma: Floats, of_runs: Floats, any_odd: Floats, odd: Floats, kept: Floats
) -> None:
    if cuda.grid(1) < count:
        band, at = cuda.grid(1) // means.shape[1], cuda.grid(1) % means.shape[1]
        odd[band, at], kept[band, at] = _refined(
            means[band, at],
            per_sigma[band],
            of_runs[band // RUN, at],
            any_odd[at],
            odd[band, at],
            kept[band, at],
        )


def drop_areas(values: Floats, odd: Floats, kept: Floats) -> None:
    planes = by_plane(values)
    launch_each(_drop_areas, values.size, planes.copy(), by_plane(odd), by_plane(kept), planes)


@kernel
def _drop_areas(count: int, before: Floats, odd: Floats, kept: Floats, planes: Floats) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), planes.shape)
        planes[plane, y, x] -= _area_at(before[plane], odd[plane], kept[plane], y, x)
