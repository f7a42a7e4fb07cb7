"""Tiny inputs that between them reach every kernel."""

import numpy as np

from harness.band_faults import column_gains, column_offsets, dead_columns, impulses
from harness.shadows import tilted
from sparsenb import Ista, NoiseModel
from sparsenb.dictionaries import dct
from sparsenb.noise import ChannelNoise

ATOMS = np.eye(6, 5) + np.random.default_rng(0).normal(0, 0.15, (6, 5))
SIGNALS = np.random.default_rng(1).normal(0, 3, (5, 5)).astype(np.float32)
CHEAP = Ista(dictionary=dct(4), stride=4)  # to simulate


def scene(*shape):
    """A step of 6 sigma, at a sigma of 2."""
    step = 12 * (np.arange(shape[-1]) > shape[-1] / 2)
    return (20 + step + np.random.default_rng(0).normal(0, 2, shape)).astype(np.float32)


def moving(planes, *shape):
    """Waves that move by 1.5 pixels a plane along both axes, until a cut before the last."""
    z, y, x = np.indices((planes, *shape))
    waves = np.sin((y + 1.5 * z) / 2) + np.sin((x - 1.5 * z) / 3)
    waves[-1] = np.sin(y[0] / 7 + x[0])
    return (20 * waves + np.random.default_rng(0).normal(0, 2, waves.shape)).astype(np.float32)


def _changed(image, where, value):
    image[where] = value
    return image


def _noise(**fields):
    return {"noise": NoiseModel((ChannelNoise(**{"signal": (0,), "variance": (4,)} | fields),))}


STEPS_AROUND_A_METHOD = {
    "holes": (_changed(scene(7, 8), np.s_[1:6, 2:], np.nan), {"sigma": 2}),
    "mask": (np.ma.masked_greater(scene(4, 8), 33), {"sigma": 2}),
    "nodata": (_changed(scene(4, 8).astype(">u2"), (1, 1), 0), {"sigma": 2, "nodata": 0}),
    "float64": (scene(4, 8).astype(float) + 1e9, {"sigma": 2}),
    "photons": (scene(4, 8), _noise(signal=(0, 20), variance=(1, 4))),
    "speckle": (scene(4, 8), _noise(signal=(), variance=(), looks=100)),
    "levels": (_changed(scene(8, 48), np.s_[:, :22], 20), _noise(levels=(0.1, 2), variance=(2,))),
    "correlation": (scene(4, 8), _noise(correlation=((1, 0.3),))),
    "hot pixel": (_changed(scene(6, 8), (3, 2), 200), {"sigma": 2, "hot_pixels": True}),
    "bands": (scene(2, 4, 8), {"sigma": 2, "axes": "SYX"}),
    "many bands": (scene(9, 5, 8), {"sigma": 2, "axes": "SYX"}),
}

_CAMERA = NoiseModel.camera(
    gain=scene(40, 64) / 100,
    offset=_changed(scene(40, 64) / 9, (9, 9), np.nan),
    read_noise=(scene(40, 64) / 20) ** 2,
)
_UNEVEN_CAMERA = NoiseModel.camera(
    gain=0.2, offset=scene(40, 64) / 9, read_noise=np.repeat([1, 3], 32) * np.ones((40, 1))
)

_SHADOWED = np.float32(200 * tilted((200, 160), np.random.default_rng(0)) + scene(200, 160)).clip(0, 228)
_FRINGED = scene(200, 300) + np.float32(3 * np.sin(np.arange(300) * 1.1)) + scene(1, 300) / 2


def _faulty_cube():
    y, x = np.indices((100, 100))
    light = 100 + 80 * np.sin(y / 2) * np.cos(x / 37) * np.linspace(0.5, 1, 12)[:, None, None]
    draws = np.random.default_rng(0)
    cube = (light + draws.normal(size=light.shape)).astype(np.float32)
    column_gains(cube[3:4], draws, size=0.03)
    column_offsets(cube[2:3], draws, size=2)
    dead_columns(cube[5:6], draws)
    impulses(cube[8:9], draws, share=0.02, highest=300)
    return _changed(cube, np.s_[1, 30:34, 40], np.nan)


TOO_LARGE_TO_SIMULATE = {
    "stripes": (_changed(_SHADOWED.copy(), (9, 9), np.nan), {"stripes": "Y"}),
    "stripes in a movie, after other corrections": (
        scene(20, 24, 30) * (1 - scene(30) / 90),
        _noise(row_offsets=1) | {"axes": "TYX", "stripes": "Y", "hot_pixels": True},
    ),
    "fringes and a road": (_changed(_FRINGED, np.s_[:, 100], 90), {}),
    "only corrections": (_changed(scene(20, 30), (3, 2), 200), {"sigma": 0, "hot_pixels": True}),
    "saturated, uneven camera": (scene(40, 64).clip(0, 32), {"noise": _UNEVEN_CAMERA}),
    "uneven noise, with holes": (
        _changed(scene(60, 70) * np.float32(1 + (np.arange(60) > 30))[:, None], (3, 4), np.nan),
        _noise(levels=(0.1, 4), signal=(0, 20), variance=(1, 4)),
    ),
    "uneven cube": (scene(20, 40, 50), _noise(levels=(0.1, 1), variance=(20,)) | {"axes": "SYX"}),
    "band faults": (_faulty_cube(), {"axes": "SYX"}),
    "calibrated camera": (_changed(scene(40, 64), (3, 4), np.nan), {"noise": _CAMERA}),
    "fixed pattern": (scene(8, 64, 64) + scene(9, 64, 64)[-1] / 2, {"axes": "IYX"}),
    "blind": (scene(90, 100).astype(np.uint16), {}),
    "lines": (_changed(scene(43, 70), np.s_[:, 9], np.nan), _noise(row_offsets=1, column_gains=0.05)),
    "fill": (_changed(scene(90, 100), np.s_[:40, :50], 7), {"sigma": 2}),
    "enlarged": (scene(30, 40).repeat(2, 0).repeat(2, 1), _noise(replication=(2, 2, 0, 0))),
    "decibels": (scene(40, 50), _noise(signal=(), variance=(), looks=4, scale="db")),
    "cube": (scene(12, 40, 50), {"sigma": 2, "axes": "SYX"}),
    "cube with gaps": (
        _changed(
            scene(20, 40, 50) + np.arange(20, dtype="f4")[:, None, None] * scene(40, 50),
            np.s_[3, :, 7],
            np.nan,
        ),
        {"sigma": 2, "axes": "SYX"},
    ),
    "uneven copies": (
        scene(30, 40).repeat(2, 0)[:, np.arange(100) * 2 // 5],
        _noise(replication=(2, 2, 0, 0)),
    ),
    "noise floor": (scene(40, 50) - 20, _noise(signal=(), variance=(), looks=4, floor=10)),
    "movie": (
        _changed(scene(40, 24, 30), np.s_[3:30, :5], np.nan),
        _noise(signal=(0, 20), variance=(1, 4)) | {"axes": "TYX"},
    ),
    "volumes": (scene(4, 8, 20, 30), {"sigma": 2, "axes": "TZYX"}),
    "radar dates": (scene(6, 24, 30), _noise(signal=(), variance=(), looks=4) | {"axes": "TYX"}),
    "motion and a cut": (moving(5, 50, 60), {"sigma": 2, "axes": "ZYX"}),
    "colour stack": (scene(4, 20, 30, 3), {"sigma": 2, "axes": "ZYXS"}),
    "channels": (scene(2, 5, 20, 30), {"sigma": 2, "axes": "CZYX", "bands": [1]}),
}
