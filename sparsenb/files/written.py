"""An output as it is read back, lined up with its input."""

import itertools
import re
from collections.abc import Sequence

from sparsenb.errors import InputError
from sparsenb.files.conversion import Conversion
from sparsenb.io.model import Image
from sparsenb.io.pixels import Pixels
from sparsenb.io.reading import read_source


def written_pixels(conversion: Conversion) -> dict[int, Pixels]:
    """The output's pixels of each image that was to be denoised, by its index in the input, with its axes."""
    images = [part.image for part in conversion.parts]
    stored = _in_order_of(images, read_source(conversion.output.url).images)
    pairs = zip(conversion.parts, stored, strict=False)
    return {part.input.index: _with_axes_of(part.image, own) for part, own in pairs if part.job}


def _in_order_of(images: Sequence[Image], stored: Sequence[Image]) -> list[Image]:
    """A format keeps the images' names, or numbers them, or keeps their order."""
    by_name, names = {image.name: image for image in stored}, [image.name for image in images]
    if len(set(names)) == len(names) and by_name.keys() >= set(names):
        return [by_name[name] for name in names]
    numbers = [re.match(r"/?series(\d+)", image.name) for image in stored]
    places = [int(number[1]) if number else at for at, number in enumerate(numbers)]
    return [image for _, image in sorted(zip(places, stored, strict=True), key=lambda pair: pair[0])]


def _with_axes_of(image: Image, stored: Image) -> Pixels:
    """A format may reorder axes, drop or add those of length 1, and rename those that it has no word for."""
    wanted, found = ([axis for axis, size in enumerate(one.shape) if size > 1] for one in (image, stored))
    sizes = [image.shape[axis] for axis in wanted]
    orders = [order for order in itertools.permutations(found) if [stored.shape[at] for at in order] == sizes]
    if not orders:
        raise InputError(f"{image.name} has shape {image.shape}, but reads back as {stored.shape}")

    def likeness(order: Sequence[int]) -> int:
        letters = [{image.axes[own], stored.axes[at]} for own, at in zip(wanted, order, strict=True)]
        return sum(2 * (len(pair) == 1) + (pair == {"C", "S"}) for pair in letters)

    place = dict(zip(wanted, max(orders, key=likeness), strict=True))
    return stored.pixels.select([place.get(axis) for axis in range(len(image.shape))])
