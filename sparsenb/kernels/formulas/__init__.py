"""Arithmetic on single numbers, shared by the CPU's loops and the CUDA kernels."""
