"""The steps around a method. Each function does what its namesake on the CPU does."""

import numpy as np
from numba import float32

from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.copies import resident
from sparsenb.kernels.cuda.runtime import arrays, cuda, device_function, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import pixels as pixel_formulas
from sparsenb.kernels.formulas.shrinkage import HALF, ONE, ZERO, Number
from sparsenb.support.array_types import Floats, Mask

_bounded, _look_up, _mirrored = map(
    from_formula, (pixel_formulas.bounded, pixel_formulas.look_up, pixel_formulas.mirrored)
)


def apply_curve(values: Floats, table: Floats) -> Floats:
    result = arrays.empty(values.shape, "float32")
    launch_each(_apply_curve, values.size, values.reshape(-1), resident(table), result.reshape(-1))
    return result


@kernel
def _apply_curve(count: int, values: Floats, table: Floats, result: Floats) -> None:
    at = cuda.grid(1)
    if at < count:
        value = _bounded(values[at])
        result[at] = value * table[0] if len(table) == 1 else _look_up(table, value)


def fill_holes(values: Floats, valid: Mask, elsewhere: float) -> None:
    launch_each(_fill_holes, values.size, values, valid, np.float32(elsewhere))


@kernel
def _fill_holes(count: int, values: Floats, valid: Mask, elsewhere: Number) -> None:
    """Threads read only valid pixels, which none of them writes."""
    plane, y, x = unravel(cuda.grid(1), values.shape)
    if cuda.grid(1) < count and not valid[plane, y, x]:
        values[plane, y, x] = _mirrored(values[plane], valid[plane], y, x, elsewhere)


def return_flux(removed: Floats, weights: Floats | None, spacing: int) -> None:
    planes, height, width = removed.shape
    rows, columns = ((side - 1) // spacing + 2 for side in (height, width))
    varied, weights = int(weights is not None), removed if weights is None else weights
    lines, nodes = (
        arrays.empty((2, planes, rows, width), "float32"),
        arrays.empty((planes, rows, columns), "float32"),
    )
    launch_each(_sum_down, lines.size // 2, removed, weights, varied, spacing, lines)
    launch_each(_sum_across, nodes.size, lines, spacing, nodes)
    launch_each(_share_out, removed.size, nodes, weights, varied, spacing, removed)


@device_function
def _tent(position: int, node: int, spacing: int) -> Number:
    return ONE - abs(float32(position - spacing * node) + HALF) / float32(spacing)


@kernel
def _sum_down(count: int, removed: Floats, weights: Floats, varied: int, spacing: int, lines: Floats) -> None:
    if cuda.grid(1) < count:
        plane, node, x = unravel(cuda.grid(1), lines.shape[1:])
        flux = total = ZERO
        for y in range(max(spacing * (node - 1), 0), min(spacing * (node + 1), removed.shape[1])):
            tent = _tent(y, node, spacing)
            flux += tent * removed[plane, y, x]
            total += tent * weights[plane, y, x] if varied else tent
        lines[0, plane, node, x], lines[1, plane, node, x] = flux, total


@kernel
def _sum_across(count: int, lines: Floats, spacing: int, nodes: Floats) -> None:
    if cuda.grid(1) < count:
        plane, row, node = unravel(cuda.grid(1), nodes.shape)
        flux = total = ZERO
        for x in range(max(spacing * (node - 1), 0), min(spacing * (node + 1), lines.shape[3])):
            tent = _tent(x, node, spacing)
            flux, total = flux + tent * lines[0, plane, row, x], total + tent * lines[1, plane, row, x]
        nodes[plane, row, node] = flux / total if total > ZERO else ZERO


@kernel
def _share_out(
    count: int, nodes: Floats, weights: Floats, varied: int, spacing: int, removed: Floats
) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), removed.shape)
        row, column = y // spacing, x // spacing
        upper, lower, right = nodes[plane, row], nodes[plane, row + 1], _tent(x, column + 1, spacing)
        above = upper[column] + right * (upper[column + 1] - upper[column])
        below = lower[column] + right * (lower[column + 1] - lower[column])
        share = above + _tent(y, row + 1, spacing) * (below - above)
        removed[plane, y, x] -= weights[plane, y, x] * share if varied else share


def add_mixture(matrix: Floats, sources: Floats, targets: Floats) -> None:
    sources, targets = sources.reshape(len(sources), -1), targets.reshape(len(targets), -1)
    launch_each(_add_mixture, targets.shape[1], resident(matrix), sources, targets)


@kernel
def _add_mixture(count: int, matrix: Floats, sources: Floats, targets: Floats) -> None:
    at = cuda.grid(1)
    if at < count:
        for target in range(len(targets)):
            total = targets[target, at]
            for source in range(len(sources)):
                total += matrix[target, source] * sources[source, at]
            targets[target, at] = total
