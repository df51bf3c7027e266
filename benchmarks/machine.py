"""The ceiling for every other figure: one core doing nothing but multiply-adds."""

import ctypes
import time

from mlpbench import errors
from mlpbench.impls import registry
from mlpbench.impls.c import build
from mlpbench.network import spec

_REPEATS = 500_000


class MultiplyAdd:
    params = (spec.DTYPES,)
    param_names = ("type",)
    number, repeat, warmup_time = 1, 8, 0.0

    def setup(self, dtype: str) -> None:
        try:
            library = ctypes.CDLL(str(build.library(registry.PEAK, dtype)))
        except errors.Unavailable as reason:
            raise NotImplementedError(str(reason)) from None
        self.multiply_add = library.multiply_add
        self.multiply_add.argtypes, self.multiply_add.restype = [ctypes.c_size_t], ctypes.c_double
        operations = self.multiply_add(1) * _REPEATS
        self.timer = lambda: time.perf_counter() / operations

    def time_per_operation(self, dtype: str) -> None:
        self.multiply_add(_REPEATS)

    time_per_operation.__dict__["pretty_name"] = "machine: time per floating-point operation at peak"
