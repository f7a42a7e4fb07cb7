"""Every feature through every interface, on drawn inputs of many sizes, with all cores."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import tifffile
import xarray as xr
from scipy import ndimage

import sparsenb
from benchmarks.common import Page, command_line, race
from sparsenb.dictionaries import overcomplete_dct
from sparsenb.engine.settings import METHODS
from sparsenb.io.registry import outputs
from sparsenb.report import write_report

SPARSENB = Path(sys.executable).with_name("sparsenb")
DIMS = {"Y": "y", "X": "x", "Z": "z", "T": "time", "C": "channel", "S": "band", "I": "well"}
DENOISE = ("denoise", "in.tif", "out.tif", "--overwrite", "--quiet")
OTHER_SHAPES = [  # at a scale of 1
    ("ZYX", (60, 500, 500)),
    ("ZYX", (16, 1500, 1500)),
    ("TYX", (1500, 100, 100)),
    ("TCZYX", (2, 3, 10, 500, 500)),
    ("YXS", (2000, 2000, 3)),
    ("SYX", (13, 1500, 1500)),
    ("SYX", (200, 400, 400)),
    ("IYX", (4000, 60, 60)),
]


def counts(shape):
    """Photon counts of a scene that no other benchmark and no training has used. Y and X come last."""
    rng = np.random.default_rng(11)
    scene = abs(ndimage.gaussian_filter(rng.standard_normal((250, 250)), 5, mode="wrap")) * 900 + 8
    scene = np.pad(scene, [(0, max(min(side, 1000) - 250, 0)) for side in shape[-2:]], "wrap")
    planes = np.prod(shape[:-2], dtype=int)
    drawn = rng.poisson(scene, (min(planes, 200), *scene.shape)).astype("u2")
    sides = zip((planes, *shape[-2:]), drawn.shape, strict=True)
    return drawn[np.ix_(*(np.arange(side) % period for side, period in sides))].reshape(shape)


def with_holes(image):
    return np.where(np.add.outer(*map(np.arange, image.shape)) % 400 < 30, 0, image).astype("u2")


def mosaic_of_gains(image):
    detail = image - ndimage.uniform_filter(np.float32(image), 5)
    return np.float32(image + (np.arange(image.shape[1]) // 256 % 2) * 3 * detail)


def radar(image):
    return np.float32(image * np.random.default_rng(0).gamma(4, 1 / 4, image.shape))


def patches(image):
    """Each 8×8 square as a mean-free row."""
    height, width = (side // 8 for side in image.shape)
    rows = image[: 8 * height, : 8 * width].reshape(height, 8, width, 8).swapaxes(1, 2).reshape(-1, 64)
    return np.float32(rows - rows.mean(1, keepdims=True))


def mixtures(image):
    """As many values, as rows of eight mixed sources."""
    rng = np.random.default_rng(0)
    return np.float32(rng.laplace(size=(image.size // 8, 8)) @ rng.normal(size=(8, 8)))


class Feature(NamedTuple):
    call: Callable
    command: tuple[str, ...] = ()
    prepare: Callable = np.asarray  # from a plane of counts to the feature's input
    axes: str = "YX"  # empty for rows of values


def denoising(*flags, prepare=np.asarray, axes="YX", **options):
    command = (*DENOISE, "--axes", axes, *flags)
    return Feature(partial(sparsenb.denoise, axes=axes, **options), command, prepare, axes)


FEATURES = {
    **{method: denoising("--method", method, method=method) for method in METHODS},
    "sigma given": denoising("--sigma", "8", sigma=8),
    "holes": denoising("--nodata", "0", prepare=with_holes, nodata=0),
    "varying noise": denoising(prepare=mosaic_of_gains),
    "speckle": denoising("--noise", "speckle", prepare=radar, noise="speckle"),
    "hot pixels": denoising("--hot-pixels", hot_pixels=True),
    "`estimate_noise`, `inspect`": Feature(sparsenb.estimate_noise, ("inspect", "in.tif")),
    "report": Feature(partial(write_report, path="report.html", overwrite=True)),
    "`learn_dictionary`, `learn`": Feature(
        partial(sparsenb.learn_dictionary, patch=8), ("learn", "in.tif", "atoms.npz", "--overwrite")
    ),
    "`shrink`": Feature(partial(sparsenb.shrink, threshold=20), (), patches, ""),
    "`sparse_encode`": Feature(
        partial(sparsenb.sparse_encode, atoms=overcomplete_dct(), penalty=20), (), patches, ""
    ),
    "`PCA`": Feature(sparsenb.PCA(8).fit_transform, (), patches, ""),
    "`Whitening`": Feature(sparsenb.Whitening().fit_transform, (), patches, ""),
    "`ICA`": Feature(sparsenb.ICA().fit_transform, (), mixtures, ""),
    "`fit_prior`": Feature(sparsenb.fit_prior, (), patches, ""),
    "`excess_kurtosis`": Feature(sparsenb.excess_kurtosis, (), patches, ""),
}


def seconds(call):
    """The best of up to five runs. One that takes over half a second is timed once."""
    times = []
    while sum(times) < 0.5 and len(times) < 5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def milliseconds(taken):
    return f"{float(f'{1000 * taken:.2g}'):,g}"


def command(*arguments):
    return partial(subprocess.run, [SPARSENB, *arguments], check=True, capture_output=True)


def through_interfaces(feature, data):
    """Dask gets its default chunks, and the command line an uncompressed TIFF."""
    labelled = xr.DataArray(data, dims=[DIMS[letter] for letter in feature.axes] or None)
    lazy = da.from_array(data)
    calls = [
        lambda: feature.call(data),
        lambda: dask.compute(feature.call(lazy)),
        lambda: feature.call(labelled),
    ]
    if feature.command:
        tifffile.imwrite("in.tif", data, photometric="minisblack")
        calls.append(command(*feature.command))
    return list(map(seconds, calls))


def warm_up(feature):
    """Large enough to compile the parallel kernels too."""
    feature.call(feature.prepare(counts((600, 600))))


def plane_rows(features, sides):
    for name, feature in features.items():
        warm_up(feature)
        times = [through_interfaces(feature, feature.prepare(counts((n, n)))) for n in sides]
        cells = [" / ".join(map(milliseconds, sizes)) for sizes in zip(*times, strict=True)]
        yield (name, *cells) if feature.command else (name, *cells, "")


def scaled(side, scale):
    return max(round(side * scale), 16)


def shape_rows(scale):
    for axes, sides in OTHER_SHAPES:
        shape = [
            scaled(side, scale) if letter in "YX" else side for letter, side in zip(axes, sides, strict=True)
        ]
        order = [axes.index(letter) for letter in sorted(axes, key="YX".find)]
        data = np.ascontiguousarray(counts([shape[axis] for axis in order]).transpose(np.argsort(order)))
        size = " × ".join(f"{side:,}" for side in shape)
        times = through_interfaces(denoising(axes=axes), data)
        yield axes, size, *(f"{data.size / 1e6 / taken:.1f}" for taken in times)


def growth_rows(scale, only):
    """Each input is made at two sizes: `times` is 1, then 10."""
    side, narrow = scaled(1500, scale), scaled(300, scale)

    def plane(prepare, times):
        return prepare(counts((round(side * times**0.5),) * 2))

    cases = {name: (feature.call, partial(plane, feature.prepare)) for name, feature in FEATURES.items()}
    cases |= {
        "a deeper stack": (sparsenb.denoise, lambda times: counts((32 * times, narrow, narrow))),
        "a wider stack": (sparsenb.denoise, lambda times: counts((24, *[round(narrow * times**0.5)] * 2))),
        "more bands": (denoising(axes="SYX").call, lambda times: counts((30 * times, narrow, narrow))),
        "more Dask chunks of 500²": (
            lambda lazy: sparsenb.denoise(lazy).compute(),
            lambda times: da.from_array(plane(np.asarray, times), 500),
        ),
    }
    for name, (call, make) in cases.items():
        if only in name:
            small, large = (seconds(partial(call, make(times))) for times in (1, 10))
            yield name, f"{small:.2g}", f"{large:.2g}", f"{large / small:.1f}"


def format_rows(largest):
    tifffile.imwrite("in.tif", counts((largest, largest)))
    for name, output in outputs().items():
        suffix = output.suffixes[0]
        noisy = sparsenb.denoise_file("in.tif", f"{name}{suffix}", format=name, strength=0, dtype="same")
        yield name, f"{seconds(command('denoise', noisy, f'clean-{noisy.name}', '--overwrite')):.2g}"


def command_rows(files):
    tifffile.imwrite("in.tif", counts((1000, 1000)))
    Path("many").mkdir()
    for number, frame in enumerate(counts((files, 500, 500))):
        tifffile.imwrite(f"many/{number}.tif", frame)
    imports = "import numba, dask.array, xarray"
    calls = {
        f'`python -c "{imports}"`': partial(subprocess.run, [sys.executable, "-c", imports], check=True),
        "`sparsenb --help`": command("--help"),
        "`sparsenb denoise` of 1 MP": command(*DENOISE),
        f"{files} files of 500², each alone": command("denoise", "many", "each/", "--overwrite"),
        "The same files as one stack": command("denoise", "many", "stack.tif", "--overwrite"),
    }
    times = race(calls, repeats=2)
    for name, taken in times.items():
        yield name, taken, taken / next(iter(times.values()))


def main():
    parser = command_line(__doc__)
    parser.add_argument(
        "tables", nargs="*", help="planes, shapes, growth, formats or commands; by default all"
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor on the sides of the larger inputs")
    parser.add_argument("--only", default="", help="only features with this in their name; writes no page")
    options = parser.parse_args()
    scale = 0.05 if options.trial else options.scale
    features = {name: feature for name, feature in FEATURES.items() if options.only in name}
    largest = scaled(3000, scale)
    interfaces = ["NumPy", "Dask", "xarray", "Command line"]
    tables = {
        "planes": ([f"Milliseconds at 60² / {largest:,}²", *interfaces], plane_rows(features, (60, largest))),
        "shapes": (["Million values a second", "Shape", *interfaces], shape_rows(scale)),
        "growth": (["Seconds", "One size", "Ten times that", "Ratio"], growth_rows(scale, options.only)),
        "formats": (["From and to", f"Seconds for {largest:,}²"], format_rows(largest)),
        "commands": (["Command", "Seconds", "Over the first"], command_rows(3 if options.trial else 100)),
    }
    page = Page("interfaces", write=not (options.trial or options.only))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.tables(tables, options.tables)


if __name__ == "__main__":
    main()
