"""Small files laid out as microscopes write them."""

import json
import struct
from pathlib import Path

import h5py
import numpy as np
import tifffile

SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


def ome_image(body, *, z=1, c=1, t=1, number=0, plane=(20, 30), more=""):
    sizes = f'SizeX="{plane[1]}" SizeY="{plane[0]}" SizeZ="{z}" SizeC="{c}" SizeT="{t}"'
    pixels = f'<Pixels ID="Pixels:{number}" DimensionOrder="XYCZT" Type="uint16" {sizes} {more}>'
    return f'<Image ID="Image:{number}">{pixels}{body}</Pixels></Image>'


def ome_document(body, uuid=None):
    identity = f' UUID="urn:uuid:{uuid}"' if uuid else ""
    return f'<?xml version="1.0"?><OME xmlns="{SCHEMA}"{identity}>{body}</OME>'


def write_ome(path, pages, body, uuid=None):
    description = ome_document(body, uuid).encode()
    tifffile.imwrite(path, pages, description=description, metadata=None, photometric="minisblack", ome=False)


def link(name, uuid, place=""):
    return f'<TiffData {place}><UUID FileName="{name}">urn:uuid:{uuid}</UUID></TiffData>'


def write_micro_manager(path, planes, summary, description=None):
    """`planes` maps (channel, slice, frame, position) to pixels, in the order of acquisition."""
    text = json.dumps({"MicroManagerVersion": "2.0", "Prefix": "a"} | summary).encode().ljust(400)
    index_at = 40 + len(text)
    notes = [b'{"Camera": "test"}\0\0', (description or "").encode() + b"\0"]
    notes_at = index_at + 8 + 20 * len(planes)
    start = notes_at + len(notes[0]) + len(notes[1]) + len(notes[1]) % 2
    height, width = next(iter(planes.values())).shape
    step = 162 + 2 * height * width  # the pixels always start 162 bytes after their directory
    index, pages = b"", b""
    for number, (place, plane) in enumerate(planes.items()):
        at = start + number * step
        numbers = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: at + 162, 278: height}
        tags = [(code, 4, 1, value) for code, value in (numbers | {279: step - 162}).items()]
        tags.append((51123, 2, len(notes[0]), notes_at))
        if description and not number:
            tags.append((270, 2, len(notes[1]), notes_at + len(notes[0])))
        directory = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *t) for t in sorted(tags))
        following = struct.pack("<I", at + step if number + 1 < len(planes) else 0)
        pages += (directory + following).ljust(162, b"\0") + plane.astype("<u2").tobytes()
        index += struct.pack("<5I", *place, at)
    head = b"II*\0" + struct.pack("<9I", start, 54773648, index_at, 0, 0, 0, 0, 2355492, len(text)) + text
    head += struct.pack("<II", 3453623, len(planes)) + index + b"".join(notes)
    Path(path).write_bytes(head.ljust(start, b"\0") + pages)


def write_imaris(path, data):
    """TCZYX, in voxels of (2, 0.5, 0.25) µm and frames of 1.5 s, padded, with a pyramid and a thumbnail."""

    def describe(group, **attrs):
        group.attrs.update({key: np.frombuffer(str(text).encode(), "S1") for key, text in attrs.items()})

    with h5py.File(path, "w") as file:
        describe(file, ImarisDataSet="ImarisDataSet", ImarisVersion="5.5.0")
        for level, time, channel in np.ndindex(2, *data.shape[:2]):
            stack = data[time, channel, :, :: level + 1, :: level + 1]
            group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}")
            padded = np.pad(stack, [(0, -size % 16) for size in stack.shape])
            group.create_dataset("Data", data=padded, chunks=(8, 16, 16), compression="gzip")
            describe(group, **{f"ImageSize{a}": n for a, n in zip("ZYX", stack.shape, strict=True)})
        extents = np.multiply(data.shape[:1:-1], (0.25, 0.5, 2))
        describe(image := file.create_group("DataSetInfo/Image"), Unit="um", ExtMin0=0, ExtMin1=0, ExtMin2=0)
        describe(image, **{f"ExtMax{axis}": extent for axis, extent in enumerate(extents)})
        for channel in range(data.shape[1]):
            group = file.create_group(f"DataSetInfo/Channel {channel}")
            describe(group, Name=f"dye {channel} µ", Color=f"{channel}.000 1.000 0.000")
        times = {f"TimePoint{t + 1}": f"2024-01-31 12:00:{1.5 * t:06.3f}" for t in range(len(data))}
        describe(file.create_group("DataSetInfo/TimeInfo"), **times)
        file["Thumbnail/Data"] = np.ones((64, 256), "uint8")


def write_czi(path, planes, part=0):
    """`planes` maps (scene, time, channel) to pixels."""

    def segment(kind, data):
        return kind.ljust(16, b"\0") + struct.pack("<qq", len(data), len(data)) + data

    xml = b"<ImageDocument><Metadata/></ImageDocument>"
    body, entries = segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml), b""
    for place, plane in planes.items():
        dims = zip("XYCTS", (0, 0, *place[::-1]), (*plane.shape[::-1], 1, 1, 1), strict=True)
        entry = struct.pack("<2siqiiB5xi", b"DV", 1, 544 + len(body), part, 0, 0, 5)
        entry += b"".join(struct.pack("<4siifi", a.encode(), at, n, 0, n) for a, at, n in dims)
        head = struct.pack("<iiq", 0, 0, plane.nbytes) + entry
        body += segment(b"ZISRAWSUBBLOCK", head.ljust(256, b"\0") + plane.tobytes())
        entries += entry
    header = segment(b"ZISRAWFILE", struct.pack("<ii40xiqq", 1, 0, 0, 544 + len(body), 544).ljust(512, b"\0"))
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(planes)) + entries)
    Path(path).write_bytes(header + body + directory)


def write_lif(path, frames, announced):
    """A movie of 16-bit frames."""
    height, width = frames.shape[1:]
    dims = ((1, width, 2, "m"), (2, height, 2 * width, "m"), (4, announced, frames[0].nbytes, "s"))
    dimensions = "".join(
        f'<DimensionDescription DimID="{code}" NumberOfElements="{count}" Origin="0" Length="{count - 1}" '
        f'Unit="{unit}" BytesInc="{stride}" BitInc="0"/>'
        for code, count, stride, unit in dims
    )
    channel = (
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
        'Max="65535" Unit="" LUTName="Green" IsLUTInverted="0" BytesInc="0" BitInc="0"/>'
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="movie"><Data>'
        f"<Image><ImageDescription><Channels>{channel}</Channels><Dimensions>{dimensions}</Dimensions>"
        f'</ImageDescription></Image></Data><Memory Size="{frames.nbytes}" MemoryBlockID="M"/></Element>'
        "</Children></Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, frames.nbytes, 0x2A, 1) + "M".encode("utf-16-le")
    Path(path).write_bytes(head + block + frames.tobytes())
