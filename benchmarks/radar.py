"""Speckle removal with no option, beside Lee's filter: on a Sentinel-1 flood, and in simulation."""

import numpy as np
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from benchmarks.common import DATA, ROOT, Page, command_line
from sparsenb import denoise, estimate_noise
from training.radar import Radar, farmland

SENTINEL_LOOKS = 4.4  # of the GRD product
LEE_SIZES = (3, 5, 7, 9, 11, 15)
SIDE = 9  # of the squares on which looks are counted
FLOOR = 0.002
SENTINEL = Radar(5, (2.1, 2.1))
RADARS = {
    "1 look": (Radar(1, (1.2, 1.2)), 0),
    "4.4 looks, uncorrelated": (Radar(4.4), 0),
    "As Sentinel-1": (SENTINEL, 0),
    "The same, less a floor of -27 dB and clipped": (SENTINEL, FLOOR),
    "20 looks, uncorrelated": (Radar(20), 0),
}


def lee(power, size, looks):
    """Lee 1980: the local mean, plus the share of each pixel's deviation that speckle does not explain."""
    power = power.astype(float)
    mean = ndimage.uniform_filter(power, size)
    variance = np.maximum(ndimage.uniform_filter(power**2, size) - mean**2, 1e-30)
    return mean + ((1 - mean**2 / looks / variance) / (1 + 1 / looks)).clip(0) * (power - mean)


def equivalent_looks(power, axis=None):
    return power.mean(axis, float) ** 2 / power.var(axis, float)


def decibels(power):
    return 10 * np.log10(np.maximum(power, 1e-5))


def squares(values):
    return sliding_window_view(values, (SIDE, SIDE))[::2, ::2]


def scene_rows(side):
    scene = tifffile.imread(DATA / "sar" / "s1_grd_spain_vv_vh_db.tif")[:, :side, :side]
    print(estimate_noise(scene, axes="SYX"))
    raw, level = 10 ** (scene / 10), ndimage.median_filter(scene[0], SIDE)
    water, land = (ndimage.binary_erosion(part, np.ones((3, 3))) for part in (level < -19.5, level > -15))
    results = {"Raw": raw, "sparsenb": 10 ** (denoise(scene, axes="SYX") / 10)}
    results |= {
        f"Lee, {size}×{size}": [lee(band, size, SENTINEL_LOOKS) for band in raw] for size in (5, 7, 9)
    }

    def scores(before, after):
        on_water, on_land = (
            equivalent_looks(squares(after)[squares(part).all((2, 3))], (1, 2)) for part in (water, land)
        )
        targets = (before == ndimage.maximum_filter(before, 7)) & (
            before > 10 * ndimage.median_filter(before, 11)
        )
        return (
            f"{np.median(on_water):.1f}",
            f"{np.quantile(on_land, 0.9):.0f}",
            f"{np.median(decibels(after / before)[targets]):+.2f}",
            *(f"{100 * (after[part].mean() / before[part].mean() - 1):+.1f}" for part in (water, ...)),
        )

    for name, result in results.items():
        yield name, *map(" / ".join, zip(*map(scores, raw, result), strict=True))


def simulated(radar, floor, side):
    """True and measured VH."""
    rng = np.random.default_rng(7)
    clean = radar.seen(farmland(rng, side).power[1])
    return clean, radar.measure(rng, clean, floor).clip(1e-5)


def simulated_rows(side):
    for name, (radar, floor) in RADARS.items():
        clean, power = simulated(radar, floor, side)

        def error(result, clean=clean):
            return float(np.sqrt(np.mean((decibels(result) - decibels(clean)) ** 2)))

        by_size = {size: error(lee(power + floor, size, radar.looks) - floor) for size in LEE_SIZES}
        best = min(by_size, key=by_size.get)
        yield name, error(power), error(denoise(power)), f"{by_size[best]:.2f} ({best}×{best})"


def draw_picture():
    from PIL import Image

    _, power = simulated(SENTINEL, FLOOR, 320)
    before = decibels(power)
    halves = (np.interp(half, (-32, -8), (0, 255)) for half in (before, denoise(before)))
    picture = np.hstack([next(halves), np.full((len(power), 6), 255), next(halves)])
    Image.fromarray(picture.round().astype(np.uint8)).save(
        ROOT / "docs" / "images" / "radar.png", optimize=True
    )


def main():
    trial = command_line(__doc__).parse_args().trial
    side, page = 128 if trial else 512, Page("radar", write=not trial)
    header = ["Looks on water", "Looks on land", "Point targets, dB", "Water's mean, %", "Scene's mean, %"]
    page.table("scene", ["VV / VH", *header], scene_rows(side))
    page.table("simulated", ["Error, dB", "Raw", "sparsenb", "Lee at its best size"], simulated_rows(side))
    if not trial:
        draw_picture()


if __name__ == "__main__":
    main()
