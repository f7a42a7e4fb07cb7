"""The command that is shown for a run does the same as the run."""

import inspect
import shlex
from dataclasses import replace

import numpy as np
import pytest

import sparsenb
from sparsenb.cli import main
from sparsenb.errors import InputError
from sparsenb.files import api, running
from sparsenb.files.command import denoise_command

EXAMPLES = {
    "method": ["fast"],
    "sigma": [2, np.float32(0.1), [1.5, 2e-9], {"near infrared": 3, 1: 4.5}],
    "noise": ["speckle-db", {"VV": "speckle"}],
    "calm": [np.s_[:50, -90:-10], np.s_[0:1, 5:60, 7:]],
    "axes": ["ZYX"],
    "nodata": [0, -9999, -3.4028234663852886e38, float("-inf")],
    "strength": [0, 1, 0.35],
    "device": ["cpu"],
    "bands": [[0], [2, "it's red"], "nir"],
    "guess_fill": [False, True],
    "hot_pixels": [True, False],
    "patterns": [True, False, "lines", ["bands", "fixed"], []],
    "stripes": ["Y"],
    "mask": ["SCL=3,8,9", "-my $clouds.tif"],
    "series": ["well A1"],
    "dtype": ["same", np.uint16],
    "format": ["zarr"],
    "overwrite": [True],
    "restart": [True],
    "scheduler": ["scheduler.json"],
    "threads": [3],
    "memory": ["4GB"],
    "progress": [True],
}


def test_every_option_has_an_example():
    assert {"input", "output", *EXAMPLES} == inspect.signature(sparsenb.denoise_file).parameters.keys()


@pytest.mark.parametrize(("name", "value"), [(name, one) for name, some in EXAMPLES.items() for one in some])
def test_the_command_asks_for_the_same_run(monkeypatch, name, value):
    runs = []

    def note(input, output, request, run):
        request = replace(request, settings_files=())
        runs.append((input, output, request, replace(run, progress=False, dtype=run.dtype_name)))

    for module in (api, running):
        monkeypatch.setattr(module, "convert_file", note)
    paths = "a b/it's `in`.tif", "$out; *.tif"
    sparsenb.denoise_file(*paths, **{name: value})
    assert main(shlex.split(denoise_command(*paths, **{name: value}))[1:]) == 0
    assert runs[0] == runs[1]


def test_no_path_is_taken_for_an_option_and_no_secret_is_shown():
    command = denoise_command("https://me:word@localhost/a.tif?signature=1", "-out.tif")
    assert command == "sparsenb denoise https://localhost/a.tif ./-out.tif"


@pytest.mark.parametrize(
    "options",
    [
        {"noise": sparsenb.NoiseModel.gaussian(1)},
        {"calm": np.ones((40, 40), bool)},
        {"bands": ["a,b"]},
        {"bands": ["560"]},
        {"sigma": {None: 2}},
    ],
)
def test_what_the_command_cannot_say_is_refused(options):
    with pytest.raises(InputError, match="command line"):
        denoise_command("in.tif", "out.tif", **options)
