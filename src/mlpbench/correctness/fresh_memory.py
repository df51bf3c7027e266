"""Decides what a worker's implementation finds in memory that it has not written yet.

Pages that are new to a process hold zeros, so code that forgets to clear a buffer is often right by luck.
This needs glibc. With another C library it does nothing.
"""

import ctypes
import os
import platform

NAN_BYTE = 0xFF  # a run of these is a NaN in both types
M_PERTURB = -6
# glibc keeps a few freed blocks of each of these sizes, and hands them out again without filling them.
CACHED_SIZES, CACHED_BLOCKS = range(24, 1033, 16), 7
STACK_BYTES = 2**16


class Stack(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * STACK_BYTES),)


class FreshMemory:
    """From now on, all that this process and its children get from malloc is filled with `byte`, if given."""

    def __init__(self, byte: int | None) -> None:
        self.libc = ctypes.CDLL(None) if byte is not None and platform.libc_ver()[0] == "glibc" else None
        self.byte = byte = byte or 0
        self.stack = Stack.from_buffer_copy(bytes([byte]) * STACK_BYTES)
        if self.libc:
            self.libc.malloc.restype, self.libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
            # glibc takes the complement of the byte, and 0 would switch the filling off.
            self.libc.mallopt(M_PERTURB, 0x100 | byte ^ 0xFF)
            perturb = max(byte ^ 0xFF, 1)
            os.environ["GLIBC_TUNABLES"] = f"glibc.malloc.perturb={perturb}:glibc.malloc.tcache_count=0"

    def fill_small_blocks(self) -> None:
        if self.libc:
            for size in CACHED_SIZES:
                for block in [self.libc.malloc(size) for _ in range(CACHED_BLOCKS)]:
                    self.libc.free(ctypes.memset(block, self.byte, size))

    def fill_stack(self) -> None:
        """An argument that is passed by value lies where the next call's local arrays will."""
        if self.libc:
            self.libc.getpid(self.stack)
