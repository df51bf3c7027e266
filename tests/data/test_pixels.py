"""Pixels on every usual scale."""

import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from data_files import X, Y, assert_holds, csv_rows, fault_in, write_columns, write_csv

from mlpbench.data.reading import read_dataset, read_parts
from mlpbench.network.encoding import Scale
from support import refused


def write_npz(train, test):
    np.savez("a.npz", x_train=train, y_train=Y, x_test=test, y_test=Y)
    return Path("a.npz")


@pytest.mark.parametrize(
    ("low", "high"),
    [(0, 1), (0, 16), (0, 100), (0, 255), (0, 65535), (-1, 1), (-128, 127), (-0.4242, 2.8215)],
)
def test_every_scale_gives_the_same_inputs(low, high):
    pixels = X / 255 * (high - low) + low
    for path in (write_npz(pixels, pixels), write_columns(Y[:40], pixels[:40])):
        found = read_parts(path)
        for split in found.parts.values():
            assert_holds(split, X[: len(split)], Y[: len(split)])
        assert found.encoding.scale == pytest.approx((low, high))
        assert found.notes[0].startswith(f"28×28 pixels from {low} to {high}")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float64])
def test_black_and_white(dtype):
    pixels = (X > 127).astype(dtype)
    assert_holds(read_dataset(write_npz(pixels, pixels)).train, (X > 127) * 255, Y)


def test_test_rows_take_the_scale_of_the_training_rows():
    dataset = read_dataset(write_npz(X // 16, X // 32))
    np.testing.assert_allclose(dataset.test.inputs("float32"), X // 32 / 15, rtol=1e-6)


def test_test_rows_that_are_plainly_on_another_scale_keep_it():
    dataset = read_dataset(write_npz(X, X / 255))
    assert_holds(dataset.test, X, Y)
    assert "run from 0 to 1, and those of the training rows from 0 to 255" in str(dataset)


def test_a_few_far_off_pixels_are_refused_until_the_scale_is_stated():
    pixels = X // 16
    pixels[4, 0] = 99
    assert "image 5 holds 99" in fault_in(write_npz(pixels, pixels))
    dataset = read_dataset(Path("a.npz"), scale=Scale(0, 15))
    np.testing.assert_allclose(dataset.train.inputs("float32"), pixels / 15, rtol=1e-6)
    assert "run from 0 to 99, which is beyond that scale" in str(dataset)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_what_is_no_pixel_is_refused(value):
    pixels = X / 255
    pixels[4, 0] = value
    assert "image 5 holds NaN" in fault_in(write_npz(pixels, pixels))


@pytest.mark.parametrize(
    ("scale", "message"), [("16", "two numbers"), ("9,1", "low to high"), ("0,inf", "finite")]
)
def test_a_bad_scale(scale, message):
    assert message in refused("train", "mnist-batch", "--data", write_npz(X, X), "--scale", scale)


def test_reading_a_csv_takes_little_more_memory_than_its_arrays(monkeypatch):
    monkeypatch.setattr("mlpbench.data.blocks.BLOCK_VALUES", 2**14)  # so a small file stands for a large one
    path = write_csv(csv_rows(X, Y, "{}.0") * 20)  # whole numbers take a byte, however they are written
    tracemalloc.start()
    try:
        read_dataset(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * 20 * X.nbytes


def test_running_out_of_memory_is_called_that():
    with mock.patch("numpy.loadtxt", side_effect=MemoryError):
        assert "out of memory" in refused("train", "mnist-batch", "--data", write_csv(csv_rows()))
