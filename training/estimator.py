"""Fit the noise estimator's three networks on simulated instruments: `python -m training.estimator`."""

from dataclasses import replace

import numpy as np
import torch

from sparsenb.noise.estimate import bounds, colour, curve, networks
from sparsenb.noise.estimate.blocks import blocks_of
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.weights import FORMAT_VERSION
from training.exposures import Exposures, scenes
from training.judges import Recipe, fit, gathered

_SAMPLES_PER_SEED = 2_000
_KNOTS = colour.LAGS_OF_POWER.shape[1] ** 2
_TOO_MUCH = 0.58  # the share of the loss for finding too much noise: leaving some is the lesser harm
_NO_POWER = 0.01  # of the noise's variance: errors at frequencies as weak as this do not matter
# From lags 0 to 7 along one axis to the variances of the 8 cosines, and of the 2 lowest at half size.
_HALF_SIZE = np.array(
    [[max(2 - abs(2 * half - lag), 0) + (half == 0) * (lag == 1) for lag in range(8)] for half in range(8)]
)
_FULL_SIZE = colour.COSINES_BY_LAG
_SPECTRA_OF_LAGS = np.r_[_FULL_SIZE, _FULL_SIZE[:2] @ _HALF_SIZE / 2]


def pinball(estimate, truth, quantile):
    return torch.maximum(quantile * (truth - estimate), (1 - quantile) * (estimate - truth))


def samples(seed):
    """Exposures, with their sample and its blocks."""
    exposures = Exposures(np.random.default_rng(seed), scenes())
    for _ in range(_SAMPLES_PER_SEED):
        exposure = exposures.draw()
        corners = np.zeros((len(exposure.noisy), 2), int)
        sample = Sample(exposure.noisy, exposure.missing, corners, exposure.residue)
        if blocks := blocks_of(sample):
            yield exposure, sample, blocks


def colour_rows(seed):
    features, truth = [], []
    for exposure, _, blocks in samples(seed):
        spectrum = _SPECTRA_OF_LAGS @ exposure.lags()[7:, 7:] @ _SPECTRA_OF_LAGS.T
        spectra = colour.spectra_of(blocks, exposure.radar)
        features += [np.float32(spectra.features(turned)) for turned in (False, True)]
        truth += [spectrum, spectrum.T]
    return {"features": np.float16(features), "truth": np.float32(truth).clip(0)}


def colour_loss(log_power, truth):
    """Of the spectrum's shape, anchored where noise is surest: at the highest frequencies that have any."""
    along, at_lag_0 = (
        torch.tensor(np.float32(each))
        for each in (_SPECTRA_OF_LAGS @ colour.LAGS_OF_POWER, colour.LAGS_OF_POWER[0])
    )
    power = log_power.softmax(-1).view(-1, len(at_lag_0), len(at_lag_0))
    spectrum = (along @ power @ along.T).clamp(min=0) / (power @ at_lag_0 @ at_lag_0)[:, None, None]
    misfit = (spectrum + _NO_POWER).log() - (truth + _NO_POWER).log()
    frequency = torch.tensor([*range(8), 0, 0])
    frequency = frequency[:, None] + frequency
    anchor = frequency**2 * truth / (truth + 0.2)
    shift = (misfit * anchor).sum((1, 2), keepdim=True) / (anchor.sum((1, 2), keepdim=True) + 1e-6)
    # A result depends most on the frequencies where scenes have their power, and where the noise has its.
    weight = ((torch.maximum(spectrum.detach(), truth) + 0.2) / (1 + frequency)).sqrt()
    return (weight / weight.mean((1, 2), keepdim=True) * pinball(misfit, shift, 1 - _TOO_MUCH)).mean()


def log_variance(noise, spectrum):
    """For each bin, the factor on `spectrum` that suits the true noise where that spectrum has its power."""
    ratios = noise.bin_means(noise.details.energy.T[1:]) / spectrum[1:, None]
    independent = noise.bin_sizes / max(noise.overlap / 2, 1)
    bias = -1 / independent  # of the logarithm of a chi-square's mean
    return np.average(np.log(ratios + 1e-30), 0, spectrum[1:] ** 0.75) - bias


def true_log_variance(exposure, sample, spectrum):
    noise = replace(sample, residue=(exposure.noisy - exposure.clean) / exposure.level)
    blocks = blocks_of(noise)
    found = log_variance(blocks, spectrum)
    if sample.missing is not None and (whole := blocks_of(replace(noise, missing=None))):
        # Patched holes distort the noise's spectrum, so take its mean level from before they were made.
        found += np.average(log_variance(whole, spectrum), 0, whole.bin_sizes)
        found += 2 * np.log(whole.unit / blocks.unit) - np.average(
            log_variance(blocks, spectrum), 0, blocks.bin_sizes
        )
    return found


def evidence_of(exposure, blocks):
    """With the correlation that the package finds, right or wrong. Also that."""
    spectra = colour.spectra_of(blocks, exposure.radar)
    correlation = colour.estimate_correlation(spectra)
    return bounds.evidence_of(blocks, spectra, correlation, exposure.radar), correlation


def variance_rows(seed):
    """Each bin's features, and its true variance over its bound."""
    features, truth = [], []
    for exposure, sample, blocks in samples(seed):
        evidence, correlation = evidence_of(exposure, blocks)
        true = true_log_variance(exposure, sample, colour.spectrum_of(correlation))
        features.append(np.float16(evidence.features))
        truth.append(np.float32(np.maximum(true - np.log(evidence.bound), -12)))
    sizes = np.array(list(map(len, truth)))
    return {"features": np.concatenate(features), "truth": np.concatenate(truth), "sizes": sizes}


def variance_loss(outputs, truth):
    """Three quantiles. An error counts for more where the estimate can be precise."""
    likely, below, above = outputs[:, 0], outputs[:, 1].exp(), outputs[:, 2].exp()
    estimates = likely - below, likely, likely + above
    losses = sum(
        pinball(estimate, truth, quantile)
        for estimate, quantile in zip(estimates, bounds.QUANTILES, strict=True)
    )
    return (losses / (0.1 + below + above).detach() ** 0.5).mean()


def region_rows(seed):
    features, truth = [], []
    for exposure, _, blocks in samples(seed):
        evidence, _ = evidence_of(exposure, blocks)
        points = bounds.estimate_points(blocks, evidence)
        expected = curve.fit_curve(points).at(blocks.mean)
        if (own := bounds.regional_features(blocks, evidence, expected, points)) is not None:
            features.append(own)
            truth.append(2 * np.log(np.quantile(np.ravel(exposure.level)[::17], 0.97)))
    return {"features": np.float16(features), "truth": np.float32(truth)}


def region_loss(outputs, truth):
    return (outputs[:, 0] - truth).abs().mean()


# Each network's rows are made with the ones before it, from seeds of its own.
STAGES = [
    (Recipe("colour", colour_loss, 160, _KNOTS, steps=10_000, jitter=0.07), colour_rows, range(90)),
    (Recipe("variance", variance_loss, 112, 3, steps=10_000, jitter=0.05), variance_rows, range(1000, 1070)),
    (Recipe("regions", region_loss, 48, 1, steps=4_000, fits=1), region_rows, range(2000, 2016)),
]


def main():
    scenes()  # once, for all processes
    weights = {}
    for recipe, draw_rows, seeds in STAGES:
        weights |= fit(recipe, gathered(draw_rows, seeds))
        np.savez(networks.PATH, version=FORMAT_VERSION, **weights)


if __name__ == "__main__":
    main()
