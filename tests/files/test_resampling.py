import numpy as np
import pytest

from sparsenb.geometry.tiling import whole
from sparsenb.io.model import Image
from sparsenb.io.pixels import Pixels
from sparsenb.io.resampling import reduced
from tests.scenes import rng


def test_a_smaller_level_of_any_shape_keeps_dim_light():
    counts = rng().poisson(0.1, (4, 300, 300)).astype("u2")
    image = Image("counts", Pixels(counts.shape, counts.dtype, counts.shape, counts.__getitem__), "ZYX")
    level = reduced(image, (2, 100, 100))
    assert np.mean(level.read(whole(level.shape))) == pytest.approx(counts.mean(), rel=0.05)
