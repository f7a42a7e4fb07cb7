"""Which bands are denoised together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.plan import BandPlan, Group
from sparsenb.engine.spectral.basis import MAX_COMPONENTS
from sparsenb.engine.spectral.fitting import PIXELS_PER_BAND, Spectra, fit_basis
from sparsenb.kernels.cpu import ops
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Integers
from sparsenb.support.blas import one_blas_thread

_POLARISATIONS = 4  # so few radar bands do better alone. More are dates


def groups_among(
    job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample], indices: range
) -> tuple[Group, ...]:
    """The groups among the bands of one channel. A band gets its result from the first that lists it."""
    if not job.settings.strength:
        return ()
    wanted = [i for i in indices if job.is_chosen(i) and not bands[i].classes]
    noisy = [i for i in wanted if bands[i].noise.kind != "none"]
    joint, gaining = [], set()
    for kin in () if job.method.keeps_zero else _kinds(bands, noisy):
        spectra = _spectra(job, [bands[i] for i in kin], [samples[i] for i in kin])
        with one_blas_thread():
            for group, gains in _joint_groups(spectra, np.array(kin) - indices.start, job):
                joint.append(group)
                gaining |= gains
    numbers = (i - indices.start for i in wanted if bands[i].noise.kind != "none" or bands[i].roughness)
    # A band that does better alone still helps the others.
    return (*(Group((number,)) for number in numbers if number not in gaining), *joint)


def _kinds(bands: Sequence[BandPlan], indices: Sequence[int]) -> list[list[int]]:
    """The bands that may be mixed: those on one grid of pixels, with radar's apart from the others."""
    kinds = defaultdict(list)
    for index in indices:
        kinds[bands[index].noise.is_radar, bands[index].noise.replication].append(index)
    return [kin for (is_radar, _), kin in kinds.items() if len(kin) > (_POLARISATIONS if is_radar else 1)]


def _joint_groups(spectra: Spectra, numbers: Integers, job: Job) -> Iterator[tuple[Group, set[int]]]:
    """Groups of neighbouring bands, as large as they can be, each with the bands that gain from it."""
    count = len(numbers)
    if count < 2:
        return
    fewest = PIXELS_PER_BAND * min(count, MAX_COMPONENTS)
    pixels = np.array([np.count_nonzero(valid & spectra.used) for valid in spectra.valid])
    known = np.flatnonzero(pixels > min(fewest, pixels.max() / 2))
    if len(known) < count:
        parts = [known]
    elif (fit := fit_basis(spectra, job.settings.strength)) is None:
        parts = np.array_split(known, 2)
    else:
        parts = []
        if fit.gains.any():
            yield Group(tuple(numbers.tolist()), fit.basis), set(numbers[fit.gains].tolist())
    for part in parts:
        yield from _joint_groups(spectra.of(part), numbers[part], job)


def _spectra(job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample]) -> Spectra:
    values = np.empty((len(bands), *samples[0].pixels.shape), np.float32)
    valid = np.ones(values.shape, bool)
    for stable, there, band, sample in zip(values, valid, bands, samples, strict=True):
        stable[...] = band.stabiliser(job).stabilise(sample.pixels, sample.missing, ops)[0]
        if sample.missing is not None:
            there[...] = sample.valid
    lags = np.array([band.noise.autocovariance for band in bands])
    return Spectra(values, valid, lags, bands[0].noise.replication[:2] or (1, 1))
