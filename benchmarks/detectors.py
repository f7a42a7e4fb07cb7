"""Every method on real microscope frames that have a reference, beside a blur, BM3D and Noise2Void."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from benchmarks import peers
from benchmarks.common import DATA, Page, command_line, psnr, read
from sparsenb import denoise, estimate_noise
from sparsenb.engine.settings import METHODS

SETS = {"scmos": "sCMOS", "w2s": "W2S", "fmd": "FMD"}
BLUR_WIDTHS = (0.5, 0.6, 0.7, 0.85, 1, 1.2, 1.5, 2, 2.5, 3, 4, 5)
BM3D_FACTORS = (0.8, 1, 1.25, 1.6)
NOISE2VOID_STEPS = 1200


class Pair(NamedTuple):
    source: str
    noisy: np.ndarray
    reference: np.ndarray

    def score(self, result):
        """The sCMOS and W2S files were each stretched on their own, so one is fitted to the other."""
        if self.source == "scmos":
            return psnr(_fitted(result, self.reference), self.reference)
        return psnr(result, _fitted(self.reference, self.noisy) if self.source == "w2s" else self.reference)


def _fitted(values, target):
    return np.polyval(np.polyfit(np.ravel(values).astype(float), target.ravel(), 1), values)


def pairs_of(source):
    for path in sorted((DATA / source / "noisy").iterdir()):
        reference = f"{path.stem.rpartition('_')[0]}.png" if source == "fmd" else path.name
        yield Pair(source, read(path), read(DATA / source / "clean" / reference))


def best_blur(pair):
    return max(pair.score(ndimage.gaussian_filter(pair.noisy, width)) for width in BLUR_WIDTHS)


def stabilised_bm3d(pair):
    """After the generalised Anscombe transform for our noise model, at the strength that suits each frame."""
    (noise,) = estimate_noise(pair.noisy).channels
    signal = np.linspace(-256, 512, 2048)
    sigma = np.sqrt(noise.variance_at(signal) + 3 / 8 * noise.gain**2)
    curve = np.cumsum((signal[1] - signal[0]) / sigma)
    offsets, odds = np.polynomial.hermite_e.hermegauss(9)
    mean_of_curve = (
        np.interp(signal[:, None] + noise.sigma_at(signal)[:, None] * offsets, signal, curve)
        @ odds
        / odds.sum()
    )
    stable = np.interp(pair.noisy, signal, curve)
    low, scale = stable.min(), 255 / np.ptp(stable)
    wider = (
        noise.autocovariance.sum() ** 0.25
    )  # it assumes white noise, so correlated noise needs a larger sigma
    results = (
        peers.bm3dcpu((stable - low) * scale, scale * wider * factor, 4) / scale + low
        for factor in BM3D_FACTORS
    )
    return max(pair.score(np.interp(result, mean_of_curve, signal)) for result in results)


def ours(method, pair):
    return pair.score(denoise(pair.noisy, method=method))


def blur_scores(sets):
    return {source: np.array([best_blur(pair) for pair in pairs]) for source, pairs in sets.items()}


def row(name, scores, blurs):
    below = sum(np.count_nonzero(np.less(scores[source], blurs[source])) for source in scores)
    return name, *map(np.mean, scores.values()), below


def rows(scorers, sets):
    blurs = blur_scores(sets)
    yield (
        "The raw frames",
        *(np.mean([pair.score(pair.noisy) for pair in pairs]) for pairs in sets.values()),
        "",
    )
    yield "The best Gaussian blur for each frame", *(scores.mean() for scores in blurs.values()), ""
    for name, scorer in scorers.items():
        yield row(name, {source: list(map(scorer, pairs)) for source, pairs in sets.items()}, blurs)


def noise2void_rows(sets, steps):
    scores = {}
    for source, pairs in sets.items():
        results = peers.noise2void([pair.noisy for pair in pairs], steps)
        scores[source] = [pair.score(result) for pair, result in zip(pairs, results, strict=True)]
    yield row("Noise2Void", scores, blur_scores(sets))


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", default=["pairs"], help="pairs (the default) or noise2void")
    options = parser.parse_args()
    sets = {source: list(pairs_of(source))[: 1 if options.trial else None] for source in SETS}
    scorers = {"BM3D after stabilising": stabilised_bm3d}
    scorers |= {f'`"{method}"`': partial(ours, method) for method in METHODS}
    columns = (f"{SETS[source]}, {len(pairs)} frames" for source, pairs in sets.items())
    header = ["PSNR, dB", *columns, "Frames below their blur"]
    tables = {
        "pairs": (header, rows(scorers, sets)),
        "noise2void": (header, noise2void_rows(sets, 2 if options.trial else NOISE2VOID_STEPS)),
    }
    Page("detectors", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
