"""Contourlets: a Laplacian pyramid whose every band passes through a directional filter bank.

The filter bank is the critically sampled tree of Bamberger and Smith, with orthogonal filters that are
defined in frequency on the periodic patch.
"""

import numpy as np

from sparsenb.dictionaries.base import Dictionary
from sparsenb.dictionaries.frames import check_side, import_pywt
from sparsenb.support.array_types import Doubles


def contourlet(side: int = 16) -> Dictionary:
    """A Parseval frame with under 4/3 as many atoms as pixels, periodic on the patch, the coarsest first.

    Below a 4×4 approximation come 4 directions, then 8, and twice as many at every other scale after that.

    Examples
    --------
    >>> len(contourlet(16)), np.allclose(contourlet(16).frame_bounds, 1)
    (336, True)
    """
    check_side(side, "Contourlets", smallest=8, dyadic=True)
    coarse, size = np.eye(side * side), side
    bands: list[Doubles] = []
    while size > 4:
        halve = import_pywt().dwt(np.eye(size), "sym4", "periodization", axis=0)[0]
        reduction = np.kron(halve, halve)
        reduced = reduction @ coarse
        directions = 4 * 2 ** ((int(np.log2(size)) - 2) // 2)
        bands.insert(0, directional_basis(size, directions) @ (coarse - reduction.T @ reduced))
        coarse, size = reduced, size // 2
    return Dictionary(np.vstack([coarse, *bands]), side, "contourlet")


def directional_basis(side: int, directions: int) -> Doubles:
    """An orthonormal basis in `directions` equal groups, each within one wedge of the frequency plane."""
    down, across = np.meshgrid(*[2 * np.pi * np.fft.fftfreq(side)] * 2, indexing="ij")
    fan = _half_band((np.cos(across) - np.cos(down)) / 2)  # passes the mostly vertical frequencies
    steps = directions // 2
    # The fan's two channels lie on the two quincunx lattices. Its next split leaves steps of 2 by 2.
    quadrants = np.sin(down) * np.sin(across)
    wedges = [(fan * _half_band(-quadrants), -1.0, (0, 0)), (fan * _half_band(quadrants), 0.0, (1, 1))]
    while len(wedges) < steps:
        step, halves = len(wedges), []
        for response, slope, (y, x) in wedges:  # across / down runs from `slope` to `slope + 2 / step`
            beyond_middle = np.sin(down) * np.sin(step * across - (step * slope + 1) * down)
            halves.append((response * _half_band(-beyond_middle), slope, (y, x)))
            halves.append((response * _half_band(beyond_middle), slope + 1 / step, (y, x + step)))
        wedges = halves
    vertical = [
        np.roll(np.fft.ifft2(response).real, (y + row, x + column), axis=(0, 1))
        for response, _, (y, x) in wedges
        for row in range(0, side, 2)
        for column in range(0, side, steps)
    ]
    horizontal = np.roll(np.swapaxes(vertical, 1, 2), 1, axis=1)
    return np.concatenate([vertical, horizontal]).reshape(side * side, -1)


def _half_band(side_of_edge: Doubles) -> Doubles:
    """Passes where its argument, in [−1, 1], is positive. Its square and its mirror's sum to 2."""
    return np.sqrt(2) * np.sin(np.pi / 4 * (1 + np.tanh(4 * side_of_edge)))
