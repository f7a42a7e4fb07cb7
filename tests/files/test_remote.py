"""URLs, on servers that the tests start on loopback."""

import logging
import shutil
import subprocess
import sys
import threading
import traceback
import zipfile
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
import rasterio.shutil
import s3fs
import tifffile
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from werkzeug import Request, Response

import sparsenb
from harness.servers import http_server
from sparsenb.errors import StorageError
from sparsenb.files.identity import fingerprint
from sparsenb.files.pools import Threads
from sparsenb.io.formats.gdal.opener import Opener
from sparsenb.io.location import Location
from sparsenb.io.reading import Reference, forget_sources, read_source
from sparsenb.io.remote import cache, snapshot
from sparsenb.io.remote import web as web_module
from sparsenb.io.zarr_reading import open_root
from sparsenb.support.secrets import without_secrets
from tests.files.helpers import noisy, record_of, run, write_geotiff
from tests.files.instruments import write_czi, write_imaris, write_lif

pytestmark = pytest.mark.filterwarnings(
    "ignore::sparsenb.files.MetadataWarning", "ignore:Consolidated metadata:UserWarning"
)

STORED = noisy(5, 40, 50)
SECRET = "hush" + "hush"  # in two, since tracebacks quote this file


@pytest.fixture(autouse=True)
def _short_waits_and_small_blocks(monkeypatch):
    monkeypatch.setattr(web_module, "FIRST_WAIT", 1e-4)
    monkeypatch.setattr(snapshot, "BLOCK_BYTES", 2**12)
    web_module.WebFileSystem.clear_instance_cache()
    yield
    forget_sources()


def _hdf5(name):
    with h5py.File(name, "w") as file:
        file.create_dataset("image", data=STORED, chunks=(1, 20, 25))


def _converted(name, **options):
    np.save("in.npy", STORED)
    sparsenb.denoise_file("in.npy", name, strength=0, sigma=1, dtype="same", **options)


def _planes(name):
    Path(name).mkdir()
    for number, plane in enumerate(STORED):
        tifffile.imwrite(f"{name}/z{number}.tif", plane)


def _dataset():
    return xarray.Dataset({"image": (("z", "y", "x"), STORED)}, {"x": np.arange(50.0)})


WRITERS = {
    "raw.tif": lambda name: tifffile.imwrite(name, STORED),
    "tiled.ome.tif": lambda name: tifffile.imwrite(
        name, STORED, tile=(16, 16), compression="zlib", metadata={"axes": "ZYX"}
    ),
    "geo.tif": lambda name: write_geotiff(name, STORED, tiled=True, blockxsize=16, blockysize=16),
    "geo.jp2": lambda name: write_geotiff(name, STORED, "JP2OpenJPEG", reversible="YES", quality=100),
    "envi.img": lambda name: write_geotiff(name, STORED, "ENVI"),
    "file.h5": _hdf5,
    "file.nc": lambda name: _dataset().to_netcdf(name, engine="h5netcdf"),
    "classic.nc": lambda name: _dataset().astype("int16").to_netcdf(name, engine="scipy"),
    "file.npy": lambda name: np.save(name, STORED),
    "file.mrc": _converted,
    "file.png": lambda name: Image.fromarray(STORED.reshape(-1, 50)).save(name),
    "file.ims": lambda name: write_imaris(name, STORED[None, None]),
    "file.czi": lambda name: write_czi(name, {(0, time, 0): plane for time, plane in enumerate(STORED)}),
    "file.lif": lambda name: write_lif(name, STORED, len(STORED)),
    "image.ome.zarr": _converted,
    "old.ome.zarr": lambda name: _converted(name, format="ome-zarr-0.4"),
    "sharded.zarr": lambda name: zarr.create_array(name, data=STORED, chunks=(1, 20, 25), shards=(2, 40, 50)),
    "dataset2.zarr": lambda name: _dataset().to_zarr(name, zarr_format=2, consolidated=True),
    "dataset3.zarr": lambda name: _dataset().to_zarr(name, zarr_format=3, consolidated=True),
}


def pixels_of(path):
    return read_source(path).images[0].pixels.read_all().reshape(STORED.shape)


def only_signed(request):
    """As a bucket that will not say what is absent, with a link that is signed for GET."""
    is_allowed = request.method == "GET" and request.query_string == f"sig={SECRET}%2F%3D".encode()
    return None if is_allowed and Path(request.path[1:]).is_file() else 403


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_at_a_signed_url_on_a_failing_server(web, name):
    WRITERS[name](name)
    faults, seen = [503, "drop", "cut", 429], set()

    def fault(request):
        asked = request.path, request.headers.get("Range")
        is_new = asked not in seen
        seen.add(asked)
        return faults[len(seen) % len(faults)] if is_new else only_signed(request)

    web.fault = fault
    np.testing.assert_array_equal(pixels_of(f"{web.url}/{name}?sig={SECRET}%2F%3D"), STORED)


@pytest.mark.parametrize("name", WRITERS)
def test_a_lasting_failure_is_never_taken_for_damage_or_absence(web, monkeypatch, name):
    monkeypatch.setattr(web_module, "ATTEMPTS", 1)
    WRITERS[name](name)
    pixels_of(f"{web.url}/{name}")
    count = len(web.requests)
    for after in {0, count // 2, count - 1}:
        web.reset()
        web.fail(503, after=after)
        try:
            pixels_of(f"{web.url}/{name}")
        except StorageError as error:
            assert "503 Service Unavailable" in str(error)
        else:
            assert len(web.requests) <= after  # threads may share requests in another way


def test_nd2(data, tmp_path, web):
    shutil.copy(data / "formats/vendor/cluster.nd2", tmp_path)
    xarray.testing.assert_identical(sparsenb.open(f"{web.url}/cluster.nd2"), sparsenb.open("cluster.nd2"))


def test_a_silent_server_is_asked_again(web, monkeypatch):
    monkeypatch.setattr(web_module, "PATIENCE", 0.3)
    WRITERS["geo.tif"]("geo.tif")
    web.fail("stall", after=1, times=1)
    np.testing.assert_array_equal(pixels_of(f"{web.url}/geo.tif"), STORED)


@pytest.mark.parametrize("name", ["geo.tif", "tiled.ome.tif", "file.nc", "image.ome.zarr", "planes"])
def test_s3(bucket, small_tiles, name):
    WRITERS.get(name, _planes)(name)
    fsspec.filesystem("s3").put(name, f"{bucket}/{name}", recursive=True)
    output = "out.tif" if name == "planes" else f"out-{name}"
    sparsenb.denoise_file(f"{bucket}/{name}", output)
    expected = sparsenb.denoise(STORED, axes="SYX" if name == "geo.tif" else "ZYX")
    np.testing.assert_array_equal(sparsenb.open(output).squeeze(), expected)


def test_s3_failures(s3, bucket, monkeypatch):
    WRITERS["geo.tif"]("geo.tif")
    fsspec.filesystem("s3").put("geo.tif", f"{bucket}/geo.tif")
    pixels = read_source(f"{bucket}/geo.tif").images[0].pixels
    faults = iter([503, "drop", "cut"])
    s3.fault = lambda request: next(faults, None)
    np.testing.assert_array_equal(pixels.read_all(), STORED)
    assert next(faults, None) is None

    with pytest.raises(sparsenb.InputError, match="does not exist"):
        sparsenb.open(f"{bucket}/missing.tif")
    s3.fail(403)
    for name in ("geo.tif", "*.tif", "in.zarr"):
        with pytest.raises(sparsenb.InputError, match="403 Forbidden"):
            sparsenb.open(f"{bucket}/{name}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
    s3.fail(503)
    with pytest.raises(StorageError, match="503 Service Unavailable"):
        sparsenb.open(f"{bucket}/geo.tif")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(sparsenb.InputError, match="FSSPEC_S3_ANON"):
        sparsenb.open(f"{bucket}/geo.tif")


@pytest.mark.parametrize("name", ["cog.tif", "tiled.ome.tif", "strips.tif", "chunks.zarr", "shards.zarr"])
def test_overlapping_tiles_fetch_each_byte_once(web, small_tiles, monkeypatch, name):
    monkeypatch.setattr(snapshot, "BLOCK_BYTES", 2**14)
    image = noisy(400, 400)
    if name == "cog.tif":
        write_geotiff(name, image[None], "COG", blocksize=128)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, image, tile=(64, 64) if "tiled" in name else None, compression="zlib")
    else:
        zarr.create_array(
            name, data=image, chunks=(100, 100), shards=(200, 200) if "shards" in name else None
        )
    sparsenb.denoise_file(f"{web.url}/{name}?download=1", "out.tif", method="fast", threads=2)
    size = sum(path.stat().st_size for path in [Path(name), *Path(name).rglob("*")] if path.is_file())
    assert web.bytes_sent < 1.1 * size
    assert len(web.requests) <= 60
    np.testing.assert_array_equal(sparsenb.open("out.tif"), sparsenb.denoise(image, method="fast"))


@given(st.lists(st.tuples(st.integers(0, 60_000), st.integers(0, 30_000)), max_size=12), st.booleans())
def test_a_small_cache_gives_the_right_bytes(spans, is_archived):
    content, memory = np.random.default_rng(0).bytes(50_000), fsspec.filesystem("memory")
    memory.pipe("file", content)
    with memory.open("file.zip", "wb") as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("file", content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "MOST_BYTES", 15_000)
        cache.fetched.clear()
        with Location.of("zip://file::memory://file.zip" if is_archived else "memory://file").open() as file:
            for start, length in spans:
                file.seek(start)
                assert file.read(length) == content[start : start + length]


def test_a_shard_is_fetched_once_whether_it_is_read_whole_or_in_part(web):
    zarr.create_array("in.zarr", data=noisy(2, 200, 200), chunks=(1, 50, 50), shards=(1, 200, 200))
    array, size = open_root(Location.of(f"{web.url}/in.zarr")), Path("in.zarr/c/0/0/0").stat().st_size
    for selection in (np.s_[0], np.s_[0, :150], np.s_[1, :150], np.s_[1]):
        np.testing.assert_array_equal(array[selection], noisy(2, 200, 200)[selection])
    assert web.bytes_sent < 1.1 * 2 * size


def test_files_beside_a_raster_count_at_a_url_too(web):
    tifffile.imwrite("scene.tif", STORED[0])
    Path("scene.tfw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(write_geotiff("masked.tif", STORED), "r+") as file,
    ):
        file.write_mask(STORED[0] > 100)
    rasterio.shutil.copy("masked.tif", "mosaic.vrt", "VRT")
    for name in ("scene.tif", "masked.tif", "mosaic.vrt"):
        xarray.testing.assert_identical(sparsenb.open(f"{web.url}/{name}"), sparsenb.open(name))
        assert len(read_source(f"{web.url}/{name}").files) > 1


def test_gdal_cannot_name_a_file_on_another_server(web):
    opener = Opener(Location.of(f"{web.url}/a/b.vrt"), Location.is_offered)
    folder = opener.name.removesuffix("b.vrt")
    assert opener.located(f"{folder}../c.tif").path == f"{web.url}/c.tif"
    assert [opener.located(name) for name in (f"{folder}../../host/c.tif", "test", "/test")] == [None] * 3


def test_a_geotiff_of_several_pages(web):
    write_geotiff("pages.tif", STORED[:1])
    write_geotiff("pages.tif", STORED[1:2], append_subdataset="YES")
    np.testing.assert_array_equal(sparsenb.open(f"{web.url}/pages.tif", series=1), STORED[1])


@pytest.mark.parametrize("format", ["ome-zarr-0.4", "ome-zarr-0.5"])
def test_labels_are_kept_from_a_server_that_lists_nothing(web, format):
    _converted("in.zarr", format=format)
    version, wrapped = (2, dict) if format.endswith("4") else (3, lambda **fields: {"ome": fields})
    labels = zarr.open_group("in.zarr").create_group("labels", attributes=wrapped(labels=["cells"]))
    cells = labels.create_group("cells", attributes=wrapped(multiscales=[{"datasets": [{"path": "0"}]}]))
    cells.create_array("0", shape=(40, 50), chunks=(20, 25), dtype="uint8")[:20] = version
    outputs = {}
    for output, path in {"here": "in.zarr", "there": f"{web.url}/in.zarr"}.items():
        Path(output).mkdir()
        sparsenb.denoise_file(path, f"{output}/out.zarr", strength=0, sigma=1)
        outputs[output] = sorted(path.relative_to(output) for path in Path(output).rglob("*"))
    assert outputs["here"] == outputs["there"]
    np.testing.assert_array_equal(zarr.open("there/out.zarr/labels/cells/0")[:], cells["0"][:])


def test_a_zarr_group_needs_consolidated_metadata_or_a_listing(web, tmp_path):
    _dataset().to_zarr("in.zarr", consolidated=False)
    with pytest.raises(sparsenb.InputError, match="no consolidated metadata"):
        sparsenb.open(f"{web.url}/in.zarr")
    np.testing.assert_array_equal(pixels_of(f"{web.url}/in.zarr/image"), STORED)
    with http_server(tmp_path, listings=True) as listing:
        xarray.testing.assert_identical(sparsenb.open(f"{listing.url}/in.zarr/"), sparsenb.open("in.zarr"))


def test_a_forbidden_chunk_is_no_empty_chunk(web):
    zarr.create_array("in.zarr", data=STORED, chunks=(1, 40, 50))
    web.fault = lambda request: 403 if request.path.endswith("c/3/0/0") else None
    with pytest.raises(sparsenb.InputError, match="403"):
        pixels_of(f"{web.url}/in.zarr")


def test_folders_and_patterns_on_the_web(web, tmp_path):
    _planes("my planes")
    with http_server(tmp_path, listings=True) as listing:
        for ending in ("", "/", "/z*.tif"):
            np.testing.assert_array_equal(pixels_of(f"{listing.url}/my planes{ending}"), STORED)
        listing.fault = lambda request: None if request.args.get("key") == SECRET else 403
        assert run("denoise", f"{listing.url}/my planes/z[01].tif?key={SECRET}", "out/", "--sigma", 1) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["z0.tif", "z1.tif"]
    with pytest.raises(sparsenb.InputError, match="does not list"):
        sparsenb.open(f"{web.url}/my planes/z*.tif")


def test_a_server_that_cannot_send_parts(tmp_path, monkeypatch):
    WRITERS["geo.tif"]("geo.tif")
    with http_server(tmp_path, ranges=False) as server:
        np.testing.assert_array_equal(pixels_of(f"{server.url}/geo.tif"), STORED)
        monkeypatch.setattr(snapshot, "_MOST_IN_ONE_PIECE", 100)
        with pytest.raises(sparsenb.InputError, match="simplecache::"):
            pixels_of(f"{server.url}/geo.tif")
        np.testing.assert_array_equal(pixels_of(f"simplecache::{server.url}/geo.tif"), STORED)


@pytest.mark.parametrize(
    "chain",
    [
        "zip://geo.tif::{web}/all.zip?sig={secret}",
        "zip://tiled.ome.tif::simplecache::{web}/all.zip",
        "zip://dataset3.zarr::{web}/all.zip",
        "zip://planes/*.tif::{bucket}/all.zip",
        "zip://geo.tif::all.zip",
        "zip::{web}/store.zip",
        "tar://geo.tif::{web}/one.tar.gz",
        "filecache::{web}/geo.tif?sig={secret}",
        "filecache::{bucket}/geo.tif",
        "simplecache::{web}/dataset3.zarr",
        "blockcache::{web}/tiled.ome.tif",
        "simplecache::geo.tif",
    ],
)
def test_chains(web, bucket, tmp_path_factory, chain):
    for name in ("geo.tif", "tiled.ome.tif", "dataset3.zarr", "planes"):
        WRITERS.get(name, _planes)(name)
    shutil.move(shutil.make_archive(f"{tmp_path_factory.mktemp('zip')}/all", "zip"), ".")
    shutil.make_archive("store", "zip", "dataset3.zarr")
    shutil.make_archive("one", "gztar", ".", "geo.tif")
    fsspec.filesystem("s3").put(["all.zip", "geo.tif"], f"{bucket}/")
    web.fail(503, after=1, times=1)
    output = "out.zarr" if "zarr" in chain or "store" in chain else "out.tif"
    sparsenb.denoise_file(
        chain.format(web=web.url, bucket=bucket, secret=SECRET), output, strength=0, sigma=1
    )
    np.testing.assert_array_equal(pixels_of(output), STORED)
    assert SECRET not in str(record_of(output))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://a:b@host/x@2.tif?sig=1&b=/2", "https://host/x@2.tif"),
        ("https://a:b/c@host:80/x.tif", "https://host:80/x.tif"),
        ("HTTP://host:80/a@b.tif?token", "HTTP://host:80/a@b.tif"),
        (
            "zip://z?.tif::filecache::https://t@host/a@b.zip?sig=1",
            "zip://z?.tif::filecache::https://host/a@b.zip",
        ),
        ("at s3://key:secret@bucket/x.tif?X-Amz-Signature=1 we failed", "at s3://bucket/x.tif we failed"),
        ("what?.tif of me@here", "what?.tif of me@here"),
    ],
)
def test_what_is_secret(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize(
    ("fault", "cause"), [(403, "403 Forbidden"), (503, "503"), ("drop", ""), (404, "not exist")]
)
@pytest.mark.parametrize("form", ["{}/in.tif?sig={}", "{}/in.zarr?sig={}", "zip://a.tif::{}/in.zip?sig={}"])
def test_a_failure_names_its_cause_and_no_secret(web, capsys, caplog, form, fault, cause):
    caplog.set_level(logging.DEBUG)
    web.fail(fault)
    url = form.format(web.url.replace("://", f"://me:{SECRET}@"), SECRET)
    with pytest.raises(sparsenb.SparsenbError, match=cause or "cannot read") as failure:
        sparsenb.open(url)
    assert run("denoise", url, "out.tif") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert SECRET not in "".join([line, caplog.text, *traceback.format_exception(failure.value)])
    assert web.requests[0].authorization.password == web.requests[0].args["sig"] == SECRET


def test_no_secret_is_in_any_output_or_task_name(web, capsys):
    WRITERS["geo.tif"]("geo.tif")
    url = f"{web.url}/geo.tif?sig={SECRET}"
    assert run("denoise", url, "out.tif", "--report", "report.html", "--mask", "extra", url) != 0
    assert run("denoise", url, "out.tif", "--report", "report.html") == run("inspect", url) == 0
    assert run("denoise", url, "folder/") == 0
    image = sparsenb.open(url)
    assert SECRET not in "".join([*capsys.readouterr(), repr(image), repr(dict(image.data.dask))])
    for path in Path().rglob("*"):
        assert SECRET not in path.name and not (path.is_file() and SECRET.encode() in path.read_bytes())


def test_a_run_resumes_with_a_new_signature(web, small_tiles, capsys, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1)  # so that tiles ask the server
    monkeypatch.setattr(snapshot, "BLOCK_BYTES", 2**16)
    image = noisy(260, 260)
    write_geotiff("in.tif", image[None], tiled=True, blockxsize=64, blockysize=64)
    options = ["out.tif", "--sigma", 10, "--method", "fast", "--threads", 1]
    assert run("denoise", f"{web.url}/in.tif", "whole.tif", *options[1:]) == 0
    web.fail(403, after=len(web.requests) - 4)
    assert run("denoise", f"{web.url}/in.tif?sig={SECRET}", *options) == 1
    assert not any(path.is_file() and SECRET.encode() in path.read_bytes() for path in Path().rglob("*"))
    web.reset()
    assert run("denoise", f"{web.url}/in.tif?sig=new", *options) == 0
    assert "resuming" in capsys.readouterr().err
    np.testing.assert_array_equal(tifffile.imread("out.tif"), tifffile.imread("whole.tif"))


def test_without_version_tags_content_tells_files_apart(web):
    web.app = Request.application(lambda request: Response(request.query_string[:1]))
    first, again, other = (
        fingerprint([Location.of(f"{web.url}/image?{query}")]) for query in ("a1", "a2", "b1")
    )
    assert first == again != other


def test_a_task_that_waits_for_a_server_lends_its_core(web):
    """Each of two tasks on one thread gets its answer only once both have asked."""
    zarr.create_array("in.zarr", data=STORED, chunks=(1, 40, 50))
    pixels, both = (
        Reference.to(f"{web.url}/in.zarr").open().images[0].pixels,
        threading.Barrier(2, timeout=60),
    )
    files = web.app
    web.app = lambda *request: files(*request) if both.wait() >= 0 else None
    tasks = [(0, (slice(z, z + 1), slice(0, 40), slice(0, 50))) for z in range(2)]
    assert len(list(Threads.of(1).run([pixels.read], tasks))) == 2


def test_python_ends_properly_with_a_netcdf_file_open(web):
    WRITERS["file.nc"]("file.nc")
    script = f"import sparsenb; image = sparsenb.open('{web.url}/file.nc')"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
