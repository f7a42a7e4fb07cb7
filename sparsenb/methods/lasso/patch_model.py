"""What the Lasso estimators share: their settings, and one sweep over a block's patches."""

import math
from abc import abstractmethod
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.dictionaries.base import Dictionary, checked_patch_shape
from sparsenb.dictionaries.dct import overcomplete_dct
from sparsenb.dictionaries.frames import fourier
from sparsenb.errors import InputError
from sparsenb.kernels.devices import Device, choose
from sparsenb.kernels.formulas.shrinkage import Rule, dead_zone
from sparsenb.kernels.operands import SOLVERS, Frame, PatchCoder, Solver, padded
from sparsenb.methods.base import Block, Method, Reach
from sparsenb.methods.lasso.patch_grid import Box, covering_patches, grid_around, mirrored, read_mirrored
from sparsenb.sparse.coding import prepare
from sparsenb.sparse.shrinkage import make_rule
from sparsenb.support.checks import check_choice, check_number

_MOST_PATCH_PIXELS = 4096
_TOLERANCES = {"coordinate": 0.15, "ista": 0.05, "fista": 0.05}  # in sigmas
_LEAST_VARIANCE = 0.01


@dataclass(frozen=True, kw_only=True)
class PatchModel(Method):
    """A sparse prior on overlapping patches. `Ista` describes the settings."""

    name: ClassVar[str]

    dictionary: Any = None
    patch: int | tuple[int, ...] | None = None
    stride: Any = None
    penalty: float | None = None
    shrinkage: str | None = None
    p: float | None = None
    slope: float | None = None
    prior: Any = None
    nonnegative: bool = False
    solver: str = "coordinate"
    steps: int | None = None
    guard: float | None = 4.5

    def __post_init__(self) -> None:
        check_choice("solver", self.solver, SOLVERS)
        if self.steps is not None:
            check_number("steps", self.steps, 1, 2**30, whole=True)
        if self.penalty is not None:
            check_number("penalty", self.penalty, 0, 1e30)
        if self.guard is not None:
            check_number("guard", self.guard, 0, 1e30)
        if self.prior is not None:
            if any(value is not None for value in (self.penalty, self.shrinkage, self.p, self.slope)):
                raise InputError("a prior sets the penalty and the shrinkage: give one or the other")
            for field in ("alpha", "p"):
                check_number(f"the prior's {field}", getattr(self.prior, field, None), 1e-300, 1e300)
        self._rule()
        if self.dictionary is not None:
            vars(self)["dictionary"] = _patch_dictionary(self.dictionary, self.patch)
        if len(self._patch_shape) not in (2, 3) or not 1 < math.prod(self._patch_shape) <= _MOST_PATCH_PIXELS:
            raise InputError(
                f"a patch must be (Y, X) or (planes, Y, X) with 2 to {_MOST_PATCH_PIXELS} pixels, "
                f"not {self._patch_shape}: set patch"
            )
        if np.any(self._strides > self._sides):
            raise InputError(f"a stride of {self.stride} leaves gaps between patches of {self._patch_shape}")

    @property
    def keeps_zero(self) -> bool:
        return bool(self.nonnegative and self.dictionary is not None and self.dictionary.atoms.min() >= 0)

    def reach(self, stacked: bool) -> Reach:
        planes, rows, columns = self._halo.tolist()
        return Reach((planes if stacked else 0, rows, columns))

    def describe(self) -> dict[str, Any]:
        settings = {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)[1:]}
        settings.update(
            patch=list(self._patch_shape), stride=self._strides[-len(self._patch_shape) :].tolist()
        )
        if self.prior is not None:
            settings["prior"] = {"alpha": float(self.prior.alpha), "p": float(self.prior.p)}
        atoms = self.dictionary
        return {"name": self.name, "dictionary": atoms and f"{atoms.name} {atoms.digest}", **settings}

    def noise_in(self, block: Block) -> NDArray[np.float32]:
        start, stop = np.transpose([(part.start, part.stop) for part in block.core])
        origin, shape, device = np.array(block.origin), np.array(block.image_shape), choose(block.device)
        noise = device.arrays.empty((len(block.bands), *Box(start, stop).shape), np.float32)
        apart = self._sides[0] > 1 and not block.stacked  # then each plane is a stack of its own
        if apart:
            origin[0], shape[0], start[0], stop[0] = 0, 1, 0, 1
        core = Box(start + origin, stop + origin)
        for band, planes in enumerate(block.bands):
            images = planes[block.core[0]][:, None] if apart else planes[0 : planes.shape[0]][None]
            results = noise[band, :, None] if apart else noise[band, None]
            sweeper = Sweeper(self._coder(block, band, shape), self._sides, self._strides, shape, device)
            for part in core.parts(self._halo, lambda box: self._bytes(box, sweeper) <= device.working_bytes):  # noqa: B023
                for image, result in zip(images, results, strict=True):
                    result[part.slices(core.start)] = self._noise_in_box(image, origin, part, sweeper)
        if self.guard is not None:
            noise *= (np.float32(self.guard + 1) - abs(noise)).clip(0, 1)
        return noise

    @abstractmethod
    def _noise_in_box(self, image: Any, origin: Any, box: Box, sweeper: "Sweeper") -> Any:
        """The noise in `box`, given the part of the image that starts at `origin`."""

    @abstractmethod
    def _weighting(self) -> tuple[NDArray[np.float64], float]:
        """The window, in the shape of `_sides`, and the `PatchCoder`'s crowding."""

    def _default_threshold(self, slope: float) -> float:
        """The dead zone that denoises photographs best, in sigmas: from 1.6 if soft to 2.85 if hard."""
        return 2.85 - 1.25 / slope

    def _bytes(self, box: Box, sweeper: "Sweeper") -> int:
        around = box.grown(self._halo)
        residuals = sweeper.device.kernels("patches").KEEPS_RESIDUALS * math.prod(
            sweeper.patches(around).shape
        )
        return 16 * math.prod(around.shape) + residuals * sweeper.coder.window.nbytes

    @property
    def _halo(self) -> Any:
        return self._sides - 1

    @property
    def _patch_shape(self) -> tuple[int, ...]:
        if self.dictionary is not None:
            return self.dictionary.patch_shape
        return checked_patch_shape(8 if self.patch is None else self.patch)

    @property
    def _sides(self) -> Any:
        return np.array((1, *self._patch_shape)[-3:])

    @property
    def _strides(self) -> Any:
        if self.stride is None:
            return np.maximum(self._sides // (2, 4, 4), 1)
        if np.ndim(self.stride) == 0:
            check_number("stride", self.stride, 1, self._sides.max(), whole=True)
            return np.minimum(self._sides, self.stride)
        if np.shape(self.stride) != (len(self._patch_shape),):
            raise InputError(f"a stride of {self.stride} does not match a patch of {self._patch_shape}")
        return np.array(
            [1, *(check_number("stride", step, 1, 2**30, whole=True) for step in self.stride)][-3:]
        )

    def _rule(self) -> Rule:
        if self.prior is not None:
            rule = make_rule("lp", min(self.prior.p, 2))
        else:
            rule = make_rule(self.shrinkage or ("firm" if self.p is None else "lp"), self.p, self.slope)
        if self.shrinkage == "nonnegative":
            raise InputError('for non-negative codes, use shrinkage="soft" with nonnegative=True')
        return Rule(*np.array([rule.slope, rule.power, 0 if self.nonnegative else rule.floor], np.float32))

    def _coder(self, block: Block, band: int, image_shape: Any) -> PatchCoder:
        dictionary = self.dictionary or _default_dictionary(self._patch_shape, self.nonnegative)
        atoms = _unit_atoms(dictionary, self.keeps_zero, self.solver)
        sides = tuple(np.minimum(self._sides, image_shape).tolist())
        covariance = np.ascontiguousarray(block.autocovariance[band], np.float64)
        variances = _atom_variances(atoms.unit, sides, covariance.tobytes(), covariance.shape)
        rule = self._rule()
        power = float(rule.power)
        if self.prior is not None:
            weights = (self.prior.alpha * block.sigma[band] / atoms.norms) ** power * variances
        else:
            penalty = self._default_penalty(rule) if self.penalty is None else self.penalty
            weights = penalty * variances ** (1 - power / 2)
        weights = weights.clip(0, 1e30)
        window, crowding = self._weighting()
        steps = self.steps or (50 * len(dictionary) if self.solver == "coordinate" else 2000)
        tolerance = np.float32(_TOLERANCES[self.solver])
        return PatchCoder(
            atoms.frame,
            Solver(SOLVERS[self.solver], atoms.step, tolerance, int(steps)),
            rule,
            padded(weights, len(atoms.frame.atoms)),
            padded(dead_zone.py_func(weights, power), len(atoms.frame.atoms)),
            self.keeps_zero,
            window.astype(np.float32),
            np.float32(crowding),
        )

    def _default_penalty(self, rule: Rule) -> float:
        power = float(rule.power)
        if power >= 1:
            return self._default_threshold(float(rule.slope)) / power
        threshold = power * self._default_threshold(1) + (1 - power) * self._default_threshold(math.inf)
        return (threshold / dead_zone.py_func(1.0, power)) ** (2 - power)


class Sweeper(NamedTuple):
    """Codes every patch that touches a box."""

    coder: PatchCoder
    patch: Any
    stride: Any
    image_shape: Any
    device: Device

    def patches(self, box: Box) -> Box:
        return covering_patches(box, self.patch, self.stride)

    def sum_residuals(self, source: Any, origin: Any, box: Box, codes: Any = None, first: Any = None) -> Any:
        """For each pixel of `box`, the weighted sum of its patches' residuals, and the sum of the weights.

        `codes`, if given, is a warm start that is updated, with the patch numbered `first` at its corner.
        """
        around, kernels = box.grown(self.patch - 1), self.device.kernels("patches")
        image = read_mirrored(source, origin, around, self.image_shape, kernels.MARGIN)
        if codes is None:
            codes, corner = np.empty_like(image, shape=(0, 0, 0, 0)), (0, 0, 0)
        else:
            corner = tuple((self.patches(box).start - first).tolist())
        grid = grid_around(box, self.patch, self.stride)
        return [
            total[box.slices(around.start)]
            for total in kernels.sum_residuals(image, grid, self.coder, codes, corner)
        ]


class _Atoms(NamedTuple):
    unit: Dictionary
    norms: NDArray[np.float64]
    frame: Frame
    step: np.float32


def _patch_dictionary(atoms: Any, patch: Any) -> Dictionary:
    dictionary = atoms if isinstance(atoms, Dictionary) else Dictionary(atoms, patch)
    if patch is not None and checked_patch_shape(patch) != dictionary.patch_shape:
        raise InputError(f"patch={patch} contradicts the dictionary's patch of {dictionary.patch_shape}")
    if not _varying(dictionary.atoms).any():
        raise InputError("every atom of the dictionary is constant")
    return dictionary


def _varying(atoms: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.ptp(atoms, axis=1) > 1e-6 * abs(atoms).max(axis=1)


@lru_cache(4)
def _default_dictionary(patch_shape: tuple[int, ...], nonnegative: bool) -> Dictionary:
    small = math.prod(patch_shape) <= 256
    if small and patch_shape == (patch_shape[0],) * 2:
        atoms = fourier(patch_shape[0]).atoms  # waves of any phase denoise better than cosines alone
    else:
        atoms = overcomplete_dct(patch_shape, redundancy=2 if small else 1).atoms
    return Dictionary(np.concatenate([atoms, -atoms]) if nonnegative else atoms, patch_shape)


@lru_cache(4)
def _unit_atoms(dictionary: Dictionary, with_mean: bool, solver: str) -> _Atoms:
    """Taking the mean from the atoms as from the patches is the same as leaving the mean unpenalised."""
    atoms = dictionary.atoms if with_mean else dictionary.atoms - dictionary.atoms.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(atoms, axis=1)
    useful = norms > 0 if with_mean else _varying(dictionary.atoms)
    unit = atoms[useful] / norms[useful, None]
    return _Atoms(Dictionary(unit, (1, *dictionary.patch_shape)[-3:]), norms[useful], *prepare(unit, solver))


@lru_cache(512)
def _atom_variances(
    unit: Dictionary, sides: tuple[int, ...], covariance: bytes, lags: tuple[int, ...]
) -> Any:
    """The variance of the noise's correlation with each atom. A patch holds `sides` distinct pixels."""
    from scipy import ndimage  # slow to import, and the presets do not need it

    atoms = unit.atoms.reshape(-1, *unit.patch_shape)
    for axis, side in enumerate(sides, 1):
        if side < atoms.shape[axis]:  # mirroring repeats the pixels of so small an image, noise and all
            source = mirrored(np.arange(atoms.shape[axis]), side)
            atoms = np.stack([atoms.compress(source == pixel, axis).sum(axis) for pixel in range(side)], axis)
    spread = ndimage.correlate(atoms, np.frombuffer(covariance).reshape(1, 1, *lags), mode="constant")
    return np.maximum((atoms * spread).sum(axis=(1, 2, 3)), _LEAST_VARIANCE)
