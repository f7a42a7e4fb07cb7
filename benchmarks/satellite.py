"""What the default does to optical satellite scenes, which have no clean reference."""

from functools import partial

import numpy as np
import rasterio
from scipy import ndimage

from benchmarks.common import DATA, Page, command_line
from sparsenb import NoiseModel, denoise, estimate_noise

LOUDNESS = (0.5, 1, 2)
STEPS = (2, 3, 4, 6)
_TAPS = np.array([0.254, 1, 0.254]) / np.linalg.norm([0.254, 1, 0.254])  # neighbours correlate by 0.45
_LAGS = np.correlate(_TAPS, _TAPS, "full")[2:]
# For the scenes with open water: a short-wave infrared band, and the value that water stays below in it.
WATER = {"landsat7_olinda_6band": (4, 25), "landsat5_swir": (0, 12)}

run = partial(denoise, axes="SYX")


def scenes():
    """(bands, Y, X), with NaN for what is missing. The Landsat 8 scene has zeros there, and no tag."""
    for path in sorted((DATA / "satellite").glob("*.tif")):
        with rasterio.open(path) as file:
            bands = file.read(masked=True).astype(np.float32).filled(np.nan)
        yield path.stem, np.where(bands == 0, np.nan, bands)


def rms(bands):
    return np.sqrt(np.nanmean(np.square(bands, dtype=float), (-2, -1)))


def added_noise_rows(scenes):
    for name, bands in scenes.items():
        steps = np.nanmedian(abs(np.diff(bands)), (1, 2))
        bands, steps = bands[steps > 0], steps[steps > 0]
        if len(bands):
            yield name, *(_gains(bands, loudness * steps) for loudness in LOUDNESS)


def _gains(bands, sigma):
    white = np.random.default_rng(0).standard_normal(bands.shape)
    noise = ndimage.convolve(white, np.outer(_TAPS, _TAPS)[None], mode="wrap")
    noisy, true = (
        bands + sigma[:, None, None] * noise,
        NoiseModel.gaussian(sigma, correlation=np.outer(_LAGS, _LAGS)),
    )
    gain, most = (
        np.mean(20 * np.log10(rms(noisy - bands) / rms(run(noisy, noise=model) - bands)))
        for model in (None, true)
    )
    return f"{gain:.2f} of {most:.2f} ({gain / most:.0%})"


def removed_rows(scenes):
    def removed(bands):
        return rms(run(bands) - bands) / np.nanstd(bands, (1, 2))

    for name, bands in scenes.items():
        if "13band" in name:
            yield (
                f"{name}, cirrus band",
                *(f"{removed(bands[10:11, ::step, ::step])[0]:.0%}" for step in (1, *STEPS)),
            )
            bands = np.delete(bands, 10, 0)
        yield name, *(f"{removed(bands[:, ::step, ::step]).max():.0%}" for step in (1, *STEPS))


def water_rows(scenes):
    for name, (band, darker_than) in WATER.items():
        yield (
            name,
            *_on_water(scenes[name], ndimage.binary_erosion(scenes[name][band] < darker_than, iterations=3)),
        )


def _on_water(bands, water):
    def grain(values):
        return np.median(abs(values - ndimage.uniform_filter(values, (1, 3, 3)))[:, water], 1)

    def sigmas(values):
        channels = estimate_noise(values, axes="SYX").channels
        return np.array(
            [noise.sigma_at(band[water].mean()) for noise, band in zip(channels, bands, strict=True)]
        )

    halves = [(slice(None, side // 2), slice(side // 2, None)) for side in water.shape]
    quadrants = [
        (rows, columns) for rows in halves[0] for columns in halves[1] if water[rows, columns].mean() > 0.02
    ]
    ratios = np.array([sigmas(bands[:, *quadrant]) for quadrant in quadrants]) / sigmas(bands)
    left = ", ".join(f"{share:.0%}" for share in grain(run(bands)) / grain(bands))
    return left, f"{ratios.min():.2f} to {ratios.max():.2f}"


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="water, removed or added; by default all")
    options = parser.parse_args()
    found = {name: bands for name, bands in scenes() if name in WATER or not options.trial}
    tables = {
        "water": (
            ["Scene", "Grain left on water, by band", "A quadrant's σ over the scene's"],
            water_rows(found),
        ),
        "removed": (
            ["Removed, over the band's s.d.", "Whole", *(f"Every {step}" for step in STEPS)],
            removed_rows(found),
        ),
        "added": (
            ["dB gained, of the true model's", *(f"{each}×" for each in LOUDNESS)],
            added_noise_rows(found),
        ),
    }
    Page("satellite", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
