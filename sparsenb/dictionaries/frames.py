"""Fourier, wavelet, ridgelet and curvelet frames on square patches."""

import itertools
from types import ModuleType

import numpy as np

from sparsenb.dictionaries.base import Dictionary
from sparsenb.dictionaries.operations import unit_norm, without_zeros
from sparsenb.errors import InputError, require
from sparsenb.support.array_types import Doubles

MAX_SIDE = 64  # atoms are stored densely, so memory grows with the side's fourth power


def check_side(side: int, kind: str, *, smallest: int = 2, dyadic: bool = False) -> None:
    """Refuse a patch on which the construction `kind` does not exist."""
    whole = isinstance(side, int | np.integer)
    if not whole or not smallest <= side <= MAX_SIDE or (dyadic and side & (side - 1)):
        number = "a power of two" if dyadic else "a whole number"
        raise InputError(
            f"{kind} need a patch side that is {number} from {smallest} to {MAX_SIDE}, not {side!r}"
        )


def import_pywt() -> ModuleType:
    return require("pywt", extra="dictionaries", purpose="A wavelet or contourlet dictionary")


def fourier(side: int = 8, *, redundancy: int = 2) -> Dictionary:
    """Plane waves, as cosines and sines, on a frequency grid `redundancy` times finer than the DFT's.

    A Parseval frame of `(redundancy * side)**2` atoms.

    Examples
    --------
    >>> np.allclose(fourier(8).frame_bounds, 1)
    True
    """
    check_side(side, "Fourier atoms")
    if redundancy not in range(1, 9):
        raise InputError(f"redundancy must be a whole number from 1 to 8, not {redundancy!r}")
    count = side * int(redundancy)
    positions = np.indices((side, side)) - (side - 1) / 2
    atoms = []
    for frequency in itertools.product(range(count), repeat=2):
        mirror = tuple(-index % count for index in frequency)
        if frequency <= mirror:  # a real wave stands for a frequency and its mirror image
            phase = 2 * np.pi / count * np.tensordot(frequency, positions, 1)
            weight = (1 if frequency == mirror else np.sqrt(2)) / count
            atoms += [weight * np.cos(phase), weight * np.sin(phase)]
    return Dictionary(without_zeros(np.array(atoms)), name="fourier")


def wavelet(side: int = 8, *, family: str = "haar", levels: int = 2, undecimated: bool = True) -> Dictionary:
    """Separable wavelets from PyWavelets, periodic on the patch.

    With an orthogonal `family`, such as "haar", "db2" or "sym4", this is a Parseval frame that holds every
    shift of each wavelet, or an orthonormal basis if not `undecimated`. The coarsest atoms come first.

    Examples
    --------
    >>> len(wavelet(8)), len(wavelet(16, family="db2", undecimated=False))
    (448, 256)
    """
    pywt = import_pywt()
    check_side(side, "Wavelets")
    if levels not in range(1, 7) or side % 2**levels:
        raise InputError(f"a patch side of {side} cannot be halved levels={levels!r} times")
    if family not in pywt.wavelist(kind="discrete"):
        raise InputError(f'{family!r} is not a discrete wavelet of PyWavelets, such as "haar" or "db2"')
    coarse, bands = _impulses(side), []
    if undecimated:
        coarse, *bands = pywt.swt2(coarse, family, levels, trim_approx=True, norm=True)
    else:
        for _ in range(levels):
            coarse, details = pywt.dwt2(coarse, family, "periodization")
            bands.insert(0, details)
    responses = [band.reshape(side * side, -1) for band in itertools.chain([coarse], *bands)]
    return Dictionary(np.hstack(responses).T, side, f"{family} wavelet")


def ridgelet(side: int = 16) -> Dictionary:
    """Ridge functions ψ((x cos θ + y sin θ − b) / a): a Mexican hat across a line, and constant along it.

    From scale to scale the width a doubles, and the offsets b and angles θ become half as many. All but the
    first, constant, atom have zero mean. They span every patch, but are not a tight frame.

    Examples
    --------
    >>> ridgelet(16).frame_bounds[0] > 0
    True
    """
    check_side(side, "Ridgelets", smallest=4)
    y, x = np.indices((side, side)) - (side - 1) / 2
    atoms = []
    for step in 2 ** np.arange(int(np.log2(side)))[::-1]:
        for angle in np.linspace(0, np.pi, 4 * -(-side // (2 * step)), endpoint=False):
            across = x * np.cos(angle) + y * np.sin(angle)
            count = int(2 * across.max() / step + 1.5)
            for offset in step * (np.arange(count) - (count - 1) / 2):
                squares = ((across - offset) / (0.6 * step)) ** 2
                ridge = (1 - squares) * np.exp(-squares / 2)
                atoms.append(ridge - ridge.mean())
    return unit_norm(Dictionary([np.ones((side, side)), *atoms], name="ridgelet"))


def curvelet(side: int = 16) -> Dictionary:
    """The uniform discrete curvelet transform of the `curvelets` package, periodic on the patch.

    The directions double at every other scale, so an atom's width goes as the square of its length. Each
    complex curvelet gives an even and an odd atom. A Parseval frame, with the coarsest atoms first.

    Examples
    --------
    >>> np.allclose(curvelet(16).frame_bounds, 1, atol=1e-3)
    True
    """
    curvelets = require("curvelets.numpy", extra="dictionaries", purpose="A curvelet dictionary")
    check_side(side, "Curvelets", smallest=16, dyadic=True)
    wedges = 3 * 2 ** (np.arange(1, int(np.log2(side)) - 1) // 2)
    transform = curvelets.UDCT((side, side), angular_wedges_config=np.column_stack([wedges, wedges]))
    responses = np.array([transform.vect(transform.forward(impulse)) for impulse in _impulses(side)]).T
    atoms = np.stack([responses.real, responses.imag], axis=1).reshape(-1, side, side)
    return Dictionary(without_zeros(atoms), name="curvelet")


def _impulses(side: int) -> Doubles:
    """One patch per pixel. A transform's responses to them are its atoms, transposed."""
    return np.eye(side * side).reshape(-1, side, side)
