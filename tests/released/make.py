"""Store a release's files, from drawn data: `python make.py`, with that release installed.

Each release that changes a format adds a folder. The folders of earlier ones are never made again.
"""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import rasterio
import tifffile

import sparsenb
from sparsenb import ChannelNoise, NoiseModel

MICROSCOPY = {
    "cells.ome.tif": "ome-tiff",
    "cells-imagej.tif": "imagej",
    "cells-0.4.ome.zarr": "ome-zarr-0.4",
    "cells-0.5.ome.zarr": "ome-zarr-0.5",
}
MAPS = {"scene.tif": "geotiff", "scene.cog.tif": "cog", "scene.nc": "netcdf", "scene.zarr": "zarr"}
PLANES = {"plane.tif": "tiff", "plane.png": "png", "plane.zarr": "zarr", "plane.h5": "hdf5"}
PLANES |= {"plane.mrc": "mrc", "plane.npy": "npy"}


def store_noise_models(folder):
    ramp = np.linspace(5, 200, 400) * np.ones((400, 1))
    models = {
        "gaussian": NoiseModel.gaussian([3, 0.5]),
        "correlated": NoiseModel.gaussian(2, correlation=[[1, 0.3], [0.2, 0.05]]),
        "camera": NoiseModel.camera(gain=2, offset=100, read_noise=3),
        "curve": NoiseModel((ChannelNoise((0, 10, 100), (1, 9, 16), most_variance=25),)),
        "levels": NoiseModel((ChannelNoise((0,), (4,), levels=(0.5, 2)),)),
        "enlarged": NoiseModel((ChannelNoise((0,), (4,), replication=(2, 3, 1, 0)),)),
        "estimated": sparsenb.estimate_noise(100 + 2.0 * np.random.default_rng(0).poisson(ramp)),
        "unmeasured": sparsenb.estimate_noise(np.random.default_rng(0).normal(size=(5, 5))),
    }
    models |= {scale: NoiseModel.speckle(4.4, scale=scale) for scale in ("intensity", "amplitude", "db")}
    for name, model in models.items():
        model.save(folder / f"{name}.json")


def store_dictionaries(folder):
    save = sparsenb.dictionaries.save_dictionary
    save(sparsenb.dictionaries.dct(4), folder / "dct.npz")
    save(
        sparsenb.Dictionary(np.arange(72).reshape(3, 2, 3, 4) / 7, name="Zellkerne µ"), folder / "planes.npz"
    )
    save(np.arange(10).reshape(2, 5), folder / "spectra.npz")


def store_outputs(folder):
    """The outputs, and in opened.json what `sparsenb.open` made of each."""
    counts = np.random.default_rng(0).poisson(20 + 30 * (np.arange(12) > 5), (3, 2, 10, 12)).astype("u2")
    sizes = {"PhysicalSizeZ": 2.0, "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.25}
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, **sizes}
    tifffile.imwrite("cells.ome.tif", counts, metadata=metadata)
    tifffile.imwrite("plane.tif", counts[0, 0])
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    with rasterio.open("scene.tif", "w", "GTiff", 12, 10, 2, dtype="uint16", nodata=0, **place) as file:
        file.write(np.where(np.eye(10, 12), 0, counts[0]))
        file.descriptions = "red", "nir"
    opened, noise = {}, NoiseModel.camera(gain=1, read_noise=2)
    for source, outputs in (("cells.ome.tif", MICROSCOPY), ("scene.tif", MAPS), ("plane.tif", PLANES)):
        for name, format in outputs.items():
            image = sparsenb.open(sparsenb.denoise_file(source, folder / name, format=format, noise=noise))
            opened[name] = image.compute().to_dict()
    (folder / "opened.json").write_text(json.dumps(opened, default=str))


if __name__ == "__main__":
    release = Path(__file__).resolve().parent / sparsenb.__version__
    stores = {"noise": store_noise_models, "dictionaries": store_dictionaries, "outputs": store_outputs}
    with tempfile.TemporaryDirectory() as inputs, chdir(inputs):
        for name, store in stores.items():
            (release / name).mkdir(parents=True)
            store(release / name)
