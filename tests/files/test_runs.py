"""Interruptions, full disks and batches."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
import tifffile
import zarr
from scipy import ndimage

import sparsenb
from sparsenb.engine import footprint, sizing
from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings
from sparsenb.files.conversion import Conversion
from sparsenb.files.tile_store import TileStore
from sparsenb.files.workspace import Workspace
from sparsenb.io import reading
from sparsenb.io.output_path import OutputPath
from sparsenb.support import blas, build
from tests.files.helpers import noisy, record_of, refusal, run, write_geotiff


@pytest.fixture
def expected(small_tiles):
    tifffile.imwrite("in.tif", stored := noisy(10, 48, 96), metadata={"axes": "CYX"})
    return sparsenb.denoise(stored, axes="CYX")


@pytest.fixture
def saves(monkeypatch):
    """The cores that were saved. Set `limit` and `error` to fail after some."""

    class Saves(list):
        limit, error = None, None
        after_each = staticmethod(lambda: None)

    def save(self, core, values, original=TileStore.save):
        if len(done) == done.limit:
            raise done.error
        original(self, core, values)
        done.append(core)
        done.after_each()

    done = Saves()
    monkeypatch.setattr(TileStore, "save", save)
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


@pytest.mark.parametrize("held", ["out.npy", "result/out.npy.sparsenb.json", "result/out.npy"])
def test_a_move_into_place_that_fails_loses_nothing(expected, saves, monkeypatch, held):
    """As when another program has the earlier output open, on Windows."""

    def rename(path, target, original=Path.rename):
        if path.match(held):
            raise PermissionError(errno.EACCES, "in use")
        return original(path, target)

    command = ["denoise", "in.tif", "out.npy", "--overwrite", "--threads", 1]
    assert run(*command, "--strength", 0) == 0
    earlier = {name: Path(name).read_bytes() for name in ("out.npy", "out.npy.sparsenb.json")}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        assert run(*command) == 1
    assert earlier == {name: Path(name).read_bytes() for name in earlier}
    saves.clear()
    assert run(*command) == 0
    assert not saves
    np.testing.assert_array_equal(np.load("out.npy"), expected)


def rewrite_keeping_size_and_time(path):
    status = Path(path).stat()
    pixels = tifffile.memmap(path)
    pixels[..., 20, 20] += 1
    pixels.flush()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def interrupt(saves, after, *command):
    saves.limit, saves.error = after, KeyboardInterrupt()
    assert run(*command) == 130
    saves.limit = None


@pytest.mark.parametrize("change", ["settings", "time", "input", "mask", "version of sparsenb"])
def test_a_changed_run_is_not_resumed(expected, saves, capsys, tmp_path, monkeypatch, change):
    tifffile.imwrite("mask.tif", np.zeros((48, 96), "u1"))
    command = ["denoise", "in.tif", "out.tif", "--threads", 1, "--mask", "mask.tif"]
    interrupt(saves, 3, *command)
    assert not Path("out.tif").exists()
    if change == "time":
        os.utime("in.tif", (0, 0))
    elif change == "settings":
        command += ["--strength", 0.5]
    elif change == "version of sparsenb":
        monkeypatch.setattr("sparsenb.files.conversion.build_name", lambda: "other")
    else:
        rewrite_keeping_size_and_time("in.tif" if change == "input" else "mask.tif")
    assert f"{change.replace('time', 'input')} changed" in refusal(capsys, tmp_path, *command)
    assert run(*command, "--restart") == 0
    assert len(saves) == 13


def test_the_build_follows_the_weights_and_the_code(tmp_path, monkeypatch):
    shutil.copytree(build._PACKAGE, copy := tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    names = [build.build_name()]
    monkeypatch.setattr(build, "_PACKAGE", copy)
    for changed in ("cli/demo.py", "methods/learned/trained/fast-plane.npz", "engine/steps.py"):
        with (copy / changed).open("ab") as file:
            file.write(b"#")
        names.append(build.build_name.__wrapped__())
    assert names[0] == names[1] != names[2] != names[3]


@pytest.mark.parametrize("name", ["in.tif", "mask.tif"])
def test_a_file_that_changes_during_a_run_leaves_no_output(expected, saves, capsys, name):
    tifffile.imwrite("mask.tif", np.zeros((48, 96), "u1"))
    saves.after_each = lambda: len(saves) == 4 and rewrite_keeping_size_and_time(name)
    assert run("denoise", "in.tif", "out.tif", "--mask", "mask.tif", "--threads", 1) == 1
    assert "changed while" in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["in.tif", "mask.tif"]


def test_browsing_a_store_during_a_run_does_not_change_it(saves):
    zarr.create_array("in.zarr", data=noisy(30, 40))
    saves.after_each = Path("in.zarr/.DS_Store").touch
    assert run("denoise", "in.zarr", "out.tif") == 0


def in_workspace(pattern):
    return sorted(path for path in Path().glob(f"*.sparsenb-partial/**/{pattern}") if path.is_file())


def with_pixels():
    return [path for path in in_workspace("*") if path.stat().st_size > 9000]


DAMAGE = {
    "lost": lambda: with_pixels()[1].unlink(),
    "cut short": lambda: os.truncate(with_pixels()[1], 5000),
    "blank": lambda: (path := with_pixels()[1]).write_bytes(
        bytes(path.stat().st_size - 8) + path.read_bytes()[-8:]
    ),
    "all zeros": lambda: (path := with_pixels()[1]).write_bytes(bytes(path.stat().st_size)),
    "no result": lambda: [shutil.rmtree(path) for path in Path().glob("*/*/result")],
    "blank manifest": lambda: in_workspace("manifest.json")[0].write_bytes(b""),
}


@pytest.mark.parametrize("output", ["out.tif", "out.ome.zarr"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_what_is_damaged_before_resuming_is_made_again(expected, saves, output, damage):
    interrupt(saves, 5, *(command := ["denoise", "in.tif", output, "--threads", 1]))
    DAMAGE[damage]()
    assert run(*command) == 0
    np.testing.assert_array_equal(sparsenb.open(output), expected)
    assert len(saves) == 11 or damage not in ("lost", "cut short", "blank", "all zeros")


@pytest.mark.parametrize("damage", [DAMAGE["lost"], lambda: in_workspace("0/zarr.json")[0].unlink()])
def test_a_file_that_vanishes_during_a_run_is_noticed(expected, saves, capsys, damage):
    saves.after_each = lambda: len(saves) == 4 and damage()
    assert run(*(command := ["denoise", "in.tif", "out.ome.zarr", "--threads", 1])) == 1
    assert "vanished" in capsys.readouterr().err
    assert run(*command) == 0
    np.testing.assert_array_equal(sparsenb.open("out.ome.zarr"), expected)


@pytest.mark.parametrize("dtype", ["float32", "same"])
@pytest.mark.parametrize("limit", [None, 1, 2])
def test_a_pyramid_is_the_same_for_any_tile_and_after_an_interruption(saves, request, limit, dtype):
    np.save("in.npy", noisy(21, 4101))
    for name in ("together", "apart"):
        command = [
            "denoise",
            "in.npy",
            f"{name}.ome.zarr",
            "--threads",
            1,
            "--method",
            "fast",
            "--dtype",
            dtype,
        ]
        if limit:
            interrupt(saves, len(saves) + limit, *command)
        assert run(*command) == 0
        request.getfixturevalue("small_tiles")
    widths = [core[-1].stop - core[-1].start for core in saves]
    assert widths[:5] == [4101, 2051, 1026, 513, 257]
    assert widths[5:13] == [512] * 8
    for level in range(5):
        apart, together = (zarr.open_array(f"{name}.ome.zarr/{level}")[...] for name in ("apart", "together"))
        np.testing.assert_array_equal(together, apart)
        assert together.min() > 50


@pytest.mark.parametrize(("shape", "cause"), [((96, 96), "texture hides the noise"), ((5, 9), "too few")])
def test_a_file_that_loses_little_noise_is_named_even_when_quiet(capsys, shape, cause):
    np.save("in.npy", texture := ndimage.gaussian_filter(np.random.default_rng(0).standard_t(2, shape), 1))
    assert run("denoise", "in.npy", "out.npy", "--quiet") == 0
    assert f"may leave noise in in.npy: {cause}" in capsys.readouterr().err
    assert (np.load("out.npy") - texture).std() < 0.05 * texture.std()


def test_two_runs_do_not_share_an_output(expected, monkeypatch):
    monkeypatch.setattr("sparsenb.files.lock.PULSE_SECONDS", 0.02)
    other_run = Workspace(OutputPath.of("out.tif")).claimed()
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
    monkeypatch.setattr("sparsenb.files.part.SMALL_BYTES", 0)
    tifffile.imwrite("in.tif", stored := noisy(40, 4000), compression="zlib", rowsperstrip=40)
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
@pytest.mark.parametrize("limit", [2**28, 2**29])
def test_tiles_are_whole_chunks_within_the_memory_limit(shape, axes, written, limit):
    job, storage = (
        Job.create(shape, np.uint16, Settings(axes=axes)),
        sizing.Storage((1,) * len(shape), written),
    )
    tile = sizing.tile_shape(job, limit, 2, storage)
    read, result = 2 * np.prod(footprint.window_shape(job, tile)), 4 * np.prod(tile)
    assert limit / 8 < read + result + footprint.work_bytes(job, sizing.piece_shape(job, tile)) <= limit
    assert not written or not np.mod(tile, written).any()


def test_too_little_memory_is_refused_at_once_with_what_is_needed(capsys, tmp_path):
    options = {"dtype": "u2", "chunks": (1, 512, 512), "dimension_names": ["band", "y", "x"]}
    zarr.create_array("in.zarr", shape=(1000, 512, 512), **options)
    line = refusal(capsys, tmp_path, "denoise", "in.zarr", "out.zarr", "--memory", "500MiB")
    assert int(re.search(r"needs --memory (\d+)MiB", line)[1]) > 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_least_memory_that_is_accepted_is_enough(capsys, tmp_path):
    tifffile.imwrite("in.tif", np.tile(noisy(60, 100, 100), (1, 4, 4)), metadata={"axes": "ZYX"})
    command = [
        "denoise",
        "in.tif",
        "out.ome.zarr",
        "--threads",
        "4",
        "--method",
        "fast",
        "--quiet",
        "--memory",
    ]
    needed = int(re.search(r"needs --memory (\d+)MiB", refusal(capsys, tmp_path, *command, "1MB"))[1])
    assert needed * 2**20 < 500e6
    code = "import sparsenb.cli; assert not sparsenb.cli.main(); print(open('/proc/self/status').read())"
    status = subprocess.check_output([sys.executable, "-c", code, *command, f"{needed}MiB"], text=True)
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < needed * 1024


def test_a_report_that_would_break_the_limit_is_refused_before_the_run(capsys, tmp_path):
    zarr.create_array("in.zarr", shape=(200, 1000, 1000), dtype="u2", dimension_names=["band", "y", "x"])
    command = ["denoise", "in.zarr", "out.npy", "--memory", "1GB", "--report", "checks.html"]
    assert "the report needs --memory" in refusal(capsys, tmp_path, *command)


def test_a_run_resumes_only_if_its_tiles_fit_the_new_limit(saves, capsys, tmp_path):
    np.save("in.npy", np.tile(noisy(2, 100, 100), (1, 15, 15)))
    command = ["denoise", "in.npy", "out.npy", "--axes", "CYX", "--threads", 1, "--strength", 0]
    interrupt(saves, 1, *command)
    assert "--restart" in refusal(capsys, tmp_path, *command, "--memory", "450MiB")
    assert run(*command, "--memory", "500MB", "--restart") == 0


def test_a_name_may_start_with_a_tilde():
    tifffile.imwrite("~x.tif", stored := noisy(30, 40))
    assert run("denoise", "~x.tif", "~y.tif") == run("denoise", "~x.tif", "~clean/") == 0
    assert run("inspect", "~x.tif", "--save-noise", "~noise.json") == 0
    for output in ("~y.tif", "~clean/~x.tif"):
        np.testing.assert_array_equal(tifffile.imread(output), sparsenb.denoise(stored))


@pytest.mark.parametrize("read_whole", [True, False])
def test_a_batch_does_not_take_another_file_for_one_that_is_done(capsys, monkeypatch, read_whole):
    if not read_whole:
        monkeypatch.setattr("sparsenb.files.identity._READ_WHOLE_BYTES", 1000)
    for seed, folder in enumerate(("day1", "day2")):
        Path(folder).mkdir()
        tifffile.imwrite(f"{folder}/a.tif", noisy(30, 40, seed=seed))
        os.utime(f"{folder}/a.tif", (0, 0))
    assert run("denoise", "day1", "clean/") == run("denoise", "day1", "clean/") == 0
    assert run("denoise", "day2", "clean/") == 1
    Path("day2/a.tif").replace("day1/a.tif")
    assert run("denoise", "day1", "clean/") == 1
    assert capsys.readouterr().err.count("the input changed") == 2


def test_a_batch_does_not_take_a_damaged_or_twice_denoised_output_for_done(capsys):
    tifffile.imwrite("a.tif", noisy(30, 40))
    assert run("denoise", "a.tif", "once/") == run("denoise", "once", "twice/", "--sigma", 1) == 0
    assert run("denoise", "a.tif", "twice/") == 1
    assert run(*(command := ["denoise", "a.tif", "stores/", "--format", "zarr"])) == 0
    Path("stores/a.zarr/c/0/0").unlink()
    assert run(*command) == 1
    assert "lost some of its files" in capsys.readouterr().err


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


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("options", [{}, {"dtype": "same", "nodata": 99}, {"format": "ome-zarr-0.5"}])
@pytest.mark.filterwarnings("ignore::sparsenb.errors.MetadataWarning")
def test_small_files_of_a_batch_come_out_as_they_do_alone(saves, threads, options):
    Path("raw").mkdir()
    shapes = {"YX": (40, 530), "CYX": (2, 30, 40), "TYX": (20, 30, 40), "YXS": (30, 40, 3)}
    for axes, shape in shapes.items():
        tifffile.imwrite(f"raw/{axes}.tif", noisy(*shape), metadata={"axes": axes})
    outputs = sparsenb.denoise_files("raw", "clean", threads=threads, **options)
    assert bool(saves) == ("format" in options)  # no tiles wait on the disk
    assert sorted(Path("clean").absolute().iterdir()) == outputs
    for input, output in zip(sorted(Path("raw").iterdir()), outputs, strict=True):
        alone = sparsenb.denoise_file(input, output.name, **options)
        np.testing.assert_array_equal(sparsenb.open(output), sparsenb.open(alone), strict=True)
        assert record_of(output) == record_of(alone)


def test_a_batch_reads_a_file_s_metadata_again_only_if_it_has_changed(monkeypatch):
    def read(location, original=reading._read_as_best_match):
        opened.append(location.name)
        if location.name == "c.tif":
            tifffile.imwrite("a.tif", noisy(50, 20))
        return original(location)

    for name in "abc":
        tifffile.imwrite(f"{name}.tif", noisy(30, 40))
    opened = []
    monkeypatch.setattr(reading, "_read_as_best_match", read)
    sparsenb.denoise_files("*.tif", "clean")
    assert opened == ["a.tif", "b.tif", "c.tif", "a.tif"]
    np.testing.assert_array_equal(tifffile.imread("clean/a.tif"), sparsenb.denoise(noisy(50, 20)))


def test_a_small_file_that_changes_before_its_turn_leaves_no_output(monkeypatch):
    def denoised(self, threads, original=Conversion.denoised):
        result = original(self, threads)
        rewrite_keeping_size_and_time("in.tif")
        return result

    tifffile.imwrite("in.tif", noisy(30, 40))
    monkeypatch.setattr(Conversion, "denoised", denoised)
    with pytest.raises(sparsenb.InputError, match="changed while"):
        sparsenb.denoise_files("in.tif", "clean")
    assert not list(Path("clean").iterdir())


def test_plans_that_overlap_keep_blas_on_one_thread_to_the_end():
    def threads():
        return {library["num_threads"] for library in blas._libraries().select(user_api="blas").info()}

    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = threads(), blas.one_blas_thread(), blas.one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() <= {1}
        assert threads() == before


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
            {"distributed", "dask", "scipy.linalg", "scipy.ndimage", "xarray", "zarr", "rasterio", "h5py"},
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, unused):
    tifffile.imwrite("in.tif", noisy(30, 40))
    sparsenb.denoise_file("in.tif", "first.tif")  # compiling imports more
    code = (
        "import json, sys, sparsenb.cli; assert not sparsenb.cli.main(); print(json.dumps(list(sys.modules)))"
    )
    output = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    ).stdout
    assert not unused & set(json.loads(output.splitlines()[-1]))
