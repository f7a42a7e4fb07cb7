"""Which of the arrays in a dataset are images, and what their axes are."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.geometry.axes import axes_from_dims
from sparsenb.labels.attributes import Attributes, text
from sparsenb.labels.bands import declares_flags
from sparsenb.labels.quantities import ANCILLARY, FLAGS, Quantity

# The attribute in which `sparsenb.open` says why an array that it took out of its file is no image.
COPIED_KEY = "sparsenb_copies"
NO_PLANE = "an array with no plane"
COMPLEX = 'complex; for radar, noise="speckle" or --noise speckle gives its despeckled intensity'
_POSITIONS, _TIMES = "an array of positions", "an array of times"
_UNCERTAINTY = "the quality or uncertainty of another variable"
# The reasons that a user overrules by naming the array.
BY_LABELS = ANCILLARY | {FLAGS, _POSITIONS, _TIMES, _UNCERTAINTY}

_SMALLEST_SIDE = 8  # anything narrower, with no axis names, is taken for a table
_POSITION_NAME = re.compile(
    r"(nav_|geo_?|x)?(lats?|lons?|latitudes?|longitudes?)(_(rho|psi|[muv]|2d))?|xlong(_[muv])?"
    r"|.*_(bnds|bounds|vertices)"
)
_DIRECTIONS = {
    "Y": (re.compile("degrees?_?n(orth)?"), {"latitude", "grid_latitude", "projection_y_coordinate"}),
    "X": (re.compile("degrees?_?e(ast)?"), {"longitude", "grid_longitude", "projection_x_coordinate"}),
}
# The CF attributes that name other variables, and what that makes of those.
_REFERENCES = {
    "ancillary_variables": _UNCERTAINTY,
    **dict.fromkeys(("coordinates", "bounds", "climatology", "cell_measures", "formula_terms"), _POSITIONS),
}


class Variable(NamedTuple):
    """An array of a dataset, without its values. A dimension that has no name is None."""

    dims: Sequence[str | None]
    shape: Sequence[int]
    dtype: np.dtype
    attrs: Attributes
    is_coordinate: bool = False


class Role(NamedTuple):
    """A letter for each axis, if the names give any, and why the array is no image, if it is not."""

    axes: str | None
    copied: str | None


def is_array(shape: Sequence[int], dtype: np.dtype) -> bool:
    """Whether it is numbers along two axes or more, and so has a `Role`."""
    return len(shape) >= 2 and all(shape) and dtype.kind in "biufc"


def is_enumeration(dtype: np.dtype) -> bool:
    """As h5py and xarray mark the integer types whose values have names."""
    return "enum" in (dtype.metadata or {})


def direction(attrs: Attributes) -> str | None:
    """ "Y" or "X", for a variable of positions on the ground."""
    for letter, (units, standard_names) in _DIRECTIONS.items():
        if units.fullmatch(text(attrs, "units").lower()) or text(attrs, "standard_name") in standard_names:
            return letter
    return None


def dimension_name(name: str, coordinate: Attributes) -> str:
    """The name by which a dimension is known: the axis that its coordinate declares, or else its own."""
    declared = text(coordinate, "axis").upper()
    return declared if declared in ("X", "Y", "Z", "T") else direction(coordinate) or name


def axes_named(dims: Sequence[str | None]) -> str | None:
    """The letters for dimensions, or None if no name is known. Unknown ones at the end are the plane."""
    axes = axes_from_dims([name or "" for name in dims])
    if axes is None:
        return None
    if axes.endswith("II") and not {"Y", "X"} & set(axes):
        axes = axes[:-2] + "YX"
    # Of two dimensions with one meaning, as a forecast's two times are, the outer holds independent images.
    return "".join("I" if letter in axes[at + 1 :] else letter for at, letter in enumerate(axes))


def has_plane(axes: str | None) -> bool:
    return {"Y", "X"} <= set(axes or "")


def roles(variables: Mapping[str, Variable]) -> dict[str, Role]:
    """The role of each variable that `is_array`, given all of a dataset's by their paths."""
    referenced = {
        posixpath.basename(word): role
        for key, role in _REFERENCES.items()
        for path, variable in variables.items()
        for word in text(variable.attrs, key).split()
        if word != posixpath.basename(path)
    }
    found = {}
    for path, variable in variables.items():
        if is_array(variable.shape, variable.dtype):
            name, axes = posixpath.basename(path), axes_named(variable.dims)
            lacks_plane = axes is not None and not has_plane(axes)
            copied = NO_PLANE if lacks_plane else _declared(name, variable) or referenced.get(name)
            found[path] = Role(axes, copied)
    return found if len(found) == 1 else _in_company(found, variables)


def _declared(name: str, variable: Variable) -> str | None:
    """Why an array's own type and labels say that it is no image."""
    attrs, dtype = variable.attrs, variable.dtype
    if text(attrs, COPIED_KEY):
        return attrs[COPIED_KEY]
    if dtype.kind == "c":
        return COMPLEX
    if dtype.kind == "b" or is_enumeration(dtype):
        return "an array of named values"
    if declares_flags(attrs):
        return FLAGS
    if variable.is_coordinate or direction(attrs) or _POSITION_NAME.fullmatch(name.lower()):
        return _POSITIONS
    return _TIMES if " since " in text(attrs, "units") else None


def _in_company(found: dict[str, Role], variables: Mapping[str, Variable]) -> dict[str, Role]:
    """Beside other arrays, a name or a shape is enough to tell that one is no image."""
    groups_with_named_planes = {
        posixpath.dirname(path) for path, role in found.items() if role.axes and not role.copied
    }

    def as_table(path: str, role: Role) -> str | None:
        is_narrow = sorted(variables[path].shape)[-2] < _SMALLEST_SIDE
        is_table = role.axes is None and (is_narrow or posixpath.dirname(path) in groups_with_named_planes)
        return NO_PLANE if is_table else None

    def by_its_words(path: str) -> str | None:
        attrs = variables[path].attrs
        descriptions = text(attrs, "long_name"), text(attrs, "standard_name")
        return Quantity.of(posixpath.basename(path), descriptions, text(attrs, "units")).beside_imagery

    copied = {path: role.copied or as_table(path, role) for path, role in found.items()}
    guesses = {path: by_its_words(path) for path, why in copied.items() if not why}
    has_imagery = not all(guesses.values()) or COMPLEX in copied.values()
    copied |= {path: guess for path, guess in guesses.items() if has_imagery or guess == FLAGS}
    return {path: Role(role.axes, copied[path]) for path, role in found.items()}
