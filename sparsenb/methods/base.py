"""The contract between the pipeline and a denoising method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Triple = tuple[int, int, int]


class Reach(NamedTuple):
    """What a method needs around its core, along (planes, Y, X).

    The pipeline grows every core outwards to multiples of `alignment`, in global coordinates, and adds `halo`
    on both sides. It then cuts both at the image's edges.
    """

    halo: Triple
    alignment: Triple = (1, 1, 1)


@dataclass(frozen=True)
class Block:
    """Part of an image, scaled so that its noise has unit variance, with its holes filled.

    Attributes
    ----------
    pixels
        Finite, C-contiguous float32 of shape (bands, planes, Y, X). Any side may be 1.
        The offset is arbitrary, except for methods that set `keeps_zero`.
    origin
        Global (plane, y, x) of the first pixel.
    image_shape
        Global (planes, Y, X). A method pads only where the block touches an edge of the image.
    core
        The part to return, as slices of the block's last three axes.
    autocovariance
        The noise's, as (bands, 15, 15), with lag 0 at [7, 7] equal to 1.
    sigma
        For each band, about how many of the data's units make one unit of `pixels`.
    stacked
        Whether the planes are neighbours in a stack. Otherwise they are independent images.
    device
        "cpu" or "cuda": where `pixels` lives, and where the work is done.
    principal
        Whether the bands are principal components, strongest first, which tend to share their edges.
    """

    pixels: NDArray[np.float32]
    origin: Triple
    image_shape: Triple
    core: tuple[slice, slice, slice]
    autocovariance: NDArray[np.float64]
    sigma: NDArray[np.float64]
    stacked: bool
    device: str = "cpu"
    principal: bool = False


class Method(ABC):
    """An estimator. Instances are frozen and picklable."""

    @property
    def keeps_zero(self) -> bool:
        """Whether the model gives zero a meaning, so that no offset may be taken from the pixels."""
        return False

    @abstractmethod
    def reach(self, stacked: bool) -> Reach:
        """The halo and alignment. Along the planes they are 0 and 1 unless `stacked`."""

    @abstractmethod
    def noise_in(self, block: Block) -> NDArray[np.float32]:
        """The core's pixels minus their estimate, as a new C-contiguous (bands, planes, Y, X) array.

        Runs on the calling thread without the GIL. Each pixel's bits depend on its global position and on
        the pixels within reach, never on the block's extent. A constant block gives exact zeros.
        """

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The "name" and every setting that changes the result, as JSON values."""
