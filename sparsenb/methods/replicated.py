"""Runs a method on an image that was enlarged by copying its pixels, at the original size."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Block, Method, Reach, slabs

HALO = 136
_CONTEXT_SHARE = 0.48


@dataclass(frozen=True)
class Replicated(Method):
    """The method's own halo, enlarged, would not fit in a tile's.

    So the original image is cut into fixed squares, each denoised alone with as much context as does fit.
    """

    method: Method
    replication: tuple[int, ...]

    def describe(self) -> dict[str, Any]:
        return self.method.describe()

    def reach(self, stacked: bool) -> Reach:
        inner = self.method.reach(stacked)
        return Reach((inner.halo[0], HALO, HALO), (inner.alignment[0], 1, 1))

    def noise_in(self, block: Block) -> NDArray[np.float32]:
        xp = choose(block.device).arrays
        (rows, row_picks, inner_y), (columns, column_picks, inner_x) = (
            self._squares(block, a) for a in (1, 2)
        )
        (image,), picks = block.bands, (xp.asarray(rows), xp.asarray(columns))
        squares = xp.empty(
            (len(rows), len(columns), image.shape[0], rows.shape[1], columns.shape[1]), np.float32
        )
        for planes in slabs(image.shape, block.device):
            squares[:, :, planes] = image[planes].take(picks[0], 1).take(picks[1], 3).transpose(1, 3, 0, 2, 4)
        squares = squares.reshape(-1, *squares.shape[2:])
        shape = (block.image_shape[0], rows.shape[1], columns.shape[1])
        noise = self.method.noise_in(
            replace(
                block,
                bands=squares,
                origin=(block.origin[0], 0, 0),
                image_shape=shape,
                core=(block.core[0], inner_y, inner_x),
                autocovariance=block.autocovariance.repeat(len(squares), 0),
                sigma=block.sigma.repeat(len(squares)),
            )
        )
        grid = noise.reshape(len(rows), len(columns), *noise.shape[1:]).transpose(2, 0, 3, 1, 4)
        original = grid.reshape(len(grid), len(rows) * noise.shape[2], -1)
        return original.take(xp.asarray(row_picks), 1).take(xp.asarray(column_picks), 2)[None]

    def _squares(self, block: Block, axis: int) -> tuple[NDArray[np.intp], NDArray[np.intp], slice]:
        """Along one axis: each square's pixels in the block, each core pixel's place in the joined squares,
        and the part of a square that is not context.
        """
        factor, origin, side = self.replication[axis - 1], block.origin[axis], block.image_shape[axis]
        lead = -self.replication[axis + 1] % factor  # pixels that the first copy lacks
        context = int(_CONTEXT_SHARE * (HALO // factor - 1))
        step = HALO // factor - 1 - context
        wanted = (origin + np.arange(block.core[axis].start, block.core[axis].stop) + lead) // factor
        first = wanted[0] // step * step
        places = np.arange(first, wanted[-1] + 1, step)[:, None] + np.arange(-context, step + context)
        last = max((side - 1 + lead) // factor, 1)
        places = last - np.abs(np.abs(places) % (2 * last) - last)
        pixels = np.clip(places * factor - lead, 0, side - 1) - origin
        return (
            pixels.clip(0, block.bands[0].shape[axis] - 1),
            wanted - first,
            slice(context, context + step),
        )
