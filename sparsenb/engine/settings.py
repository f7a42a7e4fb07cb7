"""The options that decide a result, as one checked value. Every interface builds one."""

import math
import numbers
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sparsenb.errors import InputError
from sparsenb.labels.bands import BandLabel
from sparsenb.methods.base import Method
from sparsenb.methods.lasso.ista import Ista
from sparsenb.methods.lasso.whole_image import Global
from sparsenb.methods.learned.presets import PRESETS, Learned
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import is_dask

METHODS: dict[str, Method] = {name: Learned(name) for name in PRESETS} | {"ista": Ista(), "global": Global()}
SPECKLES = ("speckle", "speckle-intensity", "speckle-amplitude", "speckle-db")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `sparsenb.denoise`, but for the mask, which is data.

    What can be checked without an image is checked here, also by `dataclasses.replace`. `Job.create` checks
    the rest.
    """

    axes: str | None = None
    channel_axis: int | None = None
    method: Method = METHODS["balanced"]
    noise: NoiseModel | str | None = None  # also a Delayed model, for a Dask array
    nodata: float | None = None
    strength: float = 1.0
    device: str | None = None
    bands: Sequence[int | str] | None = None
    guess_fill: bool = True
    hot_pixels: bool = False
    labels: tuple[BandLabel, ...] = ()  # one for each band or none, from the image and not from the user

    def __post_init__(self) -> None:
        checked = {
            "noise": _checked_noise(self.noise),
            "nodata": _checked_nodata(self.nodata),
            "strength": _checked_strength(self.strength),
            "bands": _checked_bands(self.bands),
            "guess_fill": bool(self.guess_fill),
            "hot_pixels": bool(self.hot_pixels),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From options as users write them."""
        return cls().changed(**options)

    def changed(
        self, *, method: str | Method | None = None, sigma: ArrayLike | None = None, **options: Any
    ) -> Self:
        """With other options, as users write them: a method may be a name, and the noise a `sigma`."""
        if unknown := sorted(options.keys() - ({field.name for field in fields(self)} - {"labels"})):
            raise InputError(f"denoise has no option {', '.join(unknown)}")
        if method is not None:
            options["method"] = _method_named(method)
        if sigma is not None:
            if options.get("noise") is not None:
                raise InputError("pass sigma or noise, not both")
            options["noise"] = _white_noise(sigma)
        return replace(self, **options)

    def with_computed_noise(self) -> Self:
        """For a run that starts now, and so cannot wait for a lazy noise model."""
        lazy: Any = self.noise
        return replace(self, noise=lazy.compute()) if is_dask(lazy) else self

    def with_band_indices(self, names: Sequence[str]) -> Self:
        """With each band that is given by name looked up among an image's `names`."""
        if self.bands is None:
            return self
        for band in self.bands:
            if isinstance(band, str) and band not in names:
                known = ", ".join(filter(None, names)) or "none with a name"
                raise InputError(f"bands names {band!r}, and the image has {known}")
        return replace(
            self, bands=[names.index(band) if isinstance(band, str) else band for band in self.bands]
        )

    def describe(self) -> dict[str, Any]:
        """A job's settings as JSON values."""
        described = {field.name: getattr(self, field.name) for field in fields(self)}
        del described["channel_axis"], described["labels"]  # a job has the first in its axes
        described["method"] = self.method.describe()
        described["noise"] = (
            self.noise.to_dict() if isinstance(self.noise, NoiseModel) else self.noise or "estimate"
        )
        if self.nodata is not None and math.isinf(self.nodata):
            described["nodata"] = str(self.nodata)
        if self.bands is not None:
            described["bands"] = list(self.bands)
        return described


def _method_named(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not (isinstance(method, str) and method in METHODS):
        raise InputError(f"method must be one of {', '.join(METHODS)} or a method object, not {method!r}")
    return METHODS[method]


def _white_noise(sigma: ArrayLike) -> NoiseModel:
    try:
        return NoiseModel.gaussian(sigma)
    except InputError as error:
        raise InputError(f"cannot use sigma={sigma!r}: {error}") from None


def _checked_noise(noise: object) -> object:
    is_speckle = isinstance(noise, str) and noise in SPECKLES
    is_lazy_model = is_dask(noise) and hasattr(noise, "key")  # Dask's arrays have no single key
    if not (noise is None or is_speckle or is_lazy_model or isinstance(noise, NoiseModel)):
        raise InputError(f"noise must be a NoiseModel or one of {', '.join(SPECKLES)}, not {noise!r}")
    return noise


def _checked_nodata(nodata: object) -> float | None:
    if nodata is None:
        return None
    if not isinstance(nodata, numbers.Real):
        raise InputError(f"nodata must be a number, not {nodata!r}")
    # NaN is always missing. A large integer stays one, since a float may not hold it.
    return None if math.isnan(nodata) else np.asarray(nodata).item()


def _checked_strength(strength: object) -> float:
    if not (isinstance(strength, numbers.Real) and (strength == 0 or 1e-6 <= float(strength) <= 1e6)):
        raise InputError(f"strength must be 0, or a number from 1e-6 to 1e6, not {strength!r}")
    return float(strength)


def _checked_bands(bands: Iterable[int | str] | None) -> tuple[int | str, ...] | None:
    if bands is None:
        return None
    try:
        listed = [bands] if isinstance(bands, str) else bands
        return tuple(band if isinstance(band, str) else operator.index(band) for band in listed)
    except TypeError:
        raise InputError(f"bands must list indices or names, not {bands!r}") from None
