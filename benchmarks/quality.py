"""The presets' PSNR on planes, and what the default does to values that people measure."""

from functools import partial

import numpy as np

from benchmarks.common import Page, command_line, mean_psnr, noisy_set, psnr
from benchmarks.detectors import pairs_of
from sparsenb import denoise
from sparsenb.methods.learned.presets import PRESETS


def psnr_rows(methods):
    cases = [(name, sigma, True) for name in ("bsd68", "set12") for sigma in (15, 25, 50)]
    for name, sigma, given in [*cases, ("bsd68", 25, False)]:
        run, pairs = partial(denoise, sigma=sigma if given else None), noisy_set(name, sigma)
        label = f"{name.upper()}, σ = {sigma}{'' if given else ', estimated'}"
        yield label, *(mean_psnr(partial(run, method=method), pairs) for method in methods)


def harm(method):
    run, rng = partial(denoise, method=method), np.random.default_rng(0)
    photographs = [clean for name in ("bsd68", "set12") for clean, _ in noisy_set(name, 0)]
    kept = [psnr(run(clean), clean) for clean in photographs]
    yield (
        "80 clean photographs: PSNR of the result, worst (median)",
        f"{min(kept):.0f} ({np.median(kept):.0f})",
    )
    frames = list(pairs_of("fmd"))[::4]
    moved = max(
        abs(run(y).mean() - y.mean()) / (y.mean() - np.quantile(clean, 0.01)) for _, y, clean in frames
    )
    yield "FMD: largest change in the mean above background", f"{moved:.0e}"
    fields = [rng.poisson(photons, (512, 512)) for photons in (0.01, 0.3, 3, 30)]
    yield (
        "Poisson fields of 0.01 to 30 photons: largest change in the mean",
        f"{max(abs(run(y).mean() / y.mean() - 1) for y in fields):.0e}",
    )
    distance = np.hypot(*(np.indices((1024, 1024)) % 32 - 16.0))
    for width, peak in ((1, 3), (1.5, 2), (1.5, 3), (1.5, 5), (0.6, 10), (0.1, 10)):
        spots = peak * np.exp(-((distance / width) ** 2) / 2)
        kept = run(spots + rng.standard_normal(spots.shape))[distance <= 3 * width + 0.5].sum() / spots.sum()
        yield f"Light kept by spots of s.d. {width} px that peak at {peak}σ", f"{kept:.0%}"
    left = run(rng.standard_normal((1024, 1024)))
    yield "Pure noise, 1024²: rms left (largest value), in σ", f"{left.std():.3f} ({abs(left).max():.2f})"


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="psnr or harm; by default both")
    options = parser.parse_args()
    methods = PRESETS[:1] if options.trial else PRESETS
    harm_rows = ((row[0][0], *(value for _, value in row)) for row in zip(*map(harm, methods), strict=True))
    tables = {
        "psnr": (["PSNR, dB", *methods], psnr_rows(methods)),
        "harm": (["No option given", *methods], harm_rows),
    }
    Page("presets", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
