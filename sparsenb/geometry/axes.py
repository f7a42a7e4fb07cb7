"""What each axis of an array means."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from sparsenb.errors import InputError
from sparsenb.support.array_types import Array

Value = TypeVar("Value")

_MEANINGFUL = "YXZTCS"
_NAMES = {
    "Y": ("y", "lat", "latitude"),
    "X": ("x", "lon", "longitude"),
    "Z": ("z", "depth"),
    "T": ("t", "time"),
    "S": ("s", "band", "wavelength"),
    "C": ("c", "channel"),
}
_LETTERS = {name: letter for letter, names in _NAMES.items() for name in names}
_MOST_COLOURS = 4
_DEEP = 8  # fewer planes usually lie far apart, so in a movie the next frame helps more than the next plane


def resolve_axes(shape: Sequence[int], axes: str | None = None, channel_axis: int | None = None) -> str:
    """One upper-case letter per axis. Without `axes`, a 2-D array is "YX" and a 3-D one "ZYX"."""
    shape = tuple(shape)
    if len(shape) < 2:
        raise InputError(f"an image needs at least 2 axes, but the shape is {shape}")
    if channel_axis is not None:
        return _with_channel_axis(shape, axes, operator.index(channel_axis))
    if axes is None:
        if len(shape) == 2 or (len(shape) == 3 and shape[-1] > _MOST_COLOURS):
            return "ZYX"[-len(shape) :]
        example = '"YXS" for colour, "YXC" for channels' if len(shape) == 3 else repr("TCZYX"[-len(shape) :])
        raise InputError(f"cannot tell what the axes of shape {shape} mean: pass axes, such as {example}")
    if not (isinstance(axes, str) and axes.isascii() and axes.isalpha() and len(axes) == len(shape)):
        raise InputError(f"axes={axes!r} must have one letter for each axis of shape {shape}")
    axes = axes.upper()
    if "Y" not in axes or "X" not in axes or any(axes.count(letter) > 1 for letter in _MEANINGFUL):
        raise InputError(f"axes={axes!r} must have Y and X once each, and Z, T, C and S at most once")
    return axes


def _with_channel_axis(shape: tuple[int, ...], axes: str | None, channel_axis: int) -> str:
    if not -len(shape) <= channel_axis < len(shape) or len(shape) < 3:
        raise InputError(f"channel_axis={channel_axis} does not fit the axes of shape {shape}")
    index = channel_axis % len(shape)
    if axes is None:
        others = resolve_axes(shape[:index] + shape[index + 1 :])
        return f"{others[:index]}C{others[index:]}"
    axes = resolve_axes(shape, axes)
    if axes[index] != "C":
        raise InputError(f"channel_axis={channel_axis} is not the C of axes={axes!r}")
    return axes


def axes_from_dims(dims: Sequence[Hashable]) -> str | None:
    """The letters for xarray dimensions, with "I" for other names; None if no name is known.

    Where only the plane is unnamed, as in (time, row, column), it is the two dimensions that are left.
    """
    letters = "".join(_LETTERS.get(str(dim).lower(), "I") for dim in dims)
    if set(letters) <= {"I"}:
        return None
    if letters.count("I") == 2 and not {"Y", "X"} & set(letters):
        return letters.replace("I", "Y", 1).replace("I", "X", 1)
    return letters


@dataclass(frozen=True)
class Layout:
    """Maps an array's own axes to the order (others..., C, S, planes, Y, X)."""

    shape: tuple[int, ...]
    axes: str
    along: str | None = None  # the letter that is to count the planes, if not the usual one

    def size_of(self, letter: str) -> int:
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1

    def planes_are(self, letter: str) -> bool:
        return self._plane_axis is not None and self.axes[self._plane_axis] == letter

    @cached_property
    def _plane_axis(self) -> int | None:
        """The stack's axis or, without one, the longest axis of independent images."""
        if self.along is not None:
            return self.axes.index(self.along) if self.along in self.axes else None
        free = [
            axis for axis, letter in enumerate(self.axes) if letter not in "YXCS" and self.shape[axis] > 1
        ]
        is_shallow = self.size_of("Z") < min(_DEEP, self.size_of("T"))
        stacks = [
            axis for letter in ("TZ" if is_shallow else "ZT") for axis in free if self.axes[axis] == letter
        ]
        return stacks[0] if stacks else max(free, key=self.shape.__getitem__, default=None)

    @property
    def stacked(self) -> bool:
        """Whether neighbouring planes help each other."""
        return self._plane_axis is not None and self.axes[self._plane_axis] in "ZT"

    @cached_property
    def order(self) -> tuple[int | None, ...]:
        """The array's axis for each position of the canonical order; None where it has none."""
        c, s, y, x = (self.axes.index(letter) if letter in self.axes else None for letter in "CSYX")
        named = (c, s, self._plane_axis, y, x)
        return (*(axis for axis in range(len(self.axes)) if axis not in named), *named)

    @cached_property
    def canonical_shape(self) -> tuple[int, ...]:
        return self.to_canonical(self.shape, 1)

    def to_canonical(self, per_axis: Sequence[Value], absent: Value) -> tuple[Value, ...]:
        """Reorder one value per axis."""
        return tuple(absent if axis is None else per_axis[axis] for axis in self.order)

    def from_canonical(self, trailing: Sequence[Any], others: Any = None) -> tuple[Any, ...]:
        """One value per axis of the array, from those of the last canonical positions."""
        values = dict(zip(self.order[-len(trailing) :], trailing, strict=True))
        return tuple(values.get(axis, others) for axis in range(len(self.axes)))

    def view(self, array: Array) -> Array:
        """An array, or any window of it, seen in the canonical order."""
        moved = array.transpose([axis for axis in self.order if axis is not None])
        return moved[tuple(None if axis is None else slice(None) for axis in self.order)]
