import json

import numpy as np
import rasterio

from sparsenb.cli import main
from sparsenb.io.reading import read_source

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}


def noisy(*shape, dtype="uint16", seed=0):
    """Photon counts of smooth waves, which differ along every axis."""
    waves = sum(np.sin(axis / (7 + number)) for number, axis in enumerate(np.indices(shape, sparse=True)))
    return np.random.default_rng(seed).poisson(100 + 15 * waves).astype(dtype)


def write_geotiff(path, bands, driver="GTiff", **options):
    count, height, width = bands.shape
    with rasterio.open(path, "w", driver, width, height, count, dtype=bands.dtype, **UTM | options) as file:
        file.write(bands)
    return path


def record_of(path):
    return json.loads(read_source(path).record)


def run(*arguments):
    return main([str(argument) for argument in arguments])


def refusal(capsys, folder, *arguments):
    """The message of a command that must fail in one line, and leave the folder as it was."""
    before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
    capsys.readouterr()
    assert run(*arguments) != 0
    assert {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")} == before
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "compil" not in line.lower())
    return line
