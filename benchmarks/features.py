"""Each feature as a call and as a command, with a drawn input that puts it to work."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import sparsenb
from harness import band_faults
from harness.shadows import cast
from sparsenb.dictionaries import overcomplete_dct
from sparsenb.engine.settings import METHODS
from sparsenb.report import write_report

DENOISE = ("denoise", "in.tif", "out.tif", "--overwrite", "--quiet")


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


def moving(movie):
    return np.stack([np.roll(frame, 3 * time, 1) for time, frame in enumerate(movie)])


def with_lines(image):
    return np.uint16(image + np.random.default_rng(0).normal(50, 10, image.shape[1]))


def with_stripes(image):
    shadows = cast((min(len(image), 300), image.shape[1]), np.random.default_rng(0))
    return np.float32(image * shadows[np.arange(len(image)) * len(shadows) // len(image)])


def offsets(shape):
    return np.random.default_rng(0).normal(50, 4, shape[-2:])


def with_offsets(frames):
    return np.uint16(frames + offsets(frames.shape))


@cache
def camera(shape):
    """The calibration for `with_offsets`, which is also saved for the command line."""
    darks = offsets(shape) + 2 * np.random.default_rng(1).standard_normal((8, *shape), np.float32)
    model = sparsenb.calibrate(darks.astype("u2"), gain=1, axes="TYX")
    model.save("camera.json")
    return model


def with_camera(image):
    camera(image.shape)
    return with_offsets(image)


def with_faults(cube):
    faults = partial(band_faults.column_offsets, size=10), band_faults.dead_columns
    return band_faults.spoiled(np.float32(cube), np.s_[::6], *faults)


class Feature(NamedTuple):
    call: Callable
    command: tuple[str, ...] = ()
    prepare: Callable = np.asarray  # from counts to the feature's input
    axes: str = "YX"  # empty for rows of values
    is_dataset: bool = False  # whether xarray and the command line get each band as a variable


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

PLANES, MOVIES = ((60, 60), (3000, 3000)), ((20, 60, 60), (100, 300, 300))
CORRECTIONS = {  # each with a small shape and a large one, of about 9 million values
    "a plane with none of these": (denoising(), *PLANES),
    "lines": (denoising(prepare=with_lines), *PLANES),
    "stripes": (denoising("--stripes", "Y", prepare=with_stripes, stripes="Y"), *PLANES),
    "a calm region": (denoising("--calm", "0:50,0:60", calm=np.s_[0:50, 0:60]), *PLANES),
    "a calibrated camera": (
        Feature(
            lambda image: sparsenb.denoise(image, axes="YX", noise=camera(image.shape)),
            (*DENOISE, "--noise", "camera.json"),
            with_camera,
        ),
        *PLANES,
    ),
    "a still movie": (denoising(axes="TYX"), *MOVIES),
    "a moving one": (denoising(axes="TYX", prepare=moving), *MOVIES),
    "a fixed pattern": (denoising(axes="TYX", prepare=with_offsets), *MOVIES),
    "a movie of volumes": (denoising(axes="TZYX"), (4, 8, 60, 60), (8, 12, 300, 300)),
    "a radar series": (
        denoising("--noise", "speckle", axes="TYX", prepare=radar, noise="speckle"),
        (6, 60, 60),
        (18, 700, 700),
    ),
    "band faults": (denoising(axes="SYX", prepare=with_faults), (36, 60, 60), (36, 500, 500)),
    "a Dataset": (
        Feature(
            lambda data: sparsenb.denoise(data, axes=None if hasattr(data, "dims") else "SYX"),
            ("denoise", "in.nc", "out.nc", "--overwrite", "--quiet"),
            axes="SYX",
            is_dataset=True,
        ),
        (4, 60, 60),
        (4, 1500, 1500),
    ),
}
