"""A sample as the cosine spectra of 8×8 blocks, on which all evidence about noise is weighed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sparsenb.kernels.cpu import ops
from sparsenb.noise.sample import Sample
from sparsenb.support.array_types import Floats

DOWN, ACROSS = np.divmod(np.arange(64), 8)
FREQUENCY = DOWN + ACROSS
COSINES = (
    np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8)
    / np.sqrt([8, 4, 4, 4, 4, 4, 4, 4])[:, None]
)

_BASIS = np.kron(COSINES, COSINES).astype(np.float32)
_FEWEST, _ENOUGH = 12, 12_000
_SMALL_SAMPLE = 1.15  # 64 pixels understate a skewness by about this much
_REGION = 32  # pixels a side
_MOST_HOLES = 16  # of 64, where holes are so scattered that few blocks have none


@dataclass(frozen=True)
class Blocks:
    """Blocks in order of brightness. Values are `(pixel - offset) / unit`, so that any data fits float32."""

    deviations: Floats  # (64, blocks): the pixels less their mean
    mean: Floats
    energy: Floats  # (64, blocks): each frequency's squared coefficient
    spike: Floats  # the share of each block's variance that its oddest pixel holds
    region: NDArray[np.intp]  # the same for blocks that lie near one another
    overlap: float  # how many blocks hold each pixel
    darkest: float
    offset: float
    unit: float

    def __len__(self) -> int:
        return len(self.mean)

    def skewness(self) -> float:
        """Of the pixels within a block. The median over blocks ignores edges and bright targets."""
        every = len(self) // 2000 + 1
        deviations = self.deviations[:, ::every].astype(float)
        squares = deviations * deviations
        return _SMALL_SAMPLE * float(np.median((squares * deviations).mean(0) / squares.mean(0) ** 1.5))


def mixed(weights: Any, rows: Floats) -> Floats:
    """`weights @ rows`, with bits that do not follow the thread count as a BLAS product's may."""
    result = np.zeros((len(weights), rows.shape[1]), np.float32)
    ops.add_mixture(np.asarray(weights, np.float32), np.ascontiguousarray(rows), result)
    return result


def blocks_of(sample: Sample) -> Blocks | None:
    """The blocks that can show noise: not constant, saturated or missing. None if there are too few."""
    count, height, width = sample.pixels.shape
    if min(height, width) < 8 or not len(sample.values):
        return None
    offset, lowest, highest = sample.quantile(0.5), float(sample.values.min()), float(sample.values.max())
    spread = sample.quantile(0.9) - sample.quantile(0.1) or highest - lowest
    if not 1e-150 < spread < 1e150:
        return None
    unit = 2.0 ** np.frexp(spread)[1]
    stride = int(
        np.clip(np.ceil((len(sample.values) / _ENOUGH) ** 0.5), 2 + 2 * (len(sample.values) > 4096), 8)
    )

    def scaled(planes: Any) -> Floats:
        values = (planes / unit).clip(-1e12, 1e12).astype(np.float32)
        if sample.missing is not None:
            ops.fill_holes(values, sample.valid, 0)
        return values

    def cut(planes: Any) -> Any:
        windows = sliding_window_view(planes, (8, 8), (1, 2))[:, ::stride, ::stride]
        return windows.transpose(3, 4, 0, 1, 2).reshape(64, -1)

    holes = np.zeros(1, int) if sample.missing is None else cut(sample.missing).sum(0)
    pixels = cut(scaled(sample.pixels.astype(float) - offset))
    brightest = pixels.max(0)
    usable = (brightest > pixels.min(0)) & (holes <= _MOST_HOLES)
    for better in (holes == 0, brightest < np.float32((highest - offset) / unit)):
        if np.count_nonzero(usable & better) > 0.4 * np.count_nonzero(usable):
            usable &= better
    mean = pixels.mean(0)
    order = np.flatnonzero(usable)[np.argsort(mean[usable], kind="stable")]
    if len(order) < _FEWEST:
        return None
    if sample.residue is not None:
        pixels = cut(scaled(sample.residue))
    deviations = pixels.take(order, 1)
    deviations -= deviations.mean(0)
    energy = np.square(mixed(_BASIS, deviations))
    spike = np.square(deviations).max(0) / (energy.sum(0) + np.float32(1e-30))
    if sample.missing is not None:  # a filled hole is smoother than noise
        energy /= np.float32(1 - holes[order] / 64)
    window, row, column = np.unravel_index(
        order, (count, (height - 8) // stride + 1, (width - 8) // stride + 1)
    )
    region = (window * height + row * stride // _REGION) * width + column * stride // _REGION
    return Blocks(
        deviations,
        mean[order],
        energy,
        spike,
        region,
        (8 / stride) ** 2,
        (lowest - offset) / unit,
        offset,
        unit,
    )
