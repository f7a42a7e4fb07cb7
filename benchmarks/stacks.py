"""PSNR on stacks, spectral cubes, colour, speckle and the edges of masks."""

from functools import partial

import numpy as np
import scipy.io
import tifffile
from scipy import ndimage, special

from benchmarks.common import DATA, Page, add_noise, command_line, mean_psnr, noisy_set, psnr, read
from sparsenb import denoise
from sparsenb.methods.learned.presets import PRESETS

SIGMA, LOOKS = 25, 4
VOLUMES = {
    "mri": "xyz_8bit__mri_head",
    "golgi": "xyz_calibrated_16bit__golgi_bfa",
    "nuclei": "xyz_8bit__nuclei_autothresh",
}


def stretched(values):
    return 255 * (values - values.min()) / np.ptp(values.astype(float))


def centre(values, shape):
    starts = [max((have - want) // 2, 0) for have, want in zip(values.shape, shape, strict=True)]
    return stretched(
        values[tuple(slice(start, start + want) for start, want in zip(starts, shape, strict=True))].astype(
            float
        )
    )


def jasper():
    return (
        scipy.io.loadmat(DATA / "hyperspectral" / "jasperRidge2_R198.mat")["Y"]
        .reshape(198, 100, 100)
        .astype(float)
    )


def stacks():
    volumes = {name: tifffile.imread(DATA / "stacks" / f"{file}.tif") for name, file in VOLUMES.items()}
    yield from ((name, centre(volume, (24, 128, 128))) for name, volume in volumes.items())
    yield "mri, cut sideways", centre(volumes["mri"].swapaxes(0, 1), (24, 27, 128))
    yield "nuclei, every sixth plane", centre(volumes["nuclei"][::6], (6, 96, 96))
    yield (
        "spots",
        centre(tifffile.imread(DATA / "formats" / "imagej" / "xyzc_16bit__spots.tif")[:, 0], (16, 80, 80)),
    )
    yield "Jasper Ridge as planes", centre(jasper()[::8], (16, 80, 80))
    photograph = read(DATA / "set12" / "08.png")
    yield (
        "a photograph, panning",
        np.array([photograph[220 + t : 300 + t, 220 + 2 * t : 300 + 2 * t] for t in range(12)]),
    )


def stack_rows(methods):
    for name, clean in stacks():
        noisy = add_noise(clean, SIGMA)
        results = [denoise(noisy, sigma=SIGMA, method=method) for method in methods]
        results += [denoise(noisy), denoise(noisy, sigma=SIGMA, axes="IYX")]
        yield name, *(psnr(result, clean) for result in results)


def peer_rows():
    import bm4d

    for name, clean in stacks():
        yield f"`bm4d` on {name}", psnr(bm4d.bm4d(add_noise(clean, SIGMA), SIGMA), clean)
    yield "`bm3d` on the logarithm of the speckle, given the looks", mean_psnr(log_bm3d, speckled())


def edge_loss(run):
    """dB lost within 4 pixels of holes: blobs over about a third of each photograph."""
    losses = []
    for seed, (clean, noisy) in enumerate(noisy_set("set12", SIGMA)):
        terrain = ndimage.gaussian_filter(np.random.default_rng(seed + 50).standard_normal(clean.shape), 16)
        holes = terrain > 0.4 * terrain.std()
        edge = ndimage.binary_dilation(holes, iterations=4) & ~holes
        losses.append(psnr(run(noisy)[edge], clean[edge]) - psnr(run(noisy, mask=holes)[edge], clean[edge]))
    return float(np.mean(losses))


def speckled():
    photographs = [clean.clip(1) for clean, _ in noisy_set("set12", 0)]
    return [
        (x, x * np.random.default_rng(i).gamma(LOOKS, 1 / LOOKS, x.shape)) for i, x in enumerate(photographs)
    ]


def other_rows(methods):
    cube, colour, radar = stretched(jasper()), noisy_set("cbsd68", SIGMA), speckled()
    cube = [(cube, add_noise(cube, SIGMA))]
    scores = {
        "Jasper Ridge, σ = 25": lambda run: mean_psnr(partial(run, sigma=SIGMA, axes="SYX"), cube),
        "The same, σ estimated": lambda run: mean_psnr(partial(run, axes="SYX"), cube),
        "The same, band by band": lambda run: mean_psnr(partial(run, sigma=SIGMA, axes="CYX"), cube),
        "Four colour photographs, σ = 25": lambda run: mean_psnr(
            partial(run, sigma=SIGMA, axes="YXS"), colour
        ),
        "Set12, 4-look speckle, looks estimated": lambda run: mean_psnr(partial(run, noise="speckle"), radar),
        "The same: worst error in the mean, %": lambda run: max(
            100 * abs(run(noisy, noise="speckle").mean() / clean.mean() - 1) for clean, noisy in radar
        ),
        "Set12, σ = 25: loss within 4 px of a mask": lambda run: edge_loss(partial(run, sigma=SIGMA)),
    }
    for label, score in scores.items():
        yield label, *(score(partial(denoise, method=method)) for method in methods)


def log_bm3d(noisy):
    import bm3d

    return np.exp(
        bm3d.bm3d(np.log(noisy), special.polygamma(1, LOOKS) ** 0.5) - special.digamma(LOOKS) + np.log(LOOKS)
    )


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", default=["stacks", "bands"], help="stack-peers takes minutes")
    options = parser.parse_args()
    methods = PRESETS[:1] if options.trial else PRESETS
    header = ["PSNR at σ = 25, dB", *methods, "balanced, σ estimated", "balanced, plane by plane"]
    tables = {
        "stacks": (header, stack_rows(methods)),
        "bands": (["dB", *methods], other_rows(methods)),
        "stack-peers": (["Peer", "PSNR, dB"], peer_rows()),
    }
    Page("presets", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
