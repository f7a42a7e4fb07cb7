"""`denoise_file` and `denoise_files`."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from sparsenb.errors import InputError, SparsenbError
from sparsenb.files.conversion import Conversion
from sparsenb.files.inputs import Request
from sparsenb.files.pools import Pool, Threads
from sparsenb.io.location import Location, PathLike, absolute, is_url
from sparsenb.io.reading import forget_sources, image_files, read_source
from sparsenb.io.writing import name_in_folder

logger = logging.getLogger(__name__)


def denoise_file(
    input: PathLike,
    output: PathLike,
    *,
    method: Any = None,
    sigma: Any = None,
    noise: Any = None,
    axes: str | None = None,
    nodata: float | None = None,
    strength: float = 1.0,
    device: str | None = None,
    bands: Sequence[int | str] | None = None,
    guess_fill: bool = True,
    hot_pixels: bool = False,
    mask: PathLike | None = None,
    series: int | str | None = None,
    dtype: DTypeLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    scheduler: Any = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
) -> Path:
    """Denoise a file of any size, tile by tile, into another that keeps its metadata.

    The output appears only when it is complete. After an interruption, the same call resumes.

    Parameters
    ----------
    input
        A file, a folder or pattern of planes, or an fsspec URL.
    output
        A local path. Its suffix chooses the format, unless `format` does.
    method, sigma, noise, strength, device, guess_fill, hot_pixels
        As for `denoise`. `sigma` is in the units of the stored values, before any scale and offset.
    axes
        How to treat each axis, if not as the file names them.
    nodata
        A value that marks missing pixels, beside any that the file declares.
    bands
        The channels or bands to denoise, by index or name. The others are copied.
    mask
        An image file that is not zero where pixels are to be left alone, such as under clouds.
    series
        The number or name of the one image to denoise, in a file that has several.
    dtype
        Round and clip to this type, or to the input's with "same". By default, the float type of `denoise`.
    overwrite
        Replace an existing output. The input is never replaced.
    restart
        Discard what an interrupted run left.
    scheduler
        A Dask scheduler's address or file, or a `distributed.Client`. By default, this machine's threads.
    threads, memory
        Limits for this machine, such as 4 and "8GB". On a cluster, `memory` is per worker.
    progress
        Show a progress bar.

    Returns
    -------
    The output's path.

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
        axes=axes,
        nodata=nodata,
        strength=strength,
        device=device,
        bands=bands,
        guess_fill=guess_fill,
        hot_pixels=hot_pixels,
        mask=mask,
        series=series,
    )
    path = _local(output)
    with _releasing_files():
        conversion = Conversion(input, path, request, dtype, format)
        with _pool(scheduler, threads, memory) as pool:
            conversion.run(pool, overwrite=overwrite, restart=restart, progress=progress)
    return path


def denoise_files(
    inputs: PathLike | Sequence[PathLike],
    folder: PathLike,
    *,
    dtype: DTypeLike | None = None,
    format: str | None = None,
    overwrite: bool = False,
    restart: bool = False,
    scheduler: Any = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Path]:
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
    paths = [inputs] if isinstance(inputs, str | Path) else list(inputs)  # type: ignore[arg-type]
    files = list(dict.fromkeys(file for path in paths for file in image_files(path)))
    folder, request = _local(folder), Request.of(**options)
    _check_batch(files, folder)
    outputs: dict[Path, Location] = {}
    started: set[Location] = set()
    failures = []

    def prepare(file: Location) -> Conversion | None:
        source = read_source(file.url)
        if source.files[0] in started:  # another file of the same OME-TIFF set
            return None
        started.add(source.files[0])
        output = folder / name_in_folder(source, source.name, format)
        if outputs.setdefault(output, source.files[0]) != source.files[0]:
            raise InputError(f"{output.name} is also the output of {outputs[output].name}")
        conversion = Conversion(file.url, output, request, dtype, format)
        if not overwrite and _is_done(output, conversion):
            logger.info("%s is already done", output.name)
            return None
        conversion.plan_if_small()
        return conversion

    # A small file takes as long to plan as to denoise, and planning has one thread. So plan one file ahead.
    with _pool(scheduler, threads, memory) as pool, _releasing_files(), ThreadPoolExecutor(1) as planner:
        prepared = itertools.chain((planner.submit(prepare, file) for file in files), [None])
        for number, (current, _) in enumerate(itertools.pairwise(prepared)):
            file = files[number]
            try:
                if current and (conversion := current.result()):
                    logger.info("%s (%d of %d)", file.name, number + 1, len(files))
                    folder.mkdir(parents=True, exist_ok=True)
                    conversion.run(pool, overwrite=overwrite, restart=restart, progress=progress)
            except InputError as error:
                if len(files) == 1:
                    raise
                logger.error("%s", error if file.name in str(error) else f"{file.name}: {error}")
                failures.append(file.name)
    if failures:
        raise SparsenbError(f"{len(failures)} of {len(files)} files failed: {', '.join(failures[:8])}")
    return list(outputs)


def _check_batch(files: list[Location], folder: Path) -> None:
    name, count = Counter(file.name for file in files).most_common(1)[0] if files else ("", 0)
    if count > 1:
        raise InputError(f"{count} inputs are named {name}, so their outputs would replace each other")
    if folder.is_file():
        raise InputError(f"{folder.name} is a file, and several inputs need a folder")
    if any(file.is_local and Path(file.path).parent.resolve() == folder.resolve() for file in files):
        raise InputError(f"{folder.name} holds the inputs: give another folder for the outputs")


def _is_done(output: Path, conversion: Conversion) -> bool:
    if not output.exists():
        return False
    if conversion.key not in (read_source(output).record or ""):
        raise InputError(
            f"{output.name} exists, but not from this input and these settings: pass --overwrite"
        )
    return True


def _local(output: PathLike) -> Path:
    if is_url(output):
        raise InputError("the output must be a local or mounted path, not a URL")
    return Path(absolute(output))


def _pool(scheduler: Any, threads: int | None, memory: int | str | None) -> AbstractContextManager[Pool]:
    if scheduler is None:
        return nullcontext(Threads(threads, memory))
    if threads is not None:
        raise InputError("threads is for a run on this machine: a cluster's workers set their own")
    # Importing distributed takes longer than denoising a small image.
    return import_module("sparsenb.files.cluster").connected(scheduler, memory)


@contextmanager
def _releasing_files() -> Iterator[None]:
    try:
        yield
    finally:
        forget_sources()
