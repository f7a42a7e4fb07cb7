"""Dictionaries of patch atoms."""

from sparsenb.dictionaries.base import Dictionary, as_dictionary
from sparsenb.dictionaries.contourlets import contourlet
from sparsenb.dictionaries.dct import dct, overcomplete_dct
from sparsenb.dictionaries.frames import curvelet, fourier, ridgelet, wavelet
from sparsenb.dictionaries.operations import union, unit_norm
from sparsenb.dictionaries.storage import load_dictionary, save_dictionary

__all__ = [
    "Dictionary",
    "as_dictionary",
    "contourlet",
    "curvelet",
    "dct",
    "fourier",
    "load_dictionary",
    "overcomplete_dct",
    "ridgelet",
    "save_dictionary",
    "union",
    "unit_norm",
    "wavelet",
]
