"""Fits a basis to the sample of some bands, and says which of them gain from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsenb.engine.spectral.basis import FEW_BANDS, MAX_COMPONENTS, BandBasis, autocovariances_of
from sparsenb.engine.spectral.completion import fill_gaps, moments_of
from sparsenb.engine.spectral.detail import Detail
from sparsenb.engine.spectral.gaps import GapModel
from sparsenb.engine.spectral.residual import Remainder, measure_chance
from sparsenb.kernels.cpu import ops
from sparsenb.learn.covariance import principal_axes
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

PIXELS_PER_BAND = 4  # that tell components from chance
_LOUDEST_REMAINDER = 2  # times the variance of noise. Removing more would not be what sigma asks for
_MOST_SCENE_LOST = 0.05  # with the components beyond MAX_COMPONENTS, as a variance for each band
_QUIETEST = 0.01  # the variance of a component's noise, if bands are copies of each other
_QUIET_BY_ERROR = 0.85  # the level that a slightly high sigma leaves
_CLEAR_GAIN, _LEAST_GAIN = 0.93, 0.001  # a ratio and a difference of errors
_WIDEST_IN_FLOAT32 = 400  # sigmas: the covariance of such a scene is rounded by far less than chance moves it
_TELLING_PIXELS = 512  # in which only copies of a band agree
_MULTISPECTRAL = 16  # bands, which may each show something of their own
_HARDLY_USED = 0.25  # the share of a band's noise that reaches the components


@dataclass(frozen=True)
class Spectra:
    """The sample of some bands, as a method would get it."""

    values: Floats  # (bands, windows, Y, X), with unit noise and patched holes
    valid: Mask
    autocovariances: Doubles
    copies: tuple[int, ...] = (1, 1)  # rows and columns of each pixel, if the bands were enlarged

    def of(self, bands: Integers) -> "Spectra":
        return Spectra(self.values[bands], self.valid[bands], self.autocovariances[bands], self.copies)

    @cached_property
    def used(self) -> Mask:
        """The pixels with enough bands to tell their others."""
        if self.valid.all():
            return self.valid[0]
        counts = self.valid.sum(0)
        return 2 * counts >= counts.max()


class Fit(NamedTuple):
    basis: BandBasis
    gains: Mask  # whether each band does better with it than alone


def fit_basis(spectra: Spectra, strength: float) -> Fit | None:
    """None if there are too many bands for the sample's pixels, or too many components to afford."""
    used, bands = spectra.used, len(spectra.values)
    originals = np.s_[..., :: spectra.copies[0], :: spectra.copies[1]]
    pixels = np.count_nonzero(used[originals])
    if pixels < PIXELS_PER_BAND * bands:
        return None
    values, mean, covariance = _filled(spectra)
    variances, axes = principal_axes(covariance)
    detail = Detail.of(values[originals], used[originals], spectra.autocovariances)
    levels = np.ones(bands) if detail is None else detail.mixed(axes).levels
    scatter = (bands / pixels) ** 0.5
    noise = _noise_variances(levels * strength**2, scatter, _repeats_among(values))
    kept = _leading(variances / noise, levels / noise, scatter)
    if kept is None:
        return None

    whitened = axes / np.sqrt(noise[:, None])
    analysis, gains = whitened[kept], np.ones(bands, bool)
    components = None if len(kept) == bands else _components(analysis, values, mean)
    rotation = np.eye(len(kept))
    if detail is not None:
        if components is None:
            rotation = _sparsest(detail.mixed(analysis))
        elif of_kept := Detail.of(  # which are few, and so can afford more cells
            components[originals], used[originals], autocovariances_of(analysis, spectra.autocovariances)
        ):
            rotation = _sparsest(of_kept)
        analysis = rotation @ analysis
        gains = _gains(detail, np.vstack([analysis, np.delete(whitened, kept, 0)]), len(kept))
    forth, back = analysis.astype(np.float32), np.linalg.pinv(analysis).astype(np.float32)
    chance = None
    if components is not None:
        # A method takes at most unit noise from the components.
        estimate = np.random.default_rng(0).standard_normal(components.shape, np.float32)
        ops.add_mixture(rotation.astype(np.float32), components, estimate)
        valid = spectra.valid if used.all() else spectra.valid & used
        chance = measure_chance(Remainder(values, valid, back, estimate, mean), spectra.autocovariances)
    gap_model = GapModel.of(axes[kept], variances[kept], analysis)
    return Fit(BandBasis(mean, forth, back, gap_model, chance), gains)


def _components(analysis: Doubles, values: Floats, mean: Floats) -> Floats:
    components = ops.empty(len(analysis), *values.shape[1:])
    components[...] = -(analysis @ mean)[:, None, None, None]
    ops.add_mixture(analysis.astype(np.float32), values, components)
    return components


def _sparsest(detail: Detail) -> Doubles:
    """The rotation to the sparsest mixtures, most detailed first."""
    rotation = detail.sparsest_rotation()
    return rotation[np.argsort(-detail.mixed(rotation).errors, kind="stable")]


def _filled(spectra: Spectra) -> tuple[Floats, Floats, Doubles]:
    """The values with the used pixels' gaps filled, their mean, and their covariance."""
    values, used = spectra.values, spectra.used
    pixels = values.reshape(len(values), -1)
    if not spectra.valid.all():
        pixels, missing = pixels.compress(used.ravel(), 1), ~spectra.valid[:, used]
        if missing.any():
            fill_gaps(pixels, missing, MAX_COMPONENTS)
            values = values.copy()
            values[:, used] = pixels
    is_gentle = np.ptp(pixels, 1).max() < _WIDEST_IN_FLOAT32
    mean, covariance = moments_of(pixels, np.float32 if is_gentle else float)
    return values, mean[:, 0], covariance


def _quiet_level(levels: Doubles, scatter: float) -> float:
    """The level of the quietest tenth of the components, less what chance takes from them."""
    return max(np.sort(levels)[len(levels) // 10], _QUIETEST) / (1 - 1.4 * scatter)


def _repeats_among(values: Floats) -> float:
    """How many bands there are for each that is not a copy of another."""
    some = values.reshape(len(values), -1)[:, :: values[0].size // _TELLING_PIXELS | 1]
    varying = [band.tobytes() for band in some[np.ptp(some, 1) > 0]]  # the others have no noise to share
    return len(varying) / len(set(varying)) if varying else 1


def _noise_variances(levels: Doubles, scatter: float, repeats: float) -> Doubles:
    """Each component's share of the noise. Where bands share theirs, some have less detail than 1 would give.

    What those lack goes to the others, as evenly as their `levels` allow. But a sigma that is too high leaves
    little detail too, so they rise only as far as the quiet ones fall: shared noise spreads both ways alike.
    Only the noise of bands that are `repeats` of each other surely adds up.
    """
    count = len(levels)
    quiet = _quiet_level(levels, scatter)
    most = max(
        _QUIET_BY_ERROR / quiet if count <= FEW_BANDS else (min(np.median(levels), 1) / quiet) ** 2, repeats
    )
    steps = np.unique([0, *levels, count])
    top = np.interp(count, np.minimum(levels, steps[:, None]).sum(1), steps)
    variances = np.minimum(levels, np.clip(top, 1, most))
    steps = np.unique([*variances, 1])
    bottom = np.interp(count, np.maximum(variances, steps[:, None]).sum(1), steps)
    return np.maximum(variances, max(bottom, _QUIETEST)).clip(max=most)


def _leading(variances: Doubles, levels: Doubles, scatter: float) -> Integers | None:
    """The components that hold the scene, from variances and levels over their noise. None if too many do."""
    bands, order = len(variances), np.argsort(-variances, kind="stable")
    if bands <= FEW_BANDS:
        return order
    by_chance = 1.03 * (1 + scatter) ** 2  # the most that unit noise gives
    floor = np.clip(_quiet_level(levels, scatter), 1, _LOUDEST_REMAINDER)  # above 1 if sigma is too low
    count = int(np.clip(np.count_nonzero(variances > by_chance * floor), 1, MAX_COMPONENTS))
    rest = order[count:]
    if count == MAX_COMPONENTS < bands:
        scene = (variances - by_chance * np.maximum(levels, 1))[rest].clip(0).sum() / bands
        if scene > _MOST_SCENE_LOST or variances[rest].mean() > _LOUDEST_REMAINDER:
            return None
    return order[:count]


def _gains(detail: Detail, components: Doubles, count: int) -> Mask:
    """From all the components, of which the first `count` are kept."""
    shares = np.linalg.inv(components) ** 2
    # In a cube, a band that hardly reaches the kept components loses more noise than its detail can show.
    is_hardly_used = (shares[:, :count].sum(1) < _HARDLY_USED) & (len(components) > _MULTISPECTRAL)
    if is_hardly_used.all():
        return is_hardly_used
    errors = shares @ detail.mixed(components).errors
    return is_hardly_used | (errors < _CLEAR_GAIN * detail.errors - _LEAST_GAIN)
