"""Importing and calling sparsenb leaves the process as it was."""

import subprocess
import sys

SCRIPT = '''
import logging, os, sys, threading, warnings
import dask.array as da, dask.config, numpy as np, tifffile

def state():
    loggers = [logging.root, *map(logging.getLogger, ("sparsenb", "tifffile", "rasterio"))]
    libraries = ("asyncio", "zarr", "fsspec")
    return {
        "warnings": warnings.showwarning,
        "logging": [(logger.level, list(logger.filters), logger.propagate) for logger in loggers],
        "handlers": [list(logger.handlers) for logger in loggers[:2]],
        "threads": {thread for thread in threading.enumerate() if not thread.name.startswith(libraries)},
        "numpy": np.geterr(),
        "folder": os.getcwd(),
    }

def watch(owner, name, note):
    """Libraries change the process too, so note only what sparsenb asks for itself."""
    function = getattr(owner, name)
    def watched(*arguments, **keywords):
        function(*arguments, **keywords)
        if sys._getframe(1).f_globals["__name__"].startswith("sparsenb"):
            note(arguments, keywords)
    setattr(owner, name, watched)

before, filters, dask_settings = state(), [], []
for name in ("filterwarnings", "simplefilter"):
    watch(warnings, name, lambda *_: filters.append(warnings.filters[0]))
watch(dask.config.set, "__init__", lambda *call: dask_settings.append(call))

import sparsenb, sparsenb.cli

image = np.random.default_rng(0).poisson(50, (400, 400)).astype("uint16")
tifffile.imwrite("in.tif", image)
sparsenb.denoise(image)
sparsenb.denoise(da.from_array(image, 200)).compute(scheduler="sync")
for output in ("out.tif", "out.ome.zarr", "out.nc"):
    sparsenb.denoise_file("in.tif", output, progress=True)
sparsenb.denoise_files(["in.tif", "out.nc"], "folder", sigma=1)
assert sparsenb.cli.main(["denoise", "in.tif", "out.npy", "--quiet"]) == 0

changed = {name: (before[name], now) for name, now in state().items() if now != before[name]}
assert not changed, changed
assert not [added for added in filters if added in warnings.filters], filters
assert not dask_settings, dask_settings
'''


def test_the_process_is_left_as_it_was(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
