"""Dictionaries of patch atoms."""

from sparsenb.dictionaries.base import Dictionary, as_dictionary
from sparsenb.dictionaries.dct import dct, overcomplete_dct

__all__ = ["Dictionary", "as_dictionary", "dct", "overcomplete_dct"]
