"""Models fitted to the user's own data: PCA, whitening, ICA, dictionaries and priors."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
