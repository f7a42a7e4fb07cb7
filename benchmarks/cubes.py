"""Hyperspectral cubes: classifying Indian Pines, and plumes, gaps and faults in Jasper Ridge."""

from functools import partial

import numpy as np
from scipy import linalg

from benchmarks.common import Page, add_noise, command_line
from benchmarks.stacks import jasper
from harness.band_faults import column_gains, column_offsets, dead_columns, impulses, spoiled
from sparsenb import denoise

LABELLED, DRAWS = 1000, 3
MNF_COMPONENTS = (10, 15, 20, 30)
JASPER_SIGMA = 100  # about 9% of its mean value
denoise_bands = partial(denoise, axes="SYX")


def regression_sigmas(cube):
    """What each band's regression on all the others leaves, as HySime estimates noise."""
    return np.diag(np.linalg.inv(np.cov(cube.reshape(len(cube), -1)))) ** -0.5


def mnf(cube, count, sigmas=None):
    """The leading minimum noise fraction components. Without sigmas, the noise is neighbours' difference."""
    spectra, steps = cube.reshape(len(cube), -1), np.diff(cube).reshape(len(cube), -1)
    mean, noise = spectra.mean(1, keepdims=True), np.cov(steps) / 2 if sigmas is None else np.diag(sigmas**2)
    axes = linalg.eigh(np.cov(spectra), noise)[1][:, -count:]
    return (noise @ axes @ (axes.T @ (spectra - mean)) + mean).reshape(cube.shape)


def accuracy(cube, labels):
    """The percentage of the other labelled pixels that an RBF SVM gets right."""
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.preprocessing import scale
    from sklearn.svm import SVC

    spectra, classes, scores = scale(cube[:, labels > 0].T.astype(float)), labels[labels > 0], []
    for seed in range(DRAWS):
        known, others = np.split(np.random.default_rng(seed).permutation(len(classes)), [LABELLED])
        kernel = rbf_kernel(spectra, spectra[known])
        machine = SVC(C=100, kernel="precomputed").fit(kernel[known], classes[known])
        scores.append(machine.score(kernel[others], classes[others]))
    return 100 * float(np.mean(scores))


def pines_rows():
    from tensorly.datasets import load_indian_pines

    pines = load_indian_pines()
    cube, labels = np.moveaxis(pines.tensor, 2, 0).astype(float), np.asarray(pines.ticks[0])
    yield "Raw", "", accuracy(cube, labels)
    best, count = max((accuracy(mnf(cube, count), labels), count) for count in MNF_COMPONENTS)
    yield f"MNF at its best, with {count} components", "", best
    for name, sigma in (
        ("No option", None),
        ("With each band's sigma by regression", regression_sigmas(cube)),
    ):
        result = denoise_bands(cube, sigma=sigma)
        yield name, int((result == cube).all((1, 2)).sum()), accuracy(result, labels)


def plume_rows():
    y, x = np.indices((100, 100))
    plumes = {
        "2σ deep, 10×10 pixels": 2.0 * (abs(y - 41.5) < 5) * (abs(x - 57.5) < 5),
        "2σ at its peak, a Gaussian of s.d. 4 pixels": 2 * np.exp(-((y - 40) ** 2 + (x - 50) ** 2) / 32),
        "1σ deep, 20×20 pixels": 1.0 * (abs(y - 41.5) < 10) * (abs(x - 57.5) < 10),
        "2σ deep, a streak of 2×50 pixels": 2.0 * (abs(y - x) < 2) * (abs(y - 50) < 17),
    }
    cubes = [add_noise(cube, JASPER_SIGMA) for cube in (jasper()[:192:4], jasper())]
    withouts = list(map(denoise_bands, cubes))

    def kept(cube, without, depth):
        bands, absorption = len(cube), np.zeros(cube.shape)
        absorption[[bands * 5 // 8, bands * 7 // 8]] = JASPER_SIGMA * depth
        matched = np.tensordot(np.linalg.inv(np.cov(cube.reshape(bands, -1))), absorption, 1)
        found = without - denoise_bands(cube - absorption)
        return round(100 * (found * matched).sum() / (absorption * matched).sum())

    for name, depth in plumes.items():
        yield name, *(kept(*pair, depth) for pair in zip(cubes, withouts, strict=True))


def gap_rows():
    clean, draws = jasper(), np.random.default_rng(1)
    cube = add_noise(clean, JASPER_SIGMA)
    whole = denoise_bands(cube) - clean
    gaps = {
        "Three columns of 40 bands": (np.s_[60:100], np.isin(np.arange(100), [20, 50, 51])),
        "30% of one band's pixels": (70, draws.random((100, 100)) < 0.3),
        "85% of the width of 10 bands": (np.s_[70:80], np.arange(100) >= 15),
    }
    for name, (bands, pixels) in gaps.items():
        missing = np.zeros(cube.shape, bool)
        missing[bands] = pixels
        error, others = denoise_bands(np.where(missing, np.nan, cube)) - clean, ~missing.any((1, 2))
        places = (others, others[:, None, None] & missing.any(0))
        yield name, *(100 * (np.linalg.norm(error[at]) / np.linalg.norm(whole[at]) - 1) for at in places)


def fault_rows():
    clean, bands = jasper(), np.s_[60:100]
    cube = add_noise(clean, np.random.default_rng(1).uniform(10, 60, (len(clean), 1, 1)))
    offsets, salt = partial(column_offsets, size=80), partial(impulses, share=0.02, highest=clean.max())
    faults = {
        "None": [],
        "Column offsets of 80": [offsets],
        "Column gains of 5%": [partial(column_gains, size=0.05)],
        "Three dead columns": [dead_columns],
        "2% impulses": [salt],
        "Offsets, dead columns and impulses": [offsets, dead_columns, salt],
    }
    for name, each in faults.items():
        image = spoiled(cube, bands, *each)
        errors = [
            result - clean
            for result in (
                mnf(image, 8, regression_sigmas(image)),
                denoise_bands(image, patterns=False),
                denoise_bands(image),
            )
        ]
        parts = *(error[bands] for error in errors), np.delete(errors[-1], bands, 0)
        yield name, *(f"{np.sqrt(np.mean(part**2)):.1f}" for part in parts)


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="pines needs tensorly and scikit-learn")
    options = parser.parse_args()
    tables = {
        "pines": (["Indian Pines", "Bands skipped", "Accuracy, %"], pines_rows()),
        "plumes": (["Absorption kept, %", "48 bands", "198 bands"], plume_rows()),
        "gaps": (["Rise in the other bands' error, %", "Everywhere", "At those pixels"], gap_rows()),
        "faults": (
            ["Faults", "MNF, 8 components", "`patterns=False`", "No option", "The other bands"],
            fault_rows(),
        ),
    }
    Page("cubes", write=not options.trial).tables(
        tables, options.tables or (["gaps"] if options.trial else [])
    )


if __name__ == "__main__":
    main()
