"""The noise model, its constructors and its file."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsenb.errors import InputError
from sparsenb.noise.channel import WHITE, ChannelNoise, finite_numbers, needs
from sparsenb.support.atomic import replacing

FORMAT, FORMAT_VERSION = "sparsenb noise model", 2
_READABLE_VERSIONS = (1, 2)  # version 2 only adds fields
Table: TypeAlias = Any  # of numbers: nested sequences or an array
MAX_FILE_BYTES = 64 * 2**20
_MOST_NAMED = 16


@dataclass(frozen=True, repr=False)
class NoiseModel:
    """The noise of an image: one `ChannelNoise` for all of it, or one for each `C` and `S` index.

    Examples
    --------
    >>> print(NoiseModel.camera(gain=2.0, offset=100, read_noise=3.0))
    Poisson-Gaussian, variance = 2 × signal - 191; white
    """

    channels: tuple[ChannelNoise, ...]
    names: tuple[str, ...] = field(default=(), compare=False)  # of the channels, only for printing

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        needs(self.channels and all(isinstance(one, ChannelNoise) for one in self.channels), "a ChannelNoise")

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
        gain: ArrayLike,
        offset: ArrayLike = 0.0,
        read_noise: ArrayLike = 0.0,
        correlation: Table = WHITE,
    ) -> Self:
        """Photon and read noise: variance = gain × (signal - offset) + read_noise².

        `gain` is in counts per photo-electron, and `offset` and `read_noise` are in counts. Each may have a
        value for each channel.
        """
        given = (
            finite_numbers(gain, "gain"),
            finite_numbers(offset, "offset"),
            finite_numbers(read_noise, "read_noise"),
        )
        needs(len({len(values) for values in given} - {1}) <= 1, "as many gains as offsets and read noises")
        needs((given[0] > 0).all() and (given[2] >= 0).all(), "a positive gain and no negative read_noise")
        return cls(
            tuple(
                ChannelNoise(
                    (dark, dark + 1000 * step),
                    (read**2, read**2 + 1000 * step**2),
                    correlation=correlation,
                    least_variance=read**2,
                )
                for step, dark, read in np.broadcast(*given)
            )
        )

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

    def to_dict(self) -> dict[str, Any]:
        """The model as JSON values."""
        channels = json.loads(json.dumps([asdict(one) for one in self.channels]))
        return {"format": FORMAT, "version": FORMAT_VERSION, "channels": channels}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        needs(isinstance(saved, dict) and saved.get("format") == FORMAT, f'"format": "{FORMAT}"')
        needs(saved.get("version") in _READABLE_VERSIONS, f"version 1 or 2, not {saved.get('version')!r}")
        try:
            return cls(tuple(ChannelNoise(**one) for one in saved["channels"]))
        except (KeyError, TypeError) as error:
            raise InputError(f"a noise model needs a list of channels with known fields ({error})") from error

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
        for index, channel in enumerate(self.channels):
            alike.setdefault(str(channel), []).append(index)
        if len(self.channels) == 1:
            return str(self.channels[0])
        return "\n".join(
            f"{numbered('channel', indices, self.names)}: {text}" for text, indices in alike.items()
        )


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
