"""The macro, in Debian's ImageJ."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import sparsenb
from sparsenb.cli import main
from sparsenb.cli.imagej import MACRO_NAME

JAR = Path("/usr/share/java/ij.jar")
ODD = """é [a] b] $(touch made) `touch made` "c" 'd' & %PATH% ; $1 \\ """
TITLE = f"<html>--overwrite ../{ODD}title=x save=[made]"
RNG = np.random.default_rng(0)
SCENE = 20 + 15 * np.sin(np.arange(72) / 6) * np.ones((64, 1))
HYPERSTACK = RNG.poisson(SCENE, (2, 3, 2, 64, 72)).astype("uint16")
COLOURS = RNG.poisson(SCENE[..., None] * [1, 2, 3], (64, 72, 3)).astype("uint8")
MOVIE = RNG.poisson(SCENE, (6, 64, 72)).astype("uint8")
SIGNED = RNG.normal(SCENE - 100, 5).astype("int16")

# The macro's results are saved, and what a file cannot show is printed.
SESSION = """
folder = getArgument();
function denoise(name, settings) {
    if (runMacro(folder + "/plugins/MACRO", settings) != "denoised") exit("no " + name);
    Stack.getPosition(channel, slice, frame);
    print(name + " title: " + getTitle());
    print(name + " place: " + channel + " " + slice + " " + frame);
    saveAs("Tiff", folder + "/" + name + "-out.tif");
}
open(folder + "/hyperstack.tif");
original = getImageID();
rename(String.trim(File.openAsString(folder + "/title.txt")));
Stack.setPosition(2, 3, 1);
makeRectangle(5, 5, 10, 10);
setOption("Changes", true);
denoise("hyperstack", "method=fast");
selectImage(original);
print("original: " + is("changes") + " " + selectionType() + " " + getTitle());
open(folder + "/colours.tif");
denoise("colours", "method=fast");
open(folder + "/movie.tif");
run("3-3-2 RGB");
setMinAndMax(3, 50);
denoise("movie", "method=fast planes=T strength=0.8");
open(folder + "/signed.tif");
denoise("signed", "method=fast");
print("windows: " + nImages);
denoise("result", "method=nonsense");
""".replace("MACRO", MACRO_NAME)


@pytest.fixture(scope="module")
def session(tmp_path_factory, display):
    """The folder that ImageJ worked in, and what it printed. Every path that it uses is odd."""
    if not (JAR.exists() and shutil.which("java")):
        pytest.skip("no ImageJ")
    folder = tmp_path_factory.mktemp("imagej")
    for name in ("plugins", f"temporary {ODD}."):
        (folder / name).mkdir()
    (prefix := folder / f"python {ODD}").symlink_to(sys.prefix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", str(prefix / Path(sys.executable).relative_to(sys.prefix)))
        assert main(["imagej", "--install", str(folder)]) == 0
    calibration = {"unit": "um", "spacing": 0.5, "finterval": 2.5, "mode": "composite", "xorigin": 4.0}
    calibration |= {"axes": "TZCYX", "Ranges": (0, 40, 5, 60)}
    tifffile.imwrite(
        folder / "hyperstack.tif", HYPERSTACK, imagej=True, resolution=(8, 8), metadata=calibration
    )
    tifffile.imwrite(folder / "colours.tif", COLOURS, imagej=True, resolution=(2, 2), metadata={"unit": "mm"})
    tifffile.imwrite(folder / "movie.tif", MOVIE, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(folder / "signed.tif", SIGNED)
    (folder / "title.txt").write_text(TITLE, "utf-8")
    (folder / "session.ijm").write_text(SESSION)
    properties = [f"-Duser.home={folder}", f"-Djava.io.tmpdir={folder}/temporary {ODD}."]
    done = subprocess.run(
        ["java", *properties, "-jar", JAR, "-port0", "-batch", folder / "session.ijm", folder],
        cwd=folder,
        env=os.environ | {"DISPLAY": display, "LC_ALL": "C.UTF-8"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    return folder, done.stdout


def result(session, name):
    folder, printed = session
    assert (folder / f"{name}-out.tif").exists(), printed
    with tifffile.TiffFile(folder / f"{name}-out.tif") as file:
        page = file.pages.first
        return file.asarray(), file.imagej_metadata | {"resolution": page.resolution, "table": page.colormap}


def test_a_hyperstack_keeps_its_shape_calibration_and_display(session):
    pixels, fields = result(session, "hyperstack")
    np.testing.assert_array_equal(pixels, sparsenb.denoise(HYPERSTACK, axes="TZCYX", method="fast"))
    kept = {"spacing": 0.5, "finterval": 2.5, "xorigin": 4, "mode": "composite", "Ranges": (0, 40, 5, 60)}
    assert {name: fields[name] for name in kept} == kept
    assert fields["unit"] in ("um", "micron", r"\u00B5m", "µm")
    assert fields["resolution"] == (8, 8)
    assert "hyperstack place: 2 3 1" in session[1]


def test_titles_and_paths_stay_text_and_the_original_is_left_alone(session):
    folder, printed = session
    assert f"hyperstack title: {TITLE} denoised\n" in printed
    assert f"original: 1 0 {TITLE}\n" in printed
    assert "windows: 8\n" in printed
    assert not list(folder.rglob("made*"))


def test_rgb_stays_rgb(session):
    pixels, fields = result(session, "colours")
    assert (pixels.dtype, fields["unit"], fields["resolution"]) == (np.uint8, "mm", (2, 2))
    assert np.abs(pixels - sparsenb.denoise(COLOURS, axes="YXS", method="fast")).max() < 1


def test_slices_can_be_frames_and_any_colour_table_stays(session):
    pixels, fields = result(session, "movie")
    np.testing.assert_array_equal(pixels, sparsenb.denoise(MOVIE, axes="TYX", method="fast", strength=0.8))
    assert (fields["min"], fields["max"]) == (3, 50)
    assert not np.array_equal(*np.reshape(fields.get("LUTs", fields["table"]), (3, 256))[:2])


def test_calibrated_values_keep_their_meaning(session):
    pixels, fields = result(session, "signed")
    values = fields.get("c0", 0) + fields.get("c1", 1) * pixels.astype(float)
    assert np.abs(values - sparsenb.denoise(SIGNED, method="fast")).max() < 1.01


def test_an_error_is_shown_and_nothing_is_left_behind(session):
    folder, printed = session
    assert "The image was not denoised" in printed
    assert "no result" in printed
    assert "method must be one of" in printed
    assert not list((folder / f"temporary {ODD}.").iterdir())


def test_the_macro_is_printed_and_an_edited_one_is_not_replaced(tmp_path, capsys):
    assert main(["imagej"]) == 0
    printed, install = capsys.readouterr().out, ["imagej", "--install", str(tmp_path)]
    assert main(install) == 1
    assert "no plugins folder" in capsys.readouterr().err
    (tmp_path / "plugins").mkdir()
    assert main(install) == main(install) == 0
    macro = tmp_path / "plugins" / MACRO_NAME
    assert macro.read_text() == printed
    macro.write_text("// edited")
    assert (main(install), macro.read_text()) == (1, "// edited")
    assert (main([*install, "--overwrite"]), macro.read_text()) == (0, printed)
