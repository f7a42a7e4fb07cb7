"""Every image is read as its format says, or refused with the cause."""

import logging
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import ome_types
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsenb
from sparsenb import InputError
from sparsenb.io.reading import read_source
from tests.files.helpers import noisy
from tests.files.instruments import (
    link,
    ome_document,
    ome_image,
    write_czi,
    write_imaris,
    write_lif,
    write_micro_manager,
    write_ome,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*will not have the input's")
PLANES = noisy(12, 20, 30)


def assert_holds(path, *arrays, axes=None):
    images = read_source(path).images
    assert [image.shape for image in images] == [array.shape for array in arrays]
    assert axes is None or {image.axes for image in images} == {axes}
    for image, array in zip(images, arrays, strict=True):
        np.testing.assert_array_equal(image.pixels.read_all(), array)
    return images


def valid_images(path):
    return ome_types.from_xml(tifffile.tiffcomment(path), validate=True).images


@pytest.mark.parametrize("uuids", [(None, None), (1, 2), (3, 1)])
def test_a_renamed_ome_tiff_gives_its_own_pixels(uuids):
    for name, plane, uuid in zip(("new.ome.tif", "old.ome.tif"), PLANES, uuids, strict=False):
        write_ome(name, plane, ome_image(link("old.ome.tif", 1)), uuid)
    assert_holds("new.ome.tif", PLANES[0])
    Path("old.ome.tif").unlink()
    assert_holds("new.ome.tif", PLANES[0])


def write_set(uuids=(1, 2, 3)):
    links = "".join(link(f"z{z}.ome.tif", z + 1, f'FirstZ="{z}" PlaneCount="1"') for z in range(3))
    for z, uuid in enumerate(uuids):
        write_ome(f"z{z}.ome.tif", PLANES[z], ome_image(links, z=3), uuid)


@pytest.mark.parametrize("uuids", [(1, 2, 3), (1, 1, 1), (None,) * 3, (7, 8, 9)])
def test_every_file_of_a_set_gives_the_set(uuids):
    write_set(uuids)
    Path("picks").mkdir()
    Path("picks/z1.ome.tif").symlink_to("../z1.ome.tif")
    for name in ("z0.ome.tif", "z2.ome.tif", "picks/z1.ome.tif", "z*"):
        assert_holds(name, PLANES[:3])
        assert [file.name for file in read_source(name).files] == [f"z{z}.ome.tif" for z in range(3)]


def test_the_files_of_a_set_are_known_by_uuid():
    write_set()
    for old, new in (("z0", "spare"), ("z2", "z0"), ("spare", "z2")):
        Path(f"{old}.ome.tif").rename(f"{new}.ome.tif")
    Path("z1.ome.tif").rename("renamed.ome.tif")
    assert_holds("renamed.ome.tif", PLANES[:3])
    write_ome("z1.ome.tif", PLANES[9], ome_image("<TiffData/>"), 99)
    with pytest.raises(InputError, match=r"z1.ome.tif is missing from the set .* another image"):
        read_source("z0.ome.tif")


def test_one_position_copied_out_of_a_set():
    images = [
        ome_image(link(f"pos{n}.ome.tif", n + 1), z=3, number=n, more='SignificantBits="12"')
        for n in range(2)
    ]
    write_ome("pos1.ome.tif", PLANES[:3], "".join(images), 2)
    assert_holds("pos1.ome.tif", PLANES[:3])
    with pytest.warns(UserWarning, match="1 series that are described"):
        sparsenb.denoise_file("pos1.ome.tif", "out.ome.tif")
    assert [image.id for image in valid_images("out.ome.tif")] == ["Image:1"]


@pytest.mark.filterwarnings("error")
def test_a_description_that_is_carried_over_whole_is_not_called_lost():
    tifffile.imwrite("in.ome.tif", PLANES, metadata={"axes": "ZYX", "PhysicalSizeZ": 2})
    assert sparsenb.open(sparsenb.denoise_file("in.ome.tif", "out.zarr")).z[1] == 2


@pytest.mark.parametrize(
    "body", ["<TiffData/>", '<TiffData PlaneCount="20"/>', '<TiffData PlaneCount="12"/>']
)
def test_an_acquisition_that_stopped_early_is_the_shorter_one(body):
    planes = "".join(f'<Plane TheZ="0" TheC="0" TheT="{t}"/>' for t in range(10))
    write_ome("in.ome.tif", PLANES, ome_image(body + planes, c=2, t=10))
    with pytest.warns(UserWarning, match="8 planes"):
        sparsenb.denoise_file("in.ome.tif", "out.ome.tif")
    assert_holds("out.ome.tif", sparsenb.denoise(PLANES.reshape(6, 2, 20, 30), axes="TCYX"))
    (image,) = valid_images("out.ome.tif")
    assert (image.pixels.size_t, len(image.pixels.planes)) == (6, 6)


def test_a_stop_within_a_stack_loses_no_plane():
    write_ome("in.ome.tif", PLANES[:10], ome_image("<TiffData/>", z=4, t=5))
    result = tifffile.imread(sparsenb.denoise_file("in.ome.tif", "out.ome.tif")).reshape(12, 20, 30)
    assert not result[10:].any()
    np.testing.assert_allclose(result[:10].mean((1, 2)), PLANES[:10].mean((1, 2)), rtol=0.01)
    assert np.diff(result[9]).std() < np.diff(PLANES[9].astype(float)).std() / 2


@pytest.mark.parametrize("kind", ["ome", "imagej", "pages"])
def test_a_cut_file_is_no_early_stop_even_with_logging_off(kind, caplog):
    description = ome_document(ome_image("<TiffData/>", t=12)) if kind == "ome" else None
    with tifffile.TiffWriter("in.tif", imagej=kind == "imagej") as file:
        for plane in [PLANES] if kind == "imagej" else PLANES:
            file.write(plane, description=description, metadata={} if kind == "imagej" else None)
    with tifffile.TiffFile("in.tif") as file:
        end = file.pages[7].dataoffsets[0] + PLANES[0].nbytes
    Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:end])
    with caplog.at_level(logging.CRITICAL, "tifffile"), pytest.raises(InputError, match="truncated"):
        read_source("in.tif")


@pytest.mark.parametrize("name", ["plain.tif", "zlib.tif", "imagej.tif", "in.ome.tif", "a_MMStack.ome.tif"])
def test_an_unfinished_copy_that_ends_in_zeros(name, caplog):
    if "MMStack" in name:
        write_micro_manager(name, position_planes(0, 1), SUMMARY)
    else:
        tifffile.imwrite(
            name, PLANES, imagej="imagej" in name, compression="zlib" if "zlib" in name else None
        )
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with caplog.at_level(logging.CRITICAL, "tifffile"), pytest.raises(InputError, match="truncated"):
        read_source(name)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ome_image("<TiffData/>", t=10**12), "claims a size"),
        (ome_image(f'<TiffData PlaneCount="{10**12}"/>', t=12), "claims a size"),
        (ome_image('<TiffData IFD="-1"/>', t=12), "no size or count"),
        (ome_image("<TiffData>", t=12), "damaged OME description"),
        (ome_image("<TiffData/>", t=5), "holds 12 planes"),
    ],
)
def test_a_wrong_ome_description(body, cause):
    write_ome("in.ome.tif", PLANES, body)
    with pytest.raises(InputError, match=cause):
        read_source("in.ome.tif")


def test_a_description_copied_into_a_cropped_file_is_not_followed():
    write_ome("in.tif", PLANES[:, :9], ome_image("<TiffData/>", c=12))
    assert_holds("in.tif", PLANES[:, :9], axes="?YX")


def test_an_ampersand_that_was_not_escaped():
    stored, names = noisy(2, 20, 30), ["H&E", "A &amp; B"]
    channels = "".join(f'<Channel ID="Channel:{at}" Name="{name}"/>' for at, name in enumerate(names))
    write_ome("in.ome.tif", stored, ome_image(f"{channels}<TiffData/>", c=2))
    opened = sparsenb.open("in.ome.tif")
    np.testing.assert_array_equal(opened, stored)
    assert opened.channel.values.tolist() == ["H&E", "A & B"]


def test_sloppy_values_in_a_description():
    body = '<Channel ID="Channel:0" Name="a\x07b" Color="red"/><TiffData/>'
    write_ome("in.ome.tif", PLANES, ome_image(body, z=12, more='PhysicalSizeZ="0,5" PhysicalSizeX=""'))
    (image,) = assert_holds("in.ome.tif", PLANES)
    assert (image.names, {a: step.size for a, step in image.spacing.items()}) == (("a b",), {"Z": 0.5})


_DOCUMENT = ome_image(
    '<Channel ID="Channel:0" Name="a" Color="-1" SamplesPerPixel="1"/><Channel ID="Channel:1" Name="b"/>'
    + link("in.ome.tif", 1, 'IFD="0" FirstT="0" PlaneCount="6"')
    + link("in.ome.tif", 1, 'IFD="6" FirstT="1" FirstZ="0" PlaneCount="6"')
    + '<Plane TheZ="0" TheC="0" TheT="1"/>',
    z=3, c=2, t=2, more='PhysicalSizeZ="2" PhysicalSizeZUnit="nm"',
)  # fmt: skip
_PIECES = re.split(r'((?<==")[^"]*)', _DOCUMENT)
_VALUES = [
    "",
    "0",
    "1",
    "2",
    "7",
    "-1",
    "1.5",
    "1e9",
    "9" * 30,
    "nan",
    "²",
    "../x",
    "XYZTC",
    "XY",
    "&lt;µ",
    "<",
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(range(1, len(_PIECES), 2)), st.sampled_from(_VALUES), max_size=3))
def test_any_description_gives_all_planes_or_one_line(changes):
    write_ome("in.ome.tif", PLANES, "".join(changes.get(at, piece) for at, piece in enumerate(_PIECES)))
    try:
        (image,) = read_source("in.ome.tif").images
    except InputError as error:
        assert "\n" not in str(error) and "in.ome.tif" in str(error)
        return
    found = {plane.tobytes() for plane in image.pixels.read_all().reshape(-1, 20, 30) if plane.any()}
    assert found == {plane.tobytes() for plane in PLANES}


SUMMARY = {"Positions": 2, "Frames": 3, "Slices": 1, "Channels": 2, "ChNames": ["DAPI", "GFP"]}
POSITIONS = PLANES.reshape(2, 3, 2, 20, 30)


def position_planes(*positions):
    return {(c, 0, t, p): POSITIONS[p, t, c] for p in positions for t, c in np.ndindex(3, 2)}


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize("has_ome", [True, False])
def test_micro_manager_positions_are_series(files, has_ome):
    names = [f"a_MMStack_Pos{p % files}.ome.tif" for p in range(2)]
    channels = '<Channel ID="Channel:{0}:0" Name="DAPI"/><Channel ID="Channel:{0}:1" Name="GFP"/>'
    images = [
        ome_image(
            channels.format(p) + link(names[p], p % files, f'IFD="{6 * p * (2 - files)}" PlaneCount="6"'),
            c=2, t=3, number=p, more='TimeIncrement="250" TimeIncrementUnit="ms"',
        )
        for p in range(2)
    ]  # fmt: skip
    description = ome_document("".join(images)) if has_ome else None
    for name, positions in zip(names, [(0, 1)] if files == 1 else [(0,), (1,)], strict=False):
        write_micro_manager(name, position_planes(*positions), SUMMARY | {"Interval_ms": 250}, description)
    assert {file.name for file in read_source(names[1]).files} == set(names)
    sparsenb.denoise_file(names[1], "out.ome.tif")
    expected = [sparsenb.denoise(position, axes="TCYX") for position in POSITIONS]
    for image in assert_holds("out.ome.tif", *expected, axes="TCYX"):
        assert (image.names, image.spacing["T"][:2]) == (("DAPI", "GFP"), (250, "millisecond"))


def test_micro_manager_stopped_early():
    unfinished = ome_document("<Image>")
    write_micro_manager("a_MMStack.ome.tif", position_planes(0, 1), SUMMARY | {"Frames": 100}, unfinished)
    assert_holds("a_MMStack.ome.tif", *POSITIONS)
    Path("a_MMStack.ome.tif").write_bytes(Path("a_MMStack.ome.tif").read_bytes()[:-3000])
    with pytest.raises(InputError, match="truncated"):
        read_source("a_MMStack.ome.tif")


def test_a_smaller_page_is_an_image_unless_it_is_flagged_as_a_preview():
    large, small, preview = noisy(64, 64), noisy(32, 32, seed=1), noisy(9, 7)
    with tifffile.TiffWriter("in.tif") as file:
        for array in (preview, large, small):
            file.write(array, metadata=None, subfiletype=array is preview)
    output = sparsenb.denoise_file("in.tif", "out.tif")
    assert_holds(output, preview, sparsenb.denoise(large), sparsenb.denoise(small))


@pytest.mark.filterwarnings("error")
def test_imagej_order_units_and_calibrated_values():
    lines = "images=12 channels=2 frames=6 order=tcz unit=\\u00C5 cf=0 c0=-32768.0 c1=1.0".split()  # noqa: SIM905
    description = "\n".join(["ImageJ=1.54", *lines])
    tifffile.imwrite("in.tif", PLANES, description=description, metadata=None, resolution=(2, 2))
    output = sparsenb.denoise_file("in.tif", "out.tif", strength=0)
    (image,) = assert_holds(output, PLANES.reshape(2, 6, 20, 30).swapaxes(0, 1), axes="TCYX")
    assert (image.spacing["X"][:2], image.offsets) == ((0.5, "angstrom"), (-32768,))


def test_imaris():
    write_imaris("in.ims", stored := noisy(2, 2, 3, 20, 30))
    sparsenb.denoise_file("in.ims", "out.ome.zarr")
    (image,) = assert_holds("out.ome.zarr", sparsenb.denoise(stored, axes="TCZYX"), axes="TCZYX")
    assert [image.spacing[letter].size for letter in "TZYX"] == [1.5, 2, 0.5, 0.25]
    assert (image.names, image.colors) == (("dye 0 µ", "dye 1 µ"), ("00FF00", "FFFF00"))


def test_imaris_with_linked_arrays():
    write_imaris("tile.h5", stored := noisy(1, 1, 1, 20, 30))
    with h5py.File(shutil.copy("tile.h5", "in.ims"), "r+") as file:
        path = "DataSet/ResolutionLevel 0/TimePoint 0/Channel 0"
        del file[path]
        file[path] = h5py.ExternalLink("tile.h5", path)
    assert_holds("in.ims", stored[0, 0, 0], axes="YX")
    assert [file.name for file in read_source("in.ims").files] == ["in.ims", "tile.h5"]
    Path("tile.h5").unlink()
    with pytest.raises(InputError, match=r"tile\.h5, which is missing"):
        read_source("in.ims")


CZI_PLANES = {place: POSITIONS[place] for place in np.ndindex(2, 3, 2)}


def test_czi_scenes_with_a_plane_that_was_never_acquired():
    write_czi("in.czi", dict(list(CZI_PLANES.items())[:-1]))
    first, second = read_source("in.czi").images
    np.testing.assert_array_equal(first.pixels.read_all(), POSITIONS[0])
    assert first.mask is None
    assert second.mask.read_all().ravel().tolist() == [False] * 5 + [True]


@pytest.mark.parametrize("tail", [b"", b"\0"])
@pytest.mark.parametrize("name", ["in.czi", "in.lif"])
def test_a_vendor_file_whose_end_is_lost(name, tail):
    write_czi(name, CZI_PLANES) if name == "in.czi" else write_lif(name, PLANES, 12)
    content = Path(name).read_bytes()
    half = len(content) // 2 if name == "in.czi" or not tail else content.index(PLANES.tobytes()) - 24
    Path(name).write_bytes(content[:half] + tail * (len(content) - half))
    with pytest.raises(InputError, match="truncated or damaged|truncated, or"):  # noqa: RUF043
        read_source(name)


def test_a_czi_in_several_files_is_refused():
    write_czi("in.czi", CZI_PLANES, part=1)
    with pytest.raises(InputError, match="several files"):
        read_source("in.czi")


def test_a_lif_that_stopped_early():
    write_lif("in.lif", PLANES, 50)
    assert_holds("in.lif", PLANES, axes="TYX")


def test_an_nd2_that_stopped_early(monkeypatch):
    """The library is a stand-in, which like the real one gives zeros for frames that it lacks."""
    file = SimpleNamespace(
        sizes={"T": 9, "P": 2, "Y": 20, "X": 30},
        attributes=SimpleNamespace(sequenceCount=11),
        read_frame=lambda number: PLANES[min(number, 11)] * (number < 11),
        metadata=SimpleNamespace(channels=[]),
        voxel_size=lambda: (1, 1, 1),
        dtype=PLANES.dtype, is_legacy=False, is_rgb=False, experiment=[], close=lambda: None,
    )  # fmt: skip
    monkeypatch.setattr("nd2.ND2File", lambda path: file)
    Path("in.nd2").write_text("frames")
    assert_holds("in.nd2", PLANES[0:11:2], PLANES[1:11:2], axes="TYX")


def describe_pyramids(group, *pyramids):
    """Each pyramid maps the path of an array to its scale."""
    axes = [{"name": name, "type": "space"} for name in "zyx"]
    entries = [
        {
            "axes": axes,
            "datasets": [
                {"path": path, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
                for path, scale in pyramid.items()
            ],
        }
        for pyramid in pyramids
    ]
    fields = {"multiscales": entries}
    group.attrs.update(fields if group.metadata.zarr_format == 2 else {"ome": fields | {"version": "0.5"}})


def block_means(array, factors):
    shape = [n for size, factor in zip(array.shape, factors, strict=True) for n in (size // factor, factor)]
    whole = tuple(slice(size - size % factor) for size, factor in zip(array.shape, factors, strict=True))
    return array[whole].reshape(shape).mean((1, 3, 5))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("scales", [[(2, 2, 2), (4, 4, 4)], [(1, 2, 2), (2, 4, 4)], [(1, 3, 3)]])
def test_an_ome_zarr_pyramid_keeps_the_shapes_of_its_labels(version, scales):
    stored, root = noisy(9, 20, 30), zarr.create_group("in.ome.zarr", zarr_format=version)
    pyramid = {f"s{level}": scale for level, scale in enumerate([(1, 1, 1), *scales])}
    for path, scale in pyramid.items():
        root.create_array(path, data=block_means(stored, scale).astype("uint16"))
    describe_pyramids(root, pyramid)
    root.create_group("labels")
    result = zarr.open(sparsenb.denoise_file("in.ome.zarr", "out.ome.zarr"), mode="r")
    assert dict(zarr.open("in.ome.zarr").attrs).items() <= dict(result.attrs).items()
    for path, scale in pyramid.items():
        np.testing.assert_allclose(result[path][:], block_means(sparsenb.denoise(stored), scale), rtol=1e-6)


def test_every_multiscales_entry_and_every_image_of_a_collection_is_denoised():
    root = zarr.create_group("in.zarr")
    stored = {"a/0": noisy(4, 20, 30), "a/other": noisy(4, 20, 30, seed=1), "b/0": noisy(2, 20, 20)}
    for path, array in (stored | {"a/small": stored["a/0"][::2, ::2, ::2]}).items():
        root.create_array(path, data=array)
    full = {"0": (1, 1, 1)}
    describe_pyramids(root["a"], full, full | {"small": (2, 2, 2)}, {"other": (1, 1, 1)})
    describe_pyramids(root["b"], full)
    result = zarr.open(sparsenb.denoise_file("in.zarr", "out.zarr"), mode="r")
    for path, array in stored.items():
        np.testing.assert_array_equal(result[path][:], sparsenb.denoise(array))
    np.testing.assert_allclose(result["a/small"][:], block_means(result["a/0"][:], (2, 2, 2)), rtol=1e-6)


def test_the_fill_value_of_an_ome_zarr_marks_missing_pixels():
    stored, root = noisy(2, 20, 30, dtype="int16"), zarr.create_group("in.ome.zarr")
    stored[:, 5:9, 7] = -9999
    root.create_array("0", data=stored, fill_value=-9999)
    describe_pyramids(root, {"0": (1, 1, 1)})
    output = sparsenb.denoise_file("in.ome.zarr", "out.ome.zarr")
    assert_holds(output, sparsenb.denoise(stored, nodata=-9999))
    np.testing.assert_array_equal(sparsenb.open(output, decode=True).isnull(), stored == -9999)


WRITERS = {
    "in.ims": lambda name: write_imaris(name, noisy(2, 2, 3, 20, 30)),
    "in.czi": lambda name: write_czi(name, dict(list(CZI_PLANES.items())[:-1])),
    "in.lif": lambda name: write_lif(name, PLANES, 50),
    "in.ome.tif": lambda name: write_ome(name, PLANES[:10], ome_image("<TiffData/>", z=4, t=5)),
    "a_MMStack.tif": lambda name: write_micro_manager(name, position_planes(0, 1), SUMMARY),
}


@pytest.mark.parametrize("name", WRITERS)
def test_opening_and_denoising_is_the_same_as_denoising_the_file(name):
    WRITERS[name](name)
    written = read_source(sparsenb.denoise_file(name, "out.ome.tif")).images
    for number, image in enumerate(written):
        expected = sparsenb.denoise(sparsenb.open(name, series=number))
        np.testing.assert_array_equal(image.pixels.read_all(), expected)


@pytest.mark.filterwarnings("error:Object at")
def test_an_array_beside_an_ome_image_is_denoised_too():
    root = zarr.create_group("in.zarr")
    for path in ("image/0", "loose"):
        root.create_array(path, data=PLANES)
    describe_pyramids(root["image"], {"0": (1, 1, 1)})
    Path("in.zarr/notes.txt").write_text("day 1")
    assert_holds(sparsenb.denoise_file("in.zarr", "out.zarr"), *[sparsenb.denoise(PLANES)] * 2)
