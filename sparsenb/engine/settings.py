"""The options that decide a result, as one checked value. Every interface builds one."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sparsenb.engine.calm_region import CalmRegion
from sparsenb.errors import InputError
from sparsenb.kernels.devices import CallersGpu
from sparsenb.labels.bands import BandLabel
from sparsenb.labels.masks import NamedMask
from sparsenb.methods.base import Method
from sparsenb.methods.lasso.ista import Ista
from sparsenb.methods.lasso.whole_image import Global
from sparsenb.methods.learned.presets import PRESETS, Learned
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import is_dask

Sigma = float | Sequence[float]
Patterns = bool | str | Iterable[str]

METHODS: dict[str, Method] = {name: Learned(name) for name in PRESETS} | {"ista": Ista(), "global": Global()}
SPECKLES = ("speckle", "speckle-intensity", "speckle-amplitude", "speckle-db")
PATTERNS = ("lines", "fixed", "bands")
Stated: TypeAlias = NoiseModel | str  # one of `SPECKLES`. Also a Delayed model, for a Dask array

_NOT_OPTIONS = {"noise_by_band", "mask_name", "labels", "gpu"}
_MOST_LISTED = 30


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `sparsenb.denoise`, but for the mask, which is data.

    What can be checked without an image is checked here, also by `dataclasses.replace`. `Job.create` checks
    the rest.
    """

    axes: str | None = None
    channel_axis: int | None = None
    method: Method = METHODS["balanced"]
    noise: Stated | None = None
    noise_by_band: tuple[tuple[int | str, Stated], ...] = ()  # `noise` is for the others
    calm: Any = None  # a CalmRegion, once any labels of xarray's have been looked up
    nodata: float | None = None
    strength: float = 1.0
    device: str | None = None
    bands: Sequence[int | str] | None = None
    guess_fill: bool = True
    hot_pixels: bool = False
    patterns: Any = True  # once checked, a tuple of the `PATTERNS` to remove where they are found
    stripes: str | None = None  # the axis along which they run
    mask_name: NamedMask | None = None
    labels: tuple[BandLabel, ...] = ()  # one for each band or none, from the image and not from the user
    gpu: CallersGpu = field(default=CallersGpu(), compare=False, repr=False)

    def __post_init__(self) -> None:
        checked = {
            "noise": _checked_noise(self.noise),
            "noise_by_band": tuple((band, _checked_noise(noise)) for band, noise in self.noise_by_band),
            "calm": _checked_calm(self.calm),
            "nodata": _checked_nodata(self.nodata),
            "strength": _checked_strength(self.strength),
            "bands": _checked_bands(self.bands),
            "guess_fill": bool(self.guess_fill),
            "hot_pixels": bool(self.hot_pixels),
            "patterns": _checked_patterns(self.patterns),
            "stripes": _checked_stripes(self.stripes),
            "gpu": self.gpu.noted(self.device),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From options as users write them."""
        return cls().changed(**options)

    def changed(self, *, method: str | Method | None = None, sigma: Any = None, **options: Any) -> Self:
        """With other options, as users write them: a method may be a name, and the noise a `sigma`."""
        if unknown := sorted(options.keys() - ({field.name for field in fields(self)} - _NOT_OPTIONS)):
            raise InputError(f"denoise has no option {', '.join(unknown)}")
        if method is not None:
            options["method"] = _method_named(method)
        if sigma is not None or options.get("noise") is not None:
            options["noise"], options["noise_by_band"] = _stated(sigma, options.get("noise"))
            if options.get("calm") is not None and not isinstance(options["noise"], str | None):
                raise InputError("calm is for measuring the noise: pass it, or sigma or a noise model")
        return replace(self, **options)

    @property
    def stated_noises(self) -> list[Stated]:
        return [noise for _, noise in ((None, self.noise), *self.noise_by_band) if noise is not None]

    def with_noises(self, change: Callable[[Any], Any]) -> Self:
        """With a change to each of the `stated_noises`, in their order."""
        noise = None if self.noise is None else change(self.noise)
        by_band = tuple((band, change(own)) for band, own in self.noise_by_band)
        return replace(self, noise=noise, noise_by_band=by_band)

    def with_computed_noise(self) -> Self:
        """For a run that starts now, and so cannot wait for a lazy noise model."""
        return self.with_noises(lambda noise: noise.compute() if is_dask(noise) else noise)

    def describe(self) -> dict[str, Any]:
        """A job's settings as JSON values."""
        described = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("channel_axis", "calm", *_NOT_OPTIONS):  # a job has the first in its axes
            del described[name]
        described["method"] = self.method.describe()
        described["noise"] = _described(self.noise)
        described["patterns"] = list(self.patterns)
        if self.nodata is not None and math.isinf(self.nodata):
            described["nodata"] = str(self.nodata)
        if self.bands is not None:
            described["bands"] = list(self.bands)
        where_given = {
            "noise_by_band": {str(band): _described(noise) for band, noise in self.noise_by_band},
            "calm": self.calm and self.calm.describe(),
            "mask": self.mask_name and str(self.mask_name),
        }
        return described | {name: value for name, value in where_given.items() if value}


def unknown_name(option: str, name: str, known: Iterable[str]) -> InputError:
    names = list(dict.fromkeys(filter(None, known)))
    listed = ", ".join(names[:_MOST_LISTED] + ["..."] * (len(names) > _MOST_LISTED)) or "none with a name"
    return InputError(f"{option} names {name!r}, and the image has {listed}")


def _described(noise: Stated | None) -> object:
    return (
        noise.describe() if isinstance(noise, NoiseModel) else noise if isinstance(noise, str) else "estimate"
    )


def _stated(sigma: Any, noise: Any) -> tuple[Stated | None, tuple[tuple[int | str, Stated], ...]]:
    """`noise` and `noise_by_band`, from two options of which either may be a dict."""
    sigmas, noises = (value if isinstance(value, Mapping) else {None: value} for value in (sigma, noise))
    stated: dict[Any, Stated] = {
        band: _white_noise(value) for band, value in sigmas.items() if value is not None
    }
    for band, value in noises.items():
        if value is not None and stated.setdefault(band, value) is not value:
            raise InputError("pass sigma or noise, not both" + ("" if band is None else f", for {band!r}"))
    for_the_rest = stated.pop(None, None)
    return for_the_rest, tuple(
        zip(_checked_bands(stated, "noise or sigma") or (), stated.values(), strict=True)
    )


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


def _checked_calm(calm: object) -> object:
    needs_labels = isinstance(calm, Mapping) or hasattr(calm, "dims")
    return calm if calm is None or needs_labels or isinstance(calm, CalmRegion) else CalmRegion.of(calm)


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


def _checked_patterns(patterns: object) -> tuple[str, ...]:
    if isinstance(patterns, bool | np.bool_):
        return PATTERNS if patterns else ()
    names = [patterns] if isinstance(patterns, str) or not isinstance(patterns, Iterable) else list(patterns)
    if not all(isinstance(name, str) and name in PATTERNS for name in names):
        raise InputError(f"patterns must be True, False or some of {', '.join(PATTERNS)}, not {patterns!r}")
    return tuple(name for name in PATTERNS if name in names)


def _checked_stripes(axis: object) -> str | None:
    if axis is None:
        return None
    if not (isinstance(axis, str) and axis.upper() in ("Y", "X")):
        raise InputError(f'stripes must be the axis along which they run, "Y" or "X", not {axis!r}')
    return axis.upper()


def _checked_bands(bands: Iterable[int | str] | None, option: str = "bands") -> tuple[int | str, ...] | None:
    if bands is None:
        return None
    try:
        listed = [bands] if isinstance(bands, str) else bands
        return tuple(str(band) if isinstance(band, str) else operator.index(band) for band in listed)
    except TypeError:
        raise InputError(f"{option} must list indices or names, not {bands!r}") from None
