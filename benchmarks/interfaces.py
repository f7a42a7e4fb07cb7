"""Every feature through every interface, on drawn inputs of many sizes, with all cores."""

import contextlib
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import tifffile
import xarray as xr

import sparsenb
from benchmarks.common import Page, command_line, on_threads, race
from benchmarks.features import CORRECTIONS, DENOISE, FEATURES, counts, denoising
from sparsenb.io.registry import outputs
from sparsenb.kernels.jit import thread_count

SPARSENB = [sys.executable, "-m", "sparsenb"]
DIMS = {"Y": "y", "X": "x", "Z": "z", "T": "time", "C": "channel", "S": "band", "I": "well"}
CHUNK_SIDES = (64, 128, 256, 512, 1024, -1)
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
    return partial(subprocess.run, [*SPARSENB, *arguments], check=True, capture_output=True)


def through_interfaces(feature, data):
    """Dask gets its default chunks, and the command line an uncompressed file."""
    labelled = xr.DataArray(data, dims=[DIMS[letter] for letter in feature.axes] or None)
    lazy = da.from_array(data)
    if feature.is_dataset:
        labelled = xr.Dataset({f"B{number}": band for number, band in enumerate(labelled)})
        lazy = labelled.chunk()
        labelled.to_netcdf("in.nc", engine="h5netcdf")
    elif feature.command:
        tifffile.imwrite("in.tif", data, photometric="minisblack")
    calls = [
        lambda: feature.call(data),
        lambda: dask.compute(feature.call(lazy)),
        lambda: feature.call(labelled),
    ]
    return list(map(seconds, [*calls, command(*feature.command)] if feature.command else calls))


def small_and_large(feature, shapes):
    """A cell for each interface."""
    times = [through_interfaces(feature, feature.prepare(counts(shape))) for shape in shapes]
    return [" / ".join(map(milliseconds, sizes)) for sizes in zip(*times, strict=True)]


def warm_up(feature):
    """Large enough to compile the parallel kernels too."""
    feature.call(feature.prepare(counts((600, 600))))


def plane_rows(features, sides):
    for name, feature in features.items():
        warm_up(feature)
        cells = small_and_large(feature, [(side, side) for side in sides])
        yield (name, *cells) if feature.command else (name, *cells, "")


def scaled(side, scale):
    return max(round(side * scale), 16)


def scaled_shape(axes, sides, scale):
    return [scaled(side, scale) if letter in "YX" else side for letter, side in zip(axes, sides, strict=True)]


def described(shape):
    return " × ".join(f"{side:,}" for side in shape)


def drawn(axes, shape):
    order = [axes.index(letter) for letter in sorted(axes, key="YX".find)]
    return np.ascontiguousarray(counts([shape[axis] for axis in order]).transpose(np.argsort(order)))


def correction_rows(scale, only):
    for name, (feature, small, large) in CORRECTIONS.items():
        if only in name:
            large = np.maximum(scaled_shape(feature.axes, large, scale), small).tolist()
            feature.call(feature.prepare(counts(small)))  # compiles
            yield name, described(large), *small_and_large(feature, [small, large])


def shape_rows(scale):
    for axes, sides in OTHER_SHAPES:
        data = drawn(axes, scaled_shape(axes, sides, scale))
        times = through_interfaces(denoising(axes=axes), data)
        yield axes, described(data.shape), *(f"{data.size / 1e6 / taken:.1f}" for taken in times)


def in_chunks(data, axes, side):
    """A stack's chunks have 8 planes, and those of rows as many values as a plane's."""
    if side < 0:
        return da.from_array(data, -1)
    sides = {"Y": side, "X": side, "Z": 8}
    return da.from_array(data, [sides.get(letter, -1) for letter in axes] or (side**2 // data.shape[1], -1))


def over_numpy(feature, data, threads):
    """Dask's rate over NumPy's for each size of chunk, with the graph's building and the result's joining."""
    arrays = {side: in_chunks(data, feature.axes, side) for side in CHUNK_SIDES}
    calls = {side: partial(lambda lazy: feature.call(lazy).compute(), lazy) for side, lazy in arrays.items()}
    with dask.config.set(scheduler="sync" if threads == 1 else "threads", num_workers=threads):
        times = race({"NumPy": on_threads(threads, partial(feature.call, data)), **calls}, repeats=2)
    return [times["NumPy"] / times[side] for side in CHUNK_SIDES]


def chunk_rows(scale):
    plane = counts([scaled(3000, scale)] * 2)
    encoding = FEATURES["`sparse_encode`"]
    cases = {
        "balanced": (FEATURES["balanced"], plane),
        "fast": (FEATURES["fast"], plane),
        "a stack": (denoising(axes="ZYX"), counts([24, *[scaled(600, scale)] * 2])),
        "RGB": (denoising(axes="YXS"), drawn("YXS", [*[scaled(1700, scale)] * 2, 3])),
        "`sparse_encode`": (encoding, encoding.prepare(plane)),
    }
    for name, (feature, data) in cases.items():
        for threads in sorted({1, thread_count()}):
            yield name, described(data.shape), threads, *over_numpy(feature, data, threads)
    floors = (seconds(in_chunks(plane, "YX", side).astype("f4").compute) for side in CHUNK_SIDES)
    yield (
        "Milliseconds for Dask's own `astype`",
        described(plane.shape),
        thread_count(),
        *map(milliseconds, floors),
    )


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
        "tables", nargs="*", help="planes, corrections, shapes, chunks, growth, formats or commands"
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor on the sides of the larger inputs")
    parser.add_argument("--only", default="", help="only features with this in their name; writes no page")
    options = parser.parse_args()
    scale = 0.05 if options.trial else options.scale
    features = {name: feature for name, feature in FEATURES.items() if options.only in name}
    largest = scaled(3000, scale)
    interfaces = ["NumPy", "Dask", "xarray", "Command line"]
    chunks = [f"{side}²" if side > 0 else "One chunk" for side in CHUNK_SIDES]
    tables = {
        "planes": ([f"Milliseconds at 60² / {largest:,}²", *interfaces], plane_rows(features, (60, largest))),
        "corrections": (
            ["Milliseconds, small / large", "Large", *interfaces],
            correction_rows(scale, options.only),
        ),
        "shapes": (["Million values a second", "Shape", *interfaces], shape_rows(scale)),
        "chunks": (["Dask over NumPy", "Shape", "Threads", *chunks], chunk_rows(scale)),
        "growth": (["Seconds", "One size", "Ten times that", "Ratio"], growth_rows(scale, options.only)),
        "formats": (["From and to", f"Seconds for {largest:,}²"], format_rows(largest)),
        "commands": (["Command", "Seconds", "Over the first"], command_rows(3 if options.trial else 100)),
    }
    page = Page("interfaces", write=not (options.trial or options.only))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.tables(tables, options.tables)


if __name__ == "__main__":
    main()
