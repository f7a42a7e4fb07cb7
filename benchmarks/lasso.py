"""`sparse_encode` beside SPAMS, and the Lasso estimators beside BM3D, on one thread."""

from functools import partial

import numba
import numpy as np
import spams

import sparsenb
from benchmarks import peers
from benchmarks.common import add_noise, mean_psnr, mosaic, noisy_set, print_table, race
from benchmarks.lasso_problems import SIGMA, objective, problems
from sparsenb.dictionaries import overcomplete_dct


def coding_rows():
    for name, signals, atoms, penalty in problems(12_000):
        columns = np.asfortranarray(signals.T), np.asfortranarray(atoms.T)
        calls = {
            "spams": partial(spams.lasso, *columns, lambda1=penalty, mode=2, numThreads=1),
            "ours": partial(sparsenb.sparse_encode, signals, atoms, penalty=penalty),
        }
        theirs, ours = (1e6 * seconds / len(signals) for seconds in race(calls, 3).values())
        codes, rival = calls["ours"](), calls["spams"]().toarray().T
        excess = objective(signals, atoms, codes, penalty) / objective(signals, atoms, rival, penalty) - 1
        used = np.count_nonzero(codes) / len(codes)
        yield name, penalty, round(used), f"{theirs:.1f}", ours, f"{theirs / ours:.1f}×", f"{excess:+.4%}"


def solver_rows():
    _, signals, atoms, penalty = list(problems(1200))[1]
    calls = {
        solver: partial(sparsenb.sparse_encode, signals, atoms, penalty=penalty, solver=solver)
        for solver in ("coordinate", "fista", "ista")
    }
    for solver, seconds in race(calls, 3).items():
        steps = calls[solver](report=True)[1].steps.mean()
        yield f'`"{solver}"`', f"{1e6 * seconds / len(signals):.1f}", round(steps)


def estimator_rows():
    methods = {
        "`Ista()`": sparsenb.Ista(),
        "`Ista(dictionary=overcomplete_dct())`": sparsenb.Ista(dictionary=overcomplete_dct()),
        "`Ista(stride=3)`": sparsenb.Ista(stride=3),
        '`Ista(aggregation="plain")`': sparsenb.Ista(aggregation="plain"),
        '`Ista(shrinkage="soft")`': sparsenb.Ista(shrinkage="soft"),
        "`Global()`": sparsenb.Global(),
    }
    rival = "`bm3dcpu`, two passes, step 4"
    denoisers = {
        name: partial(sparsenb.denoise, sigma=SIGMA, method=method) for name, method in methods.items()
    }
    denoisers[rival] = partial(peers.bm3dcpu, sigma=SIGMA, step=4)
    image, pairs = add_noise(mosaic(1024), SIGMA), noisy_set("set12", SIGMA)
    times = race({name: partial(denoise, image) for name, denoise in denoisers.items()}, 3)
    for name, denoise in denoisers.items():
        speed, ratio = image.size / 1e6 / times[name], times[rival] / times[name]
        yield name, mean_psnr(denoise, pairs), f"{speed:.1f}", f"{ratio:.1f}×"


if __name__ == "__main__":
    numba.set_num_threads(1)
    header = [
        "Atoms",
        "λ",
        "Atoms used",
        "SPAMS, µs",
        "`sparse_encode`, µs",
        "Ratio",
        "Objective beside SPAMS's",
    ]
    print_table(header, coding_rows())
    print_table(["Solver", "µs a patch", "Mean steps"], solver_rows())
    print_table(["Method", "Set12, dB", "MP/s", "Beside `bm3dcpu`"], estimator_rows())
