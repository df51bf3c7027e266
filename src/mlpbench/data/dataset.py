"""Rows and their answers, in one form whatever file they came from."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlpbench.errors import InputError
from mlpbench.network.formulas import classes, targets_for
from mlpbench.network.spec import Array, Network

MAX_VALUES = 2**30  # pixels in one file
MAX_LABEL = 9_999
HELD_OUT_SHARE, HELD_OUT_SEED = 0.1, 0


@dataclass(frozen=True, eq=False)
class Split:
    values: Array  # (rows, inputs): bytes are pixels from 0 to 255, and floats are ready as they are
    answers: Array  # (rows,) labels, or (rows, outputs) targets
    image_shape: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> "Split":
        return Split(self.values[rows], self.answers[rows], self.image_shape)

    def inputs(self, dtype: str) -> Array:
        if self.values.dtype == np.uint8:
            return np.divide(self.values, 255, dtype=dtype)
        return self.values.astype(dtype)

    def targets(self, net: Network) -> Array:
        return targets_for(net, self.answers) if self.answers.ndim == 1 else self.answers.astype(net.dtype)

    @property
    def labels(self) -> Array:
        return self.answers if self.answers.ndim == 1 else classes(self.answers)

    @cached_property
    def checksum(self) -> str:
        digest = hashlib.sha256(repr(self.values.shape).encode())
        for array in (self.values, self.answers):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def check_fits(self, net: Network) -> None:
        if self.values.shape[1] != net.sizes[0]:
            raise InputError(
                f"the data has {self.values.shape[1]} values to a row, and the network {net.sizes[0]} inputs"
            )
        if self.answers.ndim == 1:
            targets_for(net, self.answers.max(keepdims=True))
        elif self.answers.shape[1] != net.sizes[-1]:
            raise InputError(
                f"the data has {self.answers.shape[1]} targets to a row, "
                f"and the network {net.sizes[-1]} outputs"
            )


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    train: Split
    test: Split
    notes: tuple[str, ...] = ()  # what was assumed or changed in reading it

    @property
    def checksum(self) -> str:
        return hashlib.sha256((self.train.checksum + self.test.checksum).encode()).hexdigest()


def hold_out(name: str, rows: Split, notes: tuple[str, ...]) -> Dataset:
    """Divide rows that came with no test set."""
    if len(rows) < 2:
        raise InputError(f"{name} has one row: too few to hold any out for testing")
    count = math.ceil(len(rows) * HELD_OUT_SHARE)
    held = np.random.default_rng(HELD_OUT_SEED).permutation(len(rows)) < count
    note = (
        f"held out {count:,} of {len(rows):,} rows ({HELD_OUT_SHARE:.0%}, seed {HELD_OUT_SEED}) for testing"
    )
    return Dataset(name, rows[~held], rows[held], (*notes, note))


def labelled_images(source: str, images: Array, labels: Array) -> Split:
    """Check what a reader found, and bring it to the common form."""
    if len(images) != len(labels):
        raise InputError(f"{source}: unequal counts: {len(images):,} images but {len(labels):,} labels")
    if not images.size:
        raise InputError(f"{source} holds no images")
    bad = ~((labels >= 0) & (labels <= MAX_LABEL)) | (labels != np.floor(labels))
    if bad.any():
        raise InputError(
            f"{source}: row {bad.argmax() + 1:,} has the label {labels[bad][0]:g}, "
            f"but labels are whole numbers from 0 to {MAX_LABEL:,}"
        )
    split = Split(_as_pixels(source, images.reshape(len(images), -1)), labels.astype(np.int64))
    return replace(
        split, image_shape=(images.shape[1], images.shape[2]) if images.ndim > 2 else square(images.shape[1])
    )


def square(pixels: int) -> tuple[int, int] | None:
    side = math.isqrt(pixels)
    return (side, side) if side * side == pixels else None


def _as_pixels(source: str, values: Array) -> Array:
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= 255:
        raise InputError(
            f"{source}: pixels must run from 0 to 255, or from 0 to 1, not from {low:g} to {high:g}"
        )
    if values.dtype.kind in "iu" and high > 1:
        return np.ascontiguousarray(values, np.uint8)
    levels = np.multiply(values, 255 if high <= 1 else 1, dtype=np.float32, order="C")
    rounded = levels.round()
    # Bytes that were divided by 255 and printed to three decimals come back as the same bytes.
    return rounded.astype(np.uint8) if np.abs(levels - rounded).max() < 0.13 else levels / 255
