"""The two calls that most users need."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from sparsenb.arrays import datasets, dispatch, labelled
from sparsenb.engine.settings import Patterns, Settings, Sigma
from sparsenb.errors import InputError
from sparsenb.methods.base import Method
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import AnyArray


def denoise(
    image: AnyArray,
    *,
    sigma: Sigma | Mapping[Hashable, Sigma] | None = None,
    noise: NoiseModel | str | Mapping[Hashable, NoiseModel | str] | None = None,
    calm: Any = None,
    method: str | Method = "balanced",
    axes: str | None = None,
    channel_axis: int | None = None,
    nodata: float | None = None,
    mask: AnyArray = None,
    bands: Sequence[int | str] | None = None,
    strength: float = 1.0,
    guess_fill: bool = True,
    hot_pixels: bool = False,
    patterns: Patterns = True,
    stripes: str | None = None,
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
        A `NoiseModel`. For radar, "speckle", or with its scale "speckle-intensity", "speckle-amplitude" or
        "speckle-db"; complex values then give despeckled intensity. Either this or `sigma` may be a dict by
        band or variable, such as `estimate_noise` returns. Whatever noise is not given is estimated.
    calm
        A region in which all detail but a smooth trend is noise, to measure that on: slices of the plane or
        of every axis, a boolean mask of the plane, or for xarray a dict of coordinates as for `sel`.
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
        For xarray, also a dict of masks by band or variable, or the name of a band, variable or coordinate
        to take as the mask, as in "cloud" or, for some of its values, "SCL=3,8,9".
    bands
        The C or S indices to denoise, or the names of bands or variables. The others are copied. What is
        named here, in `sigma` or in `noise` is data, even if it looks like classes.
    strength
        A factor on the assumed noise. 0 returns the input.
    guess_fill
        Whether to treat areas of one constant value as missing.
    hot_pixels
        Whether to replace isolated spikes with their neighbours' value.
    patterns
        Whether to remove what the detector added, where the image shows it beyond doubt. Or some of "lines"
        (offsets of rows and columns), "fixed" (what is the same in every frame) and "bands" (faults in some
        bands of a cube).
    stripes
        "Y" or "X", to remove shadows and curtains that run along that axis.
    device
        "cpu" or "cuda". By default, where the array lives.

    Returns
    -------
    The same kind of array, lazy if the input is, in the input's units: float32, or float64 for float64 and
    for integers of 32 or 64 bits. Missing pixels keep their values. An xarray result records what was done
    in its attribute "sparsenb".

    Examples
    --------
    >>> import numpy as np
    >>> noisy = np.random.default_rng(0).poisson(20, (256, 256))
    >>> bool(denoise(noisy).std() < 0.1 * noisy.std())
    True
    """
    settings = Settings.of(
        method=method,
        sigma=sigma,
        noise=noise,
        calm=calm,
        axes=axes,
        channel_axis=channel_axis,
        nodata=nodata,
        bands=bands,
        strength=strength,
        guess_fill=guess_fill,
        hot_pixels=hot_pixels,
        patterns=patterns,
        stripes=stripes,
        device=device,
    )
    if isinstance(image, datasets.Collection):
        return datasets.denoise(image, settings, mask)
    if isinstance(image, xr.DataArray):
        return labelled.denoise(image, settings, mask)
    return dispatch.denoise_array(image, settings, mask)


def estimate_noise(
    image: AnyArray,
    *,
    noise: str | Mapping[Hashable, str] | None = None,
    calm: Any = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    nodata: float | None = None,
    mask: AnyArray = None,
    bands: Sequence[int | str] | None = None,
    guess_fill: bool = True,
    patterns: Patterns = True,
) -> Any:
    """Measure the noise of each channel, on a bounded sample that does not depend on the chunking.

    The arguments are those of `denoise`; `noise` may be a kind of speckle.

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
        noise=noise,
        calm=calm,
        axes=axes,
        channel_axis=channel_axis,
        nodata=nodata,
        bands=bands,
        guess_fill=guess_fill,
        patterns=patterns,
    )
    if isinstance(image, datasets.Collection):
        return datasets.estimate_noise(image, settings, mask)
    return dispatch.plan_of(run_for(image, settings, mask)).noise


def run_for(image: AnyArray, settings: Settings, mask: AnyArray) -> dispatch.Run:
    """What `denoise` would run on one array."""
    if isinstance(image, datasets.Collection):
        raise InputError(
            f"choose one variable, as in data[name], among {datasets.images_in(image, settings)}"
        )
    if isinstance(image, xr.DataArray):
        return labelled.prepare(image, settings, mask).run
    return dispatch.run_for(image, settings, mask)
