"""One pass of a device's kernel over the patches of a box."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.devices import Device
from sparsenb.kernels.operands import PatchCoder
from sparsenb.methods.lasso.patch_grid import Box, covering_patches, grid_around, read_mirrored
from sparsenb.support.array_types import Array, Integers


class Sweeper(NamedTuple):
    """Codes every patch that touches a box."""

    coder: PatchCoder
    patch: Integers
    stride: Integers
    image_shape: Integers
    device: Device

    def patches(self, box: Box) -> Box:
        return covering_patches(box, self.patch, self.stride)

    def sum_residuals(
        self, source: Array, origin: Integers, box: Box, codes: Array | None = None, first: Integers | int = 0
    ) -> list[Array]:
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
