"""HDF5's links, virtual datasets and references."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import sparsenb
from sparsenb.io.reading import read_source
from tests.files.helpers import noisy, refusal

pytestmark = pytest.mark.filterwarnings("error")

RAW = noisy(40, 50)


@pytest.fixture(scope="module")
def clean():
    return sparsenb.denoise(RAW)


def save(path, **members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, member in members.items():
            file[name] = member


def save_virtual(path, source, name="data", shape=RAW.shape):
    layout = h5py.VirtualLayout(shape, RAW.dtype)
    layout[:] = h5py.VirtualSource(source, name, shape)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("data" if source != "." else "view", layout)


def names_read(path):
    return sorted(file.name for file in read_source(path).files)


def test_every_name_of_a_dataset_gives_the_one_result(clean):
    with h5py.File("in.h5", "w") as file:
        file["entry/detector/data"] = RAW
        file["entry/plot/data"] = file["entry/detector/data"]
        file["again"], file["entry/loop"] = file["entry/detector"], file["entry"]
        file["soft"], file["broken"] = h5py.SoftLink("entry/plot"), h5py.SoftLink("/nowhere")
    source = read_source("in.h5")
    assert len(source.images) == 1
    assert [
        source.index_of(name) for name in ("/entry/plot/data", "soft/data", "entry/loop/detector/data")
    ] == [0] * 3
    with h5py.File(sparsenb.denoise_file("in.h5", "out.h5")) as file:
        for group in ("entry/detector", "entry/plot", "again", "entry/loop/loop/plot", "soft"):
            np.testing.assert_array_equal(file[group]["data"], clean)
            assert file[group]["data"] == file["entry/detector/data"]
        assert file.get("broken", getlink=True).path == "/nowhere"


def test_what_is_linked_in_is_denoised_and_the_output_stands_alone(clean):
    save("raw/far/frames.h5", data=RAW, angle=np.arange(3))
    save("raw/far/scan.h5", data=h5py.ExternalLink("frames.h5", "data"), alias=h5py.SoftLink("/data"))
    save_virtual("raw/angles.h5", "far/frames.h5", "angle", (3,))
    save(
        "raw/master.h5",
        scan=h5py.ExternalLink("far/scan.h5", "/"),
        angle=h5py.ExternalLink("/moved/since/angles.h5", "data"),
    )
    assert names_read("raw/master.h5") == ["angles.h5", "frames.h5", "master.h5", "scan.h5"]
    sparsenb.denoise_file("raw/master.h5", "out.h5")
    with h5py.File("raw/far/frames.h5") as file:
        np.testing.assert_array_equal(file["data"], RAW)
    shutil.rmtree("raw")
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["scan/data"], clean)
        np.testing.assert_array_equal(file["scan/alias"], clean)
        assert file["angle"][:].tolist() == [0, 1, 2]


def external_link():
    save("master.h5", data=h5py.ExternalLink("frames.h5", "data"))


def virtual():
    save_virtual("master.h5", "frames.h5")


def virtual_of_virtual():
    save_virtual("middle.h5", "frames.h5")
    save_virtual("master.h5", "middle.h5")


def raw_bytes():
    RAW.tofile("frames.h5")
    with h5py.File("master.h5", "w") as file:
        file.create_dataset("data", RAW.shape, RAW.dtype, external=[("frames.h5", 0, RAW.nbytes)])


@pytest.mark.parametrize("link", [external_link, virtual, virtual_of_virtual, raw_bytes])
def test_the_file_that_holds_the_pixels_is_an_input(link, clean, capsys, tmp_path):
    save("frames.h5", data=RAW)
    link()
    with h5py.File(sparsenb.denoise_file("master.h5", "out.h5")) as file:
        np.testing.assert_array_equal(file["data"], clean)
    assert "input" in refusal(capsys, tmp_path, "denoise", "master.h5", "frames.h5", "--overwrite")
    if link is not raw_bytes:
        save("frames.h5", other=RAW)
        assert "no such object" in refusal(capsys, tmp_path, "denoise", "master.h5", "again.h5")
    Path("frames.h5").unlink()
    message = refusal(capsys, tmp_path, "denoise", "master.h5", "again.h5")
    assert "frames.h5, which is missing" in message
    assert "damaged" not in message


def test_a_virtual_dataset_of_numbered_files():
    for number in range(3):
        save(f"part [a]{number}.h5", data=RAW[None])
    endless = h5py.h5s.create_simple((0, *RAW.shape), (h5py.h5s.UNLIMITED, *RAW.shape))
    endless.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), block=(1, *RAW.shape))
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_virtual(endless, b"part [a]%b.h5", b"data", h5py.h5s.create_simple((1, *RAW.shape)))
    with h5py.File("master.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", h5py.h5t.NATIVE_UINT16, endless, dcpl=layout)
    assert len(names_read("master.h5")) == 4
    assert sparsenb.open(sparsenb.denoise_file("master.h5", "out.h5")).shape == (3, *RAW.shape)


def test_references_and_all_that_is_no_image_are_kept(clean):
    with h5py.File("in.h5", "w", userblock_size=512, track_order=True) as file:
        raw = file.create_dataset("raw", data=RAW, maxshape=(None, 50), compression="lzf")
        file["pointers"] = np.array([raw.ref, h5py.Reference()], h5py.ref_dtype)
        file.attrs.update(main=raw.ref, corner=raw.regionref[:2, :3], nothing=h5py.Empty("f4"))
        file.attrs.update(long=np.arange(20000), words=["é", "b"])
        kind = h5py.h5t.C_S1.copy()  # one letter that ends in no zero, as C programs write them
        letters = h5py.h5a.create(raw.id, b"letters", kind, h5py.h5s.create_simple((2,)))
        letters.write(np.array([b"o", b"k"]), mtype=kind)
        file["pixel_mask"] = noisy(40, 50, dtype="uint32", seed=1)
        file["phase"] = np.array(RAW % 3, h5py.enum_dtype({"a": 0, "b": 1, "c": 2}, "uint8"))
        file["kind"], file["empty"] = np.dtype("f4"), np.zeros((0, 3))
    with Path("in.h5").open("r+b") as file:
        file.write(b"a header of one's own")
    output = sparsenb.denoise_file("in.h5", "out.h5")
    assert output.read_bytes().startswith(b"a header of one's own")
    with h5py.File("in.h5") as old, h5py.File(output) as new:
        assert list(new) == list(old)
        np.testing.assert_array_equal(new[new["pointers"][0]], clean)
        np.testing.assert_array_equal(new[new.attrs["main"]][new.attrs["corner"]], clean[:2, :3])
        assert (new["raw"].maxshape, new["raw"].attrs["letters"].tobytes()) == ((None, 50), b"ok")
        for key in ("nothing", "long", "words"):
            np.testing.assert_array_equal(new.attrs[key], old.attrs[key])
        for name in ("pixel_mask", "phase", "empty"):
            np.testing.assert_array_equal(new[name], old[name], strict=True)


def test_the_image_specification_names_colours_and_palettes():
    with h5py.File("in.h5", "w") as file:
        file["photo"], file["map"] = noisy(40, 50, 3), RAW
        file["photo"].attrs.update(CLASS=np.bytes_("IMAGE"), INTERLACE_MODE=np.bytes_("INTERLACE_PIXEL"))
        file["map"].attrs.update(CLASS=np.bytes_("IMAGE"), IMAGE_SUBCLASS=np.bytes_("IMAGE_INDEXED"))
    indexed, photo = read_source("in.h5").images
    assert photo.axes == "YXS"
    assert "palette" in indexed.copied


def test_an_unknown_filter_is_named(capsys, tmp_path):
    with h5py.File("in.h5", "w") as file:
        options = {"chunks": RAW.shape, "compression": 40001, "allow_unknown_filter": True}
        file.create_dataset("data", RAW.shape, RAW.dtype, **options).id.write_direct_chunk((0, 0), b"packed")
    assert "filter 40001" in refusal(capsys, tmp_path, "denoise", "in.h5", "out.h5")


def test_a_filter_that_is_not_installed_is_named(capsys, tmp_path):
    with h5py.File("in.h5", "w") as file:
        options = {"chunks": RAW.shape, "compression": 32004, "allow_unknown_filter": True}
        data = file.create_dataset("data", RAW.shape, RAW.dtype, **options)
        data.id.write_direct_chunk((0,) * RAW.ndim, RAW.tobytes())
    assert "filter 32004" in refusal(capsys, tmp_path, "denoise", "in.h5", "out.h5")
