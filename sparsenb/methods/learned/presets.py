"""Learned shrinkage: a few stages of analysis, context-driven shrinkage and synthesis, coarse to fine."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Block, Method, Planes, Reach
from sparsenb.methods.learned import extents, wavefront
from sparsenb.support.array_types import Floats

PRESETS = ("fast", "balanced", "best")
_AROUND_THE_FIRST = (1, 0, 2)
_EXCESS = 5  # standard deviations of a cell's noise energy


@dataclass(frozen=True)
class Learned(Method):
    """One of the trained presets: "fast", "balanced" or "best"."""

    preset: str

    def describe(self) -> dict[str, Any]:
        return {"name": self.preset}

    @property
    def is_general(self) -> bool:
        return True

    def reach(self, stacked: bool) -> Reach:
        return extents.reach(self._weights_name(stacked))

    def working_bytes(self, block: tuple[int, ...], core: tuple[int, ...], stacked: bool, device: str) -> int:
        views = 2 if self.preset == "best" else 1
        rings = wavefront.ring_bytes(self._weights_name(stacked), block, device)
        return (views if stacked else 1) * rings + 4 * views * math.prod(core)

    def noise_in(self, block: Block) -> NDArray[np.float32]:
        noise = self._one_view(block)
        if self.preset == "best":  # the weights are not symmetric, so the transposed image errs differently
            return _mean_of_views(noise, self._one_view(_transposed(block)))
        return noise

    def noise_by_planes(self, block: Block) -> Iterator[NDArray[np.float32]]:
        if not block.stacked:  # the cascade's memory is then free before the next steps
            yield from super().noise_by_planes(block)
        elif self.preset == "best":
            yield from map(_mean_of_views, self._stream(block), self._stream(_transposed(block)))
        else:
            yield from self._stream(block)

    def _stream(self, block: Block) -> Iterator[Floats]:
        (image,), (lags,), ops = block.bands, block.autocovariance, choose(block.device).kernels("ops")
        for noise in wavefront.stream(
            self._weights_name(block.stacked), image, block.core, lags, block.device
        ):
            noise = noise.copy()
            _hold_to_noise_level(noise, lags, ops)
            yield noise

    def _one_view(self, block: Block) -> Floats:
        name, ops = self._weights_name(block.stacked), choose(block.device).kernels("ops")
        is_guided = block.principal and not block.stacked and len(block.bands) > 1
        noises = self._guided_noise(block) if is_guided else []
        for image, lags in zip(block.bands[len(noises) :], block.autocovariance[len(noises) :], strict=True):
            noises.append(wavefront.run(name, image, block.core, lags, block.device))
        for noise, lags in zip(noises, block.autocovariance, strict=True):
            _hold_to_noise_level(noise, lags, ops)
        return noises[0][None] if len(noises) == 1 else ops.xp.stack(noises)

    def _guided_noise(self, block: Block) -> list[Floats]:
        """The leading components pass as a short stack, so that the first one's edges guide the others."""
        count = min(len(block.bands), len(_AROUND_THE_FIRST))
        order, lags = _AROUND_THE_FIRST[:count], block.autocovariance[:count].mean(0)
        core, xp = (slice(0, count), *block.core[1:]), choose(block.device).arrays
        stacks = (
            xp.concatenate([block.bands[band][plane : plane + 1] for band in order])
            for plane in range(block.core[0].start, block.core[0].stop)
        )
        name = f"{self.preset}-bands"
        noise = xp.stack([wavefront.run(name, stack, core, lags, block.device) for stack in stacks], 1)
        return [noise[order.index(band)] for band in range(count)]

    def _weights_name(self, stacked: bool) -> str:
        return f"{self.preset}-{'stack' if stacked else 'plane'}"


class _Transposed:
    def __init__(self, image: Planes) -> None:
        planes, height, width = image.shape
        self._image, self.shape = image, (planes, width, height)

    def __getitem__(self, planes: slice) -> Floats:
        return self._image[planes].swapaxes(1, 2)


def _transposed(block: Block) -> Block:
    origin, image_shape, core = ((z, x, y) for z, y, x in (block.origin, block.image_shape, block.core))
    bands, lags = list(map(_Transposed, block.bands)), block.autocovariance.swapaxes(1, 2)
    places: Any = {"origin": origin, "image_shape": image_shape, "core": core}
    return replace(block, bands=bands, autocovariance=lags, **places)


def _mean_of_views(noise: Floats, transposed: Floats) -> Floats:
    """In place of `noise`."""
    noise += transposed.swapaxes(-2, -1)
    noise *= 0.5
    return noise


def _hold_to_noise_level(noise: Floats, lags: NDArray[np.float64], ops: Kernels) -> None:
    """Where more was removed than noise could explain, some was signal: give back the excess, in place."""
    ops.hold_energy(noise, 1 + _EXCESS * (2 * (lags**2).sum()) ** 0.5 / CELL)
