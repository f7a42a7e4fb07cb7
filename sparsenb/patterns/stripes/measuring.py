"""What a band's sample says about its stripes: their tilt, and the light that they act on."""

import numpy as np

from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.estimate.sample import Sample
from sparsenb.patterns.stripes.evidence import RUN, run_means
from sparsenb.patterns.stripes.removal import MOST_TILT, Stripes
from sparsenb.support.array_types import Floats

_DIM = 0.03  # of the mean light
_TILTS = np.linspace(-MOST_TILT, MOST_TILT, 81)
_CLEARLY_STRAIGHTER = 1.03


def measure_stripes(sample: Sample, noise: ChannelNoise, axis: str, ceiling: float | None) -> Stripes | None:
    """None for a band with no light to speak of."""
    few = sample.sorted_few
    if len(few) < 2 or few[0] == few[-1]:
        return None
    dark = _dark_level(sample, noise)
    dim = _DIM * float(np.mean(few.clip(dark, few[int(0.999 * (len(few) - 1))]) - dark)) or float(
        few[-1] - few[0]
    )
    pixels, missing = sample.pixels.astype(float) - dark, ~sample.valid
    if axis == "X":
        pixels, missing = pixels.swapaxes(1, 2), missing.swapaxes(1, 2)
    tilt = _tilt_of([run_means(*window, dim, np) for window in zip(pixels, missing, strict=True)])
    return Stripes(axis, tilt, dark, dim, ceiling)


def _dark_level(sample: Sample, noise: ChannelNoise) -> float:
    """Where shot noise would vanish, if there is any, and otherwise zero; or the darkest parts, if lower."""
    low = sample.quantile(0.02)
    darkest = low + 2 * float(noise.variance_at(low)) ** 0.5  # such a pixel lies that far below its own light
    if noise.is_radar or len(noise.signal) < 2 or not noise.variance[-1] > noise.variance[0]:
        return min(darkest, 0.0)
    gain = (noise.variance[-1] - noise.variance[0]) / (noise.signal[-1] - noise.signal[0])
    return min(darkest, max(noise.signal[0] - noise.variance[0] / gain, 0.0 if darkest >= 0 else -np.inf))


def _tilt_of(windows: list[tuple[Floats, Floats]]) -> float:
    """That along which the slopes across add up the most."""
    energies = np.zeros(len(_TILTS))
    for runs, known in windows:
        slopes = np.diff(np.log1p(runs[::2].clip(0) + runs[1::2].clip(0))) * known[:, 1:] * known[:, :-1]
        if min(slopes.shape) < 4:
            continue
        # Slopes that change along the stripes belong to the scene.
        unrest = abs(np.gradient(slopes, axis=0)) + abs(slopes) / 2
        slopes /= unrest + unrest.mean() / 2 + 1e-9
        spectra = np.fft.rfft(slopes)[:, 1:]
        drifts = 2j * np.pi * np.fft.rfftfreq(slopes.shape[1])[1:] * 2 * RUN * _TILTS[:, None]
        step, sums = np.exp(drifts), np.zeros(drifts.shape, complex)
        for row in spectra[::-1]:
            sums = sums * step + row
        energies += np.square(abs(sums)).sum(1)
    best = energies.argmax()
    is_clear = (
        0 < best < len(_TILTS) - 1 and energies[best] > _CLEARLY_STRAIGHTER * energies[len(_TILTS) // 2]
    )
    return float(_TILTS[best]) if is_clear else 0.0
