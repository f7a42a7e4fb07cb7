"""What `sparsenb.kernels.cpu.ops` offers, on a GPU."""

from typing import Any

from sparsenb.kernels.cuda.cascade import run_stage
from sparsenb.kernels.cuda.pixels import add_mixture, apply_curve, fill_holes, return_flux
from sparsenb.kernels.cuda.pyramid import double, halve
from sparsenb.kernels.cuda.runtime import arrays as xp

__all__ = [
    "add_mixture",
    "apply_curve",
    "double",
    "fill_holes",
    "halve",
    "return_flux",
    "run_stage",
    "xp",
]

SLAB_PIXELS = 2**22  # small planes pass through the cascade together, enough of them to fill the GPU
WORK_SCALE = 8


def empty(*shape: int) -> Any:
    return xp.empty(shape, "float32")


def zeros(*shape: int) -> Any:
    return xp.zeros(shape, "float32")
