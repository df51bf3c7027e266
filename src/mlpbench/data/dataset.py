"""Rows and their answers, in one form whatever file they came from."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mlpbench.data.blocks import packed
from mlpbench.errors import InputError
from mlpbench.network.encoding import Encoding
from mlpbench.network.formulas import classes, targets_for
from mlpbench.network.spec import Array, Network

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
    notes: tuple[str, ...] = ()  # how its files were understood
    encoding: Encoding = field(default_factory=Encoding)

    @property
    def checksum(self) -> str:
        return hashlib.sha256((self.train.checksum + self.test.checksum).encode()).hexdigest()

    def __str__(self) -> str:
        rows = f"{len(self.train):,} training and {len(self.test):,} test rows"
        if self.train is self.test:
            rows = f"{len(self.train):,} rows, which are also the test rows"
        return "\n  ".join([f"Data: {self.name}, {rows}", *self.notes])


def hold_out(name: str, rows: Split) -> tuple[Split, Split, str]:
    """Training rows, test rows and a note, from rows that came with no test set. It reuses their memory."""
    if len(rows) < 2:
        raise InputError(f"{name} has one row: too few to hold any out for testing")
    count = math.ceil(len(rows) * HELD_OUT_SHARE)
    held = np.random.default_rng(HELD_OUT_SEED).permutation(len(rows)) < count
    note = (
        f"held out {count:,} of {len(rows):,} rows ({HELD_OUT_SHARE:.0%}, seed {HELD_OUT_SEED}) for testing"
    )
    test = rows[held]
    return Split(packed(rows.values, rows=~held), rows.answers[~held], rows.image_shape), test, note


def square(pixels: int) -> tuple[int, int] | None:
    side = math.isqrt(pixels)
    return (side, side) if side * side == pixels else None
