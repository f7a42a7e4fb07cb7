"""The noise model, its constructors and its file."""

import json
import math
import os
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsenb.errors import InputError

FORMAT, FORMAT_VERSION = "sparsenb noise model", 1
MAX_FILE_BYTES = 64 * 2**20
MAX_COPIES = 6
SPECKLE_SCALES = ("intensity", "amplitude", "db")
WHITE = ((1.0,),)


def _check(condition: Any, requirement: str) -> None:
    if not condition:
        raise InputError(f"a noise model needs {requirement}")


def _numbers(values: Any, name: str, ndim: int = 1) -> NDArray[np.float64]:
    try:
        numbers = np.array(values, float, ndmin=ndim)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    _check(numbers.ndim == ndim and np.isfinite(numbers).all(), f"finite numbers for {name}")
    return numbers


def autocovariance_of(correlation: ArrayLike) -> NDArray[np.float64]:
    """The 15×15 table of lags, with lag 0 at the centre, from its quadrant of non-negative lags."""
    quadrant = np.asarray(correlation, float)
    quadrant = np.pad(quadrant, [(0, 8 - side) for side in quadrant.shape])
    return np.pad(quadrant, [(7, 0), (7, 0)], "reflect")


def lowest_power(correlation: ArrayLike) -> float:
    """The minimum of the noise's spectrum, which no real noise has below zero."""
    waves = np.cos(np.outer(np.linspace(0, np.pi, 17), np.arange(-7, 8)))
    return float((waves @ autocovariance_of(correlation) @ waves.T).min())


@dataclass(frozen=True)
class ChannelNoise:
    """The noise of one channel or band, in the data's units.

    Attributes
    ----------
    signal, variance
        Points of the curve of variance against signal, joined by straight lines and continued beyond the
        ends. One point is Gaussian noise, and two are Poisson plus Gaussian. Speckle has none.
    most_variance
        Where the curve stops rising, if it must not be continued far beyond what was measured.
    looks, scale
        For speckle and other noise in proportion to the signal: the equivalent number of looks, and whether
        the values are "intensity", "amplitude" or "db".
    correlation
        `correlation[i][j]` is that of pixels i rows and j columns apart, up to 7 each way.
    levels
        If the noise varies from place to place, the least and greatest factor on its standard deviation.
    replication
        If each pixel was copied to enlarge the image: (rows, columns) of a copy, then (y, x) of a corner.
    note
        What the estimate could not be sure of.
    """

    signal: tuple[float, ...] = ()
    variance: tuple[float, ...] = ()
    most_variance: float | None = None
    looks: float | None = None
    scale: str = "intensity"
    correlation: tuple[tuple[float, ...], ...] = WHITE
    levels: tuple[float, ...] = ()
    replication: tuple[int, ...] = ()
    note: str = ""

    def __post_init__(self) -> None:
        signal, variance, levels, replication = (
            _numbers(getattr(self, name), name) for name in ("signal", "variance", "levels", "replication")
        )
        if self.looks is None:
            _check(len(signal) == len(variance) > 0, "one variance for each signal")
            _check(
                (np.diff(signal) > 0).all() and variance.min() >= 0, "rising signals and no negative variance"
            )
        else:
            _check(
                _numbers(self.looks, "looks", 0) >= 0.1 and not len(signal),
                "at least 0.1 looks, and no curve",
            )
        _check(
            self.most_variance is None or _numbers(self.most_variance, "most_variance", 0) > 0,
            "a positive most_variance",
        )
        _check(self.scale in SPECKLE_SCALES, f"a scale among {SPECKLE_SCALES}")
        correlation = _numbers(self.correlation, "correlation", 2)
        _check(correlation.size > 0 and max(correlation.shape) <= 8, "correlations of 0 to 7 pixels")
        _check(correlation[0, 0] == 1, "a correlation of 1 at lag 0")
        _check(correlation.size == 1 or lowest_power(correlation) > -0.05, "a positive definite correlation")
        _check(
            len(levels) == 0 or (len(levels) == 2 and 0 < levels[0] <= levels[1]),
            "two rising positive levels",
        )
        copies = len(replication) == 4 and replication[:2].min() >= 1 and replication[:2].max() <= MAX_COPIES
        _check(len(replication) == 0 or copies, f"copies of 1 to {MAX_COPIES} pixels a side, and a corner")
        _check(not (len(levels) and len(replication)), "levels or replication, not both")
        plain = {
            "signal": tuple(signal.tolist()),
            "variance": tuple(variance.tolist()),
            "most_variance": None if self.most_variance is None else float(self.most_variance),
            "looks": None if self.looks is None else float(self.looks),
            "correlation": tuple(map(tuple, correlation.tolist())),
            "levels": tuple(levels.tolist()),
            "replication": tuple(replication.astype(int).tolist()),
            "note": str(self.note),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @property
    def kind(self) -> str:
        """One of "none", "gaussian", "poisson-gaussian", "curve" and "speckle"."""
        if self.looks is not None:
            return "speckle"
        if not any(self.variance):
            return "none"
        if len(set(self.variance)) == 1:
            return "gaussian"
        return "poisson-gaussian" if len(self.signal) == 2 else "curve"

    @property
    def gain(self) -> float:
        """The variance's mean slope: for photon noise, the data's units per photon."""
        if len(self.signal) < 2:
            return 0.0
        return (self.variance[-1] - self.variance[0]) / (self.signal[-1] - self.signal[0])

    @property
    def sigma(self) -> float:
        """The standard deviation: for a curve, halfway along it, and for speckle, at a signal of 1."""
        return float(self.sigma_at((self.signal[0] + self.signal[-1]) / 2 if self.signal else 1))

    @property
    def autocovariance(self) -> NDArray[np.float64]:
        """The correlation at lags -7 to 7 along Y and X."""
        return autocovariance_of(self.correlation)

    def variance_at(self, signal: ArrayLike) -> NDArray[np.float64]:
        """The noise's variance where the true value is `signal`."""
        x = np.asarray(signal, float)
        if self.looks is not None:
            return self._speckle_variance(x, self.looks)
        inside = np.interp(x, self.signal, self.variance)
        if len(self.signal) > 1:
            slopes = np.diff(self.variance) / np.diff(self.signal)
            inside += slopes[0] * np.minimum(x - self.signal[0], 0) + slopes[-1] * np.maximum(
                x - self.signal[-1], 0
            )
        return inside.clip(0, self.most_variance)

    def _speckle_variance(self, x: NDArray[np.float64], looks: float) -> NDArray[np.float64]:
        if self.scale == "db":
            return np.full_like(x, (10 / math.log(10)) ** 2 * log_gamma_moments(looks)[1])
        if self.scale == "amplitude":
            return x**2 * (looks * math.exp(2 * (math.lgamma(looks) - math.lgamma(looks + 0.5))) - 1)
        return x**2 / looks

    def sigma_at(self, signal: ArrayLike) -> NDArray[np.float64]:
        """The noise's standard deviation where the true value is `signal`."""
        return np.sqrt(self.variance_at(signal))

    def __str__(self) -> str:
        parts = [self._curve_text()]
        if self.kind != "none":
            lags = self.autocovariance
            correlated = f"neighbours correlate by {lags[8, 7]:.2f} along Y and {lags[7, 8]:.2f} along X"
            parts.append("white" if self.correlation == WHITE else correlated)
        if self.levels:
            parts.append(f"varies from place to place, up to {self.levels[1]:.2g} times that")
        if self.replication:
            parts.append(f"each pixel copied {self.replication[0]}×{self.replication[1]} times")
        return "; ".join(parts) + (f" ({self.note})" if self.note else "")

    def _curve_text(self) -> str:
        if self.kind == "none":
            return "no noise found"
        if self.kind == "speckle":
            return f"speckle of {self.looks:.3g} looks, as {self.scale.replace('db', 'dB')}"
        if self.kind == "gaussian":
            return f"Gaussian, sigma {self.variance[0] ** 0.5:.4g}"
        if self.kind == "poisson-gaussian":
            floor = self.variance[0] - self.gain * self.signal[0]
            return (
                f"Poisson-Gaussian, variance = {self.gain:.4g} × signal {'-+'[floor >= 0]} {abs(floor):.4g}"
            )
        shown = sorted({0, len(self.signal) // 2, len(self.signal) - 1})
        return "sigma " + ", ".join(f"{self.variance[i] ** 0.5:.3g} at {self.signal[i]:.4g}" for i in shown)


NO_NOISE = ChannelNoise((0,), (0,))


def log_gamma_moments(looks: float) -> tuple[float, float, float]:
    """The mean, variance and third central moment of the log of unit-mean speckle."""
    from scipy.special import polygamma  # slow to import, and only speckle needs it

    mean, variance, third = polygamma([0, 1, 2], looks).tolist()
    return mean - math.log(looks), variance, third


@dataclass(frozen=True, repr=False)
class NoiseModel:
    """The noise of an image: one `ChannelNoise` for all of it, or one for each `C` and `S` index.

    Examples
    --------
    >>> print(NoiseModel.camera(gain=2.0, offset=100, read_noise=3.0))
    Poisson-Gaussian, variance = 2 × signal - 191; white
    """

    channels: tuple[ChannelNoise, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        _check(
            self.channels and all(isinstance(one, ChannelNoise) for one in self.channels), "a ChannelNoise"
        )

    @classmethod
    def gaussian(cls, sigma: ArrayLike, *, correlation: Any = WHITE) -> Self:
        """Noise of one standard deviation at every signal. `sigma` may have a value for each channel."""
        sigmas = _numbers(sigma, "sigma").tolist()
        _check(all(one == 0 or 1e-150 < one < 1e150 for one in sigmas), "a sigma of 0, or of 1e-150 to 1e150")
        return cls(tuple(ChannelNoise((0.0,), (one**2,), correlation=correlation) for one in sigmas))

    @classmethod
    def camera(
        cls,
        *,
        gain: ArrayLike,
        offset: ArrayLike = 0.0,
        read_noise: ArrayLike = 0.0,
        correlation: Any = WHITE,
    ) -> Self:
        """Photon and read noise: variance = gain × (signal - offset) + read_noise².

        `gain` is in counts per photo-electron, and `offset` and `read_noise` are in counts. Each may have a
        value for each channel.
        """
        given = _numbers(gain, "gain"), _numbers(offset, "offset"), _numbers(read_noise, "read_noise")
        _check(len({len(values) for values in given} - {1}) <= 1, "as many gains as offsets and read noises")
        _check((given[0] > 0).all() and (given[2] >= 0).all(), "a positive gain and no negative read_noise")
        return cls(
            tuple(
                ChannelNoise(
                    (dark, dark + 1000 * step), (read**2, read**2 + 1000 * step**2), correlation=correlation
                )
                for step, dark, read in np.broadcast(*given)
            )
        )

    @classmethod
    def speckle(cls, looks: ArrayLike, *, scale: str = "intensity", correlation: Any = WHITE) -> Self:
        """Radar speckle in "intensity", "amplitude" or "db" values."""
        counts = _numbers(looks, "looks")
        return cls(
            tuple(ChannelNoise(looks=one, scale=scale.lower(), correlation=correlation) for one in counts)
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
    def from_dict(cls, saved: Any) -> Self:
        """The inverse of `to_dict`."""
        _check(isinstance(saved, dict) and saved.get("format") == FORMAT, f'"format": "{FORMAT}"')
        _check(
            saved.get("version") == FORMAT_VERSION, f"version {FORMAT_VERSION}, not {saved.get('version')!r}"
        )
        try:
            return cls(tuple(ChannelNoise(**one) for one in saved["channels"]))
        except (KeyError, TypeError) as error:
            raise InputError(f"a noise model needs a list of channels with known fields ({error})") from error

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. An existing file is replaced whole or not at all."""
        draft = Path(path).with_name(f".{uuid.uuid4().hex}.part")
        try:
            draft.write_text(json.dumps(self.to_dict(), indent=1) + "\n", encoding="utf-8")
            draft.replace(path)
        except OSError as error:
            raise InputError(f"cannot write the noise model {path}: {error.strerror}") from error
        finally:
            draft.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model that `save` wrote."""
        try:
            _check(Path(path).stat().st_size <= MAX_FILE_BYTES, f"at most {MAX_FILE_BYTES // 2**20} MiB")
            return cls.from_dict(json.loads(Path(path).read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read the noise model {path}: {error}") from error

    def __repr__(self) -> str:
        alike: dict[str, list[int]] = {}
        for index, channel in enumerate(self.channels):
            alike.setdefault(str(channel), []).append(index)
        if len(self.channels) == 1:
            return str(self.channels[0])
        return "\n".join(f"{numbered('channel', indices)}: {text}" for text, indices in alike.items())


def numbered(noun: str, indices: Sequence[int]) -> str:
    """As in "band 3" or "bands 0-9, 12"."""
    runs = [
        [index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    ]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}{'s' * (len(indices) > 1)} {listed}"
