"""Many files as one stack, or as one for each well, field or position."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.model import UNNAMED, Image, Source
from sparsenb.io.pixels import stacked
from sparsenb.io.plane_names import Stack, arrange

_TRAITS: dict[str, Callable[[Image], object]] = {
    "size": lambda image: (image.shape, image.axes),
    "type": lambda image: (image.dtype, image.copied),
    "pixel size": lambda image: [
        f"{step.size:.3g}" for a, step in sorted(image.spacing.items()) if a in "YX"
    ],
    "georeferencing": lambda image: image.geo,
    "marking of missing pixels": lambda image: (
        image.nodata is None or str(float(image.nodata)),
        image.alpha,
        image.mask and image.mask.shape,
    ),
    "scale and offset": lambda image: (image.scales, image.offsets),
}


def _stem(file: Location) -> str:
    return re.sub(r"(\.ome)?\.[^.]*$", "", file.name, flags=re.IGNORECASE)


def read(files: Sequence[Location], read_file: Callable[[Location], Source]) -> Source:
    if len(files) == 1:
        return read_file(files[0])
    sources: list[Source] = []
    already_read: set[str] = set()
    for file in files:
        if file.real_path in already_read:  # as part of a set that describes itself
            continue
        sources.append(source := read_file(file))
        if len(source.files) > 1:
            already_read |= {part.real_path for part in source.files}
        elif len(sources) == 1:
            arrange([_stem(file) for file in files])  # to refuse before every file has been opened
    first = sources[0]
    if len(sources) == 1:
        return first
    stacks = arrange([_stem(source.files[0]) for source in sources])
    images = [_joined(stack, [sources[at] for at in stack.members]) for stack in stacks]
    in_order = [sources[at] for stack in stacks for at in stack.members]
    extras = dict.fromkeys(f"each file's {name}" for name in (*first.extras, *first.images[0].extras))
    all_files = [file for source in in_order for file in source.files]
    return Source(f"{first.format} planes", all_files, images, extras, family=first.family)


def _joined(stack: Stack, sources: list[Source]) -> Image:
    members = [_member(source, sources[0]) for source in sources]
    image, masks = members[0], [member.mask for member in members if member.mask]
    taken = stack.letters + image.axes
    letters = "".join(UNNAMED if taken.count(letter) > 1 else letter for letter in stack.letters)
    if set(letters) & set("CS"):  # one file's bands do not describe those that the files make
        names = tuple(_stem(source.files[0]) for source in sources) if len(letters) == 1 else ()
        image = replace(image, names=names, colors=())
    return replace(
        image,
        name=stack.name,
        pixels=stacked(stack.counts, image.pixels, lambda number: members[number].pixels),
        mask=image.mask and stacked(stack.counts, image.mask, masks.__getitem__),
        axes=letters + image.axes,
        extras={},
    )


def _member(source: Source, first: Source) -> Image:
    if len(source.images) > 1:
        raise InputError(f"{source.name} holds several images, so it cannot be a plane of a stack")
    for name, trait in _TRAITS.items():
        if trait(source.images[0]) != trait(first.images[0]):
            raise InputError(f"{source.name} differs in {name} from {first.name}, so they are no stack")
    return source.images[0]
