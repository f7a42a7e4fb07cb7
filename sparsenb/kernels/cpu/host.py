"""What the processor that kernels are compiled for is good at."""

import numpy as np
from numba.core import config
from numba.core.codegen import get_host_cpu_features

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

HAS_AVX512 = "+avx512f" in _FEATURES and "+avx512bw" in _FEATURES
# x86 multiplies twice as many 16-bit integers as floats in one instruction. ARM does not.
OPERAND: type[np.number] = np.int16 if "+avx2" in _FEATURES else np.float32
