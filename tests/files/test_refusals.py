"""Bad input gets one line that names the cause, and nothing is written."""

import struct
import sys
import zlib
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.files.helpers import noisy, refusal, run, write_geotiff


def _hdf5(name, array):
    with h5py.File(name, "w") as file:
        file["image"] = array


def _pages(name, array):
    first, *others = map(Image.fromarray, array)
    first.save(name, save_all=True, append_images=others)


WRITERS = {
    "plain.tif": tifffile.imwrite,
    "zlib.tif": lambda name, array: tifffile.imwrite(name, array, compression="zlib"),
    "imagej.tif": lambda name, array: tifffile.imwrite(name, array, imagej=True),
    "stack.ome.tif": tifffile.imwrite,
    "pages.tif": _pages,
    "geo.tif": write_geotiff,
    "envi.img": lambda name, array: write_geotiff(name, array, "ENVI"),
    "plane.png": lambda name, array: Image.fromarray(array[0]).save(name),
    "plane.jpg": lambda name, array: Image.fromarray(array[0].astype("uint8")).save(name),
    "array.npy": np.save,
    "map.mrc": mrcfile.write,
    "file.h5": _hdf5,
}


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file(capsys, tmp_path, name, kept):
    WRITERS[name](name, noisy(6, 80, 90))
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    line = refusal(capsys, tmp_path, "denoise", name, "out.tif")
    assert name in line
    assert "truncated" in line


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_an_absurd_size_in_a_tiff_header(capsys, tmp_path, options):
    tifffile.imwrite("in.tif", noisy(32, 32), metadata=None, **options)
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            if name in file.pages[0].tags:
                file.pages[0].tags[name].overwrite(2_000_000)
    line = refusal(capsys, tmp_path, "denoise", "in.tif", "out.zarr")
    assert "header" in line or "claims a size" in line


def test_an_absurd_size_in_a_png_header(capsys, tmp_path):
    Image.fromarray(noisy(32, 32)).save("in.png")
    content = bytearray(Path("in.png").read_bytes())
    content[16:24] = struct.pack(">II", 50000, 50000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("in.png").write_bytes(content)
    assert "claims a size" in refusal(capsys, tmp_path, "denoise", "in.png", "out.tif")


LABELS = np.arange(36, dtype="uint16").reshape(6, 6).repeat(20, 0).repeat(20, 1)
COLORS = np.random.default_rng(0).integers(0, 2**16, (3, 256), "uint16")


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (LABELS.astype("uint8"), {"colormap": COLORS}, "palette"),
        (LABELS, {}, "labels"),
        (LABELS > 9, {}, "bool|binary|labels"),
        (noisy(40, 40, dtype="complex64"), {}, "complex"),
        (noisy(5, 6, 40, 40), {}, "axes"),
    ],
)
def test_images_that_are_no_intensities(capsys, tmp_path, array, options, cause):
    tifffile.imwrite("in.tif", array, **options)
    line = refusal(capsys, tmp_path, "denoise", "in.tif", "out.tif")
    assert any(word in line for word in cause.split("|"))


def test_a_pickle_is_not_loaded(capsys, tmp_path):
    np.save("in.npy", np.full((9, 9), None), allow_pickle=True)
    assert "object" in refusal(capsys, tmp_path, "denoise", "in.npy", "out.tif")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tif out.tif", "does not exist"),
        ("empty.tif out.tif", "empty"),
        ("text.tif out.tif", "not a .tif"),
        ("in.tif out.xyz", "end it in"),
        ("in.tif nowhere/out.tif", "does not exist"),
        ("in.tif old.tif", "--overwrite"),
        ("in.tif in.tif --overwrite", "replace the input"),
        ("in.tif link.tif --overwrite", "replace the input"),
        ("in.tif hard.tif --overwrite", "replace the input"),
        ("in.tif mask.tif --mask mask.tif --overwrite", "replace the input"),
        ("in.tif thesis.zarr --overwrite", "folder of other files"),
        ("in.tif old.tif out.tif", "need a folder"),
        ("in.tif out.png", "PNG cannot hold"),
        ("in.tif out.tif --axes YX", "axes"),
        ("in.tif out.tif --sigma -1", "sigma"),
        ("in.tif out.tif --sigma much", "sigma"),
        ("in.tif out.tif --method magic", "method"),
        ("in.tif out.tif --dtype complex64", "dtype"),
        ("in.tif out.tif --noise text.tif", "noise model"),
        ("in.tif out.tif --dictionary text.tif", "dictionary"),
        ("in.tif out.tif --bands red", "red"),
        ("in.tif out.tif --series 3", "no series"),
        ("in.tif out.tif --memory lots", "memory"),
        ("in.tif out.tif --threads 0", "threads"),
        ("in.tif out.tif --scheduler nonsense", "scheduler"),
        ("in.tif", "Missing argument"),
    ],
)
def test_bad_arguments(capsys, tmp_path, arguments, cause):
    tifffile.imwrite("in.tif", noisy(5, 30, 40))
    tifffile.imwrite("mask.tif", np.zeros((30, 40), "uint8"))
    Path("empty.tif").touch()
    Path("link.tif").symlink_to("in.tif")
    Path("hard.tif").hardlink_to("in.tif")
    Path("thesis.zarr").mkdir()
    for name in ("text.tif", "old.tif", "thesis.zarr/chapter.txt"):
        Path(name).write_text("some text")
    assert cause in refusal(capsys, tmp_path, "denoise", *arguments.split())


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("rasterio", "geo.tif out.tif", "geo"),
        ("zarr", "in.tif out.zarr", "zarr"),
        ("h5py", "in.tif out.nc", "hdf5"),
    ],
)
def test_a_missing_extra(capsys, tmp_path, monkeypatch, module, arguments, extra):
    tifffile.imwrite("in.tif", noisy(30, 40))
    write_geotiff("geo.tif", noisy(1, 30, 40))
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in refusal(capsys, tmp_path, "denoise", *arguments.split())
    assert run("denoise", "in.tif", "plain.tif") == 0


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("scene.hdf", b"\x0e\x03\x13\x01", "HDF4 file, which is not supported"),
        ("scene.nc", b"\x0e\x03\x13\x01", "HDF4 file, which is not supported"),
        ("scene.h5", b"\x0e\x03\x13\x01", "HDF4 file, which is not supported"),
        ("cube.mat", b"MATLAB 5.0 MAT-file", "MATLAB file, which is not supported"),
        ("cells.oir", b"OLYMPUSRAWFORMAT", "Olympus file, which is not supported"),
        ("slide.vsi", b"II*\0", "Olympus file, which is not supported"),
        ("old.ims", b"MM\0*", "older files are not supported"),
        ("emd.map.gz", b"\x1f\x8b", "gzip archive"),
        ("data.xyzzy", b"\1\2\3", "format that is not supported"),
    ],
)
def test_an_unsupported_format_is_called_that(capsys, tmp_path, name, start, cause):
    Path(name).write_bytes(start + bytes(2000))
    line = refusal(capsys, tmp_path, "denoise", name, "out.tif")
    assert cause in line
    assert "damaged" not in line
