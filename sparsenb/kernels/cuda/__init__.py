"""Kernels for NVIDIA GPUs. They are imported through `sparsenb.kernels.devices`, and only on request."""
