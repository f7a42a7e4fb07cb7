"""What offsets of rows and columns cost with their removal and without, and where else they are found."""

from functools import partial

import numpy as np
import scipy.io

import sparsenb
from benchmarks.common import DATA, Page, add_noise, command_line, psnr, race, read
from sparsenb import denoise, estimate_noise

SIGMA = 15
LEVELS = (0.3, 1)
FRAMES, FRAME_SIDE = 32, 256
PICTURES = ("set12", "bsd68", "fmd/noisy", "fmd/clean", "w2s/noisy", "scmos/noisy", "scmos/clean")


def lines(level, shape, seed):
    return level * SIGMA * np.random.default_rng([seed, 1]).standard_normal(shape)


def loss_row(name, cleans, pattern, **options):
    """The mean loss against the same noise with no pattern. `pattern` takes a scene, a level and a seed."""
    losses = []
    for seed, clean in enumerate(cleans):
        noisy = add_noise(clean, SIGMA, seed)
        best = psnr(denoise(noisy, **options), clean)
        images = [noisy + pattern(clean, level, seed) for level in LEVELS]
        results = (denoise(image, patterns=on, **options) for image in images for on in (False, True))
        losses.append([best - psnr(result, clean) for result in results])
    return [name, *np.mean(losses, 0).tolist()]


def plane_rows(cleans):
    def columns(clean, level, seed):
        return lines(level, clean.shape[1], seed)

    def rows(clean, level, seed):
        return lines(level, (len(clean), 1), seed)

    yield loss_row("Columns", cleans, columns)
    yield loss_row("Rows", cleans, rows)
    yield loss_row(
        "Both", cleans, lambda clean, level, seed: columns(clean, level, seed) + rows(clean, level, seed + 99)
    )
    yield loss_row(
        "Gains of columns, 3% and 10%",
        cleans,
        lambda clean, *rest: columns(clean, *rest) * clean / (10 * SIGMA),
    )


def movie_rows(cleans):
    for motion, step in (("Drifting", 1), ("Still", 0)):
        movies = [
            np.array([clean[t * step :, t * step :][:FRAME_SIDE, :FRAME_SIDE] for t in range(FRAMES)])
            for clean in cleans
        ]
        for kind, count in (("fixed", 1), ("new in each frame", FRAMES)):
            yield loss_row(
                f"{motion} movie, rows {kind}", movies, partial(_rows_of_frames, count), axes="TYX"
            )


def _rows_of_frames(count, movie, level, seed):
    return lines(level, (count, FRAME_SIDE, 1), seed)


def found_rows(most):
    sets = {name: [read(path) for path in sorted((DATA / name).iterdir())[:most]] for name in PICTURES}
    photographs = sets["set12"] + sets["bsd68"]
    sets["set12 and bsd68, σ 15"] = [add_noise(clean, SIGMA, seed) for seed, clean in enumerate(photographs)]
    for name in ("stacks", "satellite", "sar"):
        sets[name] = [sparsenb.open(path) for path in sorted((DATA / name).glob("*.tif"))[:most]]
    cube = scipy.io.loadmat(DATA / "hyperspectral" / "jasperRidge2_R198.mat")["Y"].reshape(-1, 100, 100)
    models = {name: [estimate_noise(image) for image in images] for name, images in sets.items()}
    models["hyperspectral"] = [estimate_noise(cube[:most], axes="SYX")]
    for name, some in models.items():
        bands = [
            band for model in some for band in (model.compute() if hasattr(model, "dask") else model).channels
        ]
        yield name, len(bands), sum(bool(band.lines) for band in bands)


def time_rows(side, repeats):
    noisy = add_noise(np.zeros((side, side)), SIGMA)
    columns = noisy + lines(1, side, 0).astype(np.float32)
    images = {
        "No offsets": noisy,
        "Columns": columns,
        "Both": columns + lines(1, (side, 1), 1).astype(np.float32),
    }
    for name, image in images.items():
        times = race({on: partial(denoise, image, patterns=on) for on in (False, True)}, repeats)
        yield name, times[True] / times[False]


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="planes, movies, found or time; by default all")
    options = parser.parse_args()
    most = 1 if options.trial else None
    cleans = [read(path) for path in sorted((DATA / "fmd" / "clean").glob("*.png"))[:most]]
    header = ["Loss, dB", *(f"{level}σ, {what}" for level in LEVELS for what in ("left in", "removed"))]
    tables = {
        "planes": (header, plane_rows(cleans)),
        "movies": (header, movie_rows(cleans[::4])),
        "found": (["Set", "Bands", "With lines"], found_rows(most)),
        "time": (["Offsets", "Time, over that with `patterns=False`"], time_rows(2048, most or 5)),
    }
    Page("lines", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
