"""The two calls that most users need."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from sparsenb.arrays import labelled
from sparsenb.arrays.dispatch import denoise_array, job_for_array, noise_of_array
from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings
from sparsenb.errors import InputError
from sparsenb.methods.base import Method
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import AnyArray

Sigma = float | Sequence[float]


def denoise(
    image: AnyArray,
    *,
    sigma: Sigma | Mapping[Hashable, Sigma] | None = None,
    noise: NoiseModel | str | Mapping[Hashable, NoiseModel | str] | None = None,
    method: str | Method = "balanced",
    axes: str | None = None,
    channel_axis: int | None = None,
    nodata: float | None = None,
    mask: AnyArray = None,
    bands: Sequence[int | str] | None = None,
    strength: float = 1.0,
    guess_fill: bool = True,
    hot_pixels: bool = False,
    device: str | None = None,
) -> Any:
    """Remove the noise from an image, a stack or a cube of any size.

    Parameters
    ----------
    image
        A NumPy, masked, Dask or CuPy array, or an xarray DataArray, Dataset or DataTree. It is never
        modified.
    sigma
        The standard deviation of white Gaussian noise in the data's units, or one for each channel.
    noise
        A `NoiseModel`, or "speckle" for radar. With neither this nor `sigma`, the noise is estimated.
        For a Dataset or DataTree, either may be a dict by variable, such as `estimate_noise` returns.
    method
        "fast", "balanced" or "best" (learned shrinkage), "ista" or "global" (the Lasso), or a method object.
    axes
        One letter per axis. Y and X are the plane. Along Z or T, neighbours help each other. S holds bands or
        colours, denoised jointly, and C channels, each alone. Any other letter holds independent images.
        By default it comes from xarray's dimensions, or is "YX" or "ZYX".
    channel_axis
        The position of C, as in scikit-image.
    nodata
        A value that marks missing pixels, as NaN, infinity and masked arrays always do.
    mask
        True where pixels, such as clouds, are to be treated as missing. It is broadcast against the image.
    bands
        The C or S indices to denoise, or their names in a DataArray. The others are copied.
    strength
        A factor on the assumed noise. 0 returns the input.
    guess_fill
        Whether to treat areas of one constant value as missing.
    hot_pixels
        Whether to replace isolated spikes with their neighbours' value.
    device
        "cpu" or "cuda". By default, where the array lives.

    Returns
    -------
    The same kind of array, lazy if the input is, in the input's units: float32, or float64 for float64 and
    for integers of 32 or 64 bits. Missing pixels keep their values.

    Examples
    --------
    >>> import numpy as np
    >>> noisy = np.random.default_rng(0).poisson(20, (256, 256))
    >>> bool(denoise(noisy).std() < 0.1 * noisy.std())
    True
    """
    settings = Settings.of(
        method=method,
        axes=axes,
        channel_axis=channel_axis,
        nodata=nodata,
        bands=bands,
        strength=strength,
        guess_fill=guess_fill,
        hot_pixels=hot_pixels,
        device=device,
    )
    if not isinstance(image, labelled.Collection):
        if isinstance(sigma, Mapping) or isinstance(noise, Mapping):
            raise InputError("a dict by variable needs a Dataset or a DataTree: pass this array's own entry")
        return _denoise(image, settings.changed(sigma=sigma, noise=noise), mask, getattr(image, "name", None))
    images = labelled.images_in(image, settings.axes)
    sigmas, noises = _by_variable("sigma", sigma, images), _by_variable("noise", noise, images)
    results = {
        name: _denoise(array, settings.changed(sigma=sigmas.get(name), noise=noises.get(name)), mask, name)
        for name, array in images.items()
    }
    return labelled.with_images(image, results)


def estimate_noise(
    image: AnyArray,
    *,
    noise: str | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    nodata: float | None = None,
    mask: AnyArray = None,
    guess_fill: bool = True,
) -> Any:
    """Measure the noise of each channel, on a bounded sample that does not depend on the chunking.

    The arguments are those of `denoise`; `noise` may be "speckle".

    Returns
    -------
    A `NoiseModel` to print, save or pass to `denoise`. For Dask input, a `Delayed` one: call `compute()`.
    For a Dataset, a dict with one for each image by its name, and for a DataTree by its path.

    Examples
    --------
    >>> import numpy as np
    >>> model = estimate_noise(np.random.default_rng(0).normal(100, 5, (512, 512)))
    >>> round(model.sigma, 1)
    5.0
    """
    settings = Settings.of(
        noise=noise, axes=axes, channel_axis=channel_axis, nodata=nodata, guess_fill=guess_fill
    )
    if not isinstance(image, labelled.Collection):
        return noise_of_array(*_unlabelled(image, settings, mask))
    images = labelled.images_in(image, settings.axes)
    return {name: noise_of_array(*_unlabelled(array, settings, mask)) for name, array in images.items()}


def job_for(image: AnyArray, settings: Settings, mask: AnyArray) -> tuple[Job, AnyArray]:
    """The job that `denoise` would run on one array, and the array that it reads."""
    if isinstance(image, labelled.Collection):
        names = list(labelled.images_in(image, settings.axes))
        raise InputError(f"choose one variable, as in data[name], among {names}")
    return job_for_array(*_unlabelled(image, settings, mask))


def _denoise(image: AnyArray, settings: Settings, mask: AnyArray, name: Hashable) -> AnyArray:
    if isinstance(image, xr.DataArray):
        return labelled.denoise(image, settings, mask, "the image" if name is None else repr(name))
    return denoise_array(image, settings, mask, "the image")


def _unlabelled(image: AnyArray, settings: Settings, mask: AnyArray) -> labelled.Unlabelled:
    if isinstance(image, xr.DataArray):
        return labelled.unlabelled(image, settings, mask)
    return labelled.Unlabelled(image, settings, mask)


def _by_variable(option: str, value: object, images: Mapping[Hashable, xr.DataArray]) -> Mapping:
    if not isinstance(value, Mapping):
        return dict.fromkeys(images, value)
    if unknown := [name for name in value if name not in images]:
        raise InputError(f"{option} names {unknown[0]!r}, which is not among the images {list(images)}")
    return value
