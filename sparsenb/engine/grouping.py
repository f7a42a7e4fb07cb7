"""Which bands are denoised together."""

from collections.abc import Sequence

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.plan import BandPlan, Group
from sparsenb.engine.spectral import fit_basis
from sparsenb.kernels.cpu import ops
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Floats


def groups_among(
    job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample], indices: range
) -> tuple[Group, ...]:
    """The groups among the bands of one channel."""
    if not job.settings.strength:
        return ()
    wanted = [i for i in indices if job.is_chosen(i) and not bands[i].classes]
    noisy = [i for i in wanted if bands[i].noise.kind != "none"]
    # A band with its own grid, or with little in the sample, would only spoil the others' basis.
    fullest = max((len(samples[i].values) for i in noisy), default=0)
    joint = [i for i in noisy if not bands[i].noise.replication and 2 * len(samples[i].values) > fullest]
    groups = []
    if len(joint) > 1 and not job.method.keeps_zero:
        spectra = _stable_spectra(job, [bands[i] for i in joint], [samples[i] for i in joint])
        members, basis = fit_basis(spectra, job.settings.strength)
        if basis is not None:
            groups.append(Group(tuple(joint[member] - indices.start for member in members), basis))
    grouped = groups[0].bands if groups else ()
    own_numbers = (i - indices.start for i in (wanted if job.settings.hot_pixels else noisy))
    return (*groups, *(Group((number,)) for number in own_numbers if number not in grouped))


def _stable_spectra(job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample]) -> Floats:
    """(bands, pixels) as a method would get them, for the pixels that are valid in every band."""
    spectra, valid = [], np.ones(samples[0].pixels.shape, bool)
    for band, sample in zip(bands, samples, strict=True):
        sample = sample.positive() if band.missing.positive_only else sample
        spectra.append(band.stabiliser(job).stabilise(sample.pixels, sample.missing, ops)[0])
        valid &= sample.valid
    return np.array(spectra)[:, valid]
