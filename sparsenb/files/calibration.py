"""`calibrate`."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sparsenb.engine.job import Job
from sparsenb.engine.missing import equal_to
from sparsenb.engine.plan import ReadWindow
from sparsenb.engine.settings import Settings
from sparsenb.errors import InputError
from sparsenb.files.inputs import Request, open_inputs
from sparsenb.files.running import releasing_files
from sparsenb.geometry import tiling
from sparsenb.kernels.devices import CPU
from sparsenb.noise import NoiseModel
from sparsenb.noise.channel import finite_numbers, needs
from sparsenb.noise.pixel_maps import MOST_MAPPED_PIXELS
from sparsenb.support.array_types import AnyArray, Doubles, Shape, is_dask

_PIXELS_AT_ONCE = 2**24


def calibrate(
    darks: AnyArray,
    flats: AnyArray | Sequence[AnyArray] = None,
    *,
    gain: ArrayLike | None = None,
    axes: str | None = None,
    series: int | str | None = None,
) -> NoiseModel:
    """Measure each pixel of a camera, as a noise model for `denoise`. Frames are read a few at a time.

    Parameters
    ----------
    darks
        At least 8 frames, and better 100 or more, recorded without light with the settings of the images:
        an array, a file, or a folder or pattern of planes.
    flats
        At least 2 frames, and better 100, of smooth and steady light that saturates no pixel; or a list of
        such recordings. They give the gain, and how it differs from pixel to pixel.
    gain
        The typical gain in counts per photo-electron, or one for each channel. Without it or `flats`, the
        noise of the light is measured on each image.
    axes
        One letter per axis, as for `denoise`. Every axis but Y, X, C and S holds frames.
    series
        The number or name of the image, in files that have several.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> offset = rng.normal(100, 2, (64, 64))
    >>> darks = offset + rng.normal(0, 3, (50, 64, 64))
    >>> flats = offset + rng.normal(0, 3, (20, 64, 64)) + 2 * rng.poisson(500, (20, 64, 64))
    >>> round(calibrate(darks, flats).channels[0].gain, 1)
    2.0
    """
    # SciPy's filters are slow to import, and nothing else in `files` needs them.
    from sparsenb.noise.calibration import FEWEST_DARKS, FEWEST_FLATS, Darks, Flats

    with releasing_files():
        dark = _Recording.of(darks, "the dark frames", axes, series).with_at_least(FEWEST_DARKS)
        lit = [
            _Recording.of(one, "the flats", axes, series).with_at_least(FEWEST_FLATS)
            for one in _listed(flats)
        ]
        channels, *plane = dark.frame_shape
        typical = _typical_gains(gain, channels)
        needs(
            math.prod(dark.frame_shape) <= MOST_MAPPED_PIXELS,
            f"maps of at most {MOST_MAPPED_PIXELS:,} pixels",
        )
        for one in lit:
            if one.frame_shape != dark.frame_shape:
                raise InputError(f"the flats have {one.sides}, and the dark frames {dark.sides}")

        in_the_dark = [Darks(tuple(plane)) for _ in range(channels)]
        for channel, frame in dark.frames():
            in_the_dark[channel].add(frame)
        offsets, read_noises = zip(*(each.maps() for each in in_the_dark), strict=True)
        if not lit:
            return NoiseModel.camera(gain=gain, offset=offsets, read_noise=read_noises)

        in_light = [Flats(*maps, dark.frame_count) for maps in zip(offsets, read_noises, strict=True)]
        for one in lit:
            for channel, frame in one.frames():
                in_light[channel].add(frame)
    gains = [each.gains(own) for each, own in zip(in_light, typical, strict=True)]
    return NoiseModel.camera(gain=gains, offset=offsets, read_noise=read_noises)


def _listed(flats: AnyArray) -> Sequence[AnyArray]:
    """A list of single frames is one recording."""
    if not isinstance(flats, list | tuple):
        return [] if flats is None else [flats]
    return [flats] if flats and all(np.ndim(one) == 2 for one in flats) else flats


def _typical_gains(gain: ArrayLike | None, channels: int) -> list[float | None]:
    if gain is None:
        return [None] * channels
    gains = finite_numbers(gain, "gain")
    needs(len(gains) in (1, channels) and gains.min() > 0, "a positive gain, or one for each channel")
    return np.broadcast_to(gains, channels).tolist()


class _Recording(NamedTuple):
    name: str
    job: Job
    read_window: ReadWindow

    @classmethod
    def of(cls, frames: AnyArray, name: str, axes: str | None, series: int | str | None) -> Self:
        if not isinstance(frames, str | os.PathLike):
            from sparsenb.api import run_for  # with xarray, which is slow to import

            job, array, _ = run_for(frames, Settings.of(axes=axes), None)
            return cls(name, job, array.__getitem__)
        source, inputs, chosen = open_inputs(frames, Request.of(axes=axes, series=series))
        if len(chosen) > 1:
            raise InputError(f"{source.name} has {len(chosen)} images: choose one with series")
        input = inputs[chosen.pop()]
        return cls(f"{name} in {source.name}", input.job(), input.to_denoise().read_masked)

    @property
    def frame_shape(self) -> Shape:
        return self.job.band_count, *self.job.layout.canonical_shape[-2:]

    @property
    def sides(self) -> str:
        channels, height, width = self.frame_shape
        return f"{height} × {width} pixels" + f" in {channels} channels" * (channels > 1)

    @property
    def frame_count(self) -> int:
        return math.prod(self.job.shape) // math.prod(self.frame_shape)

    def with_at_least(self, fewest: int) -> Self:
        if self.frame_count < fewest:
            hint = ": if those are frames, say so with axes, as in TYX" * (self.job.band_count >= fewest)
            raise InputError(
                f"{self.name} must be {fewest} or more, not {self.frame_count} of {self.sides}{hint}"
            )
        return self

    def frames(self) -> Iterator[tuple[int, Doubles]]:
        """Each frame of each channel, with NaN where it is missing."""
        layout = self.job.layout
        channels, bands, _, height, width = layout.canonical_shape[-5:]
        planes = max(_PIXELS_AT_ONCE // math.prod(self.frame_shape), 1)
        for window in tiling.tiles(
            layout.shape, layout.from_canonical((channels, bands, planes, height, width), 1)
        ):
            pixels = self.read_window(window)
            pixels = pixels.compute() if is_dask(pixels) else pixels
            pixels = layout.view(pixels if isinstance(pixels, np.ma.MaskedArray) else CPU.put(pixels))
            for channel, stack in enumerate(pixels.reshape(-1, *pixels.shape[-3:])):
                nodata = self.job.nodata(channel)
                for frame in stack:
                    values = np.ma.filled(frame.astype(float), np.nan)
                    if nodata is not None:
                        values[equal_to(np.ma.getdata(frame), nodata)] = np.nan
                    yield channel, values
