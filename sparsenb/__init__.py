"""Denoising on sparse patch priors, for images of any size.

Importing the package registers the xarray accessors. Numba, Dask and the file libraries load on first use.
"""

import lazy_loader

from sparsenb import accessor as accessor
from sparsenb.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
