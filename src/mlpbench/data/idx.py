"""The IDX format of MNIST: a big-endian header, then unsigned bytes."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from mlpbench.data.dataset import MAX_VALUES
from mlpbench.errors import InputError
from mlpbench.network.spec import Array

DIMENSIONS = {"images": 3, "labels": 1}
GZIP_MAGIC = b"\x1f\x8b"
GZIP_BEST_RATIO = 1032  # no deflate stream unpacks to more than this times its size


def magic(dimensions: int) -> bytes:
    return bytes([0, 0, 0x08, dimensions])


def read_idx(path: Path, kind: str) -> Array:
    """Read `images` or `labels`. Whether the file is compressed is told by its content, not its name."""
    dimensions = DIMENSIONS[kind]
    with path.open("rb") as raw:
        compressed = raw.peek(2).startswith(GZIP_MAGIC)
        room = path.stat().st_size * (GZIP_BEST_RATIO if compressed else 1)
        stream = gzip.GzipFile(fileobj=raw) if compressed else raw
        try:
            shape = _shape(path, kind, stream.read(4 + 4 * dimensions))
            size = math.prod(shape)
            if size > MAX_VALUES:
                raise InputError(
                    f"{path}: its header claims {size:,} bytes, past the limit of {MAX_VALUES:,}"
                )
            content = stream.read(size + 1) if size <= room else b""
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is truncated or damaged ({error}). Download it again.") from error
    if len(content) != size:
        fault = "is truncated" if len(content) < size else "is longer than it should be"
        raise InputError(f"{path} {fault}: its header claims {size:,} bytes of {kind}. Download it again.")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _shape(path: Path, kind: str, header: bytes) -> tuple[int, ...]:
    dimensions = DIMENSIONS[kind]
    refuse_web_page(path, header)
    if len(header) >= 4 and header[:4] != magic(dimensions):
        raise InputError(
            f"{path} is not an IDX file of {kind}: its magic number is {header[:4].hex()}, "
            f"not {magic(dimensions).hex()}"
        )
    if len(header) < 4 + 4 * dimensions:
        raise InputError(f"{path} is truncated: it ends within its header. Download it again.")
    shape = struct.unpack(f">{dimensions}I", header[4:])
    if not all(shape):
        raise InputError(f"{path} holds no {kind}: its header gives the sizes {shape}")
    return shape


def refuse_web_page(path: Path, start: bytes) -> None:
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise InputError(f"{path} is an HTML page, probably a server's error message. Download it again.")


def idx_bytes(array: Array) -> bytes:
    return magic(array.ndim) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype(np.uint8).tobytes()
