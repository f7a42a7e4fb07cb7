"""Every feature through every interface, on drawn inputs of many sizes, with all cores."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import tifffile
import xarray as xr
from scipy import ndimage

import sparsenb
from benchmarks.common import print_table
from sparsenb.dictionaries import overcomplete_dct

DIMS = {"Y": "y", "X": "x", "Z": "z", "S": "band", "I": "well"}


def counts(shape):
    """Photon counts of a scene that no other benchmark and no training has used."""
    rng = np.random.default_rng(11)
    scene = abs(ndimage.gaussian_filter(rng.standard_normal((250, 250)), 5, mode="wrap")) * 900 + 8
    tile = rng.poisson(np.tile(scene, (4, 4)), (min(int(np.prod(shape[:-2])), 7), 1000, 1000)).astype("u2")
    index = np.ix_(
        np.arange(np.prod(shape[:-2], dtype=int)) % len(tile), *(np.arange(n) % 1000 for n in shape[-2:])
    )
    return tile[index].reshape(shape)


def with_holes(image):
    return np.where(np.add.outer(*map(np.arange, image.shape)) % 400 < 30, 0, image).astype("u2")


def mosaic_of_gains(image):
    return np.float32(
        image
        + (np.arange(image.shape[1]) // 256 % 2) * 3 * (image - ndimage.uniform_filter(np.float32(image), 5))
    )


def radar(image):
    return np.float32(50 * np.random.default_rng(0).gamma(4, 1 / 4, image.shape))


# name: (options, command-line flags, what to do to the counts first)
PLANE_FEATURES = {
    **{
        method: ({"method": method}, ["--method", method], None)
        for method in ("fast", "balanced", "best", "ista", "global")
    },
    "holes": ({"nodata": 0}, ["--nodata", "0"], with_holes),
    "varying noise": ({}, [], mosaic_of_gains),
    "speckle": ({"noise": "speckle"}, ["--noise", "speckle"], radar),
    "hot pixels": ({"hot_pixels": True}, ["--hot-pixels"], None),
}
OTHER_SHAPES = [
    ("ZYX", (64, 512, 512)),
    ("ZYX", (24, 1024, 1024)),
    ("SYX", (3, 2048, 2048)),
    ("SYX", (200, 256, 256)),
    ("IYX", (10_000, 64, 64)),
]


def seconds(call):
    """Quick calls are repeated; a slow one is long enough to time once."""
    times = []
    while sum(times) < 0.3 and len(times) < 5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def through_interfaces(image, axes, options, flags, folder):
    lazy = da.from_array(image, [2048 if letter in "YX" else "auto" for letter in axes])
    labelled = xr.DataArray(image, dims=[DIMS[letter] for letter in axes])
    tifffile.imwrite(folder / "in.tif", image, photometric="minisblack")
    command = [Path(sys.executable).with_name("sparsenb"), "denoise", folder / "in.tif", folder / "out.tif"]
    calls = [
        partial(sparsenb.denoise, image, axes=axes, **options),
        lambda: sparsenb.denoise(lazy, axes=axes, **options).compute(),
        partial(labelled.sparsenb.denoise, **options),
        partial(subprocess.run, [*command, "--overwrite", "--quiet", "--axes", axes, *flags], check=True),
    ]
    return [f"{seconds(call):.3g}" for call in calls]


def denoising_rows(largest, folder):
    for name, (options, flags, change) in PLANE_FEATURES.items():
        sparsenb.denoise((change or np.array)(counts((256, 256))), **options)
        for side in (64, 512, largest):
            image = (change or np.array)(counts((side, side)))
            yield name, f"{side}²", *through_interfaces(image, "YX", options, flags, folder)
    for axes, shape in OTHER_SHAPES:
        yield axes, " × ".join(map(str, shape)), *through_interfaces(counts(shape), axes, {}, [], folder)


def growth_rows():
    """Each feature's time at one size and at ten times that."""
    atoms, rng = overcomplete_dct(), np.random.default_rng(0)

    def plane(scale):
        return counts((round(1200 * scale**0.5),) * 2)

    def rows(scale):
        return np.float32(25 * rng.laplace(size=(20_000 * scale, 64)))

    features = {
        name: (
            lambda scale, change=change: (change or np.array)(plane(scale)),
            partial(sparsenb.denoise, **options),
        )
        for name, (options, _, change) in PLANE_FEATURES.items()
    }
    features |= {
        "stack": (lambda scale: counts((24 * scale, 256, 256)), sparsenb.denoise),
        "bands": (lambda scale: counts((30, 256, 256 * scale)), partial(sparsenb.denoise, axes="SYX")),
        "Dask in 512² chunks": (
            lambda scale: da.from_array(plane(scale), 512),
            lambda x: sparsenb.denoise(x).compute(),
        ),
        "estimate_noise": (plane, sparsenb.estimate_noise),
        "shrink": (lambda scale: rows(10 * scale), partial(sparsenb.shrink, threshold=20)),
        "sparse_encode": (rows, partial(sparsenb.sparse_encode, atoms=atoms, penalty=60)),
        "learn_dictionary": (rows, partial(sparsenb.learn_dictionary, n_atoms=64, penalty=60, steps=100)),
        "PCA": (rows, lambda x: sparsenb.PCA().fit(x).transform(x)),
        "ICA": (rows, lambda x: sparsenb.ICA(8).fit(x[:, :8])),
        "fit_prior": (rows, sparsenb.fit_prior),
    }
    for name, (make, run) in features.items():
        run(make(1))
        small, large = (seconds(partial(run, make(scale))) for scale in (1, 10))
        yield name, f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=8192, help="the side of the largest plane")
    largest = parser.parse_args().largest
    with tempfile.TemporaryDirectory() as folder:
        header = ["Seconds, blind", "Shape", "NumPy", "Dask", "xarray", "Command line"]
        print_table(header, denoising_rows(largest, Path(folder)))
    print_table(["Seconds", "One size", "Ten times that", "Ratio"], growth_rows())


if __name__ == "__main__":
    main()
