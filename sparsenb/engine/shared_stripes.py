"""Stripes reach far, so a tile finds them once for all its pieces."""

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import ClassVar

import numpy as np

from sparsenb.engine.corrections import reach_of
from sparsenb.engine.held import HeldPixels
from sparsenb.engine.missing import FILL_REACH, MissingRule
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.devices import Device
from sparsenb.patterns.correction import Correction, Margin, Slab
from sparsenb.patterns.stripes.removal import Stripes, stripes_reach
from sparsenb.support.array_types import Array

_LONGEST, _WIDEST = 2560, 1280  # of the part of a plane that the network is run for at once
_NETWORK_BYTES = 40  # for each pixel


def stripes_bytes(held: Sequence[int]) -> int:
    """About the memory that finding the stripes takes, in a window of this (..., Y, X) shape."""
    along, across = stripes_reach("Y")
    at_once = min(math.prod(held[-2:]), (_LONGEST + 2 * along) * (_WIDEST + 2 * across))
    return _NETWORK_BYTES * at_once + 4 * math.prod(held) // CELL


class SharedStripes:
    """A `Correction` that looks beyond its slab, at a band of the whole tile. Threads may share it."""

    name: ClassVar[str] = Stripes.name
    reach: ClassVar[Margin] = 0, 0

    def __init__(
        self,
        stripes: Stripes,
        earlier: Sequence[Correction],
        held: HeldPixels,
        rule: MissingRule,
        device: Device,
    ) -> None:
        self._stripes, self._earlier, self._held, self._rule, self._device = (
            stripes,
            earlier,
            held,
            rule,
            device,
        )
        depth, *self._shape = tiling.shape_of(held.window)
        most = (_LONGEST, _WIDEST) if stripes.axis == "Y" else (_WIDEST, _LONGEST)
        counts = [-(-side // limit) for side, limit in zip(self._shape, most, strict=True)]
        sides = [
            tiling.round_up(-(-side // count), CELL) for side, count in zip(self._shape, counts, strict=True)
        ]
        self._parts = list(tiling.tiles(self._shape, sides))
        # For all that is held. Near its edges it is wrong, and no piece asks for it there.
        area = tiling.shape_of(stripes.place_of(tiling.whole(self._shape)))
        self._lacking = device.arrays.empty((depth, *area), np.float32)
        self._claims: dict[tuple[int, int], Future[None]] = {}

    def corrected(self, slab: Slab) -> Array:
        result, (planes, *area) = slab.as_floats(), within(slab.window, self._held.window)
        for plane, pixels in zip(range(planes.start, planes.stop), result, strict=True):
            self._wait_for(plane)
            self._stripes.brighten(pixels, self._lacking[plane, *self._stripes.place_of(area)], slab.ops.xp)
        return result

    def _wait_for(self, plane: int) -> None:
        """While other threads work on this plane's parts, this one starts on those of the next planes."""
        numbers = range(len(self._parts))
        wanted = [(plane, number) for number in numbers]
        for task in itertools.product(range(plane, len(self._lacking)), numbers):
            if task[0] > plane and all(self._claims[each].done() for each in wanted):
                break
            claim: Future[None] = Future()
            if self._claims.setdefault(task, claim) is claim:
                try:
                    self._find(task[0], self._parts[task[1]])
                    claim.set_result(None)
                except BaseException as error:
                    claim.set_exception(error)
                    raise
        for task in wanted:
            self._claims[task].result()

    def _find(self, plane: int, part: Window) -> None:
        stripes = self._stripes
        margin = [FILL_REACH + CELL + side for side in reach_of([*self._earlier, stripes])]
        read = tiling.grow(part, margin, (1, 1), self._shape)
        found = stripes.lacking(self._slab((slice(plane, plane + 1), *read)), 0)
        self._lacking[plane, *stripes.place_of(part)] = found[stripes.place_of(within(part, read))]

    def _slab(self, place: Window) -> Slab:
        """With the earlier corrections made. `place` counts from the corner of what is held."""
        held, device = self._held, self._device
        window = tuple(
            slice(at.start + by.start, at.stop + by.start) for at, by in zip(place, held.window, strict=True)
        )
        pixels, mask = (
            device.put(held.pixels[place]),
            None if held.mask is None else device.put(held.mask[place]),
        )
        slab = Slab(pixels, self._rule.find(pixels, mask, device.arrays), window, device.kernels("ops"))
        for correction in self._earlier:
            if (changed := correction.corrected(slab)) is not None:
                slab = replace(slab, pixels=changed)
        return slab
