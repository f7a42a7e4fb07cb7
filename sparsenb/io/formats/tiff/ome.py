"""OME-TIFF, in one file or many.

tifffile lays out the planes. It trusts names and fills what it cannot find with zeros, so the files of a set
are identified here first.
"""

import copy
import math
import posixpath
import re
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tifffile import TiffFile

from sparsenb.errors import InputError
from sparsenb.io import ome_xml
from sparsenb.io.acquisition import as_acquired
from sparsenb.io.formats.tiff.pixels import MOST_PLANES, check_directories, opened
from sparsenb.io.formats.tiff.series import image_of
from sparsenb.io.location import Location
from sparsenb.io.model import Family, Source

COMPANION_SUFFIX = ".ome"


class _Link(NamedTuple):
    """How a description refers to a file."""

    uuid: str | None
    name: str


def first_file(companion: Location) -> Location:
    """A file of the set that a companion file describes."""
    root = ome_xml.parse(companion.read_bytes(), companion.name)
    names = [link.get("FileName") for link in root.iterfind(".//{*}TiffData/{*}UUID[@FileName]")]
    if not names or not (file := _beside(companion, names[0] or "")).exists():
        raise InputError(f"{companion.name} describes a set whose first file is missing")
    return file


def read(location: Location, file: TiffFile, stack: ExitStack) -> Source | None:
    """None if the description is not of these pixels, as when a program copied it into a cropped file."""
    try:
        root, holder = _description(location, file.ome_metadata or "")
    except InputError:
        if file.is_mmstack:  # Micro-Manager's own index says as much
            return None
        raise
    _check_counts(root, holder.name)
    homes = _homes(root, holder, location)
    elements = [element for element in root.findall("{*}Image") if _is_at_hand(element, homes, holder)]
    layout = _layout(root, elements, homes, holder, location)
    tiff = opened(location, stack, omexml=layout, is_mmstack=False, is_lsm=False)
    if not tiff.series or tiff.series[0].kind != "ome":
        return None
    used = {page.index for series in tiff.series for page in series.pages if page and page.parent is tiff}
    spare = [at for at in range(len(tiff.pages)) if at not in used]
    if spare and tiff.pages[spare[0]].aspage().shape == tiff.pages.first.shape:
        raise InputError(
            f"{location.name} holds {len(tiff.pages)} planes, and its description has {len(used)}"
        )

    found = [elements[int(series.name)] for series in tiff.series]
    images = []
    for number, (series, element) in enumerate(zip(tiff.series, found, strict=True)):
        series.name = element.get("Name", "")
        announced = ome_xml.described(image_of(series, location, number), element)
        images.append(as_acquired(announced))
        ome_xml.shorten(element, announced, images[-1])
    extras: dict[str, str | None] = {}
    if absent := ome_xml.keep_only(root, found):
        extras[f"{absent} series that are described and whose pixels are not there"] = None
    has_bands = any(
        image.size("S") > 1 and not image.rgb for image in images
    )  # a new one makes them channels
    if has_bands or ome_xml.says_more(root):
        extras[ome_xml.DOCUMENT] = ome_xml.as_text(root)
    # Whichever file was named, a set has the same first one.
    files = list(dict.fromkeys([*filter(None, homes.values()), holder]))
    return Source("OME-TIFF", files, images, extras, ome_xml.record_in(root), "ome-tiff", Family.MICROSCOPY)


def _beside(file: Location, name: str) -> Location:
    """Names should be relative, and some programs write the whole path that a file once had."""
    path = name.replace("\\", "/")
    is_absolute = re.match("/|[A-Za-z]:", path)
    path = posixpath.basename(path) if is_absolute else posixpath.normpath(path)
    # The file may be a link, without the rest of its set.
    return file.beside(path) if file.beside(path).exists() else file.at(file.real_path).beside(path)


def _description(location: Location, xml: str) -> tuple[Element, Location]:
    """That of the whole set, and the file that holds it."""
    root = ome_xml.parse(xml, location.name)
    pointer = root.find("{*}BinaryOnly")
    if pointer is None:
        return root, location
    holder = _beside(location, pointer.get("MetadataFile", ""))
    if not holder.is_file():
        raise InputError(f"{location.name} is one file of a set, whose description {holder.name} is missing")
    if holder.suffix in (COMPANION_SUFFIX, ".xml"):
        return ome_xml.parse(holder.read_bytes(), holder.name), holder
    with ExitStack() as stack:
        return ome_xml.parse(opened(holder, stack).ome_metadata or "", holder.name), holder


def _check_counts(root: Element, name: str) -> None:
    """tifffile makes a list of all that is announced."""
    sizes = [[pixels.get(f"Size{a}", "") for a in "ZCT"] for pixels in root.iterfind("{*}Image/{*}Pixels")]
    runs = [
        data.get("PlaneCount") or data.get("NumPlanes") or "1" for data in root.iterfind(".//{*}TiffData")
    ]
    starts = [data.get("IFD", "0") for data in root.iterfind(".//{*}TiffData")]
    for count in (*(size for row in sizes for size in row), *runs, *starts):
        if not re.fullmatch(r"\s*[0-9]{1,18}\s*", count):
            raise InputError(f"{name} has a damaged OME description: {count[:20]!r} is no size or count")
    planes = max(sum(math.prod(map(int, row)) for row in sizes), sum(map(int, runs)))
    for folded in root.iterfind(".//{*}Modulo/*[@Start][@End]"):
        span = float(folded.attrib["End"]) - float(folded.attrib["Start"])
        planes = max(planes, round(span / float(folded.get("Step", 1))))
    if planes > MOST_PLANES:
        raise InputError(f"{name} claims a size of {planes:,} planes, and the most is {MOST_PLANES:,}")


def _link(data: Element, holder: Location) -> _Link:
    uuid = data.find("{*}UUID")
    if uuid is None:
        return _Link(None, holder.name)
    text = (uuid.text or "").strip()
    return _Link(text or None, uuid.get("FileName") or text or holder.name)


def _uuid_of(file: Location) -> str | None:
    with ExitStack() as stack:
        tiff = opened(file, stack)
        check_directories(tiff, file)
        found = re.search(r"""<(?:\w+:)?OME\b[^>]*\sUUID=["']([^"']+)""", tiff.pages.first.description)
    return found[1] if found else None


def _homes(root: Element, holder: Location, opened_file: Location) -> dict[_Link, Location | None]:
    """The file that each link means, if it is there. A UUID outlasts renaming, so it counts before a name."""
    links = list(dict.fromkeys(_link(data, holder) for data in root.iterfind(".//{*}TiffData")))
    if len({link.name for link in links}) <= 1:
        return dict.fromkeys(links, opened_file)
    if not opened_file.is_local:
        raise InputError(f"{opened_file.name} is one file of a set, which cannot be read from a URL")
    named = {link: _beside(holder, link.name) for link in links}
    named |= {link: opened_file for link, file in named.items() if file.real_path == opened_file.real_path}
    uuids = {file: _uuid_of(file) for file in {opened_file, *named.values()} if file.is_file()}
    claims = Counter(uuids.values())
    # Some programs give all files of a set one UUID, or ones that the description does not use.
    is_trusted = uuids[opened_file] in {link.uuid for link in links}
    identified = {uuid: file for file, uuid in uuids.items() if is_trusted and uuid and claims[uuid] == 1}
    homes: dict[_Link, Location | None] = {}
    for link, file in named.items():
        is_another = link.uuid is not None and uuids.get(file) in identified
        by_name = file if file in uuids and not is_another else None
        homes[link] = identified.get(link.uuid or "", by_name)
    if opened_file not in homes.values():
        raise InputError(
            f"{opened_file.name} is none of the files of the set that it describes: was it renamed?"
        )
    return homes


def _is_at_hand(image: Element, homes: dict[_Link, Location | None], holder: Location) -> bool:
    """A series may be absent, as when one stage position was copied. Half of one may not."""
    links = [_link(data, holder) for data in image.iterfind("{*}Pixels/{*}TiffData")]
    lost = [link.name for link in links if homes[link] is None]
    if 0 < len(lost) < len(links):
        raise InputError(f"{lost[0]} is missing from the set of {holder.name}, or is now another image")
    return len(lost) < len(links)


def _layout(
    root: Element, images: list[Element], homes: dict[_Link, Location | None], holder: Location, own: Location
) -> str:
    """A description for tifffile alone, whose images are named by number and whose links are paths."""
    layout = Element(root.tag)
    layout.extend(copy.deepcopy([*images, *root.findall("{*}StructuredAnnotations")]))
    for number, image in enumerate(layout.findall("{*}Image")):
        image.set("Name", str(number))
        for data in image.iterfind("{*}Pixels/{*}TiffData"):
            home = homes[_link(data, holder)]
            data[:] = []
            if home and home != own:
                data.append(link := Element("UUID", FileName=home.path))
                link.text = home.path
    layout.append(Element("Rights"))  # tifffile looks for an end tag
    return ome_xml.as_text(layout)
