"""Axes, windows and tiles. Nothing here knows about denoising."""
