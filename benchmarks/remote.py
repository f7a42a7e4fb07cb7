"""Servers and buckets: requests, bytes, and the speed with a delay before every answer."""

import importlib
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import fsspec
import rasterio
import tifffile
import zarr

import sparsenb.files
from benchmarks.common import Page, command_line
from benchmarks.files import scene
from harness.servers import http_server, keep_clients_on_loopback, s3_server

DELAY = 0.03


def cog(path, pixels):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}
    with rasterio.open(
        path, "w", "COG", *pixels.shape[::-1], 1, dtype=pixels.dtype, compress="zstd", level=1, **place
    ) as file:
        file.write(pixels, 1)


def ome_tiff(path, pixels):
    tifffile.imwrite(
        path, pixels, tile=(256, 256), compression="zstd", metadata={"axes": "ZYX"[-pixels.ndim :]}
    )


def zarr_array(path, pixels, shards=None):
    zarr.create_array(path, data=pixels, chunks=(512, 512), shards=shards)


def relative_speed(server, local, remote):
    """The server's counts are then those of `remote`."""

    def seconds(call):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    local()  # loads the libraries and kernels
    server.reset()
    server.delay = DELAY
    here, there = seconds(local), seconds(remote)
    return f"{here / there:.2f} ({here:.1f} s, {there:.1f} s)"


def reading(side):
    plane, stack = (side, side), (side**2 // 2**20 + 2, 1024, 1024)
    inputs = [
        ("A small COG", "small.tif", cog, (1850, 1850)),
        ("COG", "large.tif", cog, plane),
        ("OME-TIFF, a tiled plane", "plane.ome.tif", ome_tiff, plane),
        ("OME-TIFF, a stack", "stack.ome.tif", ome_tiff, stack),
        ("Zarr", "chunks.zarr", zarr_array, plane),
        ("Zarr in shards", "shards.zarr", partial(zarr_array, shards=(4096, 4096)), plane),
    ]
    importlib.import_module("sparsenb.io.remote.web")  # so that no row pays for it
    for title, name, write, shape in inputs:
        with tempfile.TemporaryDirectory() as temporary, http_server(folder := Path(temporary)) as server:
            write(folder / name, scene(shape))
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            denoise = partial(sparsenb.denoise_file, output=folder / "out.zarr", overwrite=True, threads=2)

            local, remote = (
                partial(denoise, folder / name),
                partial(denoise, f"{server.url}/{name}?download=1"),
            )
            speed = relative_speed(server, local, remote)
            yield title, f"{size / 1e6:.1f}", len(server.requests), server.bytes_sent / size, speed


def writing(side):
    with tempfile.TemporaryDirectory() as temporary, s3_server() as server:
        tifffile.imwrite(input := Path(temporary, "in.tif"), scene((side, side)))
        (fs := fsspec.filesystem("s3", use_listings_cache=False)).mkdir("images")
        denoise = partial(sparsenb.denoise_file, input, overwrite=True, threads=2)
        for title, name in [
            ("OME-Zarr", "a.ome.zarr"),
            ("The same, replaced", "a.ome.zarr"),
            ("COG", "a.cog.tif"),
        ]:
            url = f"s3://images/{name}"
            speed = relative_speed(server, partial(denoise, Path(temporary, name)), partial(denoise, url))
            count = len(server.requests)
            sent = sum(request.content_length or 0 for request in server.requests if request.method == "PUT")
            yield title, len(fs.find(url)), count, sent / fs.du(url), speed


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*")
    options = parser.parse_args()
    keep_clients_on_loopback()
    warnings.simplefilter("ignore", sparsenb.files.MetadataWarning)
    last = "Of the local speed (local, delayed)"
    tables = {
        "reading": (
            ["Input", "MB", "Requests", "Bytes sent, over its size", last],
            reading(1000 if options.trial else 8192),
        ),
        "writing": (
            ["Output", "Files", "Requests", "Bytes sent, over its size", last],
            writing(500 if options.trial else 6144),
        ),
    }
    Page("remote", not options.trial).tables(tables, options.tables)
