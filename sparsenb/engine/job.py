"""A validated request, and the geometry that follows from it. No pixel is read here."""

import math
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from sparsenb.engine.missing import FILL_REACH
from sparsenb.errors import InputError
from sparsenb.geometry import tiling
from sparsenb.geometry.axes import Layout, resolve_axes
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.devices import choose
from sparsenb.kernels.formulas.pixels import FILL_DEPTH
from sparsenb.methods import replicated
from sparsenb.methods.base import Method, Reach
from sparsenb.methods.lasso.ista import Ista
from sparsenb.methods.lasso.whole_image import Global
from sparsenb.methods.learned.presets import PRESETS, Learned
from sparsenb.noise import NoiseModel
from sparsenb.noise.local import HOT_PIXEL_REACH, LEVEL_REACH

METHODS = (*PRESETS, "ista", "global")
MAX_CHANNELS = 4096
_HOLE_REACH = 2 * FILL_DEPTH + FILL_REACH


class Regions(NamedTuple):
    """Nested windows over (planes, Y, X), each holding what the one before depends on."""

    core: Window
    denoised: Window  # the method's core: flux is balanced over it
    block: Window  # what the method reads
    levelled: Window  # what local noise levels are measured on
    read: Window  # what holes are found and filled from


@dataclass(frozen=True)
class Job:
    """Everything about a run that is known before the image is read. Make one with `create`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    method: Method
    noise: NoiseModel | str | None
    nodata: float | None
    strength: float
    device: str
    bands: tuple[int, ...] | None
    guess_fill: bool
    hot_pixels: bool

    @classmethod
    def create(
        cls,
        shape: Sequence[int],
        dtype: DTypeLike,
        *,
        axes: str | None = None,
        method: str | Method | None = None,
        sigma: Any = None,
        noise: NoiseModel | str | None = None,
        nodata: float | None = None,
        strength: float = 1.0,
        device: str | None = None,
        bands: Sequence[int] | None = None,
        guess_fill: bool = True,
        hot_pixels: bool = False,
    ) -> Self:
        """Check the options of `sparsenb.denoise` against an array's shape and dtype."""
        if np.dtype(dtype).kind not in "iuf":
            raise InputError(f"cannot denoise {np.dtype(dtype)} values: only real numbers are supported")
        if any(math.isnan(side) for side in shape):
            raise InputError("the array's size is unknown: call compute_chunk_sizes() on it first")
        layout = Layout(tuple(map(int, shape)), resolve_axes(shape, axes))
        if 0 in layout.shape:
            raise InputError(f"the image is empty: its shape is {layout.shape}")
        channels = math.prod(layout.canonical_shape[-5:-3])
        if channels > MAX_CHANNELS:
            raise InputError(f"{channels} channels and bands exceed the limit of {MAX_CHANNELS}: check axes")
        if not (isinstance(strength, numbers.Real) and (strength == 0 or 1e-6 <= float(strength) <= 1e6)):
            raise InputError(f"strength must be 0, or a number from 1e-6 to 1e6, not {strength!r}")
        if not (nodata is None or isinstance(nodata, numbers.Real)):
            raise InputError(f"nodata must be a number, not {nodata!r}")
        return cls(
            layout.shape,
            np.dtype(dtype),
            layout.axes,
            _method(method),
            _noise(sigma, noise, channels),
            None if nodata is None or math.isnan(nodata) else np.asarray(nodata).item(),
            float(strength),
            choose(device).name,
            None if bands is None else _bands(bands, channels),
            bool(guess_fill),
            bool(hot_pixels),
        )

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.shape, self.axes)

    @property
    def result_dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.dtype.kind == "f" and self.dtype.itemsize > 4 else np.float32)

    @property
    def flux_spacing(self) -> int:
        """Flux is kept over about this many pixels. Stacks and bands leave less noise, so they need more."""
        return 32 if self.layout.stacked or self.layout.canonical_shape[-4] > 4 else 16

    @property
    def alignment(self) -> tuple[int, ...]:
        """Cores that start and stop on multiples of this, per axis, waste no work."""
        return self.layout.from_canonical((1, self.flux_spacing, self.flux_spacing), 1)

    @cached_property
    def reach(self) -> Reach:
        return self.method.reach(self.layout.stacked)

    @cached_property
    def halo(self) -> tuple[int, ...]:
        """The most that an aligned core reads beyond itself, per axis, whatever the plan finds."""
        reach, spacing = self.reach, self.flux_spacing
        inner = [halo + (step - 1) * (spacing % step > 0) for halo, step in zip(*reach, strict=True)]
        around = max(tiling.round_up(max(inner[1:]), CELL) + LEVEL_REACH, replicated.HALO)
        in_plane = spacing + around + self._repair_reach
        return self.layout.from_canonical((reach.halo[0] + reach.alignment[0] - 1, in_plane, in_plane), 0)

    @property
    def _repair_reach(self) -> int:
        return tiling.round_up(_HOLE_REACH * (1 + self.hot_pixels) + HOT_PIXEL_REACH * self.hot_pixels, CELL)

    def window(self, core: Window) -> Window:
        """The most that `core` reads."""
        bands = self.layout.order[-4]
        halo = [self.shape[axis] if axis == bands else reach for axis, reach in enumerate(self.halo)]
        return tiling.grow(core, halo, self.alignment, self.shape)

    def regions(self, core: Window, method: Method, levelled: bool) -> Regions:
        """The windows around a (planes, Y, X) core."""
        shape, spacing = self.layout.canonical_shape[-3:], self.flux_spacing
        reach, level, repair = method.reach(self.layout.stacked), LEVEL_REACH * levelled, self._repair_reach
        denoised = tiling.grow(core, (0, spacing, spacing), (1, spacing, spacing), shape)
        block = tiling.grow(denoised, *reach, shape)
        around = tiling.grow(block, (0, level, level), (1, CELL, CELL), shape)
        return Regions(
            core, denoised, block, around, tiling.grow(around, (0, repair, repair), (1, 1, 1), shape)
        )

    def describe(self) -> dict[str, Any]:
        """Every setting that changes the result, as JSON values."""
        return {
            "axes": self.axes,
            "method": self.method.describe(),
            "noise": self.noise.to_dict() if isinstance(self.noise, NoiseModel) else self.noise or "estimate",
            "nodata": self.nodata if self.nodata is None or math.isfinite(self.nodata) else str(self.nodata),
            "strength": self.strength,
            "device": self.device,
            "bands": None if self.bands is None else list(self.bands),
            "guess_fill": self.guess_fill,
            "hot_pixels": self.hot_pixels,
        }


def _method(method: str | Method | None) -> Method:
    if isinstance(method, Method):
        return method
    if method not in (None, *METHODS):
        raise InputError(f"method must be one of {', '.join(METHODS)} or a method object, not {method!r}")
    return Ista() if method == "ista" else Global() if method == "global" else Learned(method or "balanced")


def _noise(sigma: Any, noise: NoiseModel | str | None, channels: int) -> NoiseModel | str | None:
    if sigma is not None and noise is not None:
        raise InputError("pass sigma or noise, not both")
    if sigma is not None:
        try:
            noise = NoiseModel.gaussian(sigma)
        except InputError as error:
            raise InputError(f"cannot use sigma={sigma!r}: {error}") from None
    if isinstance(noise, NoiseModel):
        noise.for_channels(channels)
    elif not (noise is None or (isinstance(noise, str) and noise == "speckle")):
        raise InputError(f'noise must be a NoiseModel or "speckle", not {noise!r}')
    return noise


def _bands(bands: Sequence[int], channels: int) -> tuple[int, ...]:
    try:
        return tuple(sorted({range(channels)[operator.index(band)] for band in bands}))
    except (TypeError, IndexError):
        raise InputError(f"bands must list indices from 0 to {channels - 1}, not {bands!r}") from None
