"""Fit the noise estimator's three networks on simulated instruments: `python -m training.estimator`."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from sparsenb.noise.estimate import bounds, colour, curve, networks
from sparsenb.noise.estimate.blocks import blocks_of
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.weights import FORMAT_VERSION
from training.detectors import measured_autocovariance
from training.examples import draw_pools
from training.exposures import Exposures, draw_scenes
from training.pools import kept

_COLOUR_SAMPLES, _VARIANCE_SAMPLES = 56_000, 50_000
_TOO_MUCH = 0.58  # the share of the loss for finding too much noise: leaving some is the lesser harm
_NO_POWER = 0.01  # of the noise's variance: errors at frequencies as weak as this do not matter
# From lags 0 to 7 along one axis to the variances of the 8 cosines, and of the 2 lowest at half size.
_HALF_SIZE = np.array(
    [[max(2 - abs(2 * half - lag), 0) + (half == 0) * (lag == 1) for lag in range(8)] for half in range(8)]
)
_FULL_SIZE = colour.COSINES_BY_LAG
_SPECTRA_OF_LAGS = np.r_[_FULL_SIZE, _FULL_SIZE[:2] @ _HALF_SIZE / 2]
_NO_SPECTRA = {"energy": None, "centre_energy": None, "polynomial_energy": None}  # to spare memory


class Network(nn.Module):
    """What `networks.judge` computes."""

    def __init__(self, features, hidden, outputs, together):
        super().__init__()
        sizes = [(features, hidden), (hidden * (3 if together else 1), hidden), (hidden + features, outputs)]
        self.layers = nn.ModuleList(itertools.starmap(nn.Linear, sizes))
        nn.init.zeros_(self.layers[-1].weight)

    def forward(self, features, sizes=None):
        """Runs of rows with these `sizes` are judged together."""
        first, second, last = self.layers
        hidden = nn.functional.silu(first(features))
        if sizes is not None:
            shared = [torch.segment_reduce(hidden, pick, lengths=sizes) for pick in ("mean", "max")]
            hidden = torch.cat([hidden, torch.cat(shared, -1).repeat_interleave(sizes, 0)], -1)
        return last(torch.cat([nn.functional.silu(second(hidden)), features], -1))


def pinball(estimate, truth, quantile):
    return torch.maximum(quantile * (truth - estimate), (1 - quantile) * (estimate - truth))


def fit(name, loss_of, hidden, outputs, steps, features, truth, sizes=None, jitter=0.0, seed=0):
    """The last step's weights. A twentieth of the samples is held out, and only reported.

    `jitter` is noise on the features, which keeps a network from learning its samples by heart.
    """
    torch.manual_seed(seed)
    features, truth = (torch.tensor(np.float32(values)) for values in (features, truth))
    together = sizes is not None
    network = Network(features.shape[1], hidden, outputs, together)
    sizes = torch.tensor(sizes) if together else torch.ones(len(features), dtype=int)
    rows_of, held_out = torch.arange(len(features)).split(sizes.tolist()), len(sizes) // 20

    def loss_on(chosen, jitter=0.0):
        rows = torch.cat([rows_of[index] for index in chosen.tolist()]) if together else chosen
        seen = features[rows] + jitter * torch.randn(len(rows), features.shape[1])
        return loss_of(network(seen, sizes[chosen] if together else None), truth[rows])

    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.15, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 4e-3, steps, pct_start=0.05, final_div_factor=100
    )
    for _ in range(steps):
        optimiser.zero_grad()
        loss_on(torch.randint(held_out, len(sizes), (48 if together else 256,)), jitter).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    unseen, seen = (loss_on(part).item() for part in torch.arange(2 * held_out).split(held_out))
    print(f"{name}: loss {seen:.4f}, and {unseen:.4f} held out", flush=True)
    return {
        f"{name}/{index}/{part}": values.detach().half().numpy()
        for index, layer in enumerate(network.layers)
        for part, values in layer.named_parameters()
    }


def samples(seed, count):
    """Exposures, with their sample and its blocks."""
    exposures = Exposures(np.random.default_rng(seed), kept(draw_pools, 0, 800) | kept(draw_scenes, 0, 1500))
    for _ in range(count):
        exposure = exposures.draw()
        corners = np.zeros((len(exposure.noisy), 2), int)
        sample = Sample(exposure.noisy, exposure.missing, corners, exposure.residue)
        if blocks := blocks_of(sample):
            yield exposure, sample, blocks


def colour_rows(rng, count):
    features, truth = [], []
    for exposure, _, blocks in samples(rng, count):
        lags = exposure.autocovariance
        lags = measured_autocovariance(exposure.noisy - exposure.clean) if lags is None else lags
        spectrum = _SPECTRA_OF_LAGS @ lags[7:, 7:] @ _SPECTRA_OF_LAGS.T
        spectra = colour.spectra_of(blocks, exposure.radar)
        features += [np.float32(spectra.features(turned)) for turned in (False, True)]
        truth += [spectrum, spectrum.T]
    return {"features": np.float32(features), "truth": np.float32(truth).clip(0)}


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
    # Smooth noise that is underrated stays as blotches, so there too little is the greater harm.
    too_much = torch.where(truth[:, :1, :1] > 4, 1 - _TOO_MUCH, _TOO_MUCH)
    return (weight / weight.mean((1, 2), keepdim=True) * pinball(misfit, shift, 1 - too_much)).mean()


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


def variance_rows(count):
    """The bins' features and true variances, and for each sample what the regions' network starts from."""
    features, truth, regional = [], [], []
    for exposure, sample, blocks in samples(1, count):
        spectra = colour.spectra_of(blocks, exposure.radar)
        correlation = colour.estimate_correlation(spectra)
        evidence = bounds.evidence_of(blocks, spectra, correlation, exposure.radar)
        true = true_log_variance(exposure, sample, colour.spectrum_of(correlation))
        features.append(evidence.features)
        truth.append(np.maximum(true - np.log(evidence.bound), -12))
        loudest = 2 * np.log(np.quantile(np.ravel(exposure.level)[::17], 0.97))
        regional.append((replace(blocks, details=blocks.details._replace(**_NO_SPECTRA)), evidence, loudest))
    sizes = list(map(len, truth))
    return {"features": np.concatenate(features), "truth": np.concatenate(truth), "sizes": sizes}, regional


def variance_loss(outputs, truth):
    """Three quantiles. An error counts for more where the estimate can be precise."""
    likely, below, above = outputs[:, 0], outputs[:, 1].exp(), outputs[:, 2].exp()
    estimates = likely - below, likely, likely + above
    losses = sum(
        pinball(estimate, truth, quantile)
        for estimate, quantile in zip(estimates, bounds.QUANTILES, strict=True)
    )
    return (losses / (0.1 + below + above).detach() ** 0.5).mean()


def region_rows(regional):
    for blocks, evidence, loudest in regional:
        points = bounds.estimate_points(blocks, evidence)
        expected = curve.fit_curve(points).at(blocks.mean)
        if (features := bounds.regional_features(blocks, evidence, expected, points)) is not None:
            yield features, loudest


def region_loss(outputs, truth):
    return (outputs[:, 0] - truth).abs().mean()


def save(weights):
    """Each network's rows are made with the ones before it."""
    np.savez(networks.PATH, version=FORMAT_VERSION, **weights)
    networks.layers_of.cache_clear()


def main():
    torch.set_num_threads(1)
    knots = colour.LAGS_OF_POWER.shape[1] ** 2
    weights = fit(
        "colour", colour_loss, 128, knots, 16_000, jitter=0.05, **kept(colour_rows, 0, _COLOUR_SAMPLES)
    )
    save(weights)
    rows, regional = variance_rows(_VARIANCE_SAMPLES)
    for seed, name in enumerate(bounds.JUDGES):
        weights |= fit(name, variance_loss, 80, 3, 18_000, jitter=0.05, seed=seed, **rows)
    save(weights)
    features, truth = zip(*region_rows(regional), strict=True)
    save(weights | fit("regions", region_loss, 48, 1, 8_000, features, truth))


if __name__ == "__main__":
    main()
