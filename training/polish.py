"""The last phase for planes: fresh pictures, dense tissue, and noise models that are a little wrong."""

import numpy as np

from training import detectors, drawings
from training.drawings import log_uniform
from training.examples import Examples
from training.photographs import photograph

_SIDE = 128


def draw_polish_pools(rng, size):
    colours = [detectors.colour_noise(rng, (1, _SIDE, _SIDE)) for _ in range(size)]
    return {
        "photographs": np.float32([photograph(rng, _SIDE) for _ in range(5 * size)]),
        "collages": np.float32([drawings.collage(rng, _SIDE) for _ in range(size)]),
        "tissue": np.float32([drawings.dense_tissue(rng, _SIDE) for _ in range(2 * size)]),
        "colour noises": np.float32([noise[0] for noise, _, _ in colours]),
        "colour autocovariances": np.float32([lags for _, lags, _ in colours]),
    }


class PolishExamples(Examples):
    """The examples for planes, and more of what real frames showed too little of."""

    grain_kept = 0.1

    def __init__(self, rng, pools):
        super().__init__(rng, pools, "plane")
        self.kinds += [
            (30, lambda: self._scene("photographs", 0.05)),
            (16, lambda: self._detected(self._crop("tissue"))),
            (11, self._colour_camera),
            (4, lambda: self._detected(self._sparse_tissue() ** 0.5 + 0.2, brightest=0.8)),
            (2.5, lambda: self._stripes(periods=(2.8, 6), amplitudes=(0.8, 1.3))),
            (2, self._decoys),
            (3, lambda: self._spots(self.rng.uniform(0.85, 1.2), 4, 7)),
            (2, lambda: self._spots(0.1, 9.3, 11)),
        ]

    def _colour_camera(self):
        """An estimate misjudges such noise: in its level, and in its finest and coarsest parts."""
        rng = self.rng
        light = [self._crop("tissue"), self._crowded_tissue(), self._crop("cells")][
            rng.choice(3, p=[0.5, 0.2, 0.3])
        ]
        clean = log_uniform(rng, 2, 25) * np.sqrt(light)
        index = rng.integers(len(self.pools["colour noises"]))
        noise = self._window(self.pools["colour noises"][index], self.shape[1:])
        noise = np.exp(rng.normal(-0.04, 0.07)) * noise + rng.exponential(0.05) * rng.standard_normal(
            self.shape
        )
        example = self._example(clean, clean + noise, self.pools["colour autocovariances"][index])
        return example._replace(floor=0.015)
