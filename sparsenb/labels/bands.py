"""What the labels of one band say about it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsenb.labels.attributes import Attributes, numbers, text
from sparsenb.labels.quantities import FLAGS, Quantity

ALPHA_BAND, MASK = "an alpha band", "the mask"
FLAG_KEYS = ("flag_values", "flag_masks", "flag_meanings")
WAVELENGTH_KEYS = ("wavelength", "center_wavelength", "central_wavelength")
# GDAL's word for a band of classes.
LAYER_TYPE, THEMATIC = "LAYER_TYPE", "thematic"
DESCRIBING_KEYS = ("long_name", "standard_name", LAYER_TYPE, *FLAG_KEYS, *WAVELENGTH_KEYS)
_NO_NAME = re.compile(r"|image|band_data|band_\d+")  # what readers call an array that has none


@dataclass(frozen=True)
class BandLabel:
    """Any of the texts may be empty.

    Attributes
    ----------
    name
        What users call the band: its own name, or that of a variable which holds nothing else.
    long_name
        Whatever else describes it: its variable's name, `long_name` and `standard_name`.
    copied
        What it is, if the labels say that it is no imagery.
    measured
        Whether they say that it is a measurement, however few its levels.
    computed
        Whether they say that it is made from other bands, as a vegetation index is.
    is_variable, nodata
        Whether it is one of a dataset's variables that are denoised together, and then its nodata value.
    """

    name: str = ""
    units: str = ""
    long_name: str = ""
    copied: str = ""
    measured: bool = False
    computed: bool = False
    is_variable: bool = False
    nodata: float | None = None


def band_labels(
    variable: str, attrs: Attributes, names: Sequence[str], sizes: Mapping[str, int], alpha: int | None = None
) -> tuple[BandLabel, ...]:
    """One for each C index and each S index of an array, given the `sizes` of its axes by their letters.

    `names`, and any list in `attrs`, run along C if there is one. `alpha` is an index along S.
    """
    along, count = sizes.get("C", sizes.get("S", 1)), sizes.get("C", 1) * sizes.get("S", 1)
    units, long_names, standard_names, layer_types = (
        [text({key: value}, key) for value in _for_each(attrs, key, along)]
        for key in ("units", "long_name", "standard_name", LAYER_TYPE)
    )
    names = _names(variable, names if len(names) == along else [""] * along, long_names)
    quantities = list(map(Quantity.of, names, zip(long_names, standard_names, strict=True), units))
    is_one = along == 1
    copied = [
        FLAGS if each.is_flags or kind == THEMATIC or (is_one and declares_flags(attrs)) else ""
        for each, kind in zip(quantities, layer_types, strict=True)
    ]
    if not is_one:  # what all bands share does not tell one from another
        shared = len(set(units)) == 1
        quantities = [each._replace(units="") if shared else each for each in quantities]
    guesses = [what or each.beside_imagery or "" for what, each in zip(copied, quantities, strict=True)]
    if "C" not in sizes and not all(guesses):
        copied = guesses
    measured = _declared_measurements(attrs, along)
    labels = [
        BandLabel(
            name=names[at],
            units=units[at],
            long_name=" ".join(filter(None, (variable, long_names[at], standard_names[at]))),
            copied=copied[at],
            measured=measured[at] or quantities[at].is_measured,
            computed=quantities[at].is_computed,
        )
        for at in range(along)
        for _ in range(count // along)
    ]
    return tuple(
        replace(label, copied=ALPHA_BAND) if at % sizes.get("S", count) == alpha else label
        for at, label in enumerate(labels)
    )


def declares_flags(attrs: Attributes) -> bool:
    return any(key in attrs for key in FLAG_KEYS) or text(attrs, "standard_name").endswith("_flag")


def is_number(name: str) -> bool:
    """Such a name, as a wavelength is or GDAL's count from 1, would be taken for an index in a message."""
    return name.replace(".", "", 1).isdecimal()


def _names(variable: str, own: Sequence[str], long_names: Sequence[str]) -> Sequence[str]:
    """rioxarray numbers the bands, and keeps their names in `long_name`."""
    if any(name and not is_number(name) for name in own):
        return own
    if len(own) == 1:
        return [long_names[0] or variable if _NO_NAME.fullmatch(variable) else variable]
    return long_names if len(set(long_names)) > 1 else own


def _declared_measurements(attrs: Attributes, count: int) -> list[bool]:
    """Classes have no wavelength, scale or offset."""

    def differs(keys: Sequence[str], neutral: float) -> list[bool]:
        values = next(filter(None, (numbers(attrs, key) for key in keys)), [])
        if len(values) != count or (count > 1 and len(set(values)) == 1):
            return [False] * count
        return [math.isfinite(value) and value != neutral for value in values]

    found = (
        differs(WAVELENGTH_KEYS, 0),
        differs(("scale_factor", "scales"), 1),
        differs(("add_offset", "offsets"), 0),
    )
    return list(map(any, zip(*found, strict=True)))


def _for_each(attrs: Attributes, key: str, count: int) -> Sequence[Any]:
    value = attrs.get(key)
    is_listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return value if is_listed and len(value) == count else [value] * count  # type: ignore[arg-type, return-value]
