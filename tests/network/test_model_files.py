"""Saving, exporting and inspecting models."""

import ctypes
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from mlpbench import Model, Network, initialize
from mlpbench.correctness.cases import HIDDEN
from mlpbench.data.published.embedded import read_sample
from mlpbench.errors import InputError
from mlpbench.models import neurons
from mlpbench.network import raw
from mlpbench.network.model_file import SavedModel, load_model, save_model
from mlpbench.network.params import flatten
from support import needs, refused, shell, succeeds

SIGMOIDS = ("sigmoid", "sigmoid")


def write_model(net, path="model.safetensors"):
    save_model(Path(path), model := SavedModel(net, initialize(net, bias=0.1)))
    return model


def write_raw(sizes):
    Path("raw").mkdir()
    rng = np.random.default_rng(0)
    for name, inputs, outputs in zip(raw.FILE_NAMES, sizes, sizes[1:], strict=False):
        rng.normal(size=(inputs + 1) * outputs).tofile(Path("raw", name))
    return Path("raw")


def test_a_model_is_plain_safetensors():
    model = write_model(Network((3, 4, 2), ("prelu", "softmax"), dtype="float32"))
    tensors = safetensors.numpy.load_file("model.safetensors")
    assert sorted(tensors) == ["0.biases", "0.slopes", "0.weights", "1.biases", "1.weights"]
    assert np.array_equal(tensors["1.weights"], model.params.weights[1])
    assert load_model(Path("model.safetensors")).net == model.net


@settings(max_examples=100)
@given(st.data())
def test_damage_is_reported_and_never_changes_a_parameter(data):
    model, path = write_model(Network((3, 2), ("tanh",))), Path("model.safetensors")
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([None, place]))])
    try:
        assert np.array_equal(flatten(load_model(path).params), flatten(model.params))
    except InputError as error:
        assert "model.safetensors is not a model, or is damaged" in str(error)


def test_other_files_are_refused():
    safetensors.numpy.save_file({"weight": np.ones(3)}, "theirs.safetensors")
    assert "does not describe a network" in refused("evaluate", "theirs.safetensors")
    assert "no such model" in refused("inspect", "absent")
    assert "has no hidden_layer.bin" in refused("evaluate", ".")


@pytest.mark.parametrize("sizes", [(784, 128, 10), (784, 30, 10), (256, 50, 26)])
def test_raw_widths_are_inferred_and_the_bytes_come_back(sizes):
    assert load_model(write_raw(sizes)).net == Network(sizes, SIGMOIDS)
    succeeds("export", "raw", "--format", "raw", "--out", "copy")
    for name in raw.FILE_NAMES:
        assert Path("copy", name).read_bytes() == Path("raw", name).read_bytes()


def test_ambiguous_or_damaged_raw_files_are_not_guessed_at():
    write_raw((5, 2, 4))
    assert "Give --sizes 11,1,6 or 5,2,4 or 3,3,3" in refused("export", "raw", "--format", "c")
    succeeds("export", "raw", "--format", "c", "--sizes", "5,2,4")
    Path("raw", raw.FILE_NAMES[0]).write_bytes(b"123")
    assert "truncated" in refused("evaluate", "raw")


def test_raw_refuses_a_network_that_it_cannot_hold():
    write_model(Network((3, 4, 2), ("relu", "sigmoid")))
    assert "only two sigmoid layers" in refused("export", "model.safetensors", "--format", "raw")


def test_the_raw_model_of_an_independent_program(raw_model, whole_mnist):
    for split, correct in (("test", 7843), ("train", 46320)):
        assert json.loads(succeeds("evaluate", raw_model, "--json", "--split", split))["correct"] == correct


@needs("cc", "nm")
@pytest.mark.parametrize(("dtype", "bias"), [("float32", True), ("float64", False)])
def test_exported_c_predicts_the_same_with_no_heap(dtype, bias):
    model = write_model(Network((5, *[6] * len(HIDDEN), 3), (*HIDDEN, "softmax"), bias=bias, dtype=dtype))
    succeeds("export", "model.safetensors", "--format", "c")
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"
    shell("cc", *strict, "-shared", "-fPIC", "model.c", "-lm", "-o", "model.so")
    assert "alloc" not in shell("nm", "-u", "model.so")

    x, out = np.random.default_rng(0).normal(size=(20, 5)).astype(dtype), np.empty((20, 3), dtype)
    library = ctypes.CDLL(str(Path("model.so").absolute()))
    for row, outputs in zip(x, out, strict=True):
        library.model_predict(row.ctypes, outputs.ctypes)
    assert out == pytest.approx(
        Model(model.net, model.params).predict(x), abs=16 * float(np.finfo(dtype).eps)
    )

    Path("model.c").write_text("edited")
    assert "exists already" in refused("export", "model.safetensors", "--format", "c")


def test_inspect_a_trained_model():
    succeeds("train", "mnist-batch", "--data", "sample", "--out", "m")
    succeeds("inspect", "m", "--out", "inside")
    assert {path.stem for path in Path("inside").glob("*.png")} == {
        *("hidden_layer_weights", "hidden_layer_weight_changes", "singular_values"),
        *("learning_curves", "confusion_matrix", "confident_mistakes"),
    }
    page = Path("inside/index.html").read_text()
    assert page.count("the images that excite neuron") == 128
    assert f"<td>{np.linalg.cond(load_model(Path('m')).params.weights[1]):.3g}" in page
    assert "http" not in page.replace("http-equiv", "")


@pytest.mark.parametrize("sizes", [(2, 1), (2, 3, 5, 4), (7, 300, 2)], ids=str)
def test_inspect_any_shape(sizes):
    write_model(Network(sizes, ["tanh"] * (len(sizes) - 1)))
    succeeds("inspect", "model.safetensors", "--out", "inside")
    assert Path("inside/decision_surface.png").exists() == (sizes[0] == 2)
    assert len(list(Path("inside").glob("hidden_layer_weights*.png"))) == 1 + (sizes[1] > 256)


@pytest.mark.parametrize(("activation", "state"), [("relu", "dead"), ("sigmoid", "saturated")])
def test_neurons_are_described(activation, state):
    rows, net = read_sample().test, Network((784, 2, 10), (activation, "softmax"))
    params = initialize(net)
    params.weights[0][:, 0] = (rows.values[rows.labels == 3].mean(axis=0) - rows.values.mean(axis=0)) / 3000
    params.biases[0][1] = -100
    (layer,) = neurons.hidden_layers(SavedModel(net, params), rows)
    assert layer.states == ["active", state]
    assert layer.favourite_classes[0, 0] == rows.labels[layer.exciting_rows[0, 0]] == 3
    assert np.array_equal(layer.votes, params.weights[1])
