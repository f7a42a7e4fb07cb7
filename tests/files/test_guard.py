"""Nothing that a run writes or deletes is something that it reads, or the user's."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import sparsenb
from sparsenb.dictionaries import dct, save_dictionary
from sparsenb.report import write_report
from tests.files.helpers import noisy, refusal, run, write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::sparsenb.MetadataWarning")


@pytest.fixture(autouse=True)
def _files(_in_a_temporary_folder):
    for folder in ("raw", "planes", "picks", "clean", "out.npy.sparsenb-partial"):
        Path(folder).mkdir()
    for seed, name in enumerate(
        ("in", "raw/a", "raw/b", "planes/z1", "planes/z2", "out.npy.sparsenb-partial/in")
    ):
        tifffile.imwrite(f"{name}.tif", noisy(30, 40, seed=seed))
    for name in ("mask.tif", "clean/b.tif", "out.npy.sparsenb.json"):
        tifffile.imwrite(name, np.zeros((30, 40), "u1"))
    Path("picks/a.tif").symlink_to("../raw/b.tif")
    Path("picks/b.tif").symlink_to("../raw/a.tif")
    Path("here").symlink_to(".")
    Path("hard.html").hardlink_to("in.tif")
    sparsenb.NoiseModel.gaussian(9).save("noise.json")
    save_dictionary(dct((4, 4)), "atoms.npz")


@pytest.mark.parametrize(
    "command",
    [
        "denoise in.tif here/in.tif",
        "denoise in.tif raw/../in.tif",
        "denoise picks/a.tif raw/b.tif",
        "denoise planes planes/z1.tif",
        "denoise picks raw/",
        "denoise raw clean/ --mask clean/b.tif",
        "denoise in.tif out.npy --mask out.npy.sparsenb.json",
        "denoise out.npy.sparsenb-partial/in.tif out.npy",
        "denoise in.tif noise.json --format npy --noise noise.json",
        "denoise in.tif out.tif --mask mask.tif --report mask.tif",
        "denoise in.tif out.tif --report hard.html",
        "denoise in.tif out.tif --noise noise.json --report noise.json",
        "denoise in.tif out.tif --dictionary atoms.npz --report atoms.npz",
        "denoise in.tif out.tif --scheduler noise.json --report noise.json",
        "inspect in.tif --save-noise here/in.tif",
        "inspect in.tif --mask mask.tif --save-noise mask.tif",
        "inspect in.tif --dictionary atoms.npz --save-noise atoms.npz",
        "learn picks/a.tif raw/b.tif",
        "demo noise.json --scheduler noise.json",
    ],
)
def test_no_file_that_is_read_is_written(capsys, tmp_path, command):
    assert "would replace the input" in refusal(capsys, tmp_path, *command.split(), "--overwrite")


@pytest.mark.parametrize(
    "report", ["new.npy", "here/NEW.npy", "new.npy.sparsenb.json", "new.npy.sparsenb-partial"]
)
def test_a_report_keeps_clear_of_the_output(capsys, tmp_path, report):
    assert "of its own" in refusal(capsys, tmp_path, "denoise", "in.tif", "new.npy", "--report", report)


def test_a_report_does_not_replace_the_file_behind_an_array():
    with pytest.raises(sparsenb.InputError, match="replace the input"):
        write_report(tifffile.memmap("in.tif", mode="r"), "in.tif", overwrite=True)


def test_a_store_is_protected_inside_around_and_behind_its_links(capsys, tmp_path):
    zarr.open_group("study.zarr", mode="w").create_array("raw", data=noisy(30, 40))
    shutil.copytree("study.zarr/raw", "view.zarr", ignore=shutil.ignore_patterns("c"))
    Path("view.zarr/c").symlink_to("../study.zarr/raw/c")
    for source in ("study.zarr/raw", "view.zarr"):
        assert "replace the input" in refusal(
            capsys, tmp_path, "denoise", source, "study.zarr", "--overwrite"
        )
    for output in ("study.zarr/clean.zarr", "study.zarr/new/"):
        assert "inside the input" in refusal(capsys, tmp_path, "denoise", "study.zarr", output)


@pytest.mark.parametrize("name", ["notes.txt", "raw/1.tif", "raw/c/0/photo.jpg", "2024/1", "link"])
def test_a_store_that_holds_other_files_is_not_replaced(capsys, tmp_path, name):
    zarr.open_group("study.zarr", mode="w").create_array("raw", data=noisy(30, 40))
    (path := Path("study.zarr", name)).parent.mkdir(exist_ok=True)
    path.symlink_to("../raw") if name == "link" else path.write_text("mine")
    assert name in refusal(capsys, tmp_path, "denoise", "in.tif", "study.zarr", "--overwrite")
    path.unlink()
    Path("study.zarr/.DS_Store").touch()
    Path("study.zarr/raw/._zarr.json").touch()
    assert run("denoise", "in.tif", "study.zarr", "--overwrite") == 0


def test_notes_that_came_with_the_input_do_not_block_a_second_run(capsys):
    zarr.open_group("study.zarr", mode="w").create_array("raw", data=noisy(30, 40))
    Path("study.zarr/notes.txt").write_text("day 1")
    command = ["denoise", "study.zarr", "out.zarr", "--overwrite", "--quiet"]
    assert run(*command) == run(*command) == 0
    Path("out.zarr/notes.txt").write_text("day 1, and looks good")
    assert run(*command) == 1
    assert "other files, such as notes.txt" in capsys.readouterr().err


def test_only_a_run_s_own_files_leave_its_workspace():
    Path("out.npy.sparsenb-partial/mine").mkdir()
    assert run("denoise", "in.tif", "out.npy") == 0
    assert sorted(path.name for path in Path("out.npy.sparsenb-partial").iterdir()) == ["in.tif", "mine"]


def test_a_link_in_the_output_s_place_is_replaced_and_not_followed(capsys, tmp_path):
    Path("out.tif").symlink_to("unmounted/out.tif")
    assert "exists" in refusal(capsys, tmp_path, "denoise", "in.tif", "out.tif")
    Path("other.tif").symlink_to("raw/a.tif")
    assert run("denoise", "in.tif", "other.tif", "--overwrite") == 0
    np.testing.assert_array_equal(tifffile.imread("raw/a.tif"), noisy(30, 40, seed=1))


def test_a_deleted_output_s_sidecar_does_not_describe_a_new_one():
    write_geotiff("geo.tif", noisy(1, 30, 40))
    Path("out.tif.aux.xml").write_text("<PAMDataset><GeoTransform>5,1,0,5,0,-1</GeoTransform></PAMDataset>")
    sparsenb.denoise_file("geo.tif", "out.tif")
    assert not Path("out.tif.aux.xml").exists()


def test_a_world_file_goes_only_with_the_output_that_it_describes(capsys, tmp_path):
    Path("scan.tfw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert "scan.tfw" in refusal(capsys, tmp_path, "denoise", "in.tif", "scan.tif", "--overwrite")
    shutil.copy("in.tif", "scan.tif")
    assert run("denoise", "in.tif", "scan.tif", "--overwrite") == 0
    assert not Path("scan.tfw").exists()


def test_a_batch_keeps_the_files_behind_another_of_its_inputs(capsys, tmp_path):
    for name in ("clean/frames.h5", "raw/frames.h5"):
        with h5py.File(name, "w") as file:
            file["data"] = noisy(30, 40)
    with h5py.File("raw/master.h5", "w") as file:
        file["data"] = h5py.ExternalLink("../clean/frames.h5", "data")
    assert "replace the input frames.h5" in refusal(
        capsys, tmp_path, "denoise", "raw/*.h5", "clean/", "--overwrite"
    )
