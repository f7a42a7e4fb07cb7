"""Black and white for each channel, which stay as they are from frame to frame."""

from collections.abc import Hashable

import numpy as np

from sparsenb.files.preview import Comparison, Values
from sparsenb.plot import grey_limits, limits_around_zero
from sparsenb.viewer.colours import Limits


class Contrast:
    """A channel keeps that of the first view that showed it, until `forget`."""

    def __init__(self) -> None:
        self._held: dict[Hashable, Limits] = {}
        self._is_wide = False

    def forget(self) -> None:
        self._held = {}

    def zoom(self, is_wide: bool) -> None:
        """What suits an overview does not suit the place that is found in it."""
        if is_wide != self._is_wide:
            self._is_wide = is_wide
            self.forget()

    def of(self, band: int, pixels: Comparison, percents: tuple[float, ...], is_whole: bool = True) -> Limits:
        low, high = limits = self._held.get(band) or grey_limits(*pixels.blanked())
        if is_whole and not pixels.marks.all():
            self._held[band] = limits
        return low + percents[0] / 100 * (high - low), low + percents[1] / 100 * (high - low)

    def of_removed(self, kind: Hashable, removed: Values) -> Limits:
        limits = self._held.get(kind) or limits_around_zero(removed)
        if np.nan_to_num(removed).any():
            self._held[kind] = limits
        return limits
