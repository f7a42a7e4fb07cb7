"""How each pixel of a camera's sensor differs from a typical one."""

import base64
import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window, whole
from sparsenb.kernels.cells import CELL, cell_means, shifted
from sparsenb.noise.channel import finite_numbers, needs
from sparsenb.support.array_types import Doubles, Floats, Mask

MOST_MAPPED_PIXELS = 2**26  # in all of a model's channels
MAPPED_LEVELS = (0.001, 1000.0)  # as a channel's `levels`: any, since the maps say which
_NUMBERS = ("level", "usual_read_noise")
_STORED_AS = {"offset": "<f4", "gain": "<f4", "read_noise": "<f4", "bad": "u1"}
_LEAST_GAIN = 0.25  # of the typical one. A pixel with less is as good as dead
_QUIETEST = 0.5  # of its region's read noise. No pixel is trusted more than this says
_EVEN = 0.1  # the share by which a region's read noise may differ from the usual one, and be taken for it
_ENOUGH = 2**18  # pixels for a median


@dataclass(frozen=True, eq=False, repr=False)
class PixelMaps:
    """Maps of shape (Y, X), or None where all pixels are alike.

    Attributes
    ----------
    level
        The signal at which `offset` holds: for a calibrated camera, its typical offset.
    offset
        What each pixel adds there, in the data's units.
    gain
        Each pixel's gain over the typical one.
    read_noise
        In the data's units, once the gain is evened out.
    bad
        True where a pixel is hot or dead, and takes its value from its neighbours.
    usual_read_noise
        What the channel's model has for all pixels.
    """

    level: float = 0.0
    offset: Floats | None = None
    gain: Floats | None = None
    read_noise: Floats | None = None
    bad: Mask | None = None
    usual_read_noise: float = 0.0

    def __post_init__(self) -> None:
        for name in _NUMBERS:
            object.__setattr__(self, name, float(finite_numbers(getattr(self, name), name, 0)))
        for name, values in self._maps().items():
            values = np.ascontiguousarray(values, bool if name == "bad" else np.float32)
            needs(values.ndim == 2 and values.size and np.isfinite(values).all(), f"a finite map of {name}")
            object.__setattr__(self, name, values)
        needs(len({values.shape for values in self._maps().values()}) == 1, "maps of one shape")
        needs(self.gain is None or self.gain.min() > 0, "a positive gain")
        needs(self.read_noise is None or self.read_noise.min() >= 0, "no negative read_noise")
        needs(self.read_noise is None or self.usual_read_noise > 0, "a usual_read_noise beside its map")

    def _numbers(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _NUMBERS}

    def _maps(self) -> dict[str, NDArray[Any]]:
        return {name: values for name in _STORED_AS if (values := getattr(self, name)) is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self._maps().values())).shape

    def cropped(self, rows: slice, columns: slice) -> Self:
        cut: dict[str, Any] = {name: values[rows, columns] for name, values in self._maps().items()}
        return replace(self, **cut)

    @cached_property
    def regional_read_noise(self) -> Floats | None:
        """For each cell, the read noise to which its pixels are brought."""
        return None if self.read_noise is None else _regional(self.read_noise)

    @cached_property
    def is_uneven(self) -> bool:
        """Whether some regions are louder or quieter than usual."""
        regional = self.regional_read_noise
        return regional is not None and bool(abs(regional / self.usual_read_noise - 1).max() > _EVEN)

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256(repr((self._numbers(), self.shape, list(self._maps()))).encode())
        for values in self._maps().values():
            content.update(values.data)
        return content.hexdigest()[:32]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PixelMaps) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __dask_tokenize__(self) -> str:
        return self.digest

    def __repr__(self) -> str:
        parts = []
        if self.offset is not None and self.offset.any():
            parts.append(f"offsets that differ by {self.offset.std(dtype=float):.3g}")
        if self.gain is not None:
            parts.append(f"gains that differ by {100 * self.gain.std(dtype=float):.2g}%")
        if self.read_noise is not None:
            least, most = np.quantile(_few(self.read_noise), [0.01, 0.99])
            parts.append(f"read noise of {least:.3g} to {most:.3g}")
        if self.bad is not None:
            count = int(np.count_nonzero(self.bad))
            parts.append(f"{count:,} hot or dead pixel{'s' * (count != 1)}")
        return ", ".join(parts) or "no differences"

    def describe(self) -> dict[str, Any]:
        """What tells these maps from others, as a few JSON values."""
        return {"shape": list(self.shape), "digest": self.digest, "summary": str(self)}

    def to_dict(self) -> dict[str, Any]:
        encoded = {
            name: base64.b64encode(values.astype(_STORED_AS[name]).data).decode()
            for name, values in self._maps().items()
        }
        return {"shape": list(self.shape), **self._numbers(), **encoded}

    @classmethod
    def from_dict(cls, saved: object) -> Self:
        needed = {"shape", *_NUMBERS}
        if not (isinstance(saved, dict) and needed <= saved.keys() <= {*needed, *_STORED_AS}):
            raise InputError("a noise model needs its maps whole, and an output's record only names them")
        shape = finite_numbers(saved["shape"], "the maps' shape").clip(0, MOST_MAPPED_PIXELS).astype(int)
        maps: dict[str, Any] = {}
        for name in _STORED_AS.keys() & saved.keys():
            try:
                stored = base64.b64decode(saved[name], validate=True)
                maps[name] = np.frombuffer(stored, _STORED_AS[name]).reshape(shape)
            except (TypeError, ValueError):
                needs(False, f"a map of {name} in Base64 that fills its shape")
        return cls(**{name: saved[name] for name in _NUMBERS}, **maps)


def split_camera(gain: Doubles, offset: Doubles, read_noise: Doubles) -> tuple[list[float], PixelMaps]:
    """A typical pixel's gain, offset and read noise, and how the others differ, from numbers and maps.

    A pixel is bad if any map has no finite value for it, or if it barely responds to light.
    """
    shape = np.broadcast_shapes(gain.shape, offset.shape, read_noise.shape)
    good = np.broadcast_to(np.isfinite(gain) & np.isfinite(offset) & np.isfinite(read_noise), shape)
    needs(2 * np.count_nonzero(good) > good.size, "finite numbers for most pixels of its maps")
    usual_gain, usual_offset, usual_read_noise = (
        _typical(np.broadcast_to(values, shape)[good]) for values in (gain, offset, read_noise)
    )
    needs(usual_gain > 0 and not (read_noise < 0).any(), "a positive gain and no negative read_noise")
    good = good & (gain > _LEAST_GAIN * usual_gain)
    relative = np.where(good, gain / usual_gain, 1)
    read_noises = (np.where(good, read_noise, usual_read_noise) / relative).astype(np.float32)
    if has_read_noises := read_noise.size > 1 and read_noises.any():
        usual_read_noise = _typical(_regional(read_noises))
    maps = PixelMaps(
        usual_offset,
        np.where(good, offset - usual_offset, 0).astype(np.float32),
        relative.astype(np.float32) if gain.size > 1 else None,
        read_noises if has_read_noises else None,
        None if good.all() else ~good,
        usual_read_noise,
    )
    return [usual_gain, usual_offset, usual_read_noise], maps


def trusted(read_noise: Floats, regional: Floats) -> Floats:
    return np.maximum(read_noise, _QUIETEST * regional)


def _regional(read_noise: Floats) -> Floats:
    """A harmonic mean, so that scaling each pixel's detail to it keeps the detail's strength."""
    rough = np.maximum(over_regions(read_noise), np.float32(1e-3 * read_noise.mean(dtype=float)))
    floored = trusted(read_noise, at_pixels(rough, whole(read_noise.shape)))
    return np.reciprocal(over_regions(np.reciprocal(floored)))


def over_regions(values: Floats) -> Floats:
    """For each cell, the median of nearby cells' means. It follows a step, and overlooks a loud pixel."""
    cells = cell_means(values[None], np)[0]
    for axis in (0, 1):
        cells = np.median(shifted(cells, 2, axis, np), 0)
    return cells


def at_pixels(cells: Floats, window: Window) -> Floats:
    """One value for each cell, at the pixels of a (Y, X) window."""
    rows, columns = (np.r_[span] // CELL for span in window)
    return cells[rows][:, columns]


def _few(values: NDArray[Any]) -> NDArray[Any]:
    return values.ravel()[:: values.size // _ENOUGH | 1]


def _typical(values: NDArray[Any]) -> float:
    return float(np.median(_few(values)))
