"""The two calls that most users need."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

from sparsenb.arrays import in_memory, labelled
from sparsenb.engine.job import Job
from sparsenb.errors import InputError
from sparsenb.geometry.axes import resolve_axes
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Method
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import is_dask, on_gpu


def denoise(
    image: Any,
    *,
    sigma: float | Sequence[float] | None = None,
    noise: NoiseModel | str | None = None,
    method: str | Method = "balanced",
    axes: str | None = None,
    channel_axis: int | None = None,
    nodata: float | None = None,
    mask: Any = None,
    bands: Sequence[int] | None = None,
    strength: float = 1.0,
    guess_fill: bool = True,
    hot_pixels: bool = False,
    device: str | None = None,
) -> Any:
    """Remove the noise from an image, a stack or a cube of any size.

    Parameters
    ----------
    image
        A NumPy, masked, Dask or CuPy array, or an xarray DataArray or Dataset. It is never modified.
    sigma
        The standard deviation of white Gaussian noise in the data's units, or one for each channel.
    noise
        A `NoiseModel`, or "speckle" for radar. With neither this nor `sigma`, the noise is estimated.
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
        The C or S indices to denoise. The others are copied.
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
    The same kind of array, lazy if the input is, in the input's units: float64 for float64, and otherwise
    float32. Missing pixels keep their values.

    Examples
    --------
    >>> import numpy as np
    >>> noisy = np.random.default_rng(0).poisson(20, (256, 256))
    >>> bool(denoise(noisy).std() < 0.1 * noisy.std())
    True
    """
    options = {name: value for name, value in locals().items() if name != "image"}
    if isinstance(image, xr.Dataset):
        return image.assign(labelled.map_images(image, lambda array: denoise(array, **options), axes))
    if isinstance(image, xr.DataArray):
        name = "the image" if image.name is None else repr(image.name)
        return labelled.relabel(image, _denoise(image.data, labelled.options_for(image, options), name))
    return _denoise(image, options, "the image")


def estimate_noise(
    image: Any,
    *,
    noise: str | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    nodata: float | None = None,
    mask: Any = None,
    guess_fill: bool = True,
) -> Any:
    """Measure the noise of each channel, on a bounded sample that does not depend on the chunking.

    The arguments are those of `denoise`; `noise` may be "speckle".

    Returns
    -------
    A `NoiseModel` to print, save or pass to `denoise`. For Dask input, a `Delayed` one: call `compute()`.
    For a Dataset, a dict with one for each image variable.

    Examples
    --------
    >>> import numpy as np
    >>> model = estimate_noise(np.random.default_rng(0).normal(100, 5, (512, 512)))
    >>> round(model.sigma, 1)
    5.0
    """
    options = {name: value for name, value in locals().items() if name != "image"}
    if isinstance(image, xr.Dataset):
        return labelled.map_images(image, lambda array: estimate_noise(array, **options), axes)
    if isinstance(image, xr.DataArray):
        image, options = image.data, labelled.options_for(image, options)
    container, job, array = _prepare(image, options)
    return container.plan_for(job, array).noise


def job_for(image: Any, **options: Any) -> tuple[Job, Any]:
    """The job of `denoise(image, **options)` for one array, and the array that it reads."""
    defaults = denoise.__kwdefaults__ or {}
    if unknown := sorted(options.keys() - defaults.keys()):
        raise InputError(f"denoise has no option {', '.join(unknown)}")
    options = defaults | options
    if isinstance(image, xr.DataArray):
        image, options = image.data, labelled.options_for(image, options)
    return _prepare(image, options)[1:]


def _denoise(image: Any, options: dict[str, Any], name: str) -> Any:
    noise, lazily = options["noise"], {}
    if is_dask(noise) and is_dask(image):
        options, lazily = options | {"noise": None}, {"noise": noise}
    elif is_dask(noise):
        options = options | {"noise": noise.compute()}
    container, job, array = _prepare(image, options)
    result = container.denoise_array(job, array, name, **lazily)
    if options["mask"] is None or isinstance(_chunk_of(image), np.ma.MaskedArray):
        return result
    return _masking(result).getdata(result)


def _prepare(image: Any, options: dict[str, Any]) -> tuple[ModuleType, Job, Any]:
    """The module that handles this kind of array, the job, and the array with `mask` applied."""
    options, container, array = dict(options), in_memory, image
    if is_dask(image):
        from sparsenb.arrays import chunked as container  # type: ignore[no-redef]
    elif not (on_gpu(image) or isinstance(image, np.ma.MaskedArray)):
        array = np.asarray(image)
    options["axes"] = resolve_axes(array.shape, options["axes"], options.pop("channel_axis"))
    options["device"] = choose(options.get("device"), image).name
    mask = options.pop("mask")
    if on_gpu(image) and (options["device"] != "cuda" or mask is not None):
        raise InputError('an array on a GPU needs device="cuda" and no mask: mark missing pixels with NaN')
    job = Job.create(array.shape, array.dtype, **options)
    return container, job, array if mask is None else _with_mask(array, mask)


def _with_mask(array: Any, mask: Any) -> Any:
    mask = mask if is_dask(mask) and is_dask(array) else np.asarray(mask)
    try:
        mask = np.broadcast_to(mask != 0, array.shape)
    except ValueError:
        raise InputError(
            f"a mask of shape {mask.shape} does not fit an image of shape {array.shape}"
        ) from None
    return _masking(array).masked_array(array, mask)


def _chunk_of(array: Any) -> Any:
    return getattr(array, "_meta", array)


def _masking(array: Any) -> Any:
    return sys.modules["dask.array"].ma if is_dask(array) else np.ma
