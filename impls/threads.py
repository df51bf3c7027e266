"""Holds BLAS libraries to the number of threads asked for, whatever the environment says."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from threadpoolctl import ThreadpoolController


def blas_limit(threads: int) -> Callable[[], AbstractContextManager[object]]:
    """Finding the loaded libraries takes milliseconds, so it is done here and not on each entry."""
    return partial(ThreadpoolController().limit, limits=threads)
