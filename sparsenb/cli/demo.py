"""`sparsenb demo`."""

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SIDE, _SHOWN, _PEAK_PHOTONS = 2048, 640, 30


@click.command(short_help="Denoise a drawn image, and save a before/after picture.")
@click.argument("picture", type=click.Path(path_type=Path, dir_okay=False), default="sparsenb-demo.png")
@click.option("--scheduler", metavar="ADDRESS|FILE", help="Run on this Dask cluster.")
@click.option("--overwrite", is_flag=True, help="Replace an existing picture.")
def demo(picture: Path, scheduler: str | None, overwrite: bool) -> None:
    """Draw a noisy image, denoise it in tiles, and save a before/after picture."""
    import numpy as np

    import sparsenb
    from sparsenb.cli.picture import is_titled, write_side_by_side
    from sparsenb.files.guard import Guard, check_file, local_output
    from sparsenb.files.options import RunOptions

    picture = local_output(picture)
    check_file(
        picture,
        Guard(RunOptions(scheduler=scheduler).files()),
        overwrite or is_titled(picture, "sparsenb demo"),
    )
    rng = np.random.default_rng(0)
    clean = 2 + _PEAK_PHOTONS * draw_cells()
    noisy = rng.poisson(clean).astype(np.uint16)
    click.echo(f"Denoising {_SIDE} x {_SIDE} pixels of drawn cells. The first run also compiles the kernels.")
    with tempfile.TemporaryDirectory(dir=picture.parent, prefix=".sparsenb-demo") as folder:
        np.save(source := Path(folder, "noisy.npy"), noisy)
        start = time.perf_counter()
        output = sparsenb.denoise_file(source, Path(folder, "clean.npy"), scheduler=scheduler, progress=True)
        seconds, denoised = time.perf_counter() - start, np.load(output)
        panels = {}
        for name, image in (("Noisy", noisy), ("Denoised", denoised)):
            psnr = 10 * np.log10(clean.max() ** 2 / np.mean((image - clean) ** 2))
            panels[f"{name}: {psnr:.1f} dB"] = (
                np.clip(image[:_SHOWN, :_SHOWN] / (_PEAK_PHOTONS + 2), 0, 1) ** 0.8
            )
        write_side_by_side(unfinished := Path(folder, "picture.png"), panels, "sparsenb demo")
        unfinished.replace(picture)
    click.echo(f"{'. '.join(panels)}, in {seconds:.1f} s. See {picture}")


def draw_cells() -> "NDArray":
    """Cells with a membrane, a nucleus, filaments and vesicles, from 0 to 1."""
    import numpy as np
    from scipy import ndimage, spatial

    rng = np.random.default_rng(1)
    side = _SIDE // 2

    def smooth(width: float) -> "NDArray":
        field = ndimage.gaussian_filter(rng.standard_normal((side, side)), width, mode="wrap")
        return field / field.std()

    centres = (np.indices((6, 6)).reshape(2, -1).T + rng.uniform(0.2, 0.8, (36, 2))) * side / 6
    points = np.stack([axis + 4 * smooth(22) for axis in np.indices((side, side))], axis=-1) % side
    nearest, second = np.moveaxis(spatial.KDTree(centres, boxsize=side).query(points, 2)[0], -1, 0)
    nucleus = 1 / (1 + np.exp(np.minimum(nearest - 30, 50)))
    membrane = np.exp(-(((second - nearest) / 4) ** 2))
    filaments = np.exp(-((smooth(12) / 0.1) ** 2)) * np.exp(-nearest / 70)
    vesicles = 2 * np.pi * 1.8**2 * ndimage.gaussian_filter(1.0 * (rng.random((side, side)) < 4e-4), 1.8)
    cytoplasm = 0.08 + 0.5 * filaments + 0.6 * vesicles + 0.65 * membrane
    return np.tile(np.clip(nucleus * (0.55 + 0.1 * smooth(3)) + (1 - nucleus) * cytoplasm, 0, 1), (2, 2))
