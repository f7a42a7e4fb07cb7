"""Dictionary learning, ICA and priors against their peers, on one thread.

`--table` compares the dictionaries instead, and `--picture FILE` draws their atoms.
"""

import argparse
import time
from itertools import chain

import numba
import numpy as np
from scipy import stats
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

import sparsenb
from benchmarks.common import mean_psnr, noisy_set, print_table, psnr, race
from harness.recovery import amari_distance, planted, recovered
from sparsenb import dictionaries
from sparsenb.learn import sample_patches

SIGMA, PENALTY, SPAMS_SECONDS = 25, 45.0, 20


def photograph_patches(name, side, count):
    images = [clean for clean, _ in noisy_set(name, 0)]
    parts = [sample_patches(image, side, count=-(-count // len(images))) for image in images]
    return np.random.default_rng(0).permutation(np.concatenate(parts))[:count]


def ista(dictionary):
    return lambda noisy: sparsenb.denoise(noisy, sigma=SIGMA, method=sparsenb.Ista(dictionary=dictionary))


def self_taught(noisy):
    return ista(sparsenb.learn_dictionary(noisy, 256, patch=8))(noisy)


def learning_rows():
    import spams

    training, held_out = np.split(photograph_patches("set12", 8, 120_000), [100_000])

    def objective(atoms):
        return sparsenb.sparse_encode(held_out, atoms, penalty=PENALTY, report=True)[1].objective.mean()

    sparsenb.learn_dictionary(training, 256, steps=1)
    start = time.perf_counter()
    ours = sparsenb.learn_dictionary(training, 256, penalty=PENALTY)
    seconds = time.perf_counter() - start
    options = {"K": 256, "lambda1": PENALTY, "iter": -SPAMS_SECONDS, "numThreads": 1, "verbose": False}
    theirs = spams.trainDL(np.asfortranarray(training.T), **options).T
    yield (
        "256 atoms from 100,000 patches: held-out objective",
        f"{objective(ours):.0f} in {seconds:.1f} s",
        f"`spams.trainDL`: {objective(theirs):.0f} in {SPAMS_SECONDS} s",
    )
    shares = [
        recovered(atoms, sparsenb.learn_dictionary(signals, 50)) for atoms, signals in map(planted, range(10))
    ]
    yield "Planted atoms recovered, 10 draws", f"{np.mean(shares):.0%} (worst {min(shares):.0%})", ""
    pairs = noisy_set("set12", SIGMA)
    yield (
        f'`"ista"` with atoms learned from each noisy image, Set12, σ = {SIGMA}',
        f"{mean_psnr(self_taught, pairs):.2f} dB",
        f"overcomplete DCT: {mean_psnr(ista(dictionaries.overcomplete_dct(8)), pairs):.2f} dB",
    )


def ica_rows():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(32, 32))
    data = rng.laplace(size=(500_000, 32)) @ mixing.T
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
        "ICA of 32 Laplace sources, 500,000 samples: Amari distance",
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


def dictionary_rows():
    pairs = noisy_set("set12", SIGMA)
    patches = {side: photograph_patches("set12", side, 20_000) for side in (8, 16)}
    for dictionary in catalogue(photograph_patches("bsd68", 8, 100_000)):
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--picture")
    options = parser.parse_args()
    numba.set_num_threads(1)
    with threadpool_limits(1):
        if options.picture:
            draw_atoms(options.picture)
        elif options.table:
            header = (
                "Dictionary",
                "Patch",
                "Atoms",
                "Frame bounds",
                "Coherence",
                "Kurtosis",
                "PSNR, dB",
                "MP/s",
            )
            print_table(header, dictionary_rows())
        else:
            print_table(
                ("Task", "sparsenb", "Compared with"), chain(learning_rows(), ica_rows(), prior_rows())
            )


if __name__ == "__main__":
    main()
