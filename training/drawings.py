"""Images, volumes and movies drawn at random, with a contrast like that of a 0..255 photograph."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import fft, ndimage

from training.photographs import colour_photograph, photograph


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def blur(values, widths):
    """A periodic Gaussian blur, whose cost does not grow with its width."""
    spectrum = ndimage.fourier_gaussian(fft.rfftn(np.float32(values)), widths, n=values.shape[-1])
    return fft.irfftn(spectrum, values.shape)


def field(rng, shape, widths):
    values = blur(rng.standard_normal(shape, np.float32), widths)
    return (values - values.mean()) / (values.std() + 1e-9)


def leaves(rng, side, smallest):
    """Labels of occluding polygons with power-law sizes, and their number."""
    canvas = Image.new("I", (side, side), 0)
    pen, count = ImageDraw.Draw(canvas), int(min(2500, (side / smallest) ** 2 / 4)) + 6
    for label in range(1, count):
        corners = rng.choice([3, 4, 4, 7, 24])
        angles = (0.5 + np.arange(4)) * np.pi / 2 if corners == 4 else np.sort(rng.uniform(0, 6.28, corners))
        stretch, turn = np.exp(rng.normal(0, 0.8)), rng.uniform(0, 6.28) * (rng.random() < 0.7)
        outline = (stretch * np.cos(angles) + 1j * np.sin(angles) / stretch) * np.exp(1j * turn)
        points = min(smallest / np.sqrt(rng.uniform(1e-4, 1)), 200) * outline + complex(
            *rng.uniform(0, side, 2)
        )
        pen.polygon(list(zip(points.real, points.imag, strict=True)), fill=label)
    return np.asarray(canvas), count


def dead_leaves(rng, side):
    """Occluding shapes with shading, textures and gratings."""
    shape = (2 * side, 2 * side)
    leaf, count = leaves(rng, 2 * side, rng.choice([2, 4, 10, 25, 60]))
    shade = field(rng, shape, 25)
    image = rng.uniform(15, 50) * rng.standard_normal(count)[leaf] + rng.uniform(0, 30) * shade
    for width in (1.2, 3, 8):
        strength = 5 * rng.exponential(1, count) ** 1.5 * (rng.random(count) < 0.6)
        image += strength[leaf] * field(rng, shape, width * np.exp(rng.normal(0, 0.5, 2)))
    (y, x), angle = np.indices(shape), rng.uniform(0, 6.28, count) * (rng.random(count) < 0.8)
    along = x * np.cos(angle)[leaf] + y * np.sin(angle)[leaf]
    phase = (6.28 / log_uniform(rng, 5, 40, count))[leaf] * along + rng.uniform(0, 4) * shade
    image += np.tanh(1.3 * np.sin(phase)) * (rng.uniform(5, 40, count) * (rng.random(count) < 0.25))[leaf]
    return blur(image, rng.uniform(0.6, 1.4))[::2, ::2]


def collage(rng, side):
    """Photographs that occlude one another."""
    leaf, count = leaves(rng, 2 * side, rng.choice([15, 40]))
    sources = np.array([photograph(rng, side) for _ in range(3)])
    choice = rng.integers(3, size=count)[leaf]
    cover = [blur(choice == source, rng.uniform(0.7, 1.2))[::2, ::2] for source in range(3)]
    return (sources * cover).sum(0)


def components(rng, side):
    """Three principal components of a colour picture, as (second, first, third)."""
    if rng.random() < 0.6:
        colours = colour_photograph(rng, side)
    else:  # grey photographs, tinted leaf by leaf
        leaf, count = leaves(rng, 2 * side, rng.choice([8, 20, 60]))
        sources, choice = (
            np.array([photograph(rng, side) for _ in range(4)]),
            rng.integers(4, size=count)[leaf],
        )
        grey = sum(blur(choice == index, 0.9)[::2, ::2] * source for index, source in enumerate(sources))
        tints = np.exp(rng.normal(0, log_uniform(rng, 0.05, 0.4), (3, count)))
        colours = grey * blur(tints[:, leaf], (0, 1, 1))[:, ::2, ::2]
    grey = colours.mean(0)
    chroma = blur(colours - grey, (0, *[rng.choice([0, 0.5, 0.9])] * 2)) * log_uniform(rng, 0.5, 1.8)
    pixels = (grey + chroma).reshape(3, -1)
    # The axes would be the whole picture's, not the crop's.
    axes = np.linalg.eigh(np.cov(pixels) + rng.exponential(1000))[1]
    return (axes.T[[1, 2, 0]] @ pixels).reshape(3, side, side) * rng.choice([1, -1], (3, 1, 1))


def _filaments(rng, shape, count, depth=1.0):
    """Smooth random walks of random length and brightness, with `depth` planes to a pixel's width."""
    canvas, bend = np.zeros(shape, np.float32), log_uniform(rng, 0.005, 0.2)
    longest, spread, common = log_uniform(rng, 20, 600), log_uniform(rng, 0.1, 4), rng.uniform(0, 6.3)
    for _ in range(count):
        turns = rng.normal(0, bend, (2, rng.integers(4, int(longest) + 1))).cumsum(1)
        heading, climb = rng.normal(common, spread) + turns[0], rng.normal(0, 0.5) + turns[1] / 2
        steps = 0.4 * np.c_[depth * np.sin(climb), np.cos(heading), np.sin(heading)][:, -len(shape) :]
        path = (rng.uniform(0, shape) + steps.cumsum(0)) % shape
        np.add.at(canvas, tuple(path.astype(int).T), rng.lognormal(0, 0.6))
    return canvas


def _specks(rng, shape, density):
    return (rng.random(shape) < density) * rng.lognormal(1.5, 0.8, shape)


def fluorescence(rng, side):
    """The intensity of filaments, spots, membranes and textured bodies under a PSF, with a mean of 1."""
    shape = (2 * side, 2 * side)
    outline, level = field(rng, shape, log_uniform(rng, 10, 50)), rng.uniform(-0.5, 1.3)
    grain = sum(rng.uniform(0, 0.35) * field(rng, shape, width) for width in (1.5, 3.5, 9))
    body = np.exp(grain) / (1 + np.exp(np.clip((level - outline) / log_uniform(rng, 0.01, 0.4), -30, 30)))
    region = np.clip(field(rng, shape, 35) + rng.uniform(0, 1.5), 0.02, 2)
    parts = [
        body,
        _filaments(rng, shape, int(log_uniform(rng, 15, 1000))) * region,
        _specks(rng, shape, log_uniform(rng, 3e-4, 5e-2)) * region,
        np.exp(grain - (field(rng, shape, log_uniform(rng, 6, 25)) / 0.15) ** 2),
    ]
    shares = rng.dirichlet([0.9, 1, 0.4, 0.2])
    psf = log_uniform(rng, 1.2, 4.5) * rng.choice(
        [1, 1, 1, 1.8]
    )  # some are sampled far more finely than needed
    parts = [blur(part, psf) for part in parts]
    image = sum(share * part / (part.std() + 1e-4) for share, part in zip(shares, parts, strict=True))
    image += rng.exponential(0.7) * blur(image, log_uniform(rng, 5, 25))
    image = np.maximum(image[::2, ::2], 0) + 1e-3
    return image / image.mean() + log_uniform(rng, 0.005, 0.7)


def dense_tissue(rng, side):
    """Light with a mean of 1 from tissue that leaves no place flat: grain and fibres at every scale."""
    shape = (side, side)
    frequency = fft.fftfreq(side)[:, None] + 1j * fft.rfftfreq(side)
    envelope = (abs(frequency) + log_uniform(rng, 0.005, 0.06)) ** -rng.uniform(0.7, 1.7)

    def texture(stretch):
        across = (frequency * np.exp(1j * rng.uniform(0, np.pi))).real
        spectrum = fft.rfft2(rng.standard_normal(shape)) * envelope / (1 + abs(stretch * across) ** 2)
        values = fft.irfft2(spectrum, shape)
        return (values - values.mean()) / values.std()

    grain = texture(0)
    if rng.random() < 0.55:  # fibres, whose direction changes from place to place
        shares = np.exp([2 * field(rng, shape, rng.uniform(10, 30)) for _ in range(3)])
        fibres = sum(share * texture(log_uniform(rng, 20, 100)) for share in shares) / shares.sum(0)
        grain = rng.uniform(0.3, 1) * grain + fibres
    light = np.exp(log_uniform(rng, 0.06, 0.7) * grain / grain.std())
    if rng.random() < 0.5:  # nuclei or cells, on a darker ground
        inside = field(rng, shape, log_uniform(rng, 6, 30)) > rng.uniform(-0.8, 0.9)
        light *= inside + log_uniform(rng, 0.02, 0.7)
    light = blur(light, log_uniform(rng, 0.6, 2.2)).clip(0)
    return light / light.mean()


def volume(rng, shape):
    """Bodies, membranes, fibres and spots, sampled anywhere from finely to coarsely in depth."""
    depth = log_uniform(rng, 0.15, 4)

    def texture(width):
        return field(rng, shape, (width * depth, width, width))

    body = texture(log_uniform(rng, 3, 12)) + rng.uniform(0, 0.4) * texture(2)
    level, grain = (
        rng.uniform(-0.7, 1.3),
        sum(rng.uniform(0, 0.3) * texture(width) for width in (0.6, 1.5, 4)),
    )
    parts = [
        (body > level) * np.exp(grain),
        np.exp(grain - ((body - level) / rng.uniform(0.08, 0.3)) ** 2),
        rng.uniform(0, 1, 8)[np.digitize(body + 0.3 * texture(2.5), np.sort(rng.normal(0, 1, 7)))]
        * (1 + grain / 2),
        _filaments(rng, shape, int(log_uniform(rng, 5, 300)), depth),
        _specks(rng, shape, log_uniform(rng, 3e-5, 1e-2)),
    ]
    psf = log_uniform(rng, 0.35, 2.2)
    widths = (psf * depth * rng.uniform(0.7, 2), psf, psf)
    image = sum(
        w * part / (part.std() + 1e-3) for w, part in zip(rng.dirichlet([0.5] * 5), parts, strict=True)
    )
    image = blur(image, widths) + (rng.random() < 0.5) * rng.exponential(1) * blur(
        image, 4 * np.array(widths)
    )
    image = 40 * image / (image.std() + 1e-3)
    return image + rng.exponential(0.8) * rng.standard_normal(shape)  # real references are never quite smooth


def movie(rng, shape, stills):
    """Layers of `stills` that rest, drift, jitter, flicker or cut, with transients and moving particles."""
    frames, side, _ = shape
    layers = []
    for _ in range(2):
        still, speed = stills[rng.integers(len(stills))], rng.choice([0, 0, 0, 0, 0, 0.1, 0.4, 1.5, 4])
        path = np.cumsum(speed * (rng.normal(0, 1, 2) + rng.normal(0, 0.7, (frames, 2))), 0)
        spectrum = fft.rfft2(np.pad(np.float32(still), (0, 32), "reflect"))
        size = len(spectrum)
        moved = [fft.irfft2(ndimage.fourier_shift(spectrum, shift, n=size))[32:, 32:] for shift in path]
        flicker = 1 + rng.choice([0, 0, 0.03, 0.3]) * rng.standard_normal((frames, 1, 1))
        layers.append(flicker * np.array(moved)[:, :side, :side])
    front = blur(field(rng, shape[1:], 14) > rng.uniform(-0.5, 3), 0.7)
    if rng.random() < 0.12:
        front = (np.arange(frames) > rng.integers(frames))[:, None, None]
    image = front * layers[0] + (1 - front) * layers[1]
    y, x = np.indices(shape[1:])
    for _ in range(rng.choice([0, 0, 6, 25])):
        age = np.arange(frames) - rng.integers(-3, frames)
        height = (age >= 0) * np.exp(-np.abs(age) / log_uniform(rng, 0.05, 20)) * log_uniform(rng, 30, 250)
        path = rng.uniform(0, side, 2) + np.cumsum(rng.normal(0, rng.choice([0, 0, 1.5]), (frames, 2)), 0)
        distance = (y - path[:, :1, None]) ** 2 + (x - path[:, 1:, None]) ** 2
        image += height[:, None, None] * np.exp(-distance / (2 * log_uniform(rng, 0.8, 6) ** 2))
    return image


def overview(rng, side):
    """Photographs at every few pixels, with the aliasing that gives."""
    step = rng.choice([2, 3, 4])
    return np.block([[photograph(rng, side)[::step, ::step] for _ in range(step)] for _ in range(step)])


def spots(rng, side):
    """From scattered molecules to so many that they merge, on an even ground."""
    shape = (side, side)
    points = rng.poisson(log_uniform(rng, 2e-3, 0.15), shape) * rng.lognormal(0, rng.choice([0, 0.5]), shape)
    image = blur(points, log_uniform(rng, 0.9, 2.5)).clip(0)
    return image + log_uniform(rng, 0.002, 1) * (image.std() + 1e-3)


def beads(rng, side):
    """A few bright spots on a dark ground."""
    points, count = np.zeros((side, side)), int(log_uniform(rng, 2, 25))
    points[tuple(rng.integers(side, size=(2, count)))] = rng.lognormal(0, rng.choice([0, 0.5]), count)
    image = blur(points, rng.uniform(1, 2.6)).clip(0)
    return image + log_uniform(rng, 1e-4, 0.05) * image.max()
