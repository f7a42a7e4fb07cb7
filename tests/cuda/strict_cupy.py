"""A stand-in for CuPy under the simulator, which is as unforgiving as the real one.

Its arrays never turn into host arrays by themselves, nor mix with them. Its functions are NumPy's, but only
those that CuPy has, and calls must fit CuPy's signatures.
"""

import inspect
import sys
from contextlib import suppress
from types import ModuleType

import cupy as real
import numpy as np


def _unwrap(value, host_allowed=False):
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_unwrap(part, host_allowed) for part in value)
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("a host array among the operands of a CuPy function")
    return value.host if isinstance(value, ndarray) else value


def _wrap(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _strict(function, counterpart, host_allowed=False):
    def call(*args, **options):
        with suppress(ValueError):  # compiled functions have no signature
            inspect.signature(counterpart).bind(*args, **options)
        if options.get("subok") is not None:
            raise TypeError("subok is not supported yet")
        unwrapped = {name: _unwrap(value, host_allowed) for name, value in options.items()}
        result = function(*_unwrap(args, host_allowed), **unwrapped)
        out = options.get("out")
        return _wrap(result) if out is None else out[0] if isinstance(out, tuple) else out

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __array_priority__ = 100

    def __init__(self, host):
        self.host = host

    def __reduce__(self):
        return ndarray, (self.host,)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        getattr(real, ufunc.__name__)
        return _strict(getattr(ufunc, method), lambda *_, **__: None)(*inputs, **options)

    def __array_function__(self, function, _, args, options):
        return _strict(function, getattr(real, function.__name__))(*args, **options)

    def __getattr__(self, name):
        getattr(real.ndarray, name)
        value = {} if name == "__cuda_array_interface__" else getattr(self.host, name)
        return _strict(value, lambda *_, **__: None, name == "take") if callable(value) else _wrap(value)

    def __getitem__(self, index):
        return _wrap(self.host[_unwrap(index, True)])

    def __setitem__(self, index, value):
        self.host[_unwrap(index, True)] = _unwrap(value)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return map(_wrap, self.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)

    def get(self):
        return self.host.copy()


def _asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values if dtype is None else values.astype(dtype, copy=False)
    return ndarray(np.array(values, dtype, order="C"))


def _on_host(function):
    """A CPU kernel that takes the stand-in's arrays."""

    def call(*arguments):
        return _wrap(function(*(value.host if isinstance(value, ndarray) else value for value in arguments)))

    return call


def install():
    """Take CuPy's place, also for the kernels."""
    from sparsenb.kernels.cuda import runtime

    def launch(*arguments, launch=runtime.launch, **options):
        launch(*_unwrap(arguments), **options)

    module = ModuleType("cupy")
    module.ndarray, module.asarray, module.__version__ = ndarray, _asarray, real.__version__
    module.__getattr__ = lambda name: _strict(*(getattr(owner, name) for owner in (np, real)))
    module.__file__, module.on_host = __file__, _on_host
    sys.modules["cupy"], runtime.arrays, runtime.launch = module, module, launch
