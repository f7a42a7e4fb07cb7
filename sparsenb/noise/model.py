"""The noise model, its constructors and its file."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsenb.errors import InputError
from sparsenb.noise.channel import WHITE, ChannelNoise, finite_numbers, needs
from sparsenb.noise.pixel_maps import MOST_MAPPED_PIXELS, PixelMaps, split_camera
from sparsenb.support.array_types import Doubles
from sparsenb.support.atomic import replacing

FORMAT = "sparsenb noise model"
# Each version only adds fields. The third is for models with maps, which an older reader would overlook.
_VERSION, _VERSION_WITH_MAPS = 2, 3
_READABLE_VERSIONS = (1, 2, 3)
Table: TypeAlias = Any  # of numbers: nested sequences or an array
MAX_FILE_BYTES = 18 * MOST_MAPPED_PIXELS  # 13 bytes a pixel, in Base64
_MOST_NAMED = 16


@dataclass(frozen=True, repr=False)
class NoiseModel:
    """The noise of an image: one `ChannelNoise` for all of it, or one for each `C` and `S` index.

    A calibrated camera also has `maps`, one for each channel. If it `lacks_gain`, its channels hold only the
    noise in the dark, and the rest is measured on each image.

    Examples
    --------
    >>> print(NoiseModel.camera(gain=2.0, offset=100, read_noise=3.0))
    Poisson-Gaussian, variance = 2 × signal - 191; white
    """

    channels: tuple[ChannelNoise, ...]
    names: tuple[str, ...] = field(default=(), compare=False)  # of the channels, only for printing
    maps: tuple[PixelMaps | None, ...] = ()
    lacks_gain: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        needs(self.channels and all(isinstance(one, ChannelNoise) for one in self.channels), "a ChannelNoise")
        object.__setattr__(self, "maps", tuple(self.maps) if any(self.maps) else ())
        needs(len(self.maps) in (0, len(self.channels)), "maps for each channel, or none")
        needs(self.lacks_gain in (False, bool(self.maps)), "maps, if it lacks the gain")

    @classmethod
    def gaussian(cls, sigma: ArrayLike, *, correlation: Table = WHITE) -> Self:
        """Noise of one standard deviation at every signal. `sigma` may have a value for each channel."""
        sigmas = finite_numbers(sigma, "sigma").tolist()
        needs(all(one == 0 or 1e-150 < one < 1e150 for one in sigmas), "a sigma of 0, or of 1e-150 to 1e150")
        return cls(tuple(ChannelNoise((0.0,), (one**2,), correlation=correlation) for one in sigmas))

    @classmethod
    def camera(
        cls,
        *,
        gain: ArrayLike | None,
        offset: ArrayLike = 0.0,
        read_noise: ArrayLike = 0.0,
        correlation: Table = WHITE,
    ) -> Self:
        """Photon and read noise: variance = gain × (signal - offset) + read_noise².

        `gain` is in counts per photo-electron, and `offset` and `read_noise` are in counts. Each is a number,
        a value for each channel, a (Y, X) map with a value for each pixel, or a (channels, Y, X) stack of
        maps. NaN in a map marks a hot or dead pixel. Beside a map, `gain` may be None, to measure it on each
        image.
        """
        given = {"gain": 1.0 if gain is None else gain, "offset": offset, "read_noise": read_noise}
        arrays = [_by_channel(values, name) for name, values in given.items()]
        counts, planes = {len(one) for one in arrays} - {1}, {one.shape[1:] for one in arrays} - {(1, 1)}
        needs(len(counts) <= 1, "as many gains as offsets and read noises")
        needs(len(planes) <= 1, f"maps of one shape, not {' and '.join(map(_sides, sorted(planes)))}")
        needs(planes or gain is not None, "a gain, or else maps")
        count, pixels = max(counts, default=1), max(one[0].size for one in arrays)
        needs(count * pixels <= MOST_MAPPED_PIXELS, f"maps of at most {MOST_MAPPED_PIXELS:,} pixels in all")
        channels, all_maps = [], []
        for index in range(count):
            own = [one[index % len(one)] for one in arrays]
            (step, dark, read), maps = split_camera(*own) if planes else ([one.item() for one in own], None)
            needs(step > 0 and read >= 0, "a positive gain and no negative read_noise")
            rise = 0 if gain is None else 1000 * step**2
            channels.append(
                ChannelNoise(
                    (dark, dark + 1000 * step),
                    (read**2, read**2 + rise),
                    correlation=correlation,
                    least_variance=read**2,
                )
            )
            all_maps.append(maps)
        return cls(tuple(channels), maps=tuple(all_maps), lacks_gain=gain is None)

    @classmethod
    def speckle(
        cls, looks: ArrayLike, *, scale: str = "intensity", floor: ArrayLike = 0.0, correlation: Table = WHITE
    ) -> Self:
        """Radar speckle in "intensity", "amplitude" or "db" values: variance = (power + floor)² / looks.

        `floor` is the thermal noise that was subtracted, as power on every scale: 0.004 for -24 dB. It and
        `looks` may have a value for each channel.
        """
        given = finite_numbers(looks, "looks"), finite_numbers(floor, "floor")
        needs(len({len(values) for values in given} - {1}) <= 1, "as many floors as looks")
        return cls(
            tuple(
                ChannelNoise(looks=count, scale=scale.lower(), floor=power, correlation=correlation)
                for count, power in np.broadcast(*given)
            )
        )

    @property
    def sigma(self) -> float | NDArray[np.float64]:
        """`ChannelNoise.sigma` of the only channel, or of each."""
        sigmas = np.array([channel.sigma for channel in self.channels])
        return sigmas if len(sigmas) > 1 else sigmas.item()

    def for_channels(self, count: int) -> Sequence[ChannelNoise]:
        """One entry for each of an image's `count` channels and bands."""
        if len(self.channels) not in (1, count):
            raise InputError(
                f"the noise is given for {len(self.channels)} channels, but the image has {count}"
            )
        return self.channels * (count // len(self.channels))

    def check_plane(self, shape: Sequence[int]) -> None:
        """Refuse an image whose (Y, X) are not those of the maps."""
        for maps in filter(None, self.maps):
            if maps.shape != tuple(shape):
                raise InputError(
                    f"the camera's maps have {_sides(maps.shape)} pixels, and the image has {_sides(shape)}: "
                    "calibrate with the same region and binning, or cut the maps with NoiseModel.cropped"
                )

    def cropped(self, rows: slice, columns: slice) -> Self:
        """For images that show only this part of the sensor."""
        return replace(self, maps=tuple(maps and maps.cropped(rows, columns) for maps in self.maps))

    def to_dict(self) -> dict[str, Any]:
        """The model as JSON values."""
        return self._as_json(PixelMaps.to_dict)

    def describe(self) -> dict[str, Any]:
        """As `to_dict`, but maps are only named, so that it stays small."""
        return self._as_json(PixelMaps.describe)

    def _as_json(self, of_maps: Callable[[PixelMaps], object]) -> dict[str, Any]:
        channels = json.loads(json.dumps([asdict(one) for one in self.channels]))
        saved = {"format": FORMAT, "version": _VERSION, "channels": channels}
        if self.maps:
            saved |= {"version": _VERSION_WITH_MAPS, "lacks_gain": self.lacks_gain}
            saved["maps"] = [maps and of_maps(maps) for maps in self.maps]
        return saved

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        needs(isinstance(saved, dict) and saved.get("format") == FORMAT, f'"format": "{FORMAT}"')
        needs(saved.get("version") in _READABLE_VERSIONS, f"version 1, 2 or 3, not {saved.get('version')!r}")
        try:
            maps = tuple(None if one is None else PixelMaps.from_dict(one) for one in saved.get("maps", ()))
            channels = tuple(ChannelNoise(**one) for one in saved["channels"])
        except (KeyError, TypeError) as error:
            raise InputError(f"a noise model needs a list of channels with known fields ({error})") from error
        return cls(channels, maps=maps, lacks_gain=saved.get("lacks_gain", False))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. An existing file is replaced whole or not at all."""
        try:
            with replacing(path) as draft:
                draft.write_text(json.dumps(self.to_dict(), indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write the noise model {path}: {error.strerror}") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model that `save` wrote."""
        try:
            needs(Path(path).stat().st_size <= MAX_FILE_BYTES, f"at most {MAX_FILE_BYTES // 2**20} MiB")
            return cls.from_dict(json.loads(Path(path).read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read the noise model {path}: {error}") from error

    def __repr__(self) -> str:
        alike: dict[str, list[int]] = {}
        for index in range(len(self.channels)):
            alike.setdefault(self._channel_text(index), []).append(index)
        if len(self.channels) == 1:
            return next(iter(alike))
        return "\n".join(
            f"{numbered('channel', indices, self.names)}: {text}" for text, indices in alike.items()
        )

    def _channel_text(self, index: int) -> str:
        channel, maps = self.channels[index], self.maps[index] if self.maps else None
        text = f"sigma {channel.sigma:.4g} in the dark, gain unknown" if self.lacks_gain else str(channel)
        return text if maps is None else f"{text}; maps of {_sides(maps.shape)} pixels, with {maps}"


def _by_channel(values: ArrayLike, name: str) -> Doubles:
    """As (channels, Y, X), with sides of 1 where nothing differs."""
    try:
        numbers = np.ma.filled(np.ma.asarray(values, float), np.nan)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    needs(numbers.size and numbers.ndim <= 3, f"a number, a list, a map or a stack of maps for {name}")
    if numbers.ndim < 2:
        return finite_numbers(numbers, name)[:, None, None]
    return numbers.reshape(-1, *numbers.shape[-2:])


def _sides(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


def numbered(noun: str, indices: Sequence[int], names: Sequence[str] = ()) -> str:
    """As in "band 3", "bands 0-9, 12" or "bands red, nir". Many bands go by their numbers."""
    noun += "s" * (len(indices) > 1)
    if names and len(indices) <= _MOST_NAMED and all(names[index] for index in indices):
        return f"{noun} {', '.join(names[index] for index in indices)}"
    runs = [
        [index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    ]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun} {listed}"
