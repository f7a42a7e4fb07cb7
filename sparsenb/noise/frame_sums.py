"""Each pixel's mean and variance over many frames, of which only one is held at a time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cpu.statistics import add_frame
from sparsenb.support.array_types import Floats


@dataclass(frozen=True)
class FrameSums:
    """Frames are added one by one, so the bits depend only on their order. NaN is left out."""

    count: NDArray[np.float32]
    mean: Floats  # 0 where the count is
    squares: Floats  # of the deviations from the mean

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(*np.zeros((3, *shape), np.float32))

    def copy(self) -> Self:
        return replace(self, count=self.count.copy(), mean=self.mean.copy(), squares=self.squares.copy())

    def add(self, frame: Floats) -> None:
        count, mean, squares = (sums.reshape(-1) for sums in (self.count, self.mean, self.squares))
        add_frame(np.ascontiguousarray(frame, np.float32).reshape(count.shape), count, mean, squares)

    @property
    def variance(self) -> Floats:
        return np.divide(self.squares, np.maximum(self.count - 1, 1))
