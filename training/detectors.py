"""Simulated instruments: detectors that count photons, and what processing does to their noise."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal, special

from sparsenb.noise import ChannelNoise
from training.drawings import blur, field, log_uniform

WHITE = np.pad([[1.0]], 7)
_UNFILTERED = np.ones((1, 1))
_TAPS = np.arange(-3, 4)


def autocovariance_of_filter(kernel):
    """Of white noise after `kernel`, at lags -7 to 7, with a variance of 1."""
    lags = np.pad(signal.correlate(kernel, kernel), 7)
    y, x = np.array(lags.shape) // 2
    return lags[y - 7 : y + 8, x - 7 : x + 8] / lags[y, x]


def filtered(values, kernel):
    """Each plane convolved with `kernel`."""
    if kernel.size == 1:
        return values
    return ndimage.convolve(values, kernel.reshape(*[1] * (values.ndim - 2), *kernel.shape), mode="wrap")


def scan_lag(rng, longest):
    """An amplifier that is slower than the scan, along either axis."""
    taps = rng.uniform(0.03, longest) ** np.arange(32)
    taps = taps[taps > 0.01]
    return np.expand_dims(taps / taps.sum(), rng.integers(2))


def smear(rng):
    """A pulse that spreads into the next pixels of its line."""
    share = rng.uniform(0.02, 0.25)
    return np.expand_dims([share, 1 - 2 * share, share], rng.integers(2))


def smoothing(rng):
    """A blur, perhaps along one axis more, and perhaps sharpened again."""
    width = rng.uniform(0.3, 1.1)
    widths = rng.permutation([width, width * rng.choice([1, 1, rng.uniform(0.1, 1)])])
    kernel = np.outer(*np.exp(-((_TAPS / widths[:, None]) ** 2) / 2))
    if rng.random() < 0.4:
        kernel -= rng.uniform(0, 0.6) * blur(np.pad(kernel, 4), 1.2)[4:-4, 4:-4]
    return kernel / kernel.sum()


def interpolation(rng):
    """A filter that passes what a colour mosaic samples and cuts the rest, gently or steeply."""
    cutoff, taper = rng.uniform(0.35, 0.75), rng.uniform(1, 4)
    taps = np.sinc(cutoff * _TAPS) * np.exp(-((_TAPS / taper) ** 2) / 2)
    radius = np.hypot(_TAPS[:, None], _TAPS)
    round_one = np.sinc(0.85 * cutoff * radius) * np.exp(-((radius / min(taper, 2)) ** 2) / 2)
    kernel = np.outer(taps, taps) if rng.random() < 0.5 else round_one
    # Each maker's method leaves its own ripples, and its own aliases of the mosaic.
    quirks = rng.normal(0, rng.uniform(0, 0.035), (4, 4)) / (1 + np.add(*np.indices((4, 4)))) ** 0.5
    quirks = (quirks + quirks.T)[np.ix_(abs(_TAPS), abs(_TAPS))]
    kernel = kernel + quirks * (1.5 * abs(kernel) ** 0.5 + 0.15)
    return kernel / kernel.sum()


def enlarged(values, factor, order):
    """Interpolated along the last two axes, as image programs resize."""
    for axis in (-2, -1):
        values = np.moveaxis(
            np.tensordot(values, _resizing(values.shape[axis], factor, order), (axis, 1)), -1, axis
        )
    return values


def _resizing(side, factor, order):
    """The matrix of linear (1), cubic (3) or Lanczos (5) interpolation. Splines are much like the last."""
    places = np.arange(int((side - 1) * factor) + 1) / factor
    distance = abs(places[:, None] - np.arange(side))
    if order == 1:
        return np.maximum(1 - distance, 0)
    if order == 3:
        near, far = (1.5 * distance - 2.5) * distance**2 + 1, -0.5 * (distance - 1) * (distance - 2) ** 2
        weights = np.where(distance < 1, near, np.where(distance < 2, far, 0))
    else:
        weights = np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)
    return weights / weights.sum(1, keepdims=True)


def autocovariance_of_enlarging(factor, order):
    """Of white noise after `enlarged`, averaged over places. Its variance is below 1."""
    matrix = _resizing(60, factor, order)
    covariance = (matrix @ matrix.T)[8:-8, 8:-8]
    lags = np.array([np.diagonal(covariance, lag).mean() for lag in range(-7, 8)])
    return np.outer(lags, lags)


def with_blotches(rng, noise, autocovariance):
    """Unit noise with a faint, much wider part, as colour processing leaves, and its autocovariance."""
    share, width = rng.uniform(0.04, 0.4), rng.uniform(1.2, 2.6)
    widths = (*[0] * (noise.ndim - 2), width, width)
    blotches = blur(rng.standard_normal(noise.shape, np.float32), widths) * 2 * np.pi**0.5 * width
    lags = np.exp(-((np.arange(-7, 8) / (2 * width)) ** 2))
    mixed = (1 - share) ** 0.5 * noise + share**0.5 * blotches
    return mixed, (1 - share) * autocovariance + share * np.outer(lags, lags)


def correlated_noise(rng, side):
    """A square of unit Gaussian noise, part white and part filtered, and its autocovariance."""
    kernel = scan_lag(rng, 0.9) if rng.random() < 0.15 else smoothing(rng)
    kernel = kernel / np.linalg.norm(kernel)
    white = rng.uniform(0.02, 1) ** 2
    smooth = signal.fftconvolve(rng.standard_normal(np.add(kernel.shape, side - 1)), kernel, "valid")
    values = (1 - white) ** 0.5 * smooth + white**0.5 * rng.standard_normal(smooth.shape)
    return np.float32(values), (1 - white) * autocovariance_of_filter(kernel) + white * WHITE


def wrapped(noise, kernel):
    """Filtered around the edges, with its variance kept."""
    response = fft.fft2(np.float32(kernel / np.linalg.norm(kernel)), noise.shape[1:])
    centre = -(np.array(kernel.shape) // 2)
    return np.roll(fft.ifft2(fft.fft2(noise) * response).real, centre, (1, 2))


def measured_autocovariance(noise):
    side = noise.shape[1]
    power = (abs(fft.rfft2(noise, (side + 8, side + 8))) ** 2).sum(0)
    lags = np.roll(fft.irfft2(power), (7, 7), (0, 1))[:15, :15]
    lags = (lags + lags[::-1]) / 2 / np.outer(*[side - abs(np.arange(-7, 8))] * 2)
    return lags / (lags[7, 7] + 1e-30)


def sensor_noise(rng, shape):
    """Of unit variance. Often it is not Gaussian: skewed as counts are, and with loud pixels."""
    normal = rng.standard_normal(shape, np.float32)
    if rng.random() < 0.4:
        return normal
    photons, spread = log_uniform(rng, 2, 100), rng.uniform(0, 0.45)
    skewed = (rng.standard_gamma(photons, shape, np.float32) - photons) / photons**0.5
    return np.float32(skewed * np.exp(spread * normal - spread**2))


def colour_noise(rng, shape):
    """Unit noise in one channel of a colour camera: interpolated, and with its colour smoothed much more.

    Also its autocovariance, and the filter that the scene passes through.
    """
    kernel, raw = interpolation(rng), sensor_noise(rng, shape)
    noise = wrapped(raw, kernel)
    if rng.random() < 0.7:
        noise += _adaptive_detail(rng, raw)
    noise += log_uniform(rng, 0.02, 0.2) * rng.standard_normal(shape, np.float32)
    noise /= noise.std()
    lags = measured_autocovariance(noise)
    if rng.random() < 0.7:
        noise, lags = with_blotches(rng, noise, lags)
    return noise, lags, kernel


def with_any_ripples(rng, noise):
    """Unit noise after a filter of no known kind, and its autocovariance.

    Makers' processing is too varied to imitate. Noise must be known by being even, whatever its spectrum.
    """
    knots, side = rng.integers(3, 9), noise.shape[1]
    logs = rng.normal(0, rng.uniform(0.05, 0.45), (knots, knots))
    logs = (logs + logs.T) / 2**0.5 if rng.random() < 0.7 else logs
    places = 2 * abs(fft.fftfreq(side)) * (knots - 1)
    tents = np.maximum(1 - abs(places[:, None] - np.arange(knots)), 0)
    gains = np.float32(np.exp(tents @ logs @ tents.T))
    noise = fft.irfft2(fft.rfft2(noise) * gains[:, : side // 2 + 1])
    noise /= noise.std()
    return noise, measured_autocovariance(noise)


def demosaiced_noise(rng, shape):
    """As `colour_noise`, but from a Bayer mosaic that is interpolated along the edges that it shows."""
    y, x = np.indices(shape[1:]) % 2
    sites = np.float32([(y == 0) & (x == 0), y != x, (y == 1) & (x == 1)])[:, None]
    raw = sensor_noise(rng, shape) * np.tensordot(np.float32(rng.uniform(1, [2, 1, 2])), sites, 1)

    def beside(values, gap, axis):
        return np.roll(values, gap, axis), np.roll(values, -gap, axis)

    guesses, costs, trust = [], [], rng.choice([0, 0.25])
    for axis in (1, 2):  # after Hamilton and Adams
        (before, after), bend = beside(raw, 1, axis), 2 * raw - sum(beside(raw, 2, axis))
        guesses.append((before + after) / 2 + trust * bend)
        costs.append(abs(before - after) + 4 * trust * abs(bend))
    green = np.where(sites[1], raw, np.where(costs[0] < costs[1], *guesses))
    tent, follows_green = np.outer([1, 2, 1], [1, 2, 1]) / 4, rng.random() < 0.6
    tints = [
        filtered((raw - follows_green * green) * site, tent) - (not follows_green) * green
        for site in sites[::2]
    ]
    colours = green + np.array([tints[0], 0 * green, tints[1]])
    grey = np.tensordot([0.3, 0.59, 0.11], colours, 1)
    tint = blur(colours[rng.integers(3)] - grey, (0, *[rng.choice([0, rng.uniform(0.5, 2.5)])] * 2))
    kernel = [_UNFILTERED, smoothing(rng), interpolation(rng)][rng.choice(3, p=[0.5, 0.25, 0.25])]
    noise = grey + rng.uniform(0.8, 2) * tint
    noise = wrapped(np.float32(noise), kernel) + log_uniform(rng, 0.03, 0.4) * (
        noise - blur(noise, (0, 0.7, 0.7))
    )
    noise = np.float32(noise / noise.std())
    return noise, measured_autocovariance(noise), kernel


def _adaptive_detail(rng, raw):
    """Demosaicing follows the edges that it sees in the noise, so its finest detail comes and goes."""
    along = [np.roll(raw, 1, axis) + np.roll(raw, -1, axis) - 2 * raw for axis in (1, 2)]
    choice = field(rng, raw.shape, (0, *[rng.uniform(0.7, 2.5)] * 2))
    boldness = rng.uniform(0.2, 0.9)
    detail = np.where(choice > 0, *along) * np.exp(boldness * (abs(choice) - 1))
    return log_uniform(rng, 0.02, 0.12) * detail


def mean_after_clipping(mean, sigma, ceiling):
    """Of Gaussian values that are cut at `ceiling`."""
    above = (mean - ceiling) / sigma
    return mean - sigma * (above * special.ndtr(above) + np.exp(-(above**2) / 2) / (2 * np.pi) ** 0.5)


class Detector(NamedTuple):
    """Everything is in photo-electrons."""

    roughness: float = 0.0  # the variance of one photon's height: 1 after electron multiplication
    read_noise: float = 0.0  # its rms over the pixels
    read_spread: float = 0.0  # of its logarithm, from pixel to pixel
    gain_spread: float = 0.0
    step: float = 0.0  # of the digitiser
    kernel: np.ndarray = _UNFILTERED

    @classmethod
    def draw(cls, rng):
        kind = rng.choice(["cmos", "emccd", "scanner", "counter", "colour"], p=[0.4, 0.07, 0.3, 0.15, 0.08])
        if kind == "emccd":
            return cls(roughness=1.0, read_noise=log_uniform(rng, 0.05, 0.8))
        if kind in ("scanner", "counter"):
            kernel = [_UNFILTERED, smear(rng), scan_lag(rng, 0.4)][rng.choice(3, p=[0.45, 0.3, 0.25])]
            if kind == "counter":
                return cls(kernel=kernel)
            return cls(log_uniform(rng, 0.05, 1), log_uniform(rng, 0.03, 0.6), kernel=kernel)
        read_noise = log_uniform(rng, 0.6, 5)
        return cls(
            read_noise=read_noise,
            read_spread=rng.uniform(0, 0.42),
            gain_spread=rng.uniform(0, 0.015),
            step=rng.choice([0, 1]) * rng.uniform(0.3, 1.3) * read_noise * (kind == "cmos"),
            kernel=smoothing(rng) if kind == "colour" else _UNFILTERED,
        )

    def detect(self, rng, rate):
        """The mean that this detector gives for `rate` photons, and one exposure."""

        def normal():
            return rng.standard_normal(rate.shape, np.float32)

        values = rng.poisson(rate * (1 + self.gain_spread * normal()) if self.gain_spread else rate)
        if self.roughness:
            values = rng.gamma(values / self.roughness, self.roughness)
        if self.read_noise:
            own = np.exp(self.read_spread * normal() - self.read_spread**2) if self.read_spread else 1
            values = values + self.read_noise * own * normal()
        values = filtered(np.float32(values), self.kernel)
        if self.step:
            values = self.step * (values / self.step).round()
        return filtered(rate, self.kernel), values

    @property
    def autocovariance(self):
        return autocovariance_of_filter(self.kernel)

    def variance_at(self, mean):
        before_filter = (1 + self.roughness) * mean + self.read_noise**2
        return before_filter * (self.kernel**2).sum() + self.step**2 / 12

    @property
    def noise(self):
        """The model that a calibration would give, less the correlation."""
        dark, bright = self.variance_at(np.array([0.0, 1000.0]))
        return ChannelNoise((0, 1000), (dark, bright), least_variance=dark)
