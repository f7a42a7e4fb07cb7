"""Captioned panels as one PNG."""

from pathlib import Path

import numpy as np
from PIL import ImageDraw
from PIL.Image import fromarray

from sparsenb.io.formats.pictures.writing import write_png
from sparsenb.io.pixels import Array


def write_side_by_side(path: Path, panels: dict[str, Array], title: str) -> None:
    """A PNG of equal grey panels, from 0 to 1, each under its caption."""
    margin, top = 8, 40
    padded = [
        np.pad(panel, ((top, margin), (margin, margin)), constant_values=1) for panel in panels.values()
    ]
    picture = fromarray(np.rint(255 * np.hstack(padded)).astype(np.uint8))
    for number, caption in enumerate(panels):
        ImageDraw.Draw(picture).text((margin + number * padded[0].shape[1], margin), caption, 0, font_size=22)
    write_png(path, np.asarray(picture), [(b"tEXt", _title_chunk(title))])


def _title_chunk(title: str) -> bytes:
    return b"Title\0" + title.encode("latin-1")


def is_titled(path: Path, title: str) -> bool:
    """Whether `write_side_by_side` wrote this file, with this title."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _title_chunk(title) in file.read(256)
