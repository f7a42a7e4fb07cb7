"""What goes in comes out: CuPy, Dask and xarray around it, host arrays and files."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import sparsenb
from tests.cuda.cases import ATOMS, CHEAP, SIGNALS, TOO_LARGE_TO_SIMULATE, scene

CALLS = {
    "shrink": (SIGNALS, lambda values: sparsenb.shrink(values, 1)),
    "sparse_encode": (SIGNALS, lambda values: sparsenb.sparse_encode(values, ATOMS, penalty=4)),
    "denoise": (scene(4, 8), lambda values: sparsenb.denoise(values, sigma=2, method=CHEAP)),
}


@pytest.mark.parametrize("name", CALLS)
def test_cupy_in_cupy_out(cupy, name):
    values, call = CALLS[name]
    on_gpu = cupy.asarray(values)
    result = call(on_gpu)
    assert isinstance(result, cupy.ndarray) and result.dtype == np.float32
    assert_allclose(result.get(), call(values), atol=0.02)
    assert_array_equal(on_gpu.get(), values)
    assert_array_equal(call(da.from_array(on_gpu, 3, asarray=False)).compute().get(), result.get())
    assert_array_equal(call(xr.DataArray(on_gpu, dims=("y", "x"))).data.get(), result.get())


def test_only_the_noise_sample_visits_the_host(cupy, monkeypatch):
    downloads, get = [], cupy.ndarray.get
    if type(get).__name__ != "function":
        pytest.skip("only the stand-in for CuPy can be watched")
    monkeypatch.setattr(cupy.ndarray, "get", lambda array: downloads.append(array.size) or get(array))
    monkeypatch.setattr("sparsenb.engine.planning.sample_windows", lambda layout: [np.s_[0:4, 0:4]])
    for values, call in CALLS.values():
        call(cupy.asarray(values))
    assert [size for size in downloads if size > 1] == [16]


@pytest.mark.usefixtures("cupy")
def test_a_host_array_in_pieces_has_the_same_bits(monkeypatch):
    image, options = scene(1, 70), {"sigma": 2, "method": "fast", "device": "cuda"}
    whole = sparsenb.denoise(image, **options)
    monkeypatch.setattr("sparsenb.engine.sizing.piece_shape", lambda *_, **__: (1, 48))
    assert_array_equal(sparsenb.denoise(image, **options), whole)


@pytest.mark.usefixtures("cupy")
def test_the_command_line(tmp_path):
    from sparsenb.cli import main

    image, paths = scene(4, 8), [str(tmp_path / name) for name in ("in.tif", "out.tif")]
    tifffile.imwrite(paths[0], image)
    assert main(["denoise", *paths, "--sigma", "2", "--method", "fast", "--device", "cuda"]) == 0
    assert_allclose(tifffile.imread(paths[1]), sparsenb.denoise(image, sigma=2, method="fast"), atol=2e-4)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("method", ["fast", "balanced", "best", "ista", "global"])
@pytest.mark.parametrize("shape", [(1100, 1300), (30, 200, 210)])
def test_large_images(cupy, method, shape):
    waves = 100 + 60 * np.sin(np.indices(shape).sum(0) / 9) * (np.indices(shape)[-1] % 90 > 30)
    noisy = np.random.default_rng(0).poisson(waves).astype(np.uint16)
    result = sparsenb.denoise(cupy.asarray(noisy), method=method).get()
    errors = [
        np.mean((estimate - waves) ** 2) for estimate in (result, sparsenb.denoise(noisy, method=method))
    ]
    assert abs(10 * np.log10(errors[0] / errors[1])) < 0.01
    chunked = da.from_array(noisy, (*[7] * (len(shape) - 2), 530, 610))
    assert_array_equal(sparsenb.denoise(chunked, method=method, device="cuda").compute(), result)
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(sparsenb.denoise(noisy, method=method, device="cuda"), result)


@pytest.mark.usefixtures("quick_kernels")
@pytest.mark.parametrize("case", TOO_LARGE_TO_SIMULATE)
def test_the_array_code_around_the_kernels_suits_cupy(cupy, case):
    image, options = TOO_LARGE_TO_SIMULATE[case]
    result = sparsenb.denoise(cupy.asarray(image), method="fast", **options).get()
    assert_allclose(result, sparsenb.denoise(image, method="fast", **options), atol=2e-3)
    assert_array_equal(sparsenb.denoise(image, method="fast", device="cuda", **options), result)


def test_every_terrain_is_evened_as_on_the_cpu(cupy):
    from sparsenb.kernels.cpu import ops as cpu
    from sparsenb.kernels.cuda import ops

    stable, terrain = scene(1, 5, 28) / 2, np.arange(4, dtype="u1").reshape(1, 1, 4)
    maps = np.random.default_rng(0).uniform(0.5, 9, (1, 5, 1, 4)).astype("f4")
    found = ops.even_out(*map(cupy.asarray, (stable, maps, terrain)), (1, 2), 0.1)
    for on_device, expected in zip(found, cpu.even_out(stable, maps, terrain, (1, 2), 0.1), strict=True):
        assert_allclose(on_device.get(), expected, atol=1e-4)
