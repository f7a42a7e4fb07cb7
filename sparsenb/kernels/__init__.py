"""Numba kernels: arrays and numbers only."""

from types import ModuleType
from typing import TypeAlias

Kernels: TypeAlias = ModuleType  # a module of `cpu`, or its namesake in `cuda`
