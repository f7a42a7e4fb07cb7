"""Joint denoising of bands: the leading components get a method, and what is removed is then checked."""

from sparsenb.engine.spectral.basis import BandBasis

__all__ = ["BandBasis"]
