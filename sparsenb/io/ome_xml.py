"""OME-XML: reading calibration from it, and writing it for an output."""

import copy
import math
import re
import uuid
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import tifffile

from sparsenb.errors import InputError
from sparsenb.io.model import Image, Source
from sparsenb.io.units import calibration, symbol
from sparsenb.io.writer import RECORD_KEY

DOCUMENT = "other OME metadata"
_SIZES = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
# Elements, each with a pattern of attributes.
_UNDERSTOOD = {
    **dict.fromkeys(("OME", "TiffData", "UUID", "LightPath"), ".*"),
    "Image": "ID|Name",
    "Pixels": r"ID|DimensionOrder|Type|BigEndian|Interleaved|Size.|(PhysicalSize.|TimeIncrement)(Unit)?",
    "Channel": "ID|Name|Color|SamplesPerPixel",
}
_TYPES = {"float32": "float", "float64": "double", "bool": "bit"}
_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BARE_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?]]>)|&(?!#?\w+;)", re.DOTALL)  # CDATA needs no escapes


def parse(xml: str | bytes, name: str) -> Element:
    """Bytes may be in any encoding that they declare."""
    if isinstance(xml, str):  # some programs do not escape the names that users type
        xml = _BARE_AMPERSAND.sub(lambda found: found[1] or "&amp;", _ILLEGAL_IN_XML.sub(" ", xml))
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise InputError(f"{name} has a damaged OME description: {error}") from None
    if root.tag.rpartition("}")[2] != "OME":
        raise InputError(f"{name} has a damaged OME description: it is another kind of XML")
    return root


def as_text(root: Element) -> str:
    return _serialized(copy.deepcopy(root)).decode()


def record_in(root: Element) -> str | None:
    records = root.findall(f".//{{*}}CommentAnnotation[@Namespace='{RECORD_KEY}']/{{*}}Value")
    return records[-1].text if records else None


def described(image: Image, element: Element) -> Image:
    """The image with the names and calibration that its Image element gives."""
    pixels = element.findall("{*}Pixels")[0]
    steps = {
        a: (pixels.get(key), pixels.get(f"{key}Unit", "s" if a == "T" else "µm")) for a, key in _SIZES.items()
    }
    channels = pixels.findall("{*}Channel")
    if len(channels) != (1 if image.band_axis is None else image.shape[image.band_axis]):
        channels = []
    colors = [channel.get("Color", "") for channel in channels]
    has_colors = all(re.fullmatch("-?[0-9]{1,10}", color) for color in colors)
    return replace(
        image,
        spacing=calibration(steps),
        names=tuple(channel.get("Name", "") for channel in channels),
        colors=tuple(f"{int(color) >> 8 & 0xFFFFFF:06X}" for color in colors) if has_colors else (),
    )


def says_more(root: Element) -> bool:
    """Whether a document has anything beyond the layout of its pixels and what `described` takes from it."""
    for element in root.iter():
        understood = _UNDERSTOOD.get(element.tag.rpartition("}")[2])
        if understood is None or not all(re.fullmatch(understood, name) for name in element.attrib):
            return True
    return False


def shorten(element: Element, announced: Image, acquired: Image) -> None:
    """Make an Image element end where its acquisition did."""
    pixels = element.findall("{*}Pixels")[0]
    for letter in "TZ":
        if acquired.size(letter) == announced.size(letter):
            continue
        # Further axes may be folded into the element's size.
        size = int(pixels.attrib[f"Size{letter}"]) * acquired.size(letter) // announced.size(letter)
        pixels.set(f"Size{letter}", str(size))
        pixels[:] = [child for child in pixels if int(child.get(f"The{letter}", 0)) < size]


def keep_only(root: Element, images: list[Element]) -> int:
    """Remove the other Image elements and what refers to them, and return how many there were."""
    others = set(root.findall("{*}Image")) - set(images)
    gone = {image.get("ID") for image in others}
    root[:] = [child for child in root if child not in others]
    for parent in root.findall(".//{*}ImageRef/.."):
        parent[:] = [
            child for child in parent if not (child.tag.endswith("ImageRef") and child.get("ID") in gone)
        ]
    return len(others)


def can_reuse(source: Source) -> bool:
    """Whether the input's document describes exactly the images to be written."""
    xml = source.extras.get(DOCUMENT)
    return xml is not None and len(ElementTree.fromstring(xml).findall("{*}Image")) == len(source.images)


def stored_shape(image: Image) -> tuple[int, int, int, int, int, int]:
    """(pages, separate samples, depth, Y, X, interleaved samples), for axes that end in YX, SYX or YXS."""
    samples, plane = image.size("S"), (image.size("Y"), image.size("X"))
    pages = math.prod(image.shape) // (samples * math.prod(plane))
    return (pages, 1, 1, *plane, samples) if image.axes.endswith("S") else (pages, samples, 1, *plane, 1)


def document(source: Source, record: str, *, in_tiff: bool = True) -> bytes:
    """The description of the source's images, stored one after the other."""
    root = ElementTree.fromstring(
        source.extras[DOCUMENT] if can_reuse(source) else _new_document(source.images)
    )
    namespace = root.tag.removesuffix("OME")
    root.set("UUID", f"urn:uuid:{uuid.uuid5(uuid.NAMESPACE_OID, record)}")
    first_page = 0
    for image, pixels in zip(source.images, root.findall("{*}Image/{*}Pixels"), strict=True):
        pixels.attrib.pop("SignificantBits", None)
        pixels.attrib.update(Type=_TYPES.get(image.dtype.name, image.dtype.name), BigEndian="false")
        pages = stored_shape(image)[0]
        pointer = (
            Element(f"{namespace}TiffData", IFD=str(first_page), PlaneCount=str(pages))
            if in_tiff
            else Element(f"{namespace}MetadataOnly")
        )
        pixels[:] = [*pixels.findall("{*}Channel"), pointer, *pixels.findall("{*}Plane")]
        first_page += pages
    _annotate(root, namespace, record)
    return _serialized(root)


def _serialized(root: Element) -> bytes:
    namespace = root.tag.removesuffix("OME")
    # ElementTree would put a prefix on every tag, which some readers do not expect.
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace.strip("{}"))
    return b'<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, encoding="us-ascii")


def retyped(xml: bytes, images: list[Image]) -> bytes:
    """A document that is right but for the images' pixel types."""
    types = (_TYPES.get(image.dtype.name, image.dtype.name).encode() for image in images)
    return re.sub(
        rb'(<(?:\w+:)?Pixels\b[^>]*?\sType=")(\w+)', lambda found: found[1] + next(types, found[2]), xml
    )


def _annotate(root: Element, namespace: str, record: str) -> None:
    annotations = root.find("{*}StructuredAnnotations")
    if annotations is None:
        annotations = Element(f"{namespace}StructuredAnnotations")
        root.insert(list(root).index(root.findall("{*}Image")[-1]) + 1, annotations)
    name = f"Annotation:{RECORD_KEY}:{len(annotations)}"
    comment = SubElement(annotations, f"{namespace}CommentAnnotation", ID=name, Namespace=RECORD_KEY)
    SubElement(comment, f"{namespace}Value").text = record
    for image in root.findall("{*}Image"):
        SubElement(image, f"{namespace}AnnotationRef", ID=name)


def _new_document(images: list[Image]) -> str:
    builder = tifffile.OmeXml()
    for image in images:
        fields: dict[str, Any] = {}
        for letter, step in image.spacing.items():
            if letter in _SIZES and symbol(step.unit):
                fields |= {_SIZES[letter]: abs(step.size), f"{_SIZES[letter]}Unit": symbol(step.unit)}
        try:
            axes = re.sub("[^TZCYXSAPRHE]", "Q", image.axes)
            builder.addimage(image.dtype, image.shape, stored_shape(image), axes=axes, **fields)
        except tifffile.OmeXmlError as error:
            raise InputError(
                f"OME cannot describe axes {image.axes} ({error}): choose another format"
            ) from error
    root = ElementTree.fromstring(builder.tostring())
    for image, element in zip(images, root.findall("{*}Image"), strict=True):
        element.set("Name", _ILLEGAL_IN_XML.sub(" ", image.name))
        channels = element.findall("{*}Pixels/{*}Channel")
        for channel, name in zip(channels, image.names, strict=False):
            channel.set("Name", _ILLEGAL_IN_XML.sub(" ", name))
        for channel, color in zip(channels, image.colors, strict=False):
            channel.set("Color", str(int.from_bytes(bytes.fromhex(f"{color}FF"), signed=True)))
    return ElementTree.tostring(root, encoding="unicode")
