"""Count what the host asks of a GPU, without one, and print it as JSON. Needs NUMBA_ENABLE_CUDASIM=1.

Each of the GPU's operations runs up to its launches, which are counted. The CPU's kernels give the values.
"""

import json
import sys

import numpy as np

import sparsenb
from tests.cuda import strict_cupy


def _photons(*shape, level=200):
    y, x = np.indices(shape[-2:])
    light = level * (1.2 + np.sin(y / 90) * np.sin(x / 70)) * np.ones(shape)
    return np.random.default_rng(0).poisson(light).astype(np.uint16)


def _bands(count, side):
    return np.stack([_photons(side, side, level=200 + band) for band in range(count)])


CASES = {
    "A plane of 2048², σ given": lambda: (_photons(2048, 2048), {"sigma": 15}),
    "A plane of 2048²": lambda: (_photons(2048, 2048), {}),
    "RGB of 1024²": lambda: (np.moveaxis(_bands(3, 1024), 0, -1).copy(), {"axes": "YXS"}),
    "A stack of 32 × 512²": lambda: (_photons(32, 512, 512), {"axes": "ZYX"}),
    "A cube of 60 × 256²": lambda: (_bands(60, 256), {"axes": "SYX"}),
    "A movie of 64 × 256²": lambda: (_photons(64, 256, 256), {"axes": "TYX"}),
}


def traffic_of(image, options):
    """From host to host, once the weights and tables are there."""
    for _ in range(2):
        strict_cupy.traffic.clear()
        sparsenb.denoise(image, device="cuda", **options)
    return {"pixels": image.size, **strict_cupy.traffic}


if __name__ == "__main__":
    strict_cupy.install()
    strict_cupy.take_values_from_the_cpu()
    json.dump({name: traffic_of(*case()) for name, case in CASES.items()}, sys.stdout)
