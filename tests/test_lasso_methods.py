import json
import pickle
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sparsenb import Global, InputError, Ista
from sparsenb.dictionaries import dct, overcomplete_dct
from sparsenb.kernels import devices
from sparsenb.methods.base import Block
from sparsenb.methods.lasso import patch_model
from tests import lasso_reference as reference

WHITE = np.pad([[1.0]], 7)
_RUNS = [np.pad(np.ones(stop - start), (start, 4 - stop)) for stop in range(5) for start in range(stop)]
BOXES = np.array([np.outer(a, b) for a in _RUNS for b in _RUNS])


def scene(*shape):
    """(clean, noisy), with unit noise."""
    random = np.random.default_rng(shape)
    clean = 6.0 * (ndimage.gaussian_filter(random.normal(size=shape), 3) > 0) + 3
    return clean, (clean + random.normal(size=shape)).astype(np.float32)


def noise_in(method, volume, core=None, stacked=True, autocovariance=WHITE, sigma=1.0):
    """What the method removes from `core`, given only the halo that it declares."""
    start, stop = np.transpose(core or [(0, side) for side in volume.shape])
    halo = np.array(method.reach(stacked).halo)
    origin = np.maximum(start - halo, 0)
    block = Block(
        bands=volume[None, *map(slice, origin, stop + halo)].astype(np.float32),
        origin=tuple(origin),
        image_shape=volume.shape,
        core=tuple(map(slice, start - origin, stop - origin)),
        autocovariance=autocovariance[None],
        sigma=np.array([sigma]),
        stacked=stacked,
    )
    return method.noise_in(block)[0]


def thresholding(patch, shrink, crowding=0):
    atoms = dct(patch).atoms

    def synthesise(patches):
        codes = shrink(patches @ atoms.T)
        return codes @ atoms, 1 / (1 + crowding * np.count_nonzero(codes, axis=1))

    return synthesise


@pytest.fixture
def exact(monkeypatch):
    monkeypatch.setattr(patch_model, "_TOLERANCES", dict.fromkeys(patch_model._TOLERANCES, 1e-5))


@pytest.mark.parametrize("solver", ["coordinate", "ista", "fista"])
@pytest.mark.parametrize(
    ("patch", "stride"), [((1, 8, 8), (1, 3, 2)), ((2, 3, 5), (1, 2, 5)), ((1, 2, 19), (1, 1, 4))]
)
def test_weighted_ista_matches_the_reference(exact, solver, patch, stride):
    noisy = scene(3, 21, 60)[1]
    window = np.einsum("i,j,k", *(np.kaiser(side, 1.5) for side in patch))
    synthesise = thresholding(patch, lambda codes: reference.firm(codes, 2.5, 5), crowding=2)
    sums, weights = reference.patch_sums(noisy, patch, stride, synthesise, window)
    method = Ista(dictionary=dct(patch), stride=stride, penalty=2.5, solver=solver, guard=None)
    np.testing.assert_allclose(noisy - noise_in(method, noisy), sums / weights, atol=1e-3)


@pytest.mark.parametrize("solver", ["coordinate", "ista", "fista"])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_global_matches_the_reference(exact, solver, nonnegative):
    estimate = noisy = scene(1, 14, 17)[1]
    atoms = overcomplete_dct(4, redundancy=1.5).atoms[1:]

    def synthesise(patches):
        return reference.lasso(patches, atoms, 0.8, nonnegative, 600) @ atoms, np.ones(len(patches))

    for _ in range(3):
        sums, coverage = reference.patch_sums(estimate, (1, 4, 4), (1, 2, 2), synthesise)
        estimate = (2 * noisy + sums) / (2 + coverage)
    settings = {"shrinkage": "soft", "penalty": 0.8, "solver": solver, "nonnegative": nonnegative}
    method = Global(dictionary=atoms, stride=2, rounds=3, fidelity=0.5, **settings)
    np.testing.assert_allclose(noisy - noise_in(method, noisy), estimate, atol=5e-3)


@pytest.mark.parametrize("p", [0.6, 1.0, 1.5, 3.0])
def test_a_prior_gives_the_map_estimate(exact, p):
    noisy, alpha, sigma, power = scene(1, 12, 12)[1], 0.05, 30, min(p, 2)
    synthesise = thresholding(4, lambda codes: reference.lp(codes, (alpha * sigma) ** power, power))
    sums, weights = reference.patch_sums(noisy, (1, 4, 4), (1, 2, 2), synthesise)
    method = Ista(dictionary=dct(4), stride=2, prior=SimpleNamespace(alpha=alpha, p=p), aggregation="plain")
    np.testing.assert_allclose(noisy - noise_in(method, noisy, sigma=sigma), sums / weights, atol=3e-3)


METHODS = [
    Ista(),
    Global(),
    Ista(patch=(3, 4, 5), stride=(2, 3, 2), p=0.7),
    Global(patch=(2, 4, 4), rounds=3, stride=3),
    Ista(patch=4, solver="fista"),
    Global(dictionary=BOXES, nonnegative=True, solver="ista", steps=150),
]


@given(st.sampled_from(METHODS), st.booleans(), st.data())
def test_the_declared_halo_gives_the_same_bits(method, stacked, data):
    shape = data.draw(st.tuples(st.integers(1, 7), st.integers(1, 45), st.integers(1, 70)))
    core = [sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2))) for side in shape]
    noisy = scene(*shape)[1]
    whole = noise_in(method, noisy, stacked=stacked)
    np.testing.assert_array_equal(
        noise_in(method, noisy, core, stacked), whole[*(slice(*ends) for ends in core)]
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_contract(method, monkeypatch):
    clean, noisy = scene(4, 40, 40)
    noise = noise_in(method, noisy)
    assert np.std(noisy - noise - clean) < 0.9 and abs(noise.mean()) < 0.02
    assert not noise_in(method, np.full((2, 9, 20), 1234.567)).any()
    assert json.loads(json.dumps(method.describe())) == method.describe()
    assert pickle.loads(pickle.dumps(method)) == method
    np.testing.assert_array_equal(noise_in(method, noisy, stacked=False)[1:2], noise_in(method, noisy[1:2]))
    monkeypatch.setattr(devices, "CPU", replace(devices.CPU, working_bytes=1))
    np.testing.assert_array_equal(noise_in(method, noisy), noise)


def test_descriptions_tell_settings_apart():
    methods = [*METHODS, Ista(dictionary=dct()), Ista(dictionary=2 * dct().atoms), Ista(aggregation="plain")]
    assert len({json.dumps(method.describe()) for method in methods}) == len(methods)
    assert [method.keeps_zero for method in METHODS] == [False] * 5 + [True]


@pytest.mark.parametrize("method", [Ista(), Global()])
@pytest.mark.parametrize("height", [1e2, 1e4, 1e6])
def test_bright_beads_come_to_no_harm(method, height):
    y, x = np.mgrid[-12:12, -12:12]
    clean = height * np.exp(-(x**2 + y**2) / 3)[None]
    noisy = clean + np.random.default_rng(0).normal(size=clean.shape)
    assert np.std(noisy - noise_in(method, noisy) - clean) < np.std(noisy - clean)


@pytest.mark.parametrize("make", [Ista, Global])
def test_the_guard_keeps_a_bright_pixel(make):
    noisy = np.random.default_rng(0).normal(size=(1, 24, 24))
    noisy[0, 11, 12] = 10
    assert noise_in(make(), noisy)[0, 11, 12] == 0
    assert noise_in(make(guard=None), noisy)[0, 11, 12] > 5


@pytest.mark.parametrize("shape", [(1, 1, 400), (1, 400, 1), (1, 2, 200)])
def test_thin_images_are_denoised(shape):
    noisy = np.random.default_rng(0).normal(size=shape)
    assert np.std(noisy - noise_in(Ista(), noisy)) < 0.6


def test_correlated_noise_is_removed():
    kernel = ndimage.gaussian_filter(WHITE, 0.7)
    kernel /= np.linalg.norm(kernel)
    noisy = ndimage.correlate(np.random.default_rng(0).normal(size=(64, 64)), kernel, mode="wrap")[None]
    informed = noisy - noise_in(
        Ista(), noisy, autocovariance=ndimage.correlate(kernel, kernel, mode="constant")
    )
    assert informed.std() < 0.6 * np.std(noisy - noise_in(Ista(), noisy))


def test_global_holds_a_bounded_share_of_the_codes():
    flat = np.zeros((1, 900, 900), np.float32)
    noise_in(Global(), flat[:, :9, :9])
    tracemalloc.start()
    noise_in(Global(), flat)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # all of them would take 210 MB


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (Ista, {"stride": 9}, "stride"),
        (Ista, {"stride": (1, 1, 1)}, "stride"),
        (Ista, {"stride": (2, 9)}, "gaps"),
        (Ista, {"patch": 0}, "positive"),
        (Ista, {"patch": 100}, "4096"),
        (Ista, {"dictionary": np.eye(10)}, "set patch"),
        (Ista, {"dictionary": np.ones((3, 16))}, "constant"),
        (Ista, {"dictionary": dct(8), "patch": 4}, "contradicts"),
        (Ista, {"penalty": -1}, "penalty"),
        (Ista, {"shrinkage": "soft", "p": 0.5}, "lp"),
        (Ista, {"prior": SimpleNamespace(alpha=1, p=1), "penalty": 1}, "one or the other"),
        (Ista, {"prior": 0.5}, "alpha"),
        (Ista, {"aggregation": "median"}, "'weighted'"),
        (Global, {"rounds": 0}, "rounds"),
        (Global, {"solver": "lars"}, "'coordinate'"),
    ],
)
def test_bad_settings(make, options, cause):
    with pytest.raises(InputError, match=cause):
        make(**options)
