"""Public-domain photographs that ship in packages. docs/training.md credits each."""

from functools import cache
from importlib.resources import files

import numpy as np
import pywt.data
from PIL import Image

# The numbers weigh how often each is drawn: scenes more often than single textures.
_FROM_SCIKIT_IMAGE = {
    "astronaut.png": 4, "camera.png": 4, "coffee.png": 3, "chelsea.png": 3, "rocket.jpg": 1.5,
    "coins.png": 1.5, "grass.png": 1.5, "gravel.png": 1.5, "brick.png": 1, "ihc.png": 1.5, "text.png": 0.5,
    "hubble_deep_field.jpg": 0.5, "retina.jpg": 0.5,
}  # fmt: skip


@cache
def _library():
    weighted = [(Image.open(files("skimage") / "data" / name), w) for name, w in _FROM_SCIKIT_IMAGE.items()]
    weighted.append((Image.open(files("matplotlib") / "mpl-data" / "sample_data" / "grace_hopper.jpg"), 1.5))
    weighted.append((Image.fromarray(pywt.data.ascent()), 2.5))
    images = [np.asarray(image.convert("RGB"), np.float32) for image, _ in weighted]
    weights = np.array([weight for _, weight in weighted])
    return images, weights / weights.sum()


def photograph(rng, side):
    """A grey square crop on a 0..255 scale, with its colour mix, tone, size and angle drawn at random."""
    images, odds = _library()
    return _crop(rng, images[rng.choice(len(images), p=odds)], side, rng.dirichlet([1.5, 2.5, 1], 1))[0]


def colour_photograph(rng, side):
    """The same as (3, side, side), from the photographs that have colour."""
    images, odds = _library()
    odds = odds * [(image[::50, ::50, 0] != image[::50, ::50, 2]).any() for image in images]
    return _crop(rng, images[rng.choice(len(images), p=odds / odds.sum())], side, np.eye(3))


def _crop(rng, colour, side, mixes):
    turned = rng.random() < 0.25
    room = 1.45 if turned else 1
    spans = np.minimum(
        side * np.exp(rng.uniform(0, 1.1) + rng.normal(0, 0.08, 2)), min(colour.shape[:2]) / room
    )
    if not turned and rng.random() < 0.25:
        spans[:] = min(side, *colour.shape[:2])
    height, width = (spans * room).astype(int)
    top, left = rng.integers(colour.shape[0] - height + 1), rng.integers(colour.shape[1] - width + 1)
    y, x = (height - min(spans[0], height)) / 2, (width - min(spans[1], width)) / 2
    tone, angle, planes = np.exp(rng.normal(0, 0.2)), turned * rng.uniform(0, 90), []
    for mix in mixes:
        grey = colour[top : top + height, left : left + width] @ mix / 255
        image = Image.fromarray(np.float32(255 * grey**tone)).rotate(angle, Image.BICUBIC)
        planes.append(image.resize((side, side), Image.LANCZOS, (x, y, width - x, height - y)))
    return np.array(planes)


def held_out():
    """Photographs for validation alone: no gradient ever sees them."""
    paths = [files("sklearn.datasets") / "images" / name for name in ("china.jpg", "flower.jpg")]
    paths.append(files("skimage") / "data" / "motorcycle_left.png")
    return [np.asarray(Image.open(path).convert("L"), np.float32)[40:424, 120:504] for path in paths]
