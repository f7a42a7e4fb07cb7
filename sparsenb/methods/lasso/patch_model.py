"""What the Lasso estimators share: their settings, and the way through a block."""

import math
from abc import abstractmethod
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sparsenb.dictionaries.base import AnyAtoms, PatchShape, checked_patch_shape
from sparsenb.errors import InputError
from sparsenb.kernels.devices import choose
from sparsenb.kernels.formulas.shrinkage import Rule, dead_zone
from sparsenb.kernels.operands import SOLVERS, PatchCoder, Solver, padded
from sparsenb.methods.base import Block, Method, Reach
from sparsenb.methods.lasso.atoms import atom_variances, default_dictionary, patch_dictionary, unit_atoms
from sparsenb.methods.lasso.patch_grid import Box
from sparsenb.methods.lasso.sweeper import Sweeper
from sparsenb.sparse.shrinkage import make_rule
from sparsenb.support.array_types import Array, Doubles, Floats, Integers
from sparsenb.support.checks import check_choice, check_number

if TYPE_CHECKING:  # importing it loads Dask and xarray
    from sparsenb.learn.priors import Prior

_MOST_PATCH_PIXELS = 4096
_TOLERANCES = {"coordinate": 0.15, "ista": 0.05, "fista": 0.05}  # in sigmas


@dataclass(frozen=True, kw_only=True)
class PatchModel(Method):
    """A sparse prior on overlapping patches. `Ista` describes the settings."""

    name: ClassVar[str]

    dictionary: AnyAtoms | None = None
    patch: PatchShape | None = None
    stride: int | tuple[int, ...] | None = None
    penalty: float | None = None
    shrinkage: str | None = None
    p: float | None = None
    slope: float | None = None
    prior: "Prior | None" = None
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
            vars(self)["dictionary"] = patch_dictionary(self.dictionary, self.patch)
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

    def noise_in(self, block: Block) -> Floats:
        device = choose(block.device)
        origin, shape = np.array(block.origin), np.array(block.image_shape)
        start, stop = np.transpose([(part.start, part.stop) for part in block.core])
        noise = device.arrays.empty((len(block.bands), *Box(start, stop).shape), np.float32)
        apart = self._sides[0] > 1 and not block.stacked
        if apart:  # each plane is a stack of its own
            origin[0] = start[0] = 0
            shape[0] = stop[0] = 1
        core = Box(start + origin, stop + origin)
        for band, planes in enumerate(block.bands):
            if apart:
                images, results = planes[block.core[0]][:, None], noise[band, :, None]
            else:
                images, results = planes[0 : planes.shape[0]][None], noise[band, None]
            sweeper = Sweeper(self._coder(block, band, shape), self._sides, self._strides, shape, device)
            for part in core.parts(self._halo, partial(self._fits, sweeper)):
                for image, result in zip(images, results, strict=True):
                    result[part.slices(core.start)] = self._noise_in_box(image, origin, part, sweeper)
        if self.guard is not None:
            noise *= (np.float32(self.guard + 1) - abs(noise)).clip(0, 1)
        return noise

    @abstractmethod
    def _noise_in_box(self, image: Array, origin: Integers, box: Box, sweeper: Sweeper) -> Array:
        """The noise in `box`, given the part of the image that starts at `origin`."""

    @abstractmethod
    def _weighting(self) -> tuple[Doubles, float]:
        """The window, in the shape of `_sides`, and the `PatchCoder`'s crowding."""

    def _default_threshold(self, slope: float) -> float:
        """The dead zone that denoises photographs best, in sigmas: from 1.6 if soft to 2.85 if hard."""
        return 2.85 - 1.25 / slope

    def _fits(self, sweeper: Sweeper, box: Box) -> bool:
        return self._bytes(box, sweeper) <= sweeper.device.working_bytes

    def _bytes(self, box: Box, sweeper: Sweeper) -> int:
        around = box.grown(self._halo)
        for_pixels = 16 * math.prod(around.shape)
        if not sweeper.device.kernels("patches").KEEPS_RESIDUALS:
            return for_pixels
        return for_pixels + math.prod(sweeper.patches(around).shape) * sweeper.coder.window.nbytes

    @property
    def _halo(self) -> Integers:
        return self._sides - 1

    @property
    def _patch_shape(self) -> tuple[int, ...]:
        if self.dictionary is not None:
            return self.dictionary.patch_shape
        return checked_patch_shape(8 if self.patch is None else self.patch)

    @property
    def _sides(self) -> Integers:
        return np.array((1, *self._patch_shape)[-3:])

    @property
    def _strides(self) -> Integers:
        if self.stride is None:
            return np.maximum(self._sides // (2, 4, 4), 1)
        if np.ndim(self.stride) == 0:
            step = check_number("stride", self.stride, 1, int(self._sides.max()), whole=True)
            return np.minimum(self._sides, step)
        if np.shape(self.stride) != (len(self._patch_shape),):
            raise InputError(f"a stride of {self.stride} does not match a patch of {self._patch_shape}")
        steps = [
            check_number("stride", step, 1, 2**30, whole=True) for step in np.ravel(self.stride).tolist()
        ]
        return np.array([1, *steps][-3:])

    def _rule(self) -> Rule:
        if self.prior is not None:
            rule = make_rule("lp", min(self.prior.p, 2))
        else:
            default_kind = "firm" if self.p is None else "lp"
            rule = make_rule(self.shrinkage or default_kind, self.p, self.slope)
        if self.shrinkage == "nonnegative":
            raise InputError('for non-negative codes, use shrinkage="soft" with nonnegative=True')
        floor = 0 if self.nonnegative else rule.floor
        return Rule(np.float32(rule.slope), np.float32(rule.power), np.float32(floor))

    def _coder(self, block: Block, band: int, image_shape: Integers) -> PatchCoder:
        dictionary = self.dictionary or default_dictionary(self._patch_shape, self.nonnegative)
        atoms = unit_atoms(dictionary, self.keeps_zero, self.solver)
        sides = tuple(np.minimum(self._sides, image_shape).tolist())
        covariance = np.ascontiguousarray(block.autocovariance[band], np.float64)
        variances = atom_variances(atoms.unit, sides, covariance.tobytes(), covariance.shape)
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
            frame=atoms.frame,
            solver=Solver(SOLVERS[self.solver], atoms.step, tolerance, int(steps)),
            rule=rule,
            weights=padded(weights, len(atoms.frame.atoms)),
            dead_zones=padded(dead_zone.py_func(weights, power), len(atoms.frame.atoms)),
            codes_mean=self.keeps_zero,
            window=window.astype(np.float32),
            crowding=np.float32(crowding),
        )

    def _default_penalty(self, rule: Rule) -> float:
        power = float(rule.power)
        if power >= 1:
            return self._default_threshold(float(rule.slope)) / power
        threshold = power * self._default_threshold(1) + (1 - power) * self._default_threshold(math.inf)
        return (threshold / dead_zone.py_func(1.0, power)) ** (2 - power)
