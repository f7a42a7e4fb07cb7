"""rasterio, set up for one piece of work, and what reading and writing share."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from sparsenb.errors import require
from sparsenb.geometry.tiling import Window
from sparsenb.io.logs import ignoring

# Names in `Image.extras`.
TAGS = "GDAL metadata"
COLORS = "colour interpretation"
INVERTED = "white at zero"

CACHE_BYTES = 2**25  # whole windows are read and written, so more would save little


def library() -> ModuleType:
    return require("rasterio", extra="geo", purpose="GeoTIFF, or any other format of GDAL's,")


@contextmanager
def environment(**options: bool | str) -> Iterator[ModuleType]:
    rasterio = library()
    with (
        ignoring(rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, **options),
    ):
        yield rasterio


def request(window: Window) -> tuple[list[int], tuple[tuple[int, int], ...]]:
    """A (band, Y, X) window as rasterio takes it."""
    return list(range(window[0].start + 1, window[0].stop + 1)), tuple((w.start, w.stop) for w in window[1:])
