"""Kernels for NVIDIA GPUs. Only `sparsenb.kernels.devices` imports them, on request."""
