"""The contract between the pipeline and a denoising method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.devices import choose

Triple = tuple[int, int, int]


class Reach(NamedTuple):
    """What a method needs around its core, along (planes, Y, X).

    The pipeline grows every core outwards to multiples of `alignment`, in global coordinates, and adds `halo`
    on both sides. It then cuts both at the image's edges.
    """

    halo: Triple
    alignment: Triple = (1, 1, 1)


class Planes(Protocol):
    """Finite float32 pixels of shape (planes, Y, X), which may be computed only as they are asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, planes: slice, /) -> NDArray[np.float32]: ...


def slab_depth(shape: Sequence[int], device: str) -> int:
    """How many planes of (planes, Y, X) to work on at once."""
    return max(choose(device).kernels("ops").SLAB_PIXELS // (shape[1] * shape[2]), 1)


def slabs(shape: Sequence[int], device: str) -> list[slice]:
    step = slab_depth(shape, device)
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]


@dataclass(frozen=True)
class Block:
    """Part of an image, scaled so that its noise has unit variance, with its holes filled.

    Attributes
    ----------
    bands
        The pixels of each band, all of one shape. Any side may be 1.
        The offset is arbitrary, except for methods that set `keeps_zero`.
    origin
        Global (plane, y, x) of the first pixel.
    image_shape
        Global (planes, Y, X). A method pads only where the block touches an edge of the image.
    core
        The part to return, as slices of a band.
    autocovariance
        The noise's, as (bands, 15, 15), with lag 0 at [7, 7] equal to 1.
    sigma
        For each band, about how many of the data's units make one unit of its pixels.
    stacked
        Whether the planes are neighbours in a stack. Otherwise they are independent images.
    device
        "cpu" or "cuda": where the pixels live, and where the work is done.
    principal
        Whether the bands are components of one scene, most detailed first, with noise of one colour.
    """

    bands: Sequence[Planes]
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

    @property
    def is_general(self) -> bool:
        """Whether it suits any image, and is not one exact estimator with a model of the user's own.

        It may then be given a movie's frames less their still part, and a wide stack one field at a time.
        """
        return False

    @abstractmethod
    def reach(self, stacked: bool) -> Reach:
        """The halo and alignment. Along the planes they are 0 and 1 unless `stacked`."""

    def working_bytes(self, block: tuple[int, ...], core: tuple[int, ...], stacked: bool, device: str) -> int:
        """About the peak memory of `noise_in` for one band, given the shapes of a block and of its core."""
        return 16 * math.prod(block) + 12 * math.prod(core) + choose(device).working_bytes

    @abstractmethod
    def noise_in(self, block: Block) -> NDArray[np.float32]:
        """The core's pixels minus their estimate, as a new C-contiguous (bands, planes, Y, X) array.

        Runs on the calling thread without the GIL. Each pixel's bits depend on its global position and on
        the pixels within reach, never on the block's extent. A constant block gives exact zeros.
        """

    def noise_by_planes(self, block: Block) -> Iterator[NDArray[np.float32]]:
        """`noise_in` for a block of one band, as consecutive (planes, Y, X) parts.

        A method that `is_general` gives each part of a stack as soon as it can, so that few planes are held.
        """
        yield self.noise_in(block)[0]

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The "name" and every setting that changes the result, as JSON values."""
