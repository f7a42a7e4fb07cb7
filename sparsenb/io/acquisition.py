"""Acquisitions that cover several stage positions, or that lack some of the planes which they announce."""

from dataclasses import replace

import numpy as np

from sparsenb.io.model import Image
from sparsenb.io.pixels import in_memory
from sparsenb.support.array_types import Mask


def mark_absent(image: Image, absent: Mask) -> Image:
    """`absent` has the image's axes, with a length of 1 within a plane."""
    return replace(image, mask=in_memory(absent)) if absent.any() else image


def part(image: Image, letter: str, span: slice) -> Image:
    """A span of one axis. The axis goes if that leaves it one plane."""
    axis = image.axes.index(letter)
    cut = replace(
        image,
        pixels=image.pixels.crop(axis, span),
        mask=image.mask and image.mask.crop(axis, span),
        open_levels=list,
    )
    if cut.shape[axis] > 1:
        return cut
    rest = image.axes.replace(letter, "")
    return replace(cut, axes=rest, pixels=cut.arranged(rest), mask=cut.mask and cut.arranged(rest, cut.mask))


def by_position(image: Image, letter: str, prefix: str = "position") -> list[Image]:
    """An image for each position along an axis, without those that were never reached."""
    if letter not in image.axes:
        return [image]
    positions = [
        replace(part(image, letter, slice(at, at + 1)), name=f"{prefix}{at}")
        for at in range(image.size(letter))
    ]
    return [position for position in positions if not (position.mask and position.mask.read_all().all())]


def as_acquired(image: Image) -> Image:
    """The image up to where it was stopped, after `mark_absent`. Planes absent before that stay masked."""
    if image.mask is None:
        return image
    absent = image.mask.read_all()
    saved = np.nonzero(~absent)
    for letter, size, indices in zip(image.axes, absent.shape, saved, strict=True):
        if letter in "TZ" and (end := int(indices.max()) + 1) < size:
            image = part(image, letter, slice(0, end))
    has_holes = image.mask is not None and image.mask.read_all().any()
    note = {f"{absent.sum()} planes that are announced and were never saved": None} if absent.any() else {}
    return replace(image, mask=image.mask if has_holes else None, extras=image.extras | note)
