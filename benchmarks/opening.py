"""Draws the README's first picture from simulated data: `python -m benchmarks.opening`."""

import numpy as np
from PIL import Image, ImageDraw

import sparsenb
from benchmarks.common import ROOT
from benchmarks.radar import FLOOR, SENTINEL, decibels
from sparsenb.cli.demo import draw_cells
from training.radar import farmland

SIDE, GAP, HEADING = 320, 6, 40
PEAK_PHOTONS = 20


def cells():
    photons = np.random.default_rng(0).poisson(1 + PEAK_PHOTONS * draw_cells()[:512, :512])
    for image in (photons, sparsenb.denoise(photons)):
        brightness = np.clip(image[100 : 100 + SIDE, 100 : 100 + SIDE] / PEAK_PHOTONS, 0, 1)
        yield brightness[..., None] ** np.array([1.9, 0.8, 1.5])


def flood():
    """VV is red, VH green, and their ratio blue."""
    rng = np.random.default_rng(7)
    power = [
        SENTINEL.measure(rng, SENTINEL.seen(band), FLOOR) for band in farmland(rng, SIDE, parcel=32).power
    ]
    measured = decibels(np.clip(power, 1e-5, None))
    for vv, vh in (measured, sparsenb.denoise(measured, axes="SYX")):
        ranges = ((vv, -22, -2), (vh, -28, -9), (vv - vh, -4, 24))
        yield np.dstack([np.interp(values, ends, (0, 1)) for values, *ends in ranges])


def main():
    pairs = {"Fluorescent cells in dim light": cells(), "Flooded farmland, by radar": flood()}
    pair_width = 2 * SIDE + 5 * GAP
    picture = Image.new("RGB", (2 * pair_width - 2 * GAP, HEADING + SIDE + GAP), "white")
    draw = ImageDraw.Draw(picture)
    for number, (heading, pair) in enumerate(pairs.items()):
        draw.text((GAP + number * pair_width, 8), heading, "black", font_size=22)
        for place, (caption, colours) in enumerate(zip(("Before", "After"), pair, strict=True)):
            left = GAP + number * pair_width + place * (SIDE + GAP)
            picture.paste(Image.fromarray(np.rint(255 * colours).astype(np.uint8)), (left, HEADING))
            draw.text(
                (left + 8, HEADING + 6), caption, "white", font_size=20, stroke_width=2, stroke_fill="black"
            )
    picture.save(ROOT / "docs" / "images" / "opening.png", optimize=True)


if __name__ == "__main__":
    main()
