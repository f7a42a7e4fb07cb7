"""Planes that are kept from when they are prepared until their noise is known."""

from collections.abc import Iterable

import numpy as np

from sparsenb.geometry.tiling import Window, shape_of, within
from sparsenb.support.array_types import Array, ArrayModule


class KeptPlanes:
    """Planes of a (planes, Y, X) region, by their numbers in the image."""

    def __init__(self, region: Window, xp: ArrayModule) -> None:
        self._region, self._xp = region, xp
        self._planes: dict[int, Array] = {}

    def keep(self, values: Array, window: Window) -> None:
        """Copy what the values on `window` share with the region, whose rows and columns they cover."""
        wanted, box = self._region[0], within(self._region, window)[1:]
        numbers = range(max(window[0].start, wanted.start), min(window[0].stop, wanted.stop))
        if numbers:
            shared = values[numbers.start - window[0].start : numbers.stop - window[0].start, *box]
            self._planes.update(zip(numbers, shared.copy(), strict=True))

    def get(self, numbers: Iterable[int], elsewhere: float = 0) -> Array:
        """Planes that were never kept have the value `elsewhere`."""
        planes = [
            self._planes[number]
            if number in self._planes
            else self._xp.full(shape_of(self._region[1:]), elsewhere, np.float32)
            for number in numbers
        ]
        return planes[0][None] if len(planes) == 1 else self._xp.stack(planes)

    def take(self, numbers: range, elsewhere: float = 0) -> Array:
        """As `get`, for the last time."""
        found = self.get(numbers, elsewhere)
        self.drop_before(numbers.stop)
        return found

    def has_any(self, numbers: range) -> bool:
        return not self._planes.keys().isdisjoint(numbers)

    def drop_before(self, number: int) -> None:
        while self._planes and (first := next(iter(self._planes))) < number:  # they were kept in order
            del self._planes[first]


def numbers_in(window: Window) -> range:
    return range(window[0].start, window[0].stop)
