"""The raw layer format: a file per layer of little-endian float64 in flat order, with no header."""

import math
from pathlib import Path

import numpy as np

from mlpbench.errors import InputError
from mlpbench.network.params import MAX_PARAMETERS, Params, flatten, unflatten
from mlpbench.network.spec import Network

FILE_NAMES = ("hidden_layer.bin", "output_layer.bin")
ACTIVATIONS = ("sigmoid", "sigmoid")
MNIST_PIXELS = 784
SMALLEST_IMAGE = 8 * 8
LARGEST_WEIGHT = 1e30  # bytes that were never float64 nearly always hold a larger one


def read_raw(folder: Path, sizes: tuple[int, ...] | None) -> tuple[Network, Params]:
    paths = [folder / name for name in FILE_NAMES]
    for path in paths:
        if not path.is_file():
            raise InputError(f"{folder} is not a model: it has no {path.name}")
        if (size := path.stat().st_size) % 8 or not 0 < size <= 8 * MAX_PARAMETERS:
            raise InputError(
                f"{path} is truncated or damaged: {size:,} bytes is not from 1 to "
                f"{MAX_PARAMETERS:,} float64 values"
            )
    net = Network(_sizes(folder, *(path.stat().st_size // 8 for path in paths), sizes=sizes), ACTIVATIONS)
    flat = np.concatenate([np.fromfile(path, "<f8") for path in paths]).astype(np.float64)
    if not (np.abs(flat) < LARGEST_WEIGHT).all():
        raise InputError(
            f"{folder} is damaged, or is not little-endian float64: it holds NaN, infinity or absurd values"
        )
    return net, unflatten(net, flat)


def _sizes(folder: Path, first: int, second: int, *, sizes: tuple[int, ...] | None) -> tuple[int, ...]:
    """The files hold (inputs + 1) * hidden and (hidden + 1) * outputs values."""
    divisors = {d for n in range(1, math.isqrt(first) + 1) if first % n == 0 for d in (n, first // n)}
    possible = [
        (first // h - 1, h, second // (h + 1))
        for h in sorted(divisors)
        if h < first and second % (h + 1) == 0
    ]
    if sizes is not None and sizes in possible:
        return sizes
    # Several networks usually fit, but only one of them takes a square image.
    images = [
        found for found in possible if found[0] >= SMALLEST_IMAGE and math.isqrt(found[0]) ** 2 == found[0]
    ]
    likely = [found for found in images if found[0] == MNIST_PIXELS] or images or possible
    if sizes is None and len(likely) == 1:
        return likely[0]
    if not possible:
        raise InputError(
            f"{folder}: no network has layers of {first:,} and {second:,} values. A file may be truncated."
        )
    choices = " or ".join(",".join(map(str, found)) for found in possible)
    cause = (
        "--sizes does not fit the files" if sizes else "the files' sizes are ambiguous, or one is truncated"
    )
    raise InputError(f"{folder}: {cause}. Give --sizes {choices}.")


def raw_files(net: Network, params: Params) -> dict[str, bytes]:
    if net.activations != ACTIVATIONS or not net.bias:
        raise InputError(
            f"the raw format holds only two sigmoid layers with biases, not {net}. Try --format c."
        )
    layers = np.split(flatten(params).astype("<f8"), [(net.sizes[0] + 1) * net.sizes[1]])
    return {name: layer.tobytes() for name, layer in zip(FILE_NAMES, layers, strict=True)}
