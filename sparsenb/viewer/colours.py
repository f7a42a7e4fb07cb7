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
_PAIR = ("#00ff00", "#ff00ff")  # these two differ for the colour-blind too
_IN_TURN = ("#ff0000", "#00ff00", "#0000ff", "#ff00ff", "#00ffff", "#ffff00")
MOST_COLOURS = len(_IN_TURN)
_MOST_BANDS_AT_FIRST = 16  # three bands of a larger cube take long
_TRUE_COLOURS = (("red", "green", "blue"), ("b4", "b3", "b2"), ("b04", "b03", "b02"))


class Channel(NamedTuple):
    name: str
    colour: str
    limits: Limits  # the values that are black, and in full colour


def first_composite(preview: Preview) -> tuple[tuple[int, ...], bool]:
    """The channels to mix, and whether to open in colour."""
    job, names = preview.job, [name.lower() for name in preview.job.band_names]
    bands = [band for band in range(job.band_count) if band not in preview.plan.copied_bands]
    is_usual = 1 < len(bands) <= _MOST_BANDS_AT_FIRST
    for wanted in _TRUE_COLOURS:
        if set(wanted) <= set(names):
            return tuple(map(names.index, wanted)), True
    if "S" not in job.axes or len(bands) <= 3:
        return tuple(bands[: MOST_COLOURS if is_usual else 3]), is_usual
    return tuple(
        bands[len(bands) * sixths // 6] for sixths in (5, 3, 1)
    ), is_usual  # the longest waves in red


def colours_of(preview: Preview, bands: Sequence[int]) -> list[str]:
    """The file's own, if they tell the channels apart."""
    stored = preview.image.colors if preview.image else ()
    if len(bands) == 1:
        return [WHITE]
    if len(stored) == preview.job.band_count:
        own = [f"#{stored[band]}" for band in bands if re.fullmatch("(?!0{6})[0-9a-fA-F]{6}", stored[band])]
        if len(set(own)) == len(bands):
            return own
    return list(_PAIR if len(bands) == 2 else _IN_TURN[: len(bands)])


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
    hatch = np.add(*np.indices(strongest.shape, sparse=True)) % 8 < 2  # which no composite looks like
    for mark, colour in MARK_COLOURS.items():
        rgba[strongest == mark, :3] = getrgb(colour)
    rgba[(strongest > 0) & hatch, :3] //= 2
    return rgba.view(np.uint32)[..., 0]


def shown_marks(marks: Marks) -> Marks:
    """One channel that is flat, as an empty one is, must not hide the others."""
    return np.where(marks.all(0), marks.max(0), 0).astype(np.uint8)
