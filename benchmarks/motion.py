"""What neighbouring frames add when a photograph moves."""

import numpy as np
from scipy import ndimage

from benchmarks.common import DATA, Page, add_noise, command_line, psnr, read
from sparsenb import denoise
from sparsenb.methods.learned.presets import PRESETS

SIGMA, FRAMES, SIDE = 25, 16, 192
TIMES = np.arange(FRAMES) - FRAMES // 2
_PIXELS = np.indices((SIDE, SIDE)) - SIDE // 2


def seen(photograph, places):
    """A frame for each grid of places, counted from the photograph's centre. Cubic splines interpolate."""
    spline, centre = ndimage.spline_filter(photograph), len(photograph) // 2
    return np.array([ndimage.map_coordinates(spline, centre + grid, prefilter=False) for grid in places])


def along(path):
    return _PIXELS + np.reshape(path, (FRAMES, 2, 1, 1))


def turned(degrees):
    angles = np.radians(degrees * TIMES)
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    return np.einsum("ijt,jyx->tiyx", turns, _PIXELS)


def movements():
    rng, drift = np.random.default_rng(0), along(np.outer(TIMES, (1.7, -2.4)))
    shake = along(rng.uniform(-3, 3, (FRAMES, 2)))
    return {
        "Stands still": along(np.zeros((FRAMES, 2))),
        "Drifts by 0.5 px a frame": along(np.outer(TIMES, (0.3, 0.4))),
        "Drifts by 2.9 px a frame": drift,
        "Drifts by 3 px a frame along both axes": along(np.outer(TIMES, (3, 3))),
        "Drifts by 6 px a frame": along(np.outer(TIMES, (0, 6))),
        "Shakes by ±3 px": shake,
        "Turns by 1° a frame": turned(1),
        "Drifts in one half, and shakes in the other": np.where(_PIXELS[1] < 0, drift, shake),
        "Jumps by up to 300 px": along(rng.integers(-150, 150, (FRAMES, 2))),
    }


def rows(photographs, methods):
    for name, places in movements().items():
        gains = []
        for seed, photograph in enumerate(photographs):
            clean = seen(photograph, places)
            noisy = add_noise(clean, SIGMA, seed)
            scores = [
                [psnr(denoise(noisy, axes=axes, method=method), clean) for method in methods]
                for axes in ("TYX", "IYX")
            ]
            gains.append(np.subtract(*scores))
        yield name, *map(float, np.mean(gains, 0))


def main():
    options = command_line(__doc__).parse_args()
    photographs = [read(path) for path in sorted((DATA / "set12").glob("*.png"))[7:]]
    methods = PRESETS[:1] if options.trial else PRESETS
    header = ["The photograph", *methods]
    Page("motion", write=not options.trial).table(
        "gains", header, rows(photographs[: 1 if options.trial else None], methods)
    )


if __name__ == "__main__":
    main()
