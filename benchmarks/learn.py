"""Dictionary learning, ICA and priors beside their peers, and the dictionaries compared, on one thread."""

import time
from itertools import chain
from typing import NamedTuple

import numba
import numpy as np
from scipy import stats
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

import sparsenb
from benchmarks.common import Page, command_line, mean_psnr, noisy_set, psnr, race
from harness.recovery import amari_distance, planted, recovered
from sparsenb import dictionaries
from sparsenb.learn import sample_patches

SIGMA, PENALTY = 25, 45.0


class Sizes(NamedTuple):
    patches: int = 100_000  # to learn from; a fifth as many more are held out
    spams_seconds: int = 20
    draws: int = 10
    photographs: int = 12
    samples: int = 500_000


TRIAL = Sizes(patches=2000, spams_seconds=1, draws=1, photographs=1, samples=5000)


def photograph_patches(name, side, count):
    images = [clean for clean, _ in noisy_set(name, 0)]
    parts = [sample_patches(image, side, count=-(-count // len(images))) for image in images]
    return np.random.default_rng(0).permutation(np.concatenate(parts))[:count]


def ista(dictionary):
    return lambda noisy: sparsenb.denoise(noisy, sigma=SIGMA, method=sparsenb.Ista(dictionary=dictionary))


def self_taught(noisy):
    return ista(sparsenb.learn_dictionary(noisy, 256, patch=8))(noisy)


def learning_rows(sizes):
    import spams

    training, held_out = np.split(photograph_patches("set12", 8, sizes.patches * 6 // 5), [sizes.patches])

    def objective(atoms):
        return sparsenb.sparse_encode(held_out, atoms, penalty=PENALTY, report=True)[1].objective.mean()

    sparsenb.learn_dictionary(training, 256, steps=1)
    start = time.perf_counter()
    ours = sparsenb.learn_dictionary(training, 256, penalty=PENALTY)
    seconds = time.perf_counter() - start
    options = {"K": 256, "lambda1": PENALTY, "iter": -sizes.spams_seconds, "numThreads": 1, "verbose": False}
    theirs = spams.trainDL(np.asfortranarray(training.T), **options).T
    yield (
        f"256 atoms from {sizes.patches:,} patches: held-out objective",
        f"{objective(ours):.0f} in {seconds:.1f} s",
        f"`spams.trainDL`: {objective(theirs):.0f} in {sizes.spams_seconds} s",
    )
    shares = [
        recovered(atoms, sparsenb.learn_dictionary(signals, 50))
        for atoms, signals in map(planted, range(sizes.draws))
    ]
    yield (
        f"Planted atoms recovered, {sizes.draws} draws",
        f"{np.mean(shares):.0%} (worst {min(shares):.0%})",
        "",
    )
    pairs = noisy_set("set12", SIGMA)[: sizes.photographs]
    yield (
        f'`"ista"` with atoms learned from each noisy image, Set12, σ = {SIGMA}',
        f"{mean_psnr(self_taught, pairs):.2f} dB",
        f"overcomplete DCT: {mean_psnr(ista(dictionaries.overcomplete_dct(8)), pairs):.2f} dB",
    )


def ica_rows(samples):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(32, 32))
    data = rng.laplace(size=(samples, 32)) @ mixing.T
    models = {
        "ours": sparsenb.ICA(32),
        "`FastICA`": FastICA(32, random_state=0),
        'with `whiten_solver="eigh"`': FastICA(32, random_state=0, whiten_solver="eigh"),
    }
    seconds = race({name: lambda model=model: model.fit(data) for name, model in models.items()}, repeats=2)
    cells = {
        n: f"{amari_distance(m.components_ @ mixing):.5f} in {seconds[n]:.2f} s" for n, m in models.items()
    }
    ours = cells.pop("ours")
    yield (
        f"ICA of 32 Laplace sources, {samples:,} samples: Amari distance",
        ours,
        "; ".join(map(": ".join, cells.items())),
    )


def prior_rows():
    for p in (0.5, 1, 2):
        prior = sparsenb.fit_prior(stats.gennorm.rvs(p, size=1_000_000, random_state=0))
        yield (
            f"Prior of a million samples with p = {p}, α = 1",
            f"p = {prior.p:.3f}, α = {prior.alpha:.3f}",
            "",
        )


def catalogue(patches):
    """Every kind of dictionary. The last two are learned from 8×8 `patches`."""
    fixed = [dictionaries.dct(8), dictionaries.overcomplete_dct(8), dictionaries.fourier(8)]
    fixed += [dictionaries.wavelet(8), dictionaries.ridgelet(8), dictionaries.ridgelet(16)]
    fixed += [dictionaries.curvelet(16), dictionaries.contourlet(16)]
    fixed += [dictionaries.union(dictionaries.dct(8), dictionaries.ridgelet(8))]
    ica = sparsenb.Dictionary(sparsenb.ICA().fit(patches).mixing_.T, name="ICA")
    return [*fixed, dictionaries.unit_norm(ica), sparsenb.learn_dictionary(patches, 256, penalty=3 * SIGMA)]


def dictionary_rows(sizes):
    pairs = noisy_set("set12", SIGMA)[: sizes.photographs]
    patches = {side: photograph_patches("set12", side, sizes.patches // 5) for side in (8, 16)}
    for dictionary in catalogue(photograph_patches("bsd68", 8, sizes.patches)):
        side, denoise = dictionary.patch_shape[0], ista(dictionary)
        denoise(pairs[0][1])
        start = time.perf_counter()
        score = np.mean([psnr(denoise(noisy), clean) for clean, noisy in pairs])
        speed = sum(clean.size for clean, _ in pairs) / (time.perf_counter() - start) / 1e6
        bounds = "{:.2f}, {:.2f}".format(*dictionary.frame_bounds)
        kurtosis = sparsenb.excess_kurtosis(patches[side], dictionary=dictionary)
        numbers = f"{dictionary.coherence:.2f}", f"{kurtosis:.0f}", f"{score:.2f}", f"{speed:.1f}"
        yield dictionary.name, f"{side}×{side}", len(dictionary), bounds, *numbers


def draw_atoms(path):
    from matplotlib.figure import Figure
    from skimage import data

    from sparsenb import plot

    chosen = [
        kind for index, kind in enumerate(catalogue(sample_patches(data.camera()))) if index not in (0, 4, 8)
    ]
    figure = Figure((11, 5.9), layout="constrained")
    for dictionary, ax in zip(chosen, figure.subplots(2, 4).flat, strict=True):
        plot.atoms(dictionary, count=36, ax=ax)
    figure.savefig(path, dpi=82)


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="peers or dictionaries; by default both")
    parser.add_argument("--picture", metavar="PNG", help="draw the dictionaries' atoms instead")
    options = parser.parse_args()
    sizes = TRIAL if options.trial else Sizes()
    properties = ["Patch", "Atoms", "Frame bounds", "Coherence", "Kurtosis"]
    tables = {
        "peers": (
            ["Task", "sparsenb", "Compared with"],
            chain(learning_rows(sizes), ica_rows(sizes.samples), prior_rows()),
        ),
        "dictionaries": (["Dictionary", *properties, "PSNR, dB", "MP/s"], dictionary_rows(sizes)),
    }
    numba.set_num_threads(1)
    with threadpool_limits(1):
        if options.picture:
            draw_atoms(options.picture)
        else:
            Page("learning", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
