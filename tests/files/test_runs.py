"""Interruptions, full disks and batches."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from scipy import ndimage

import sparsenb
from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings
from sparsenb.files import layout
from sparsenb.files.tile_store import TileStore
from sparsenb.files.workspace import Workspace
from sparsenb.io.pixels import Pixels
from tests.files.helpers import noisy, refusal, run, write_geotiff


@pytest.fixture
def expected(small_tiles):
    tifffile.imwrite("in.tif", stored := noisy(10, 48, 160), metadata={"axes": "CYX"})
    return sparsenb.denoise(stored, axes="CYX")


@pytest.fixture
def saves(monkeypatch):
    """The cores that were saved. Set `limit` and `error` to fail after some."""

    class Saves(list):
        limit, error = None, None

    def save(self, core, values, original=TileStore.save):
        if len(done) == done.limit:
            raise done.error
        original(self, core, values)
        done.append(core)

    done = Saves()
    monkeypatch.setattr(TileStore, "save", save)
    monkeypatch.setattr("sparsenb.files.conversion.choose_tile", lambda *_: ((1, 48, 160), 0))
    return done


@pytest.mark.parametrize("output", ["out.tif", "out.ome.zarr"])
@pytest.mark.parametrize(
    ("error", "message"),
    [(KeyboardInterrupt(), "resume"), (OSError(errno.ENOSPC, "No space left on device"), "make room")],
)
def test_a_run_resumes_and_the_earlier_output_is_intact(expected, saves, capsys, output, error, message):
    command = ["denoise", "in.tif", output, "--overwrite", "--threads", 1]
    assert run(*command, "--strength", 0) == 0
    saves.clear()
    saves.limit, saves.error = 7, error
    assert run(*command) != 0
    assert message in capsys.readouterr().err.splitlines()[-1]
    np.testing.assert_array_equal(sparsenb.open(output), tifffile.imread("in.tif"))

    saves.limit = None
    assert run(*command) == 0
    assert "7 of 10 tiles are done" in capsys.readouterr().err
    assert len(saves) == 10
    np.testing.assert_array_equal(sparsenb.open(output), expected)
    assert sorted(path.name for path in Path().iterdir()) == ["in.tif", output]


@pytest.mark.parametrize("change", ["settings", "input"])
def test_a_changed_run_is_not_resumed(expected, saves, capsys, tmp_path, change):
    command = ["denoise", "in.tif", "out.tif", "--threads", 1]
    saves.limit, saves.error = 3, KeyboardInterrupt()
    assert run(*command) == 130
    assert not Path("out.tif").exists()
    saves.limit = None
    if change == "input":
        os.utime("in.tif", (0, 0))
    else:
        command += ["--strength", 0.5]
    assert f"{change} changed" in refusal(capsys, tmp_path, *command)
    assert run(*command, "--restart") == 0
    assert len(saves) == 13


@pytest.mark.parametrize("limit", [None, 1, 2])
def test_a_pyramid_is_the_same_for_any_tile_and_after_an_interruption(saves, monkeypatch, limit):
    np.save("in.npy", noisy(4101, 21))
    for name, rows in (("apart", 512), ("together", 2048)):
        monkeypatch.setattr("sparsenb.files.conversion.choose_tile", lambda *_, rows=rows: ((rows, 21), 0))
        command = ["denoise", "in.npy", f"{name}.ome.zarr", "--threads", 1, "--method", "fast"]
        saves.clear()
        saves.limit, saves.error = limit, KeyboardInterrupt()
        if run(*command):
            saves.limit = None
            assert run(*command) == 0
    assert [core[0].stop for core in saves].count(4101) == 1
    assert limit or [core[0].stop for core in saves[:4]] == [2048, 1024, 512, 4096]
    for level in range(5):
        apart, together = (zarr.open_array(f"{name}.ome.zarr/{level}")[...] for name in ("apart", "together"))
        np.testing.assert_array_equal(together, apart)
        assert together.min() > 50


@pytest.mark.parametrize(("shape", "cause"), [((96, 96), "no part looks like noise"), ((5, 9), "too few")])
def test_a_file_that_is_left_unchanged_is_named_even_when_quiet(capsys, shape, cause):
    np.save("in.npy", texture := ndimage.gaussian_filter(np.random.default_rng(0).standard_t(2, shape), 1))
    assert run("denoise", "in.npy", "out.npy", "--quiet") == 0
    assert f"leaves in.npy unchanged: {cause}" in capsys.readouterr().err
    np.testing.assert_array_equal(np.load("out.npy"), texture)


def test_two_runs_do_not_share_an_output(expected, tmp_path):
    other_run = Workspace(tmp_path / "out.tif").claimed({}, restart=False)
    with other_run, pytest.raises(sparsenb.InputError, match="another run"):
        sparsenb.denoise_file("in.tif", "out.tif")


@pytest.mark.parametrize("output", ["out.tif", "out.cog.tif", "out.nc", "out.mrc", "out.npy", "out.ome.tif"])
@pytest.mark.filterwarnings("ignore")
def test_a_write_that_fails_at_the_very_end_is_noticed(small_tiles, output):
    resource = pytest.importorskip("resource")
    write_geotiff("in.tif", noisy(1, 200, 300))
    size = sparsenb.denoise_file("in.tif", f"whole-{output}").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 500, limits[1]))
    try:
        status = run("denoise", "in.tif", output, "--quiet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, Path(output).exists()) == (1, False)
    np.testing.assert_array_equal(
        sparsenb.open(sparsenb.denoise_file("in.tif", output)), sparsenb.open(f"whole-{output}")
    )


def test_wide_strips_are_decoded_once(small_tiles, monkeypatch, capsys):
    monkeypatch.setattr(layout, "SMALL_BYTES", 0)
    tifffile.imwrite("in.tif", stored := noisy(40, 2400), compression="zlib", rowsperstrip=40)
    assert run("denoise", "in.tif", "out.tif") == 0
    assert "unpacking" in capsys.readouterr().err
    np.testing.assert_array_equal(tifffile.imread("out.tif"), sparsenb.denoise(stored))


@pytest.mark.parametrize(
    ("shape", "axes", "written"),
    [
        ((37, 30000, 30000), "ZYX", (1, 512, 512)),
        ((640000, 640000), "YX", (512, 512)),
        ((2000, 512, 512), "TYX", None),
    ],
)
def test_tiles_are_whole_chunks_within_the_memory_limit(shape, axes, written):
    job = Job.create(shape, np.uint16, Settings.of(axes=axes))
    stored = Pixels(shape, np.dtype(np.uint16), (1,) * len(shape), None)
    tile, needed = layout.choose_tile(job, stored, written, 2**29, 2)
    assert 4 * np.prod(layout.window_shape(job, tile)) < needed <= 2**29
    assert not written or not np.mod(tile, written).any()


def test_a_batch_skips_what_is_done_and_survives_a_bad_file(capsys):
    Path("raw").mkdir()
    for seed, name in enumerate("abc"):
        tifffile.imwrite(f"raw/{name}.tif", noisy(30, 40, seed=seed))
    assert run("denoise", "raw/a.tif", "clean/") == 0
    made = Path("clean/a.tif").stat().st_mtime_ns
    Path("raw/b.tif").write_bytes(Path("raw/b.tif").read_bytes()[:900])
    assert run("denoise", *sorted(Path("raw").iterdir()), "clean") == 1
    messages = capsys.readouterr().err
    assert "a.tif is already done" in messages
    assert "1 of 3 files failed: b.tif" in messages
    assert Path("clean/a.tif").stat().st_mtime_ns == made
    assert sorted(path.name for path in Path("clean").iterdir()) == ["a.tif", "c.tif"]
    np.testing.assert_array_equal(tifffile.imread("clean/c.tif"), sparsenb.denoise(noisy(30, 40, seed=2)))

    assert run("denoise", "raw/a.tif", "clean", "--strength", 0.5) == 1
    assert "not from this input and these settings" in capsys.readouterr().err
    assert run("denoise", "raw", "raw", "--overwrite") == 1


def test_inspect_saves_a_noise_model_that_denoise_uses(capsys):
    stored = noisy(200, 200)
    tifffile.imwrite("in.ome.tif", stored, metadata={"PhysicalSizeX": 0.25})
    assert run("inspect", "in.ome.tif", "--save-noise", "noise.json") == 0
    shown = capsys.readouterr().out
    assert all(
        text in shown for text in ("YX", "200 x 200, uint16", "X 0.25 micrometer", "noise", "time", "memory")
    )
    assert run("inspect", "in.ome.tif", "--save-noise", "noise.json") == 1
    assert run("denoise", "in.ome.tif", "out.tif", "--noise", "noise.json") == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif"), sparsenb.denoise(stored))


def test_a_dictionary_from_a_file():
    from sparsenb.dictionaries import dct, save_dictionary

    save_dictionary(dct((6, 6)), "atoms.npz")
    np.save("in.npy", stored := noisy(40, 50))
    assert run("denoise", "in.npy", "out.npy", "--dictionary", "atoms.npz", "--sigma", 10) == 0
    expected = sparsenb.denoise(stored, sigma=10, method=sparsenb.Ista(dictionary=dct((6, 6))))
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def test_the_demo_gains_and_replaces_only_its_own_picture(capsys, tmp_path):
    assert run("demo") == 0
    before, after = (float(text.split()[0]) for text in capsys.readouterr().out.split(": ")[1:3])
    assert after > before + 8
    assert [path.name for path in tmp_path.iterdir()] == ["sparsenb-demo.png"]
    Path("mine.png").write_bytes(b"a photograph")
    assert "exists" in refusal(capsys, tmp_path, "demo", "mine.png")


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["--help"], {"numpy", "numba", "dask", "tifffile"}),
        (
            ["denoise", "in.tif", "out.tif"],
            {"distributed", "dask.array", "xarray", "zarr", "rasterio", "h5py"},
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, unused):
    tifffile.imwrite("in.tif", noisy(30, 40))
    code = (
        "import json, sys, sparsenb.cli; assert not sparsenb.cli.main(); print(json.dumps(list(sys.modules)))"
    )
    output = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    ).stdout
    assert not unused & set(json.loads(output.splitlines()[-1]))
