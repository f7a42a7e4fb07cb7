"""The kinds of TIFF that microscopes and slide scanners write, other than OME-TIFF."""

import re
from dataclasses import replace

from tifffile import TiffFile

from sparsenb.io.acquisition import by_position
from sparsenb.io.model import Family, Image, Source
from sparsenb.io.units import calibration

_TITLES = {"mmstack": "Micro-Manager stack", "ndtiff": "Micro-Manager NDTiff"}
# The letters that tifffile gives to stage positions and to the tiles of a mosaic.
_POSITIONS = {"mmstack": "R", "ndtiff": "R", "lsm": "PM"}


def described(source: Source, tiff: TiffFile) -> Source:
    kind, (first, *others) = tiff.series[0].kind, source.images
    images = [_calibrated(first, tiff)]
    for letter in _POSITIONS.get(kind, ""):
        images = [position for image in images for position in by_position(image, letter)]
    if len({image.name for image in images}) < len(images):
        images = [replace(image, name=f"position{number}") for number, image in enumerate(images)]
    index = [source.files[0].beside("NDTiff.index")] if kind == "ndtiff" else []
    return replace(
        source,
        format=_TITLES.get(kind, kind.upper()),
        files=source.files + index,
        images=images + others,
        family=Family.MICROSCOPY,
    )


def _calibrated(image: Image, tiff: TiffFile) -> Image:
    names, steps = [], {}
    if lsm := tiff.lsm_metadata:
        steps = {letter: (lsm[f"VoxelSize{letter}"] * 1e6, "um") for letter in "ZYX"}
        steps["T"] = (lsm.get("TimeIntervall"), "s")
        names = lsm.get("ChannelColors", {}).get("ColorNames", [])
    elif summary := (tiff.micromanager_metadata or {}).get("Summary"):
        steps = dict.fromkeys("YX", (summary.get("PixelSize_um"), "um"))
        steps |= {"Z": (summary.get("z-step_um"), "um"), "T": (summary.get("Interval_ms"), "ms")}
        names = summary.get("ChNames") or []
    elif found := re.search(r"\|\s*MPP = ([\d.]+)", tiff.pages.first.description):
        steps = dict.fromkeys("YX", (found[1], "um"))
    is_named = len(names) == image.size("C") and not image.rgb
    return replace(
        image, spacing=image.spacing | calibration(steps), names=tuple(map(str, names)) if is_named else ()
    )
