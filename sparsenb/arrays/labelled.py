"""DataArrays: their labels become settings and a mask, and go back on the result."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from sparsenb.arrays import dispatch
from sparsenb.arrays.selections import calm_in, masks_on
from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.variables import Candidate, choose, refusal
from sparsenb.errors import InputError
from sparsenb.geometry.axes import resolve_axes
from sparsenb.labels import xarrays
from sparsenb.labels.attributes import RECORD_FORMAT, RECORD_KEY, denoised_attributes, text, without
from sparsenb.labels.bands import BandLabel, band_labels
from sparsenb.labels.masks import NamedMask
from sparsenb.labels.roles import COPIED_KEY, axes_named, has_plane
from sparsenb.labels.validity import Validity
from sparsenb.labels.xarrays import ALPHA, PACKING_KEYS, VALID, alpha_band, flag_coordinate
from sparsenb.support.array_types import AnyArray, is_dask
from sparsenb.version import __version__

# Saving with these would round the result back to the input's steps.
_ROUNDING_KEYS = (
    *PACKING_KEYS,
    *("dtype", "rasterio_dtype", "filters", "least_significant_digit", "significant_digits", "quantize_mode"),
)
_STORED_FILL_KEYS = ("_FillValue", "missing_value", "fill_value")


class Prepared(NamedTuple):
    """An array as its labels mean it, and what is run on it."""

    array: xr.DataArray
    validity: Validity
    run: dispatch.Run
    has_mask: bool  # of the user's

    def record(self, name: str, plan: Plan | None) -> dict[str, Any]:
        """As a file's record has it. A lazy result's noise is not known yet."""
        found = plan.describe() if plan else {"settings": self.run.job.settings.describe()}
        return {"name": name, **found, "masked": self.has_mask}

    def result(self, values: AnyArray, record: Mapping[str, Any]) -> xr.DataArray:
        """The denoised values, with the array's labels."""
        array = self.array
        if self.validity.needs_mask:
            restore = functools.partial(_kept_valid, self.validity)
            meta = np.empty((0,) * values.ndim, values.dtype)
            values = values.map_blocks(restore, meta=meta) if is_dask(values) else restore(values)
        result = array.copy(data=dispatch.unmasked(values))
        result.attrs = denoised_attributes(without(array.attrs, (COPIED_KEY,)), array.dtype, result.dtype)
        add_record(result, [record])
        was_packed = any(key in array.encoding for key in PACKING_KEYS)
        result.encoding = without(array.encoding, _ROUNDING_KEYS + (_STORED_FILL_KEYS if was_packed else ()))
        return result


def denoise(array: xr.DataArray, settings: Settings, mask: AnyArray) -> xr.DataArray:
    prepared = prepare(array, settings, mask)
    ((values, plan),) = dispatch.denoise_all([prepared.run])
    return prepared.result(values, prepared.record(xarrays.own_name(array) or "image", plan))


def prepare(array: xr.DataArray, settings: Settings, mask: AnyArray) -> Prepared:
    """For an array on its own."""
    if (why := text(array.attrs, COPIED_KEY)) and settings.axes is None:
        (own,) = choose([candidate(array, xarrays.own_name(array), why, settings)], settings)
        if isinstance(own, str):
            raise refusal("the array", why)
    if isinstance(mask, str):
        settings = replace(settings, mask_name=NamedMask.of(mask))
    return prepare_chosen(array, settings, mask, "the image" if array.name is None else repr(array.name))


def prepare_chosen(array: xr.DataArray, settings: Settings, mask: AnyArray, name: str) -> Prepared:
    array, axes = xarrays.as_meant(array), axes_of(array, settings)
    settings = replace(
        settings, axes=axes, labels=_labels(array, axes), calm=calm_in(array, axes, settings.calm)
    )
    # A fourth band that is really infrared is often flagged as alpha, and so is the fourth plane of a stack.
    if (alpha := alpha_band(array)) is not None:
        is_band = axes[array.get_axis_num(array[ALPHA].dims[0])] in "CS"
        if not is_band or Job.create(array.shape, array.dtype, settings).is_named(alpha):
            array = array.drop_vars([ALPHA, VALID], errors="ignore")

    validity = xarrays.validity_of(array, settings.nodata)
    masks = masks_on(array, axes, [label.name for label in settings.labels], mask)
    if validity.needs_mask:
        masks.append(validity.missing(array.data))
    if (valid := flag_coordinate(array, VALID)) is not None:
        masks.append((~valid).set_dims(array.dims).data)
    try:
        hidden = functools.reduce(np.logical_or, masks) if masks else None
    except ValueError:
        raise InputError(
            f"a mask of shape {np.shape(masks[0])} does not fit an image of shape {array.shape}"
        ) from None
    run = dispatch.run_for(array.data, replace(settings, nodata=validity.nodata), hidden, name)
    return Prepared(array, validity, run, mask is not None)


def candidate(array: xr.DataArray, path: Any, copied: str | None, settings: Settings) -> Candidate:
    try:
        names = [label.name for label in _labels(array, axes_of(array, settings))]
    except InputError:  # which matters only once it is chosen
        names = []
    return Candidate(path, names, copied)


def add_record(data: xr.DataArray | xr.Dataset | xr.DataTree, images: Sequence[Mapping[str, Any]]) -> None:
    """As text, which every format can hold."""
    record = {"format": RECORD_FORMAT, "version": __version__, "images": images}
    if earlier := text(data.attrs, RECORD_KEY):
        record["input_record"] = earlier
    data.attrs = {**data.attrs, RECORD_KEY: json.dumps(record)}


def _kept_valid(validity: Validity, result: np.ma.MaskedArray) -> np.ndarray:
    values = result.data.copy()
    validity.keep_valid(values, result.data, ~np.ma.getmaskarray(result) & np.isfinite(values))
    return values


def axes_of(array: xr.DataArray, settings: Settings) -> str:
    axes = settings.axes
    if axes is None and (axes := axes_named(xarrays.dimension_names(array))):
        if not has_plane(axes):
            raise InputError(f"cannot tell which of the dimensions {array.dims} are Y and X: pass axes")
        if settings.channel_axis is not None:
            channel = settings.channel_axis % len(axes)
            axes = f"{axes[:channel]}C{axes[channel + 1 :]}"
    return resolve_axes(array.shape, axes, settings.channel_axis)


def _labels(array: xr.DataArray, axes: str) -> tuple[BandLabel, ...]:
    alpha = alpha_band(array)
    alpha_axis = None if alpha is None else axes[array.get_axis_num(array[ALPHA].dims[0])]
    return band_labels(
        xarrays.own_name(array),
        xarrays.band_attributes(array, axes),
        xarrays.band_names(array, axes),
        dict(zip(axes, array.shape, strict=True)),
        alpha if alpha_axis in ("C", "S") else None,
    )
