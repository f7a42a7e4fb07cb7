"""Denoising on sparse patch priors, for images of any size.

Importing the package registers the xarray accessors. Numba, Dask and the file libraries load on first use.
"""

import importlib

import lazy_loader
import wrapt

from sparsenb.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Importing xarray here would slow every command, so wait for whoever needs it.
wrapt.register_post_import_hook(lambda _: importlib.import_module("sparsenb.accessor"), "xarray")
