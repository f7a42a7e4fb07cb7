"""What a tile reads, and about how much memory its steps take. It follows from the shapes alone."""

import math
from collections.abc import Sequence

from sparsenb.engine.job import Job
from sparsenb.engine.sampling import sample_windows
from sparsenb.engine.spectral.basis import BANDS_AT_ONCE, FEW_BANDS, MAX_COMPONENTS
from sparsenb.engine.survey import survey_bytes
from sparsenb.geometry import tiling
from sparsenb.kernels.formulas.bands import RUN
from sparsenb.noise.local_check import LOCAL_REACH
from sparsenb.support.array_types import Shape

_PLANES_UNDER_WAY = 12  # in a stack, between being prepared and finished
_STILL_BYTES, _SPAN_BYTES = 48, 16  # of a movie: for each pixel of a plane, and of a frame or volume


def window_shape(job: Job, core: Sequence[int]) -> Shape:
    """The most that a tile of this shape reads."""
    in_reach = map(tiling.with_halo, core, job.halo, job.shape)
    return tuple(map(min, in_reach, job.fields.extent(core, job.beyond_fields)))


def work_bytes(job: Job, core: Sequence[int], *, all_at_once: bool = False) -> int:
    """About the peak memory of denoising such a core in one piece, beyond its input and output.

    The planes of a stack are let go as they are finished, unless the plan needs them `all_at_once`.
    """
    *_, bands, depth, height, width = job.layout.to_canonical(core, 1)
    planes = min(depth, _PLANES_UNDER_WAY) if lets_planes_go(job) and not all_at_once else depth
    field = job.fields.extent(job.fields.sides)
    shape, margin = job.layout.to_canonical(field, 1)[-3:], 2 * job.flux_spacing
    denoised = tuple(map(min, (planes, height + margin, width + margin), shape))
    sides = zip(denoised, job.margins(bands), shape, strict=True)
    estimated = tuple(min(side + 2 * margin, most) for side, margin, most in sides)
    sides = zip(estimated, job.reach.halo, shape, strict=True)
    block = tuple(min(side + 2 * halo, most) for side, halo, most in sides)
    held = method = job.method.working_bytes(block, estimated, job.layout.stacked, job.device)
    margin = 2 * max(LOCAL_REACH, job.fit_reach)
    prepared = [min(side + margin, most) for side, most in zip(block[1:], shape[1:], strict=True)]
    held += 16 * math.prod(prepared)  # one plane at a time
    held += 4 * bands * math.prod(denoised)  # each pixel's sigma
    if job.layout.stacked:  # and its corrected value, which matters only for many planes
        held += 4 * bands * math.prod(denoised)
    held += (depth - planes) * math.prod(prepared)  # while holes are sought
    if job.runs and job.layout.planes_are("Z"):  # a mean is denoised while the volume is
        volume = block[0] + depth - planes
        held += method + bands * (_STILL_BYTES + _SPAN_BYTES * volume) * math.prod(prepared)
    elif job.runs:
        held += bands * (_STILL_BYTES + _SPAN_BYTES * job.layout.size_of("Z")) * math.prod(prepared)
        held += 4 * bands * math.prod(estimated)  # for correcting the traces
    if bands > 1:
        components, few = min(bands, MAX_COMPONENTS), min(bands, BANDS_AT_ONCE)
        denoising = (
            components * math.prod(block)
            + (few + 2) * math.prod(block[1:])
            + 2 * components * math.prod(estimated)
        )
        checking = (bands + 6 * RUN) * math.prod(estimated) if bands > FEW_BANDS else 0
        held += 4 * (bands * math.prod(estimated) + max(denoising, checking))
    return held


def lets_planes_go(job: Job) -> bool:
    return job.layout.stacked and job.method.is_general and job.layout.size_of("S") == 1


def planning_bytes(job: Job) -> int:
    """About the peak memory of making the job's plan."""
    channels, bands = job.layout.canonical_shape[-5:-3]
    sampled = sum(math.prod(tiling.shape_of(window)) for window in sample_windows(job.layout))
    held = sampled * (8 + job.dtype.itemsize) + 32 * sampled // (channels * bands)  # one band at a time
    if bands > 1:  # which are compared with each other
        held += sampled // channels * (12 + job.dtype.itemsize)
    return held + survey_bytes(job)
