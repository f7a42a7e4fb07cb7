"""Drawn light-sheet shadows and curtains on real scenes: `stripes=` against pystripe and algotom."""

import sys
import types
from functools import cache, partial
from itertools import product

import numpy as np

from benchmarks.common import DATA, Page, command_line, mosaic, on_threads, race, read
from harness.shadows import KINDS, cast
from sparsenb import denoise

OFFSET, PHOTONS, READ_NOISE, BACKGROUND = 100, 400, 2, 0.03
FINALISTS = 2  # of each peer's settings, which are then denoised
SCENES = {
    "Brain tissue": "fmd/clean/TwoPhoton_MICE.png",
    "Cells": "fmd/clean/Confocal_BPAE_G.png",
    "Embryo": "fmd/clean/Confocal_FISH.png",
    "Photograph": "set12/10.png",
}


def light_of(scene):
    values = read(DATA / SCENES[scene])
    return PHOTONS * (values / np.quantile(values, 0.999) + BACKGROUND)


def exposed(light, rng):
    return np.round(OFFSET + rng.normal(rng.poisson(light), READ_NOISE)).astype(np.uint16)


def with_pystripe(light, sigma, level, wavelet):
    # pystripe imports a reader for a camera's files, which is not needed here and hard to install.
    sys.modules.setdefault("dcimg", types.SimpleNamespace(DCIMGFile=None))
    from pystripe.core import filter_streaks

    return filter_streaks(32 * light.T, sigma, level, wavelet).T / 32  # it rounds to integers


def with_algotom(light, name, *settings):
    from algotom.prep import removal

    return np.exp(getattr(removal, f"remove_stripe_based_{name}")(np.log(light), *settings))


PEERS = {
    "pystripe": [
        *(
            partial(with_pystripe, sigma=[s, s], level=n, wavelet="db3")
            for s, n in product((4, 12, 32, 96), (3, 4, 6))
        ),
        *(partial(with_pystripe, sigma=pair, level=4, wavelet="db9") for pair in ([8, 8], [24, 24], [8, 32])),
    ],
    "algotom": [
        *(
            lambda light, each=each: with_algotom(light, "wavelet_fft", *each)
            for each in product((3, 5), (1, 3, 8))
        ),
        *(
            lambda light, each=each: with_algotom(light, "fft", *each)
            for each in product((8, 25), [4], (1, 3))
        ),
        *(
            lambda light, each=each: with_algotom(light, "normalization", *each)
            for each in product((5, 15), (1, 4))
        ),
    ],
}


def decibels(result, light):
    """As it is, and times the factor that fits best, which forgives a result that is dark all over."""
    found = result.astype(float) - OFFSET
    errors = [
        np.mean((factor * found - light) ** 2) for factor in (1, (found * light).sum() / (found**2).sum())
    ]
    return 10 * np.log10(PHOTONS**2 / np.array(errors))


def best_of(settings, image, light):
    """A peer is told the camera's offset, and its setting is chosen with the truth."""
    results = [OFFSET + destripe((image - float(OFFSET)).clip(1)) for destripe in settings]
    results.sort(key=lambda result: -decibels(result, light).sum())
    return np.max([decibels(denoise(result), light) for result in results[:FINALISTS]], 0)


@cache
def scores(scene, kind):
    """For no removal, each peer and `stripes=`."""
    light, rng = light_of(scene), np.random.default_rng([list(SCENES).index(scene), list(KINDS).index(kind)])
    image = exposed(light * KINDS[kind](light.shape, rng), rng)
    peers = (best_of(settings, image, light) for settings in PEERS.values())
    return np.array([decibels(denoise(image), light), *peers, decibels(denoise(image, stripes="Y"), light)])


def rows_by(groups):
    for name, cases in groups.items():
        found = np.array([scores(*case) for case in cases])
        leads = found[:, -1] - found[:, 1:-1].max(1)
        yield name, *found[..., 0].mean(0), leads[:, 0].mean(), leads[:, 0].min(), leads[:, 1].mean()


def unshadowed_rows():
    for scene in SCENES:
        light = light_of(scene)
        image = exposed(light, np.random.default_rng(0))
        yield scene, *(decibels(denoise(image, stripes=axis), light)[0] for axis in (None, "Y"))


def speed_rows():
    rng = np.random.default_rng(0)
    image = exposed(mosaic(2048) * np.tile(cast((2048, 256), rng), 8), rng)
    light = (image - float(OFFSET)).clip(1)
    calls = {
        "Denoising alone": lambda: denoise(image),
        'With `stripes="Y"`': lambda: denoise(image, stripes="Y"),
        "pystripe, then denoising": lambda: denoise(with_pystripe(light, [32, 32], 4, "db3")),
        "algotom's wavelets, then denoising": lambda: denoise(with_algotom(light, "wavelet_fft", 5, 3)),
    }
    yield from race({name: on_threads(1, call) for name, call in calls.items()}, 3).items()


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="all but unshadowed need pystripe and algotom")
    options = parser.parse_args()
    header = ["No removal", *PEERS, "`stripes=`", "Lead", "Least lead", "Lead, rescaled"]
    tables = {
        "kinds": (
            ["Stripes", *header],
            rows_by({kind: [(scene, kind) for scene in SCENES] for kind in KINDS}),
        ),
        "scenes": (
            ["Scene", *header],
            rows_by({scene: [(scene, kind) for kind in KINDS] for scene in SCENES}),
        ),
        "unshadowed": (["No stripes in it", "Not asked", '`stripes="Y"`'], unshadowed_rows()),
        "speed": (["2048×2048, one thread", "Seconds"], speed_rows()),
    }
    Page("stripes", write=not options.trial).tables(
        tables, options.tables or (["unshadowed"] if options.trial else [])
    )


if __name__ == "__main__":
    main()
