"""From values to the colours of the screen."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.ImageColor import getrgb

from sparsenb.files.marks import Mark, Marks
from sparsenb.files.preview import Preview, Values
from sparsenb.plot import MISSING_COLOUR

Picture = NDArray[np.uint32]  # red, green, blue and alpha, a byte each
Limits = tuple[float, float]

WHITE = "#ffffff"
MARK_COLOURS = {Mark.MISSING: MISSING_COLOUR, Mark.SATURATED: "#e69f00", Mark.FILL: "#8e5ea2"}
COLOUR_NAMES = {
    "#ff0000": "Red",
    "#00ff00": "Green",
    "#0000ff": "Blue",
    "#ff00ff": "Magenta",
    "#00ffff": "Cyan",
    "#ffff00": "Yellow",
}
_PAIR = ("#00ff00", "#ff00ff")  # these two differ for the colour-blind too
_MOST_COLOURS = len(COLOUR_NAMES)
_MOST_BANDS_AT_FIRST = 16  # three bands of a larger cube take long
_TRUE_COLOURS = (("red", "green", "blue"), ("b4", "b3", "b2"), ("b04", "b03", "b02"))


class Channel(NamedTuple):
    name: str
    colour: str
    limits: Limits  # the values that are black, and in full colour


def first_composite(preview: Preview) -> tuple[tuple[int, ...], bool]:
    """The channels to mix, and whether to open in colour."""
    job, names = preview.job, [name.lower() for name in preview.job.band_names]
    for wanted in _TRUE_COLOURS:
        if set(wanted) <= set(names):
            return tuple(map(names.index, wanted)), True
    bands = [band for band in range(job.band_count) if band not in preview.plan.copied_bands]
    is_usual = 1 < len(bands) <= _MOST_BANDS_AT_FIRST
    bands = bands if len(bands) > 1 else list(range(job.band_count))
    if "S" in job.axes and len(bands) > 3:  # spread out, with the longest waves in red
        bands = [bands[len(bands) * sixths // 6] for sixths in (5, 3, 1)]
    return tuple(bands[:_MOST_COLOURS]), is_usual


def colours_of(preview: Preview, bands: Sequence[int]) -> list[str]:
    """For the first composite: the file's own, if they tell the channels apart."""
    stored = preview.image.colors if preview.image else ()
    if len(stored) == preview.job.band_count:
        own = [f"#{stored[band].lower()}" for band in bands]
        if len({colour for colour in own if re.fullmatch("#(?!0{6})[0-9a-f]{6}", colour)}) == len(bands):
            return own
    return list(_PAIR if len(bands) == 2 else COLOUR_NAMES)[: len(bands)]


def paint(planes: Values, channels: Sequence[Channel], marks: Marks) -> Picture:
    """Add up (bands, Y, X) in their colours, and hatch the marks. What is not yet read is NaN, and clear."""
    low, high = np.transpose([one.limits for one in channels])[..., None, None]
    with np.errstate(all="ignore"):
        shares = np.nan_to_num((planes - low) / (high - low)).clip(0, 1)
    mixture = np.array([getrgb(one.colour) for one in channels], float)
    rgba = np.empty((*planes.shape[1:], 4), np.uint8)
    rgba[..., :3] = np.tensordot(shares, mixture, (0, 0)).clip(0, 255).round()
    strongest = shown_marks(marks)
    rgba[..., 3] = 255 * (np.isfinite(planes).any(0) | (strongest > 0))
    hatch = np.indices(strongest.shape).sum(0) % 8 < 2  # which no composite looks like
    for mark, colour in MARK_COLOURS.items():
        rgba[strongest == mark, :3] = getrgb(colour)
    rgba[(strongest > 0) & hatch, :3] //= 2
    return rgba.view(np.uint32)[..., 0]


def shown_marks(marks: Marks) -> Marks:
    """One channel that is flat, as an empty one is, must not hide the others."""
    return np.where(marks.all(0), marks.max(0), 0).astype(np.uint8)
