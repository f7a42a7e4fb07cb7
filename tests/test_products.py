"""The products in 16 bits: exact, safe from overflow, and the same on every processor that has them."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparsenb import denoise
from sparsenb.kernels import jit
from sparsenb.kernels.cpu import host, ops
from sparsenb.kernels.cpu.fixed_point import LARGEST_OPERAND, scaled
from sparsenb.kernels.cpu.matmul import multiply
from tests.scenes import cells

pytestmark = pytest.mark.skipif(host.OPERAND is not np.int16, reason="this processor multiplies floats only")

SCRIPT = """
import hashlib, numpy as np, sparsenb
image = np.random.default_rng(0).integers(100, size=(90, 130)) + 9 * np.arange(130)
print(hashlib.sha256(sparsenb.denoise(image, sigma=30, patterns=False)).hexdigest())
"""


@jit.kernel
def _multiply(x, weights, out):
    multiply(x, len(x), weights, out)


@given(st.integers(1, 14), st.integers(1, 128), st.integers(1, 8), st.sampled_from([4096, LARGEST_OPERAND]))
def test_a_product_is_that_of_the_floats_even_for_the_worst_rows(rows, pairs, vectors, largest):
    rng = np.random.default_rng(0)
    matrix = np.float32(rng.normal(size=(2 * pairs, 16 * vectors)) * rng.lognormal(0, 3, 16 * vectors))
    signs = np.sign(matrix[:, :rows].T)  # each row makes one column's sum as large as can be
    x = (largest * signs).astype(np.int16, order="C")
    operands, units = scaled(matrix, 10, largest, np.int16)
    sums = np.empty((rows, 16 * vectors), np.float32)
    _multiply(x, operands, sums)
    whole_weights = operands.reshape(pairs, -1, 2).swapaxes(1, 2).reshape(matrix.shape)
    np.testing.assert_array_equal(sums, np.float32(x.astype(np.int64) @ whole_weights))
    assert (abs(sums * units - x / 10 @ matrix) < 2e-3 * largest / 10 * abs(matrix).sum(0)).all()


@pytest.mark.parametrize("contrast", [3, 300, 60_000, 1e6])
@pytest.mark.parametrize("axes", ["IYX", "ZYX"])
def test_any_contrast_is_denoised_as_well_as_in_floats(monkeypatch, contrast, axes):
    scene = cells((96, 96))
    clean = np.array([contrast * scene / scene.max() + 30_000] * 3)
    image = clean + np.random.default_rng(0).normal(size=clean.shape)
    in_integers = denoise(image, sigma=1, axes=axes)
    monkeypatch.setattr(ops, "OPERAND", np.float32)
    in_floats = denoise(image, sigma=1, axes=axes)
    assert not np.array_equal(in_integers, in_floats)
    assert 20 * np.log10((in_integers - clean).std() / (in_floats - clean).std()) < 0.02


@pytest.mark.skipif(not host.HAS_AVX512, reason="needs two instruction sets to compare")
def test_avx2_gives_the_bits_of_avx512():
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    digests = {
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | held) for held in ({}, avx2)
    }
    assert len(digests) == 1
