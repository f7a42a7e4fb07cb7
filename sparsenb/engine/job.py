"""A validated request, and the geometry that follows from it. No pixel is read here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from sparsenb.engine.calm_region import CalmRegion
from sparsenb.engine.corrections import most_reach
from sparsenb.engine.missing import FILL_REACH
from sparsenb.engine.movies.fit import FIT_REACH
from sparsenb.engine.movies.traces import TRACE_REACH
from sparsenb.engine.settings import Settings, Stated, unknown_name
from sparsenb.engine.spectral.basis import FEW_BANDS
from sparsenb.engine.spectral.faults.model import FAULT_REACH, FEWEST_BANDS
from sparsenb.errors import InputError
from sparsenb.geometry import tiling
from sparsenb.geometry.axes import Layout, resolve_axes
from sparsenb.geometry.fields import Fields
from sparsenb.geometry.runs import Runs
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.devices import choose
from sparsenb.kernels.formulas.pixels import FILL_DEPTH
from sparsenb.kernels.formulas.variance_map import PILOT_RADIUS
from sparsenb.labels.bands import MASK, BandLabel, is_number
from sparsenb.methods import replicated
from sparsenb.methods.base import Method, Reach, Triple
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.noise.channel import MAX_COPIES
from sparsenb.noise.local_check import LOCAL_REACH
from sparsenb.noise.pixel_maps import PixelMaps
from sparsenb.patterns.correction import Margin

MAX_CHANNELS = 4096
_NO_LABEL = BandLabel()
JOINT_MARGIN = 16  # what is taken from bands that are denoised together is checked this far around
PATCH_REACH = tiling.round_up(2 * FILL_DEPTH, CELL)
_WIDEST_PILOT = tiling.round_up(PILOT_RADIUS * MAX_COPIES, CELL)
_FURTHEST_MAPPING = max(LOCAL_REACH, _WIDEST_PILOT)


class Regions(NamedTuple):
    """Nested windows over (planes, Y, X), each holding what the one before depends on."""

    core: Window
    denoised: Window  # what flux is balanced over
    estimated: Window  # the method's core
    block: Window  # what the method reads
    mapped: Window  # what each pixel's sigma is worked out on
    read: Window  # what corrections are worked out from, and holes are found and patched from


@dataclass(frozen=True)
class Job:
    """Everything about a run that is known before the image is read. Make one with `create`."""

    layout: Layout
    dtype: np.dtype
    settings: Settings  # with the axes and the device named, and the bands as sorted indices

    @classmethod
    def create(cls, shape: Sequence[int], dtype: DTypeLike, settings: Settings | None = None) -> Self:
        """Check the settings against an array's shape and dtype."""
        settings = settings or Settings()
        if np.dtype(dtype).kind not in "iuf":
            raise InputError(f"cannot denoise {np.dtype(dtype)} values: only real numbers are supported")
        if any(math.isnan(side) for side in shape):
            raise InputError("the array's size is unknown: call compute_chunk_sizes() on it first")
        layout = Layout(tuple(map(int, shape)), resolve_axes(shape, settings.axes, settings.channel_axis))
        if 0 in layout.shape:
            raise InputError(f"the image is empty: its shape is {layout.shape}")
        channels = math.prod(layout.canonical_shape[-5:-3])
        if channels > MAX_CHANNELS:
            raise InputError(f"{channels} channels and bands exceed the limit of {MAX_CHANNELS}: check axes")
        if not isinstance(settings.calm, CalmRegion | None):
            raise InputError("calm can be a dict or a DataArray only if the image is an xarray object")
        names = [label.name for label in settings.labels]
        by_band = {
            index: noise
            for band, noise in settings.noise_by_band
            for index in _band_indices("noise or sigma", [band], names, channels)
        }
        for noise, count in ((settings.noise, channels), *((noise, 1) for noise in by_band.values())):
            if isinstance(noise, NoiseModel):
                noise.for_channels(count)
                noise.check_plane(layout.canonical_shape[-2:])
        mask = settings.mask_name and settings.mask_name.name
        settled = replace(
            settings,
            axes=layout.axes,
            channel_axis=None,
            device=choose(settings.device).name,
            bands=None if settings.bands is None else _band_indices("bands", settings.bands, names, channels),
            noise_by_band=tuple(sorted(by_band.items())),
            calm=settings.calm and settings.calm.fitted(layout),
            labels=tuple(replace(one, copied=MASK) if one.name == mask else one for one in settings.labels),
        )
        return cls(layout, np.dtype(dtype), settled)

    def with_settings(self, settings: Settings) -> Self:
        return self.create(self.shape, self.dtype, settings)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def axes(self) -> str:
        return self.layout.axes

    @property
    def method(self) -> Method:
        return self.settings.method

    @property
    def device(self) -> str:
        return str(self.settings.device)

    @property
    def band_count(self) -> int:
        """Bands are counted over C and then S."""
        return math.prod(self.layout.canonical_shape[-5:-3])

    @property
    def band_names(self) -> tuple[str, ...]:
        """For messages, in which a band with an empty name goes by its index."""
        labels = self.settings.labels
        return tuple("" if is_number(one.name) and not one.is_variable else one.name for one in labels)

    def label(self, band: int) -> BandLabel:
        return self.settings.labels[band] if self.settings.labels else _NO_LABEL

    def nodata(self, band: int) -> float | None:
        return self.label(band).nodata if self.label(band).is_variable else self.settings.nodata

    @cached_property
    def _noise_by_band(self) -> dict[int | str, Stated]:
        return dict(self.settings.noise_by_band)

    def stated_noise(self, band: int) -> ChannelNoise | str | None:
        """The band's model, or a kind of speckle to estimate, or None to estimate any noise."""
        noise = self._noise_by_band.get(band, self.settings.noise)
        if not isinstance(noise, NoiseModel):
            return noise
        return None if noise.lacks_gain else noise.channels[band % len(noise.channels)]

    def stated_maps(self, band: int) -> PixelMaps | None:
        """Those of a calibrated camera."""
        noise = self._noise_by_band.get(band, self.settings.noise)
        return noise.maps[band % len(noise.maps)] if isinstance(noise, NoiseModel) and noise.maps else None

    def is_named(self, band: int) -> bool:
        """Whether the user has named the band, which makes it data whatever its labels and pixels say."""
        return band in self._noise_by_band or band in (self.settings.bands or ())

    def is_chosen(self, band: int) -> bool:
        """Whether the band is to be denoised, unless its pixels turn out to be classes."""
        if self.settings.bands is not None:
            return band in self.settings.bands
        return self.is_named(band) or not self.label(band).copied

    @property
    def result_dtype(self) -> np.dtype:
        """float32 if that holds every value of the input's dtype, and otherwise float64."""
        return np.dtype(np.float32 if np.can_cast(self.dtype, np.float32) else np.float64)

    @property
    def flux_spacing(self) -> int:
        """Flux is kept over about this many pixels. Stacks and bands leave less noise, so they need more."""
        return 32 if self.layout.stacked or self.layout.canonical_shape[-4] > 4 else 16

    @property
    def alignment(self) -> tuple[int, ...]:
        """Cores that start and stop on multiples of this, per axis, waste no work."""
        return self.layout.from_canonical((1, self.flux_spacing, self.flux_spacing), 1)

    @cached_property
    def runs(self) -> Runs | None:
        """Those of a movie whose still part is denoised apart. In a cube, the bands do that work."""
        is_cube = self.layout.size_of("S") > FEW_BANDS
        return Runs.of(self.layout) if self.method.is_general and not is_cube else None

    @cached_property
    def fields(self) -> Fields:
        """The whole image is one, unless it is a wide stack."""
        is_stack = self.layout.stacked and self.method.is_general
        is_light = self.layout.size_of("S") == 1 and not self.runs
        return Fields.of(self.shape, self.axes if is_stack else "I" * len(self.axes), is_light=is_light)

    @cached_property
    def reach(self) -> Reach:
        return self.method.reach(self.layout.stacked)

    @cached_property
    def halo(self) -> tuple[int, ...]:
        """The most that an aligned core reads beyond itself, per axis, whatever the plan finds."""
        return self._halo_with(self._most_corrections, self._given_noises)

    @cached_property
    def _most_corrections(self) -> Margin:
        down, across = (side + FAULT_REACH * self.may_have_faults for side in most_reach(self))
        return down, across

    @cached_property
    def _given_noises(self) -> list[ChannelNoise] | None:
        """All that the plan can have, or None if it has a say in that of any band to denoise."""
        stated = list(map(self.stated_noise, range(self.band_count)))
        is_open = (
            self.is_chosen(band) and not isinstance(noise, ChannelNoise) for band, noise in enumerate(stated)
        )
        if any(is_open) or self.may_be_calibrated:
            return None
        return [noise for noise in stated if isinstance(noise, ChannelNoise)]

    @property
    def may_be_calibrated(self) -> bool:
        """Whether a noise model has a camera's maps, or is still to be computed and so may have."""
        models = (noise for noise in self.settings.stated_noises if not isinstance(noise, str))
        return any(not isinstance(model, NoiseModel) or any(model.maps) for model in models)

    @property
    def may_have_faults(self) -> bool:
        """Whether bands are compared with each other for stripes, dead lines and impulses."""
        return "bands" in self.settings.patterns and self.layout.size_of("S") >= FEWEST_BANDS

    @cached_property
    def beyond_fields(self) -> tuple[int, ...]:
        """The most that is read beyond the rim of a field, per axis."""
        return self.layout.from_canonical(self._with_holes(self._most_corrections), 0)

    def _with_holes(self, corrections: Margin) -> list[int]:
        """Any image may have holes to patch, since a mask is data. Only a guess at fill looks further."""
        finding = FILL_REACH if self.settings.guess_fill or self.may_have_faults else 0
        return [PATCH_REACH + finding + side for side in corrections]

    def _halo_with(self, corrections: Margin, noises: Sequence[ChannelNoise] | None) -> tuple[int, ...]:
        reach, spacing = self.reach, self.flux_spacing
        margins = self.margins(self.layout.size_of("S"))
        grid = math.gcd(spacing, margins[1])
        method = max(
            halo + (step - 1) * (grid % step > 0)
            for halo, step in zip(reach.halo[1:], reach.alignment[1:], strict=True)
        )
        if noises is None or any(noise.replication for noise in noises):
            method = max(method, replicated.HALO)
        mapping = _FURTHEST_MAPPING if noises is None else max(map(_mapping_reach, noises), default=0)
        around = spacing + tiling.round_up(margins[1] + method, CELL) + max(mapping, self.fit_reach)
        in_plane = (around + side for side in self._with_holes(corrections))
        planes = margins[0] + reach.halo[0] + reach.alignment[0] - 1
        halo = self.layout.from_canonical((planes, *in_plane), 0)
        if self.runs:  # a volume's still part is a stack, even if its frames are denoised along T
            return tuple(
                planes if letter == "Z" else side for letter, side in zip(self.axes, halo, strict=True)
            )
        return halo

    def margins(self, bands: int) -> Triple:
        """How far around the noise is estimated, to check or correct it, for so many bands together."""
        if bands > FEW_BANDS:
            return 0, JOINT_MARGIN, JOINT_MARGIN
        return TRACE_REACH if self.runs and self.layout.planes_are("T") else (0, 0, 0)

    @property
    def fit_reach(self) -> int:
        """How far away the pixels lie that decide how much of a frame is still."""
        return FIT_REACH if self.runs else 0

    def window(
        self, core: Window, corrections: Margin | None = None, noises: Sequence[ChannelNoise] | None = None
    ) -> Window:
        """The most that `core` reads, whatever the plan finds, or with the corrections and noises found."""
        corrections = corrections or self._most_corrections
        reaches = self._halo_with(corrections, noises or self._given_noises)
        halo = [
            size if letter == "S" else reach
            for letter, size, reach in zip(self.axes, self.shape, reaches, strict=True)
        ]
        beyond_fields = self.layout.from_canonical(self._with_holes(corrections), 0)
        in_reach = tiling.grow(core, halo, self.alignment, self.shape)
        return tiling.shared(in_reach, self.fields.around(core, beyond_fields))

    def regions(
        self, core: Window, method: Method, noises: Sequence[ChannelNoise], corrections: Margin
    ) -> Regions:
        """The windows around a (planes, Y, X) core within one field, for bands that are denoised together."""
        shape, spacing = self.layout.canonical_shape[-3:], self.flux_spacing
        mapping = max(*map(_mapping_reach, noises), self.fit_reach)
        denoised = tiling.grow(core, (0, spacing, spacing), (1, spacing, spacing), shape)
        estimated = tiling.grow(denoised, self.margins(len(noises)), (1, 1, 1), shape)
        field = self.fields.around(self.layout.from_canonical(core, slice(0, 1)))
        field = self.layout.to_canonical(field, slice(0, 1))[-3:]
        block = tiling.shared(tiling.grow(estimated, *method.reach(self.layout.stacked), shape), field)
        mapped = tiling.shared(tiling.grow(block, (0, mapping, mapping), (1, CELL, CELL), shape), field)
        return Regions(core, denoised, estimated, block, mapped, self.read_around(mapped, corrections))

    def read_around(self, region: Window, corrections: Margin) -> Window:
        """What the corrected pixels of a (planes, Y, X) region depend on, with their holes patched."""
        margin = (0, *self._with_holes(corrections))
        return tiling.grow(region, margin, (1, CELL, CELL), self.layout.canonical_shape[-3:])


def _mapping_reach(noise: ChannelNoise) -> int:
    """How far away the pixels lie that decide a pixel's sigma."""
    if noise.levels:
        return LOCAL_REACH
    if noise.kind in ("none", "gaussian"):
        return 0
    return _WIDEST_PILOT if noise.replication else CELL


def _band_indices(option: str, bands: Sequence[int | str], names: Sequence[str], count: int) -> list[int]:
    indices: set[int] = set()
    for band in bands:
        if isinstance(band, str):
            if band not in names:
                raise unknown_name(option, band, names)
            indices.update(index for index, name in enumerate(names) if name == band)
        elif -count <= band < count:
            indices.add(band % count)
        else:
            raise InputError(f"{option} must list indices from 0 to {count - 1}, not {band}")
    return sorted(indices)
