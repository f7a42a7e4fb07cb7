"""What was computed lately, within a number of bytes."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from sparsenb.geometry.tiling import Window

Arrays = TypeVar("Arrays", bound=Sequence[np.ndarray])
_Corners = tuple[tuple[int, int], ...]


class Recent:
    """Arrays, by what they are and the window that they cover."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._kept: dict[tuple[Hashable, _Corners], Sequence[np.ndarray]] = {}

    def covering(self, kind: Hashable, core: Window) -> Window | None:
        """A window that is kept, and holds `core`."""
        for own, corners in self._kept:
            spans = zip(corners, core, strict=True)
            if own == kind and all(
                start <= part.start and part.stop <= stop for (start, stop), part in spans
            ):
                return tuple(slice(*ends) for ends in corners)
        return None

    def get(self, kind: Hashable, window: Window, compute: Callable[[Window], Arrays]) -> Arrays:
        key = kind, tuple((part.start, part.stop) for part in window)
        if (arrays := self._kept.pop(key, None)) is None:
            arrays = compute(window)
            self._bytes += _size(arrays)
        while self._kept and self._bytes > self._most_bytes:
            self._bytes -= _size(self._kept.pop(next(iter(self._kept))))
        self._kept[key] = arrays
        return arrays  # type: ignore[return-value]


def _size(arrays: Sequence[np.ndarray]) -> int:
    return sum(array.nbytes for array in arrays)
