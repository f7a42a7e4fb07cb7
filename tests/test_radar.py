"""Radar, simulated: speckle is found with no option, and dark water, small changes and the mean survive."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.radar import equivalent_looks, lee
from sparsenb import NoiseModel, denoise, estimate_noise
from sparsenb.engine.missing import LINE, MissingRule
from sparsenb.kernels.cpu import ops
from sparsenb.noise.logarithm import lift_dark_tail
from tests.scenes import cells, noisy, rms, rng
from training.radar import Radar, farmland

SENTINEL = Radar(5, (2.1, 2.1))
FLOOR = 0.004
ON_SCALE = {"intensity": np.array, "amplitude": np.sqrt, "db": lambda power: 10 * np.log10(power)}
AS_POWER = {"intensity": np.array, "amplitude": np.square, "db": lambda values: 10 ** (values / 10)}


def scene(radar, side=192, **kind):
    """True and measured VV."""
    clean = radar.seen(farmland(rng(), side, **kind).power[0])
    return clean, radar.measure(rng(1), clean)


def flood(radar):
    """Land beside water so dark that a quarter of it is at or below zero, and the middle of the water."""
    clean = SENTINEL.seen(farmland(rng(), 256, flooded=0).power[1])
    clean[:, 128:] = 0.5 * FLOOR
    return clean, radar.measure(rng(1), clean, FLOOR), np.s_[:, 136:]


def found_in(image, **options):
    return estimate_noise(image, **options).channels[0]


def error_in_db(result, clean):
    return rms(10 * np.log10(result / clean))


@pytest.mark.parametrize("scale", ON_SCALE)
@pytest.mark.parametrize("radar", [Radar(1), Radar(1, (1.3, 1.3)), Radar(4.4), SENTINEL, Radar(20)], ids=str)
def test_speckle_over_busy_land_is_found_named_and_removed(radar, scale):
    clean, power = scene(radar)
    image = ON_SCALE[scale](power)
    found = found_in(image)
    assert (found.scale, found.looks) == (scale, pytest.approx(radar.looks, rel=0.25))
    result = denoise(image)
    assert error_in_db(AS_POWER[scale](result), clean) < 0.65 * error_in_db(power, clean)
    kept = AS_POWER["db"] if scale == "db" else np.array
    assert kept(result).mean() == pytest.approx(kept(image).mean(), rel=1e-3)


@pytest.mark.parametrize("scale", ["intensity", "db"])
def test_fifty_looks_and_small_chips_are_found(scale):
    for radar, side in ((Radar(50), 256), (SENTINEL, 64)):
        found = found_in(ON_SCALE[scale](scene(radar, side)[1]))
        assert (found.kind, found.scale) == ("speckle", scale)


def other_images():
    tissue, ground = cells(), np.log(SENTINEL.seen(farmland(rng(), 256, texture=2).power))
    relief = sum(
        width * ndimage.gaussian_filter(rng(width).normal(size=(256, 256)), width) for width in (1, 4, 16)
    )
    counts = {f"{mean} photons": rng().poisson(mean * (0.2 + tissue)) for mean in (1, 10, 100)}
    return counts | {
        "even photons": rng().poisson(12, (256, 256)),
        "a camera": noisy(100 + 2.3 * counts["10 photons"], 3),
        "log photons": 10 * np.log10(1 + counts["100 photons"]),
        "white noise": noisy(np.full((256, 256), -12.0), 2),
        "a noisy picture": noisy(40 + 150 * tissue, 20),
        "a faintly noisy picture": noisy(40 + 150 * tissue, 2),
        "a clean picture": 255 * tissue,
        "reflectance": noisy(np.exp(ground[0] / 3), 0.003),
        "an index": noisy(np.tanh(ground[0] - ground[1] - 1), 0.01),
        "heights": 100 + 40 * relief,
    }


def test_nothing_else_is_taken_for_speckle():
    for name, image in other_images().items():
        for side in (256, 96):
            assert not found_in(image[:side, :side]).is_radar, name


def test_labels_settle_a_doubtful_case_but_do_not_overrule_the_pixels():
    def labelled(values, name, **attrs):
        return found_in(xr.DataArray(values, dims=("y", "x"), name=name, attrs=attrs))

    even = np.sqrt(rng().gamma(12, size=(48, 48)))  # as amplitude, this could as well be photons
    assert not labelled(even, "amplitude").is_radar
    assert labelled(even, "Amplitude_VV").scale == "amplitude"
    assert labelled(scene(SENTINEL)[1], "vv", units="dB").scale == "intensity"
    assert not labelled(other_images()["heights"], "Gamma0_height").is_radar


@pytest.mark.parametrize("scale", ON_SCALE)
def test_a_stated_scale_holds_and_the_rest_is_estimated(scale):
    found = found_in(ON_SCALE[scale](SENTINEL.speckle(rng(), (128, 128))), noise=f"speckle-{scale}")
    assert (found.scale, found.looks, found.floor) == (scale, pytest.approx(5, rel=0.2), 0)
    assert found.correlation[0][1] == pytest.approx(0.63, abs=0.08)


STORED = {
    "signed": (np.array, np.array),
    "clipped": (lambda power: power.clip(0), np.array),
    "clipped dB": (lambda power: 10 * np.log10(power.clip(1e-5)), AS_POWER["db"]),
    "dB with NaN": (lambda power: 10 * np.log10(np.where(power > 0, power, np.nan)), AS_POWER["db"]),
}


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("radar", [Radar(4.4), SENTINEL], ids=str)
def test_water_at_the_noise_floor_is_smoothed_and_keeps_its_mean(radar, stored):
    _, power, water = flood(radar)
    assert 0.2 < (power[water] <= 0).mean() < 0.3
    store, as_power = STORED[stored]
    image = store(power)
    assert found_in(image).floor == pytest.approx(FLOOR, rel=0.2)
    before, after = as_power(image), as_power(denoise(image))
    valid = np.isfinite(before)
    assert (np.isfinite(after) == valid).all()
    rival = lee(np.nan_to_num(before), 7, radar.looks)
    before, after, rival = (each[water][valid[water]] for each in (before, after, rival))
    assert equivalent_looks(after) > 2 * equivalent_looks(rival)
    assert after.mean() == pytest.approx(before.mean(), rel=0.02)
    assert 0.3 < after.min() / after.mean() < after.max() / after.mean() < 2.2  # no dots


def test_a_floor_can_be_stated_saved_and_read(tmp_path):
    clean, power, water = flood(Radar(4.4))
    model = NoiseModel.speckle(4.4, floor=FLOOR)
    assert str(model) == "speckle of 4.4 looks, as intensity, noise floor 0.004 (-24.0 dB); white"
    assert model.channels[0].variance_at(clean[0, -1]) == pytest.approx(power[water].var(), rel=0.05)
    model.save(tmp_path / "noise.json")
    assert NoiseModel.load(tmp_path / "noise.json") == model
    assert rms((denoise(power, noise=model) / clean - 1)[water]) < 0.1
    with pytest.raises(ValueError, match="not in dB"):
        NoiseModel.speckle(4.4, scale="db", floor=-24)


def test_a_floor_that_is_higher_than_stated_leaves_no_holes():
    clean, power, water = flood(Radar(4.4))
    result = denoise(power, noise=NoiseModel.speckle(4.4, floor=0.7 * FLOOR))
    assert rms((result - clean)[water]) < 0.2 * rms((power - clean)[water])


@pytest.mark.parametrize("share", [0.005, 0.05])
def test_exact_zeros_in_single_look_data_leave_no_dots_and_fill_stays(share):
    rows, columns = np.indices((192, 192))
    outside = (columns > 130 + rows // 4) | (rows < 3)
    power = Radar(1).speckle(rng(), outside.shape)
    power[outside | (power < share)] = 0
    result = denoise(power)
    assert (result[outside] == 0).all()
    inside = ~ndimage.binary_dilation(outside, iterations=2)
    assert 0.6 < result[inside].min() < result[inside].max() < 1.5


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([0.5, 0.9, 0.97, 1]))
def test_lines_of_fill_are_found_as_an_opening_finds_them(height, width, share):
    zeros = rng().random((2, height, width)) < share
    found = MissingRule(guess_fill=True, in_lines=(0.0,)).find(np.where(zeros, 0, noisy(zeros, 1)), None, np)
    down, across = (ndimage.binary_opening(zeros, np.ones(line)) for line in ((1, LINE, 1), (1, 1, LINE)))
    assert ((down | across) == (False if found is None else found)).all()


@pytest.mark.parametrize("looks", [1, 4.4])
def test_point_targets_keep_their_power_and_get_no_ring(looks):
    power = Radar(looks).speckle(rng(), (192, 192))
    power[16::32, 16::32] = targets = np.geomspace(40, 1e5, 36).reshape(6, 6)
    result = denoise(power)
    assert abs(10 * np.log10(result[16::32, 16::32] / targets)).mean() < 0.25
    assert result[16::32, 18::32].mean() == pytest.approx(1, abs=0.15)
    assert result.min() > 0


def test_two_polarisations_do_as_well_together_as_alone():
    clean = SENTINEL.seen(farmland(rng(), 192).power)
    power = SENTINEL.measure(rng(1), clean, FLOOR / 4).clip(1e-5)
    for together, band, truth in zip(denoise(power, axes="SYX"), power, clean, strict=True):
        assert error_in_db(together, truth) < 1.01 * error_in_db(denoise(band), truth)


def dates(radar, count):
    """Power that falls by 3 dB in 6×6 spots, each on one date; where; and the ground without them."""
    ground = radar.seen(farmland(rng(), 96, flooded=0, targets=0).power[0])
    changed = np.zeros((count, 96, 96), bool)
    for index, (y, x) in enumerate(np.ndindex(4, 4)):
        changed[index * count // 16, 9 + 23 * y : 15 + 23 * y, 9 + 23 * x : 15 + 23 * x] = True
    return radar.measure(rng(1), np.where(changed, ground / 2, ground)), changed, ground


@pytest.mark.parametrize("radar", [Radar(4.4), SENTINEL], ids=str)
def test_a_small_change_on_one_date_stays_as_deep_as_without_the_others(radar):
    power, changed, ground = dates(radar, 30)
    together, alone = (denoise(power, axes=axes) / ground for axes in ("TYX", "IYX"))
    assert together[changed].mean() < alone[changed].mean() + 0.02
    assert error_in_db(together[~changed], 1) < 0.75 * error_in_db(alone[~changed], 1)


def test_dates_with_a_floor_and_fill_give_the_same_bits_in_any_chunks():
    import dask.array as da

    clean, _, _ = flood(SENTINEL)
    power = SENTINEL.measure(rng(), np.array([clean[:70, 90:200]] * 4), FLOOR).clip(0)
    power[1, :, :9] = 0
    for model in (None, NoiseModel.speckle(5, floor=FLOOR)):
        options = {"axes": "TYX", "noise": model, "method": "fast"}
        chunked = denoise(da.from_array(power, (3, 37, 50)), **options).compute()
        np.testing.assert_array_equal(chunked, denoise(power, **options))


@pytest.mark.parametrize(
    ("shape", "step"), [((2, 9, 70), (1, 1)), ((1, 30, 21), (2, 3)), ((1, 1, 2), (1, 1))]
)
def test_dark_pixels_are_lifted_by_their_height_above_the_median_of_rows(shape, step):
    logs = np.float32(np.random.default_rng(0).normal(size=shape))
    down, across = (2 * side for side in step)
    padded = np.pad(logs, [(0, 0), (down, down), (across, across)], "symmetric")
    around = np.lib.stride_tricks.sliding_window_view(padded, (2 * down + 1, 2 * across + 1), (1, 2))
    median = np.median(np.median(around[..., ::down, ::across], -1), -1)
    np.testing.assert_allclose(lift_dark_tail(logs, np.float32([-1]), step, ops), median, atol=1e-6)
