"""Everything that the pipeline and the cascade ask of a device. `xp` is its NumPy."""

import numpy as xp

from sparsenb.kernels.cpu.bands import drop_areas, drop_odd_values, refine, run_energies, smoothed
from sparsenb.kernels.cpu.cascade import run_stage
from sparsenb.kernels.cpu.dark_tail import find_heights
from sparsenb.kernels.cpu.evening import even_out
from sparsenb.kernels.cpu.host import OPERAND
from sparsenb.kernels.cpu.lines import (
    haar_details,
    haar_profile,
    measure_strips,
    run_means,
    running_median,
    shrink_details,
    strip_offsets,
)
from sparsenb.kernels.cpu.local_check import judge_cells, map_cells, median_nearby
from sparsenb.kernels.cpu.motion import find_bend, find_motion
from sparsenb.kernels.cpu.neighbours import blur, hold_energy
from sparsenb.kernels.cpu.pixels import add_mixture, apply_curve, fill_holes, return_flux
from sparsenb.kernels.cpu.pyramid import double, halve
from sparsenb.kernels.cpu.simd import aligned_empty as empty
from sparsenb.kernels.cpu.simd import aligned_zeros as zeros
from sparsenb.kernels.cpu.simd import empty_together
from sparsenb.kernels.cpu.stage_weights import packed
from sparsenb.kernels.cpu.variance_map import linearise, measure_cells

__all__ = [
    "OPERAND",
    "SLAB_PIXELS",
    "WORK_SCALE",
    "add_mixture",
    "apply_curve",
    "blur",
    "double",
    "drop_areas",
    "drop_odd_values",
    "empty",
    "empty_together",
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
    "zeros",
]

SLAB_PIXELS = 2**17  # small planes pass through the cascade together, as many as stay in cache
WORK_SCALE = 1  # how much more memory than on a CPU a piece of work may take
