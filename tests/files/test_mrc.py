"""MRC headers as the standard, IMOD and older programs write them."""

import io
import struct
from pathlib import Path

import mrcfile
import numpy as np
import pytest

import sparsenb
from sparsenb.io.reading import read_source
from tests.files.helpers import noisy

pytestmark = pytest.mark.filterwarnings("ignore:.*will not have the input's")
STORED = noisy(6, 20, 30, dtype="int16")
IMOD = 1146047817


def write(path="in.mrc", data=STORED, patches=None, extended=b"", **fields):
    with mrcfile.new(path, data) as file:
        file.voxel_size = 2
        file.set_extended_header(np.frombuffer(extended, "V1"))
        for name, value in fields.items():
            file.header[name] = value
    with Path(path).open("r+b") as file:
        for offset, content in (patches or {}).items():
            file.seek(offset)
            file.write(content)
    return path


def image_in(path):
    (image,) = read_source(path).images
    return image


def test_axis_order_and_start():
    write(mapc=3, mapr=1, maps=2, mx=20, my=6, mz=30, cella=(20, 12, 90), nxstart=10)
    expected = sparsenb.denoise(STORED, axes="YXZ")
    np.testing.assert_array_equal(sparsenb.denoise(sparsenb.open("in.mrc")), expected)
    np.testing.assert_array_equal(mrcfile.read(sparsenb.denoise_file("in.mrc", "out.mrc")), expected)
    assert image_in("out.mrc").axes == "YXZ"
    image = image_in(sparsenb.denoise_file("in.mrc", "out.ome.zarr"))
    np.testing.assert_array_equal(image.pixels.read_all(), expected.transpose(2, 0, 1))
    assert [image.spacing[letter][::2] for letter in "ZYX"] == [(3, 30), (2, 0), (1, 0)]
    with mrcfile.open(sparsenb.denoise_file("out.ome.zarr", "back.mrc")) as file:
        assert (file.voxel_size.item(), file.header.origin.item()) == ((1, 2, 3), (0, 0, 30))
    assert mrcfile.validate("back.mrc", print_file=io.StringIO())


@pytest.mark.parametrize(
    ("name", "options", "axes"),
    [
        ("in.mrc", {"ispg": 0}, "ZYX"),
        ("in.rec", {"ispg": 0}, "ZYX"),
        ("in.mrc", {"ispg": 0, "mz": 1}, "NYX"),
        ("in.ST", {"ispg": 0}, "NYX"),
        ("in.mrcs", {"ispg": 1}, "NYX"),
        ("in.mrc", {"ispg": 0, "exttyp": b"FEI1", "extended": bytes(8)}, "NYX"),
        ("in.mrc", {"ispg": 0, "patches": {128: b"\2\0\1\0"}, "extended": bytes(12)}, "NYX"),
        ("in.mrc", {"ispg": 401, "mz": 3}, "NZYX"),
    ],
)
def test_a_volume_or_a_stack_stays_one(name, options, axes):
    assert image_in(write(name, **options)).axes == axes
    assert image_in(sparsenb.denoise_file(name, "out.mrc")).axes == axes


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("patches", [{}, {212: bytes(4)}, {208: bytes(8)}, {212: b"DA\0\0"}])
def test_any_stamp_and_byte_order_keeps_the_extended_header_readable(order, patches):
    layout, tilts = struct.pack(f"{order}hh", 2, 1), np.arange(6, dtype=f"{order}i2").tobytes()
    write(data=STORED.astype(f"{order}i2"), patches=patches | {128: layout}, extended=tilts, exttyp=b"SERI")
    with mrcfile.open(sparsenb.denoise_file("in.mrc", "out.mrc")) as file:
        np.testing.assert_array_equal(file.data, sparsenb.denoise(STORED))
        assert file.extended_header.view(file.header.nx.dtype.byteorder + "i2").tolist() == list(range(6))
        assert (file.header.tobytes()[128:132], file.voxel_size.x) == (layout, 2)


def test_an_origin_from_before_the_year_2000():
    write(patches={208: struct.pack("<3f", 3, 1, 2)})
    with mrcfile.open(sparsenb.denoise_file("in.mrc", "out.mrc")) as file:
        assert file.header.origin.item() == (1, 2, 3)


@pytest.mark.parametrize(("flags", "dtype", "origin"), [(0, "uint8", -8), (1, "int8", -8), (4, "uint8", 8)])
def test_imod_flags(flags, dtype, origin):
    stored = (STORED + (60 if dtype == "uint8" else -100)).astype(dtype)
    stamp = {152: struct.pack("<ii", IMOD, flags)}
    write(data=stored.view("int8"), patches=stamp, origin=(8, 0, 0), nversion=0)
    for output, wanted in (("float.mrc", None), ("same.mrc", "same")):
        image = image_in(sparsenb.denoise_file("in.mrc", output, strength=0, dtype=wanted))
        np.testing.assert_array_equal(image.pixels.read_all(), stored)
        assert image.spacing["X"].origin == origin


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": 101}, "4-bit values, which is not supported"),
        ({"mode": 0, "patches": {152: struct.pack("<ii", IMOD, 16)}}, "4-bit"),
        ({"patches": {96: struct.pack("<h", -16224), 196: b"\2\0"}}, "DeltaVision"),
        ({"ispg": 401, "mz": 4}, "whole volumes"),
        ({"nx": 0}, "no MRC file"),
        ({"nsymbt": 2**30}, "truncated"),
    ],
)
def test_refused(options, cause):
    with pytest.raises(sparsenb.InputError, match=cause):
        read_source(write(**options))
