"""Count what the host asks of a GPU, without one, and print it as JSON. Needs NUMBA_ENABLE_CUDASIM=1.

Each of the GPU's operations runs up to its launches, which are counted. The CPU's kernels give the values.
"""

import json
import sys

import numpy as np

import sparsenb
from tests.cuda import strict_cupy


def photons(shape, axes):
    """Waves of light, a little brighter in each band."""
    place = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
    light = (200 + place.get("S", 0)) * (1.2 + np.sin(place["Y"] / 90) * np.sin(place["X"] / 70))
    return np.random.default_rng(0).poisson(light, shape).astype(np.uint16)


def with_a_quiet_corner(image):
    image[:99, :99] = image[:99, :99] // 4 + 180
    return image


def with_lines(image):
    return image + np.random.default_rng(1).poisson(100, (len(image), 1)).astype(image.dtype)


def with_shared_detail(image):
    """Without any, chance decides which bands are denoised together."""
    rows, columns = np.indices(image.shape[:2])
    return image + 60 * ((rows // 5 + columns // 7) % 3)[..., None].astype(image.dtype)


CASES = {  # the shape, what is done to the image, and the options
    "A plane, σ given": ((2048, 2048), None, {"axes": "YX", "sigma": 15}),
    "A plane": ((2048, 2048), None, {"axes": "YX"}),
    "A plane with uneven noise": ((2048, 2048), with_a_quiet_corner, {"axes": "YX"}),
    "A plane with line noise": ((2048, 2048), with_lines, {"axes": "YX"}),
    "A plane, `stripes=`": ((2048, 2048), None, {"axes": "YX", "stripes": "Y"}),
    "RGB": ((1024, 1024, 3), with_shared_detail, {"axes": "YXS"}),
    "A stack": ((32, 512, 512), None, {"axes": "ZYX"}),
    "A cube": ((60, 256, 256), None, {"axes": "SYX"}),
    "A movie": ((64, 256, 256), None, {"axes": "TYX"}),
}


def traffic_of(case, largest_side=None):
    """From host to host, for a second call: the first leaves the weights and tables on the GPU."""
    shape, change, options = CASES[case]
    image = photons([min(side, largest_side or side) for side in shape], options["axes"])
    image = change(image) if change else image
    for _ in range(2):
        strict_cupy.traffic.clear()
        sparsenb.denoise(image, device="cuda", **options)
    return {"shape": image.shape, **strict_cupy.traffic}


if __name__ == "__main__":
    strict_cupy.install()
    strict_cupy.take_values_from_the_cpu()
    json.dump({case: traffic_of(case, *map(int, sys.argv[1:])) for case in CASES}, sys.stdout)
