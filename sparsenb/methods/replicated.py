"""Runs a method on an image that was enlarged by copying its pixels, at the original size."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Block, Method, Reach, slabs
from sparsenb.support.array_types import Array, ArrayModule, Floats

HALO = 136
_CONTEXT_SHARE = 0.48
_WITHIN_NOISE = 4  # sigmas


class _Squares(NamedTuple):
    """Along one axis."""

    pixels: NDArray[np.intp]  # each square's, in the block
    places: NDArray[np.intp]  # for each pixel of the core, the last pick before it, in the joined squares
    inner: slice  # the part of a square that is not context


@dataclass(frozen=True)
class Replicated(Method):
    """The method's own halo, enlarged, would not fit in a tile's.

    So the original image is cut into fixed squares, each denoised alone with as much context as does fit.
    Copies may be larger than `replication` says, and uneven, as after a nearest-neighbour reprojection.
    """

    method: Method
    replication: tuple[int, ...]

    def describe(self) -> dict[str, Any]:
        return self.method.describe()

    def reach(self, stacked: bool) -> Reach:
        inner = self.method.reach(stacked)
        return Reach((inner.halo[0], HALO, HALO), (inner.alignment[0], 1, 1))

    def noise_in(self, block: Block) -> NDArray[np.float32]:
        singles = (
            replace(block, bands=[image], autocovariance=lags[None], sigma=sigma[None], principal=False)
            for image, lags, sigma in zip(block.bands, block.autocovariance, block.sigma, strict=True)
        )
        return choose(block.device).arrays.stack(list(map(self._noise_in_one, singles)))

    def _noise_in_one(self, block: Block) -> Floats:
        xp = choose(block.device).arrays
        down, across = self._squares(block, 1), self._squares(block, 2)
        rows, columns = down.pixels, across.pixels
        (image,), picks = block.bands, (xp.asarray(rows), xp.asarray(columns))
        core = xp.empty((image.shape[0], len(down.places), len(across.places)), np.float32)
        squares = xp.empty(
            (len(rows), len(columns), image.shape[0], rows.shape[1], columns.shape[1]), np.float32
        )
        for planes in slabs(image.shape, block.device):
            pixels = image[planes]
            core[planes] = pixels[:, *block.core[1:]]
            squares[:, :, planes] = pixels.take(picks[0], 1).take(picks[1], 3).transpose(1, 3, 0, 2, 4)
        squares = squares.reshape(-1, *squares.shape[2:])
        shape = (block.image_shape[0], rows.shape[1], columns.shape[1])
        noise = self.method.noise_in(
            replace(
                block,
                bands=squares,
                origin=(block.origin[0], 0, 0),
                image_shape=shape,
                core=(block.core[0], down.inner, across.inner),
                autocovariance=block.autocovariance.repeat(len(squares), 0),
                sigma=block.sigma.repeat(len(squares)),
            )
        )

        def joined(cores: Floats) -> Floats:
            grid = cores.reshape(len(rows), len(columns), *cores.shape[1:]).transpose(2, 0, 3, 1, 4)
            return grid.reshape(len(grid), len(rows) * cores.shape[2], -1)

        picked = joined(squares[:, block.core[0], down.inner, across.inner])
        places = xp.asarray(down.places), xp.asarray(across.places)
        return _of_own_copy(core[block.core[0]], picked, joined(noise), *places, xp)

    def _squares(self, block: Block, axis: int) -> _Squares:
        factor, origin, side = self.replication[axis - 1], block.origin[axis], block.image_shape[axis]
        lead = -self.replication[axis + 1] % factor  # pixels that the first copy lacks
        context = int(_CONTEXT_SHARE * (HALO // factor - 2))
        step = HALO // factor - 2 - context
        wanted = (origin + np.arange(block.core[axis].start, block.core[axis].stop) + lead) // factor
        first = wanted[0] // step * step
        places = np.arange(first, wanted[-1] + 2, step)[:, None] + np.arange(-context, step + context)
        last = max((side - 1 + lead) // factor, 1)
        places = last - np.abs(np.abs(places) % (2 * last) - last)
        pixels = np.clip(places * factor - lead, 0, side - 1) - origin
        return _Squares(
            pixels.clip(0, block.bands[0].shape[axis] - 1),
            wanted - first,
            slice(context, context + step),
        )


def _of_own_copy(
    pixels: Floats, picked: Floats, noise: Floats, rows: Array, columns: Array, xp: ArrayModule
) -> Floats:
    """Each pixel's noise: that of the pick with its value, among the four around it."""
    found, distance = xp.empty_like(pixels), xp.full_like(pixels, np.inf)
    for down, across in np.ndindex(2, 2):
        value, its_noise = (each.take(rows + down, 1).take(columns + across, 2) for each in (picked, noise))
        apart = abs(pixels - value)
        # Now and then no pick lies in a copy. It would stay as a speck, so it takes the likest pick's result.
        xp.copyto(found, its_noise + (pixels - value) * (apart < _WITHIN_NOISE), where=apart < distance)
        xp.minimum(distance, apart, out=distance)
    return found
