"""The presets' PSNR on planes, and what the blind default does to values that people measure."""

import argparse
from functools import partial

import numpy as np
import tifffile

from benchmarks.common import DATA, mean_psnr, noisy_set, print_table, psnr, read
from sparsenb import denoise
from sparsenb.methods.learned.presets import PRESETS


def fmd_pairs():
    frames = sorted((DATA / "fmd" / "noisy").glob("*.png"))
    return [(read(DATA / "fmd" / "clean" / f"{path.stem[:-2]}.png"), read(path)) for path in frames]


def w2s_pairs():
    """Each file was stretched on its own, so the reference is fitted to the frame."""
    pairs = []
    for path in sorted((DATA / "w2s" / "noisy").glob("*.tif")):
        noisy, clean = read(path), read(DATA / "w2s" / "clean" / path.name)
        pairs.append((np.polyval(np.polyfit(clean.ravel(), noisy.ravel(), 1), clean), noisy))
    return pairs


def psnr_rows(methods):
    given = [(name, sigma) for name in ("bsd68", "set12") for sigma in (15, 25, 50)]
    cases = [(f"{name.upper()}, σ = {sigma}", noisy_set(name, sigma), sigma) for name, sigma in given]
    blind = {"BSD68, σ = 25": noisy_set("bsd68", 25), "FMD": fmd_pairs(), "W2S": w2s_pairs()}
    for label, pairs, sigma in [*cases, *((f"{name}, blind", pairs, None) for name, pairs in blind.items())]:
        yield label, *(mean_psnr(partial(denoise, sigma=sigma, method=method), pairs) for method in methods)


def satellite_bands():
    for path in sorted((DATA / "satellite").glob("*.tif")):
        with tifffile.TiffFile(path) as file:
            scene = np.moveaxis(file.asarray(), -1, 0) if file.series[0].axes == "YXS" else file.asarray()
        yield from scene.reshape(-1, *scene.shape[-2:]).astype(float)


def harm(method):
    run, rng = partial(denoise, method=method), np.random.default_rng(0)
    photographs = [clean for name in ("bsd68", "set12") for clean, _ in noisy_set(name, 0)]
    changed = [psnr(result, clean) for clean in photographs if ((result := run(clean)) != clean).any()]
    yield (
        "Clean photographs changed at all, of 80 (worst PSNR)",
        f"{len(changed)} ({min(changed, default=np.inf):.0f})",
    )
    removed = max(np.nanstd(band - run(band)) / (np.nanstd(np.diff(band)) or 1) for band in satellite_bands())
    yield "Satellite bands: most removed, over the rms of neighbours' differences", f"{removed:.3f}"
    moved = max(
        abs((run(y).mean() - y.mean()) / (y.mean() - np.quantile(c, 0.01))) for c, y in fmd_pairs()[::4]
    )
    yield "FMD: largest change in the mean above background", f"{moved:.0e}"
    fields = [rng.poisson(photons, (512, 512)) for photons in (0.01, 0.3, 3, 30)]
    yield (
        "Poisson fields of 0.01 to 30 photons: largest change in the mean",
        f"{max(abs(run(y).mean() / y.mean() - 1) for y in fields):.0e}",
    )
    distance = np.hypot(*(np.indices((1024, 1024)) % 32 - 16.0))
    for width, peak in ((1.5, 2), (1.5, 3), (1.5, 5), (0.6, 10)):
        spots = peak * np.exp(-((distance / width) ** 2) / 2)
        kept = run(spots + rng.standard_normal(spots.shape))[distance <= 3 * width + 0.5].sum() / spots.sum()
        yield f"Flux kept by spots of s.d. {width} px that peak at {peak}σ", f"{kept:.0%}"
    left = run(rng.standard_normal((1024, 1024)))
    yield "Pure noise, 1024²: rms left (largest value), in σ", f"{left.std():.3f} ({abs(left).max():.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=PRESETS)
    methods = parser.parse_args().methods
    print_table(["PSNR, dB", *methods], psnr_rows(methods))
    rows = zip(*map(harm, methods), strict=True)
    print_table(["Blind", *methods], ((row[0][0], *(figure for _, figure in row)) for row in rows))


if __name__ == "__main__":
    main()
