"""Noisy, denoised and removed pixels side by side, in a notebook or a browser. Only the view is computed."""

from sparsenb.viewer.explorer import Explorer
from sparsenb.viewer.launch import explore, start_server

__all__ = ["Explorer", "explore", "start_server"]
