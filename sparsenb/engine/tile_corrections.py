"""The corrections of one tile's bands. What its pieces would each work out again is found once."""

from dataclasses import dataclass
from typing import ClassVar

from sparsenb.engine.corrections import corrections_of
from sparsenb.engine.held import HeldPixels
from sparsenb.engine.missing import FILL_REACH
from sparsenb.engine.plan import Plan
from sparsenb.engine.shared_stripes import SharedStripes
from sparsenb.engine.spectral.faults.model import BandFaults, squares_of
from sparsenb.engine.spectral.faults.repairs import Repair, repairs_in
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.devices import choose
from sparsenb.patterns.correction import Correction, Margin, Slab
from sparsenb.patterns.stripes.removal import Stripes
from sparsenb.support.array_types import Array, ArrayModule

BAND_FAULTS = "faults of single bands"
Index = tuple[int, ...]  # on the axes before the bands. The last is the channel


class TileCorrections:
    """`held` has every band, and the whole of each square that is asked about. Threads may share it."""

    def __init__(self, plan: Plan, held: HeldPixels) -> None:
        self._plan, self._held = plan, held
        self._found: dict[tuple[int, ...], dict[int, Repair]] = {}
        self._stripes: dict[tuple[int, ...], SharedStripes] = {}

    def of(self, index: Index, band: int) -> list[Correction]:
        """All that an `S` index gets, in their order."""
        plan, key = self._plan, (*index, band)
        own = plan.bands[index[-1] * plan.job.layout.size_of("S") + band]
        corrections = corrections_of(plan.job, own)
        if (faults := plan.faults.get(index[-1])) and faults.may_change(band):
            corrections.insert(0, _Repairing(self, faults, index, band))
        for at, stripes in enumerate(corrections):
            if isinstance(stripes, Stripes):
                if key not in self._stripes:
                    shared = SharedStripes(
                        stripes, corrections[:at], self._held.at(key), own.missing, choose(plan.job.device)
                    )
                    self._stripes.setdefault(key, shared)
                corrections[at] = self._stripes[key]
        return corrections

    def squares_in(self, window: Window) -> list[Window]:
        return squares_of(self._plan.job.layout.canonical_shape[-2:], window)

    def in_square(self, faults: BandFaults, index: Index, plane: int, square: Window) -> dict[int, Repair]:
        key = (*index, plane, square[0].start, square[1].start)
        if key not in self._found:
            self._found[key] = self._examined(faults, index, (slice(plane, plane + 1), *square))
        return self._found[key]

    def _examined(self, faults: BandFaults, index: Index, place: Window) -> dict[int, Repair]:
        job, held = self._plan.job, self._held.at(index)
        device = choose(job.device)
        around = tiling.grow(place, (0, FILL_REACH, FILL_REACH), (1, 1, 1), job.layout.canonical_shape[-3:])
        inner, bands = within(place, around), []
        missing = device.arrays.zeros((len(faults.bands), *tiling.shape_of(place[1:])), bool)
        for band, holes in zip(faults.bands, missing, strict=True):
            pixels, mask = held.cut(band, around)
            pixels, mask = device.put(pixels), None if mask is None else device.put(mask)
            rule = self._plan.bands[index[-1] * len(held.pixels) + band].missing
            if (found := rule.find(pixels, mask, device.arrays)) is not None:
                holes[...] = found[inner][0]
            bands.append(pixels[inner][0])
        return repairs_in(faults, bands, missing, device.kernels("ops"))


@dataclass(frozen=True)
class _Repairing:
    """A `Correction` that looks beyond its slab, at the tile's other bands."""

    name: ClassVar[str] = BAND_FAULTS
    reach: ClassVar[Margin] = 0, 0
    tile: TileCorrections
    faults: BandFaults
    index: Index
    band: int

    def corrected(self, slab: Slab) -> Array | None:
        planes, area = slab.window[0], slab.window[1:]
        result, squares = None, self.tile.squares_in(area)
        for number, plane in enumerate(range(planes.start, planes.stop)):
            for square in squares:
                if repair := self.tile.in_square(self.faults, self.index, plane, square).get(self.band):
                    result = slab.as_floats() if result is None else result
                    _apply(repair, square, result[number], area, slab.ops.xp)
        return result


def _apply(repair: Repair, square: Window, pixels: Array, window: Window, xp: ArrayModule) -> None:
    """To the part of its square that lies in the pixels' window."""
    shared = tiling.shared(square, window)
    whole = xp.zeros(tiling.shape_of(square), pixels.dtype)
    whole[within(shared, square)] = pixels[within(shared, window)]
    repair.apply(whole)
    pixels[within(shared, window)] = whole[within(shared, square)]
