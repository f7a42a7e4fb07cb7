"""What `sparsenb.kernels.cpu.ops` offers, on a GPU."""

from collections.abc import Sequence

import numpy as np

from sparsenb.kernels.cuda.bands import drop_areas, drop_odd_values, refine, run_energies, smoothed
from sparsenb.kernels.cuda.cascade import run_stage
from sparsenb.kernels.cuda.dark_tail import find_heights
from sparsenb.kernels.cuda.lines import (
    haar_details,
    haar_profile,
    measure_strips,
    run_means,
    running_median,
    shrink_details,
    strip_offsets,
)
from sparsenb.kernels.cuda.local_check import judge_cells, map_cells, median_nearby
from sparsenb.kernels.cuda.motion import find_bend, find_motion
from sparsenb.kernels.cuda.neighbours import blur, hold_energy
from sparsenb.kernels.cuda.pixels import add_mixture, apply_curve, fill_holes, return_flux
from sparsenb.kernels.cuda.pyramid import double, halve
from sparsenb.kernels.cuda.runtime import arrays as xp
from sparsenb.kernels.cuda.stage_weights import packed
from sparsenb.kernels.cuda.variance_map import even_out, linearise, measure_cells
from sparsenb.support.array_types import Array, ShapeAndType

__all__ = [
    "add_mixture",
    "apply_curve",
    "blur",
    "double",
    "drop_areas",
    "drop_odd_values",
    "even_out",
    "fill_holes",
    "find_bend",
    "find_heights",
    "find_motion",
    "haar_details",
    "haar_profile",
    "halve",
    "hold_energy",
    "judge_cells",
    "linearise",
    "map_cells",
    "measure_cells",
    "measure_strips",
    "median_nearby",
    "packed",
    "refine",
    "return_flux",
    "run_energies",
    "run_means",
    "run_stage",
    "running_median",
    "shrink_details",
    "smoothed",
    "strip_offsets",
    "xp",
]

SLAB_PIXELS = 2**23  # small planes pass through the cascade together, enough of them to fill the GPU
WORK_SCALE = 8
OPERAND = np.float32


def empty(*shape: int, dtype: type[np.number] = np.float32) -> Array:
    return xp.empty(shape, dtype)


def empty_together(wanted: Sequence[ShapeAndType]) -> list[Array]:
    return [xp.empty(shape, dtype) for shape, dtype in wanted]  # CuPy keeps a pool


def zeros(*shape: int, dtype: type[np.number] = np.float32) -> Array:
    return xp.zeros(shape, dtype)
