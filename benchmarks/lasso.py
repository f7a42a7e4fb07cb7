"""`sparse_encode` beside SPAMS, and the Lasso estimators beside BM3D."""

from functools import partial

import numba
import numpy as np
import spams

import sparsenb
from benchmarks import peers
from benchmarks.common import (
    Page,
    add_noise,
    command_line,
    mean_psnr,
    mosaic,
    noisy_set,
    on_threads,
    race,
)
from benchmarks.lasso_problems import SIGMA, objective, problems
from sparsenb.dictionaries import overcomplete_dct


def coding_rows(count):
    for name, signals, atoms, penalty in problems(count):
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


def solver_rows(count):
    _, signals, atoms, penalty = list(problems(count))[1]
    for solver in ("coordinate", "fista", "ista"):
        encode = partial(sparsenb.sparse_encode, signals, atoms, penalty=penalty, solver=solver)
        one, two = race({threads: on_threads(threads, encode) for threads in (1, 2)}, 3).values()
        steps = encode(report=True)[1].steps.mean()
        yield f'`"{solver}"`', f"{1e6 * one / count:.1f}", round(steps), f"{one / two:.2f}×"


def estimator_rows(side, photographs):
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
    image, pairs = add_noise(mosaic(side), SIGMA), noisy_set("set12", SIGMA)[:photographs]
    times = race({name: partial(denoise, image) for name, denoise in denoisers.items()}, 3)
    for name, denoise in denoisers.items():
        speed, ratio = image.size / 1e6 / times[name], times[rival] / times[name]
        yield name, mean_psnr(denoise, pairs), f"{speed:.1f}", f"{ratio:.1f}×"


def main():
    trial = command_line(__doc__).parse_args().trial
    page = Page("lasso", write=not trial)
    numba.set_num_threads(1)
    header = ["Atoms", "λ", "Atoms used", "SPAMS, µs", "`sparse_encode`, µs", "Ratio"]
    page.table("coding", [*header, "Objective beside SPAMS's"], coding_rows(120 if trial else 12_000))
    header = ["Solver", "µs a patch", "Mean steps", "Two threads over one"]
    page.table("solvers", header, solver_rows(60 if trial else 6000))
    rows = estimator_rows(100, 1) if trial else estimator_rows(1000, 12)
    page.table("estimators", ["Method", "Set12, dB", "MP/s", "Beside `bm3dcpu`"], rows)


if __name__ == "__main__":
    main()
