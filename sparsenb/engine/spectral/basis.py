"""From bands to their leading components, and from an estimate of those back to each band's noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparsenb.engine.spectral.gaps import GapModel
from sparsenb.engine.spectral.residual import Chance, give_back_structure
from sparsenb.kernels import Kernels
from sparsenb.support.array_types import Doubles, Floats, Mask

FEW_BANDS = 8  # so few that every component can be afforded
MAX_COMPONENTS = 32
BANDS_AT_ONCE = 8  # that are held with their halo


def autocovariances_of(mixtures: Floats | Doubles, of_bands: Doubles) -> Doubles:
    """Those of the noise in (mixtures, bands), each with a variance of 1."""
    mixed = np.einsum("kb,byx->kyx", mixtures.astype(float) ** 2, of_bands)
    return mixed / mixed[:, 7:8, 7:8]


@dataclass(frozen=True)
class BandBasis:
    """The mixtures of some bands that hold their scene, most detailed first. All have unit noise."""

    mean: Floats  # (bands,)
    analysis: Floats  # (components, bands)
    synthesis: Floats  # (bands, components)
    gap_model: GapModel
    chance: Chance | None  # None if the components leave nothing out

    def centre(self, band: int, pixels: Floats, gaps: Mask | None, out: Floats, ops: Kernels) -> None:
        """A band's pixels less their mean, and zero in its gaps."""
        ops.xp.subtract(pixels, self.mean[band], out=out)
        if gaps is not None:
            out[gaps] = 0

    def add_components(self, first: int, centred: Floats, components: Floats, ops: Kernels) -> None:
        """Add the share of consecutive bands to the components."""
        ops.add_mixture(self.analysis[:, first : first + len(centred)], centred, components)

    def remove_scene(self, centred: Floats, components: Floats, their_noise: Floats, ops: Kernels) -> None:
        """Leave in the bands only what the estimate of the components lacks. `their_noise` is overwritten."""
        if self.chance is None:  # this way has no rounding error, however strong the scene
            centred.fill(0)
        else:
            their_noise -= components
        ops.add_mixture(self.synthesis, their_noise, centred)

    def leave_noise(self, removed: Floats, holes: Sequence[Mask | None], ops: Kernels) -> None:
        """Take out of the bands' `removed` whatever cannot be noise."""
        if self.chance is None:  # the method has seen all of it
            return
        for band, missing in zip(removed, holes, strict=True):
            if missing is not None:
                band[missing] = 0
        give_back_structure(removed, self.chance, ops)
