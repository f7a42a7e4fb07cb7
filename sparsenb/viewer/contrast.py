"""Black and white for each channel, which stay as they are from frame to frame."""

from collections.abc import Hashable

from sparsenb.files.preview import Comparison
from sparsenb.plot import grey_limits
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
        low, high = self._hold(band, 0, pixels, is_whole)
        return low + percents[0] / 100 * (high - low), low + percents[1] / 100 * (high - low)

    def of_removed(self, band: int, settings: Hashable, pixels: Comparison) -> Limits:
        return self._hold((band, settings), 2, pixels, True)

    def _hold(self, key: Hashable, picture: int, pixels: Comparison, is_whole: bool) -> Limits:
        limits = self._held.get(key) or grey_limits(*pixels.blanked())[picture]
        if is_whole and not pixels.marks.all():
            self._held[key] = limits
        return limits
