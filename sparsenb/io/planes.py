"""Many files as one stack, in the order of the numbers in their names."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.model import UNNAMED, Image, Source
from sparsenb.io.pixels import stacked

_AXIS_WORDS = {
    "Z": ("z", "slice", "plane"),
    "T": ("t", "tp", "tm", "time", "frame"),
    "C": ("c", "ch", "chn", "channel", "w"),
    "S": ("b", "band"),
    "P": ("p", "pos", "position", "s", "site", "tile", "xy", "m"),
}


def _split(location: Location) -> tuple[list[str], list[int]]:
    parts = re.split(r"(\d+)", location.name.lower().removesuffix(location.suffix))
    return parts[::2], [int(digits) for digits in parts[1::2]]


def _grid(files: list[Location]) -> tuple[tuple[int, ...], str]:
    """The sizes and letters of the axes that the files' numbers span."""
    words = _split(files[0])[0]
    if odd := next((file for file in files if _split(file)[0] != words), None):
        raise InputError(
            f"{files[0].name} and {odd.name} differ in more than a number, so they are no stack: "
            "select its planes with a pattern, or give an output folder to denoise each file alone"
        )
    rows = [tuple(_split(file)[1]) for file in files]
    if len(set(rows)) < len(rows):
        raise InputError(f"two of the files named like {files[0].name} have the same numbers")
    varying = [
        (word, count) for word, *values in zip(words, *rows, strict=False) if (count := len(set(values))) > 1
    ]
    letters = "".join(
        next(
            (
                a
                for a, names in _AXIS_WORDS.items()
                if re.search(f"(^|[^a-z])({'|'.join(names)})[ _=-]?$", word)
            ),
            UNNAMED,
        )
        for word, _ in varying
    )
    counts = tuple(count for _, count in varying)
    if math.prod(counts) == len(files):
        return counts, letters
    if len(letters.replace(UNNAMED, "")) > 1 or set(letters) & set("CSP"):
        raise InputError(
            f"the {len(files)} files named like {files[0].name} leave gaps in {counts}: is one missing?"
        )
    return (len(files),), UNNAMED  # dates, or a counter beside a time stamp


def read(files: list[Location], read_file: Callable[[Location], Source]) -> Source:
    files = sorted(files, key=lambda file: _split(file)[1])
    first = read_file(files[0])
    if len(files) == 1 or {file.real_path for file in files} <= {file.real_path for file in first.files}:
        return first  # an OME-TIFF in many files describes itself
    counts, letters = _grid(files)
    sources = [first, *map(read_file, files[1:])]
    members = [_member(source, first.images[0]) for source in sources]
    image = members[0]
    letters = "".join(UNNAMED if a in image.axes or letters.count(a) > 1 else a for a in letters)
    # What the files are stacked along cannot have the metadata of one file's bands.
    bands = (
        {"names": tuple(file.name.removesuffix(file.suffix) for file in files)}
        if letters in ("C", "S")
        else {}
    )
    extras = dict.fromkeys(f"each file's {name}" for name in (*first.extras, *image.extras))
    stack = replace(
        image,
        name="stack",
        pixels=stacked(counts, image.pixels, lambda number: members[number].pixels),
        mask=image.mask and stacked(counts, image.mask, lambda number: members[number].mask),  # type: ignore[arg-type,return-value]
        axes=letters + image.axes,
        extras={},
        **({"names": (), "colors": ()} | bands if set(letters) & set("CS") else {}),  # type: ignore[arg-type]
    )
    return Source(
        f"{first.format} planes",
        [file for source in sources for file in source.files],
        [stack],
        extras,
        family=first.family,
    )


def _member(source: Source, first: Image) -> Image:
    if len(source.images) > 1:
        raise InputError(f"{source.name} holds several images, so it cannot be a plane of a stack")
    image = source.images[0]
    traits = {
        "size": lambda image: (image.shape, image.axes),
        "type": lambda image: (image.dtype, image.copied),
        "georeferencing": lambda image: image.geo,
        "marking of missing pixels": lambda image: (
            image.nodata is None or str(float(image.nodata)),
            image.alpha,
            image.mask is None,
        ),
        "scale and offset": lambda image: (image.scales, image.offsets),
    }
    for name, trait in traits.items():
        if trait(image) != trait(first):
            raise InputError(f"{source.name} differs in {name} from the first file of the stack")
    return image
