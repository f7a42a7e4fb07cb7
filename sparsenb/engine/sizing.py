"""How large a part of an image to work on at once. No size here changes a result."""

import math
from collections.abc import Callable, Sequence

from sparsenb.engine.job import Job
from sparsenb.engine.spectral import BANDS_AT_ONCE, MAX_SPATIAL_COMPONENTS
from sparsenb.geometry import tiling
from sparsenb.kernels.devices import choose

Shape = tuple[int, ...]

_PLANE_WORK_BYTES, _WORK_BYTES = 95 * 2**20, 400 * 2**20  # per thread: for single planes, and for the rest


def window_shape(job: Job, core: Sequence[int]) -> Shape:
    """The most that a core of this shape reads."""
    return tuple(
        min(side + 2 * halo, most) for side, halo, most in zip(core, job.halo, job.shape, strict=True)
    )


def work_bytes(job: Job, core: Sequence[int]) -> int:
    """About the peak memory of denoising such a core in one piece, beyond its input and output."""
    *_, bands, planes, height, width = job.layout.to_canonical(core, 1)
    shape, margin = job.layout.canonical_shape[-3:], 2 * job.flux_spacing
    denoised = tuple(map(min, (planes, height + margin, width + margin), shape))
    sides = zip(denoised, job.reach.halo, shape, strict=True)
    block = tuple(min(side + 2 * halo, most) for side, halo, most in sides)
    held = job.method.working_bytes(block, denoised, job.layout.stacked, job.device)
    held += 12 * math.prod(block[1:])  # preparing one plane
    if bands > 1:
        spatial, few = min(bands, MAX_SPATIAL_COMPONENTS), min(bands, BANDS_AT_ONCE)
        held += 4 * (spatial + few + 2) * math.prod(block) + 4 * (bands + 2 * spatial) * math.prod(denoised)
    return held


def work_shape(job: Job, core: Sequence[int], threads: int = 1) -> Shape:
    """The pieces that a core is denoised in. They bound the memory, and share out among the threads."""
    single = not job.layout.stacked and job.layout.canonical_shape[-4] == 1
    limit = (_PLANE_WORK_BYTES if single else _WORK_BYTES) * choose(job.device).kernels("ops").WORK_SCALE

    def fits(piece: Sequence[int]) -> bool:
        count = tiling.tile_count(core, piece)
        shared_out = count % threads == 0 or count > 6 * threads or math.prod(piece) < 2**16
        return shared_out and (_useful_size(job, piece) <= 1 or work_bytes(job, piece) <= limit)

    return _largest_tile(job, core, _smallest_steps(job), fits)


def tile_shape(job: Job, max_bytes: float, multiple_of: Sequence[int] | None = None) -> Shape:
    """A core shape whose task peaks below `max_bytes`, in whole `multiple_of` chunks where they fit.

    It never shrinks so far that the halo is nearly all of its memory and time.
    """

    def fits(tile: Sequence[int]) -> bool:
        held = math.prod(window_shape(job, tile)) * (job.dtype.itemsize + 1)
        held += math.prod(tile) * job.result_dtype.itemsize
        return held + work_bytes(job, work_shape(job, tile)) <= max_bytes or _useful_size(job, tile) <= 1 / 3

    steps = _smallest_steps(job)
    if multiple_of is not None:
        bands = job.layout.order[-4]
        chunks = [steps[axis] if axis == bands else side for axis, side in enumerate(multiple_of)]
        if fits(tile := _largest_tile(job, job.shape, chunks, fits)):
            return tile
    return _largest_tile(job, job.shape, steps, fits)


def _useful_size(job: Job, tile: Sequence[int]) -> float:
    """1 for a tile below which most of the work would go to its halo."""
    return math.prod(job.layout.to_canonical(tile, 1)[-3:]) / (10 * 256**2 if job.layout.stacked else 192**2)


def _smallest_steps(job: Job) -> Shape:
    return job.layout.from_canonical((job.layout.canonical_shape[-4], 1, 32, 32), 1)


def _largest_tile(job: Job, shape: Sequence[int], steps: Sequence[int], fits: Callable[..., bool]) -> Shape:
    # Most of the halo is only read, or worked on at a coarse scale. This part costs time.
    costly = job.layout.from_canonical((3 * job.layout.stacked, *[job.flux_spacing + 28] * 2), 0)
    return tiling.largest_tile(shape, costly, steps, fits)
