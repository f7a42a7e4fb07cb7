"""A stand-in for CuPy under the simulator, which is as unforgiving as the real one.

Its arrays never turn into host arrays by themselves, nor mix with them, and serve only the GPU and the stream
that made them. Its functions are NumPy's, but only those that CuPy has, and calls must fit CuPy's signatures.
It counts in `traffic` what the host asks of the GPU.
"""

import inspect
import itertools
import sys
import threading
from collections import Counter
from contextlib import suppress
from functools import cache
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

traffic = Counter()

_LAUNCH_NOTHING = {"empty", "empty_like", "can_cast", "result_type"}
_SIZED_BY_VALUES = {"argwhere", "bincount", "flatnonzero", "item", "nonzero", "tolist", "unique"}
_GPUS = 2
_simulator = threading.Lock()  # it runs one kernel at a time


def count(kind, amount=1):
    traffic[kind] += amount


class Stream:
    _pointers = itertools.count(16)

    def __init__(self, null=False, non_blocking=False, gpu=None):
        self.ptr = 0 if null else next(self._pointers)
        self.device_id = _current.gpu if gpu is None else gpu

    def __enter__(self):
        assert self.device_id == _current.gpu, "a stream of another GPU"
        _current.streams[self.device_id].append(self)
        return self

    def __exit__(self, *_):
        _current.streams[self.device_id].pop()


class Device:
    mem_info = 16 << 30, 16 << 30

    def __init__(self, device=None):
        self.id = _current.gpu if device is None else device

    def __enter__(self):
        self._before, _current.gpu = _current.gpu, self.id
        return self

    def __exit__(self, *_):
        _current.gpu = self._before


_NULL_STREAMS = [Stream(null=True, gpu=gpu) for gpu in range(_GPUS)]


class _Current(threading.local):
    """A new thread starts on the first GPU and its null stream."""

    def __init__(self):
        self.gpu, self.streams = 0, [[stream] for stream in _NULL_STREAMS]


_current = _Current()


def current_stream():
    return _current.streams[_current.gpu][-1]


def _unwrap(value, host_allowed=False):
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_unwrap(part, host_allowed) for part in value)
    if isinstance(value, np.ndarray):
        if not host_allowed:
            raise TypeError("a host array among the operands of a CuPy function")
        _count_upload(value)
    if isinstance(value, ndarray):
        assert value.stream is current_stream(), "an array of another stream or GPU"
        return value.host
    return value


def _wrap(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _count_upload(values):
    count("uploads")
    count("uploaded bytes", values.nbytes)


def _is_view(result, of):
    first = result[0] if isinstance(result, list | tuple) and result else result
    return isinstance(first, np.ndarray) and (first is of or np.may_share_memory(first, of))


@cache
def _signature_of(function):
    with suppress(ValueError):  # compiled functions have none
        return inspect.signature(function)


def _strict(function, name, counterpart=None, host_allowed=False):
    def call(*args, **options):
        if counterpart and (signature := _signature_of(counterpart)):
            signature.bind(*args, **options)
        if options.get("subok") is not None:
            raise TypeError("subok is not supported yet")
        unwrapped = {name: _unwrap(value, host_allowed) for name, value in options.items()}
        operands = _unwrap(args, host_allowed)
        result = function(*operands, **unwrapped)
        out = options.get("out")
        is_view = out is None and operands and isinstance(operands[0], np.ndarray)
        if name not in _LAUNCH_NOTHING and not (is_view and _is_view(result, operands[0])):
            count("array operations")
        if name in _SIZED_BY_VALUES:
            count("waits")
        return _wrap(result) if out is None else out[0] if isinstance(out, tuple) else out

    return call


def _count_masks_in(index):
    """CuPy reads back how many values a mask selects."""
    for part in index if isinstance(index, tuple) else [index]:
        if isinstance(part, ndarray) and part.dtype == bool:
            count("waits")


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __array_priority__ = 100

    def __init__(self, host):
        self.host, self.stream = host, current_stream()

    @property
    def device(self):
        return Device(self.stream.device_id)

    def __reduce__(self):
        return ndarray, (self.host,)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        getattr(real, ufunc.__name__)
        return _strict(getattr(ufunc, method), ufunc.__name__)(*inputs, **options)

    def __array_function__(self, function, _, args, options):
        return _strict(function, function.__name__, getattr(real, function.__name__))(*args, **options)

    def __getattr__(self, name):
        getattr(real.ndarray, name)
        value = {} if name == "__cuda_array_interface__" else getattr(self.host, name)
        if not callable(value):
            return _wrap(value)
        method = _strict(getattr(np.ndarray, name), name, host_allowed=name == "take")
        return lambda *args, **options: method(self, *args, **options)

    def __getitem__(self, index):
        _count_masks_in(index)
        parts = index if isinstance(index, tuple) else [index]
        count("array operations", any(isinstance(part, ndarray | np.ndarray | list) for part in parts))
        return _wrap(_unwrap(self)[_unwrap(index, True)])

    def __setitem__(self, index, value):
        _count_masks_in(index)
        count("array operations")
        _unwrap(self)[_unwrap(index, True)] = _unwrap(value)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return map(_wrap, self.host)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def get(self, out=None):
        count("waits")
        count("downloaded bytes", self.nbytes)
        if out is None:
            return _unwrap(self).copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        out[...] = _unwrap(self)
        return out


def _asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values if dtype is None else values.astype(dtype, copy=False)
    values = np.array(values, dtype, order="C")
    _count_upload(values)
    return ndarray(values)


def take_values_from_the_cpu(patch=setattr, queue=lambda *_: None):
    """For inputs too large to simulate. Launches go to `queue`, and the CPU's kernels do their work."""
    from sparsenb.kernels.cpu import ops as cpu
    from sparsenb.kernels.cuda import ops, runtime
    from sparsenb.kernels.cuda.stage_weights import PackedWeights

    packed_for_cpu = cache(lambda weights: cpu.packed(weights.plain, np.float32))

    def on_host(argument):
        if isinstance(argument, PackedWeights):
            return packed_for_cpu(argument)
        return _unwrap(argument) if isinstance(argument, ndarray) else argument

    def both(on_gpu, on_cpu):
        def call(*arguments):
            on_gpu(*arguments)
            return _wrap(on_cpu(*map(on_host, arguments)))

        return call

    patch(runtime, "_queue", queue)
    for name in set(ops.__all__) - {"packed", "xp"}:
        patch(ops, name, both(getattr(ops, name), getattr(cpu, name)))


def install():
    """Take CuPy's place, also for the kernels."""
    from sparsenb.kernels.cuda import runtime

    def launch(*arguments, launch=runtime.launch, **options):
        with _simulator:
            count("launches")
            launch(*_unwrap(arguments), **options)

    module = ModuleType("cupy")
    module.ndarray, module.asarray, module.__version__ = ndarray, _asarray, real.__version__
    module.cuda = SimpleNamespace(
        Device=Device, Stream=Stream, get_current_stream=current_stream, alloc_pinned_memory=bytearray
    )
    module.__getattr__ = lambda name: _strict(getattr(np, name), name, getattr(real, name))
    module.__file__ = __file__
    sys.modules["cupy"], runtime.arrays, runtime.launch = module, module, launch
