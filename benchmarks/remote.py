"""Reading from a server: requests, bytes, and the speed with a delay before every answer."""

import tempfile
from functools import partial
from pathlib import Path

import rasterio
import tifffile
import zarr

import sparsenb
from benchmarks.common import Page, command_line, race
from benchmarks.files import scene
from harness.servers import http_server, keep_clients_on_loopback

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


def rows(side, laps):
    plane, stack = (side, side), (side**2 // 2**20 + 2, 1024, 1024)
    inputs = [
        ("A small COG", "small.tif", cog, (1850, 1850)),
        ("COG", "large.tif", cog, plane),
        ("OME-TIFF, a tiled plane", "plane.ome.tif", ome_tiff, plane),
        ("OME-TIFF, a stack", "stack.ome.tif", ome_tiff, stack),
        ("Zarr", "chunks.zarr", zarr_array, plane),
        ("Zarr in shards", "shards.zarr", partial(zarr_array, shards=(4096, 4096)), plane),
    ]
    for title, name, write, shape in inputs:
        with tempfile.TemporaryDirectory() as temporary, http_server(folder := Path(temporary)) as server:
            write(folder / name, scene(shape))
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            denoise = partial(sparsenb.denoise_file, output=folder / "out.zarr", overwrite=True, threads=2)

            def remote(server=server, denoise=denoise, name=name):
                server.reset()
                server.delay = DELAY
                denoise(f"{server.url}/{name}?download=1")

            times = race({"local": partial(denoise, folder / name), "remote": remote}, laps)
            speed = (
                f"{times['local'] / times['remote']:.2f} ({times['local']:.1f} s, {times['remote']:.1f} s)"
            )
            yield title, f"{size / 1e6:.1f}", len(server.requests), server.bytes_sent / size, speed


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    keep_clients_on_loopback()
    header = ["Input", "MB", "Requests", "Bytes sent, over its size", "Of the local speed (local, delayed)"]
    Page("remote", not options.trial).table("reading", header, rows(1000 if options.trial else 8192, 1))
