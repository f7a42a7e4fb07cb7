"""The examples of docs/cloud.md, with the servers on loopback in place of its addresses."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import tifffile

import sparsenb
from tests.files.helpers import noisy, run, write_geotiff

PAGE = Path(__file__).resolve().parents[2] / "docs" / "cloud.md"


def test_the_examples_run(web, bucket):
    write_geotiff("scene.tif", scene := noisy(1, 60, 70), "COG")
    shutil.make_archive("scenes", "zip", ".", "scene.tif")
    tifffile.imwrite("cells.ome.tif", cells := noisy(60, 70))
    sparsenb.denoise_file("cells.ome.tif", "cells.ome.zarr", strength=0, dtype="same")

    text = (
        PAGE.read_text("utf-8").replace("https://data.example.org", web.url).replace("s3://my-bucket", bucket)
    )
    for language, example in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert not re.search(r"https?://(?!127\.0\.0\.1:)", example)
        if language == "py":
            exec(example, {})
        else:
            assert all(run(*shlex.split(line)[1:]) == 0 for line in example.splitlines())

    for name in ("scene-clean.tif", "from-zip.tif", "from-cache.tif"):
        np.testing.assert_array_equal(sparsenb.open(name), sparsenb.denoise(scene[0]))
    stored = sparsenb.open(f"{bucket}/cells-clean.ome.zarr")
    np.testing.assert_array_equal(stored.squeeze(), sparsenb.denoise(cells))
