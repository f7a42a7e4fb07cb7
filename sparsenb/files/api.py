"""`denoise_file` and `denoise_files`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from sparsenb.engine.settings import Patterns, Sigma
from sparsenb.files.batch import convert_files
from sparsenb.files.inputs import Request
from sparsenb.files.options import RunOptions, Scheduler
from sparsenb.files.running import convert_file
from sparsenb.io.location import PathLike
from sparsenb.methods.base import Method
from sparsenb.noise import NoiseModel


def denoise_file(
    input: PathLike,
    output: PathLike,
    *,
    method: str | Method | None = None,
    sigma: Sigma | Mapping[int | str, Sigma] | None = None,
    noise: NoiseModel | str | Mapping[int | str, NoiseModel | str] | None = None,
    calm: Any = None,
    axes: str | None = None,
    nodata: float | None = None,
    strength: float = 1.0,
    device: str | None = None,
    bands: Sequence[int | str] | None = None,
    guess_fill: bool = True,
    hot_pixels: bool = False,
    patterns: Patterns = True,
    stripes: str | None = None,
    mask: PathLike | None = None,
    series: int | str | None = None,
    dtype: DTypeLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    scheduler: "Scheduler | None" = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
) -> Path | str:
    """Denoise a file of any size, tile by tile, into another that keeps its metadata.

    The output appears only when it is complete. After an interruption, the same call resumes.

    Parameters
    ----------
    input
        A file, a folder or pattern of planes, or an fsspec URL.
    output
        A path, or a bucket's URL such as `s3://bucket/clean.ome.zarr`. Its suffix chooses the format,
        unless `format` does.
    method, sigma, noise, calm, strength, device, guess_fill, hot_pixels, patterns, stripes
        As for `denoise`. `sigma` is in the units of the stored values, before any scale and offset.
    axes
        How to treat each axis, if not as the file names them.
    nodata
        A value that marks missing pixels, beside any that the file declares.
    bands
        The channels, bands or variables to denoise, by index or name. The others are copied.
    mask
        An image file, or a band or variable of the input, that is not zero where pixels are to be left alone,
        such as under clouds. "SCL=3,8,9" takes only those values.
    series
        The number or name of the one image to denoise, in a file that has several.
    dtype
        Round and clip to this type, or to the input's with "same", keeping local sums. By default, the float
        type of `denoise`.
    overwrite
        Replace an existing output. No file that the run reads is ever replaced.
    restart
        Discard what an interrupted run left.
    scheduler
        A Dask scheduler's address or file, or a `distributed.Client`. By default, this machine's threads.
    threads, memory
        Limits for this machine, such as 4 and "8GB". On a cluster, `memory` is per worker. A run that
        needs more is refused at once.
    progress
        Show a progress bar.

    Returns
    -------
    The output's `Path`, or its URL as a string.

    Warns
    -----
    MetadataWarning
        Naming whatever the output's format cannot hold.

    Examples
    --------
    >>> import numpy as np, sparsenb, tempfile, tifffile
    >>> folder = tempfile.mkdtemp()
    >>> tifffile.imwrite(folder + "/in.tif", np.random.default_rng(0).poisson(50, (64, 64)).astype("uint16"))
    >>> tifffile.imread(sparsenb.denoise_file(folder + "/in.tif", folder + "/out.tif")).dtype
    dtype('float32')
    """
    request = Request.of(
        method=method,
        sigma=sigma,
        noise=noise,
        calm=calm,
        axes=axes,
        nodata=nodata,
        strength=strength,
        device=device,
        bands=bands,
        guess_fill=guess_fill,
        hot_pixels=hot_pixels,
        patterns=patterns,
        stripes=stripes,
        mask=mask,
        series=series,
    )
    run = RunOptions(
        dtype=dtype,
        format=format,
        overwrite=overwrite,
        restart=restart,
        scheduler=scheduler,
        threads=threads,
        memory=memory,
        progress=progress,
    )
    return convert_file(input, output, request, run)


def denoise_files(
    inputs: PathLike | Sequence[PathLike],
    folder: PathLike,
    *,
    dtype: DTypeLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    scheduler: "Scheduler | None" = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Path | str]:
    """Denoise each of many files into a folder, skipping those that are already done.

    A folder or pattern among the inputs stands for its files. One that fails is logged, the others go on,
    and an error follows at the end. The options are those of `denoise_file`.

    Examples
    --------
    >>> import numpy as np, sparsenb.files, tempfile
    >>> folder = tempfile.mkdtemp()
    >>> for name in "ab":
    ...     np.save(f"{folder}/{name}.npy", np.random.default_rng(0).normal(size=(64, 64)))
    >>> [path.name for path in sparsenb.files.denoise_files(folder + "/*.npy", folder + "/clean")]
    ['a.npy', 'b.npy']
    """
    run = RunOptions(
        dtype=dtype,
        format=format,
        overwrite=overwrite,
        restart=restart,
        scheduler=scheduler,
        threads=threads,
        memory=memory,
        progress=progress,
    )
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    return convert_files(paths, folder, Request.of(**options), run)
