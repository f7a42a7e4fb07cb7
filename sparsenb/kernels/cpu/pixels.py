"""The steps around a method, on C-contiguous float32 arrays of shape (planes, Y, X)."""

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cpu.simd import LANES, load, store
from sparsenb.kernels.cpu.tables import Places, find_places, look_up_at, room_for_places
from sparsenb.kernels.formulas.pixels import FILL_DEPTH, bounded, mirrored
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Floats, Mask

_RUN = 512  # pixels that stay in cache between steps, or whose bands do while they are mixed


def apply_curve(values: Floats, table: Floats) -> Floats:
    """A tabulated curve at each value. A table of one entry is a plain factor."""
    result = np.empty_like(values)
    _apply_curve(values.reshape(-1), table, room_for_places(_RUN), result.reshape(-1))
    return result


@kernel
def _apply_curve(values: Floats, table: Floats, places: Places, result: Floats) -> None:
    factor = table[0] if len(table) == 1 else np.float32(1)
    for start in range(0, len(values), _RUN):
        run, out = values[start : start + _RUN], result[start : start + _RUN]
        for at in range(len(run)):
            out[at] = bounded(run[at]) * factor
        if len(table) > 1:
            find_places(out, places)
            look_up_at(table, places, out)


def fill_holes(values: Floats, valid: NDArray[np.bool_], elsewhere: float) -> None:
    """Fill invalid pixels in place: near valid ones by mirroring, and further in with a constant."""
    _, height, width = values.shape
    _fill_holes(
        values,
        valid,
        np.float32(elsewhere),
        np.empty((height // FILL_DEPTH + 3, width // FILL_DEPTH + 3), bool),
    )


@kernel
def _fill_holes(values: Floats, valid: Mask, elsewhere: float, near: Mask) -> None:
    planes, height, width = values.shape
    for plane in range(planes):
        pixels, known = values[plane], valid[plane]
        near.fill(False)  # squares in or beside which something is valid: deep in a hole, do not search
        for y in range(height):
            for square in range((width - 1) // FILL_DEPTH + 1):
                if known[y, FILL_DEPTH * square : FILL_DEPTH * (square + 1)].any():
                    near[y // FILL_DEPTH : y // FILL_DEPTH + 3, square : square + 3] = True
        for y in range(height):
            for x in range(width):
                if not known[y, x]:
                    close = near[y // FILL_DEPTH + 1, x // FILL_DEPTH + 1]
                    pixels[y, x] = mirrored(pixels, known, y, x, elsewhere) if close else elsewhere


def return_flux(removed: Floats, weights: Floats | None, spacing: int) -> None:
    """Take out of `removed`, in place, the part that does not sum to zero locally.

    Tents `spacing` apart, from the first pixel on, each sum `removed` and share that sum out again by
    `weights` (equal, if None). The tents add up to one everywhere, so each plane's total becomes zero.
    """
    _, height, width = removed.shape
    equal = weights is None
    weights = np.ones((1, 1, width), np.float32) if weights is None else weights
    lines = np.empty((2, (height - 1) // spacing + 2, width), np.float32)
    _return_flux(
        removed, weights, int(not equal), spacing, lines, np.empty((width - 1) // spacing + 2, np.float32)
    )


@kernel
def _return_flux(
    removed: Floats, weights: Floats, varied: int, spacing: int, lines: Floats, nodes: Floats
) -> None:
    planes, height, width = removed.shape
    one, step = np.float32(1), np.float32(1 / spacing)
    for plane in range(planes):
        lines.fill(0)
        for y in range(height):
            lower = np.float32(y % spacing + 0.5) * step
            for kind in range(2):
                source = weights[plane * varied, y * varied] if kind else removed[plane, y]
                above, below = lines[kind, y // spacing], lines[kind, y // spacing + 1]
                for x in range(width):
                    above[x] += (one - lower) * source[x]
                    below[x] += lower * source[x]
        for row in range(lines.shape[1]):
            sums, totals = lines[0, row], lines[1, row]
            for node in range(len(nodes)):
                flux, total = 0.0, 0.0
                for x in range(max(spacing * (node - 1), 0), min(spacing * (node + 1), width)):
                    tent = 1 - abs(x + 0.5 - spacing * node) * step
                    flux, total = flux + tent * sums[x], total + tent * totals[x]
                nodes[node] = flux / total if total > 0 else 0
            for node in range(len(nodes) - 1):
                for x in range(min(spacing, width - spacing * node)):
                    sums[spacing * node + x] = nodes[node] + np.float32(x + 0.5) * step * (
                        nodes[node + 1] - nodes[node]
                    )
        for y in range(height):
            lower, above, below = (
                np.float32(y % spacing + 0.5) * step,
                lines[0, y // spacing],
                lines[0, y // spacing + 1],
            )
            target, weight = removed[plane, y], weights[plane * varied, y * varied]
            for x in range(width):
                target[x] -= weight[x] * (above[x] + lower * (below[x] - above[x]))


def add_mixture(matrix: Floats, sources: Floats, targets: Floats) -> None:
    """`targets[i] += sum(matrix[i, j] * sources[j])`, in one order for every pixel, unlike BLAS."""
    sources = np.ascontiguousarray(sources).reshape(len(sources), -1)
    _add_mixture(np.ascontiguousarray(matrix), sources, targets.reshape(len(targets), -1))


@kernel
def _add_mixture(matrix: Floats, sources: Floats, targets: Floats) -> None:
    """Two vectors of each of four targets stay in registers while the sources pass."""
    count, size = targets.shape
    flat, out = sources.reshape(-1), targets.reshape(-1)
    whole = size - size % (2 * LANES)
    for start in range(0, whole, _RUN):
        for a in range(0, count, 4):  # rows past the last repeat it
            b, c, d = min(a + 1, count - 1), min(a + 2, count - 1), min(a + 3, count - 1)
            for at in range(start, min(start + _RUN, whole), 2 * LANES):
                a0, a1 = load(out, a * size + at), load(out, a * size + at + LANES)
                b0, b1 = load(out, b * size + at), load(out, b * size + at + LANES)
                c0, c1 = load(out, c * size + at), load(out, c * size + at + LANES)
                d0, d1 = load(out, d * size + at), load(out, d * size + at + LANES)
                for j in range(len(sources)):
                    first, second = load(flat, j * size + at), load(flat, j * size + at + LANES)
                    a0, a1 = a0 + matrix[a, j] * first, a1 + matrix[a, j] * second
                    b0, b1 = b0 + matrix[b, j] * first, b1 + matrix[b, j] * second
                    c0, c1 = c0 + matrix[c, j] * first, c1 + matrix[c, j] * second
                    d0, d1 = d0 + matrix[d, j] * first, d1 + matrix[d, j] * second
                for row, first, second in ((a, a0, a1), (b, b0, b1), (c, c0, c1), (d, d0, d1)):
                    store(out, row * size + at, first)
                    store(out, row * size + at + LANES, second)
    for i in range(count):
        for j in range(len(sources)):
            for at in range(whole, size):
                targets[i, at] += matrix[i, j] * sources[j, at]
