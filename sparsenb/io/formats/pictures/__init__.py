"""PNG and JPEG. Pillow is imported only once there is one to read or write."""

from sparsenb.io.location import Location
from sparsenb.io.model import Source
from sparsenb.io.registry import Format, Output, register
from sparsenb.io.writer import Writer

PNG_SIGNATURE, JPEG_SIGNATURE = b"\x89PNG", b"\xff\xd8\xff"


def _read_png(location: Location) -> Source:
    from sparsenb.io.formats.pictures.reading import read_png

    return read_png(location)


def _read_jpeg(location: Location) -> Source:
    from sparsenb.io.formats.pictures.reading import read_jpeg

    return read_jpeg(location)


def _png_writer(source: Source) -> type[Writer]:
    from sparsenb.io.formats.pictures.writing import PngWriter

    return PngWriter


register(
    Format(
        suffixes=(".png",),
        signatures=(PNG_SIGNATURE,),
        read=_read_png,
        closes_files=True,
        outputs=(Output("png", (".png",), _png_writer),),
    )
)
register(Format(suffixes=(".jpg", ".jpeg"), signatures=(JPEG_SIGNATURE,), read=_read_jpeg, closes_files=True))
