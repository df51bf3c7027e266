"""The Python interface: initial weights, and what `Model` accepts and refuses."""

import _thread
import re
import signal
import threading

import numpy as np
import pytest

import mlpbench
from mlpbench import Model, Network, Params, initialize
from mlpbench.network.params import flatten
from support import IMPLS, ROOT, marked, needs

NET = Network((3, 4, 2), ("prelu", "softmax"), "cross_entropy")
X, LABELS = np.arange(15.0).reshape(5, 3), np.array([0, 1, 1, 0, 1])


def test_the_public_names():
    assert mlpbench.__all__ == [
        *("Model", "Network", "Params", "Unsupported"),
        *("assert_agrees", "initialize", "load", "run"),
    ]


@needs("cc")
def test_the_documented_example_runs(capsys):
    exec(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text())[-1], {})
    assert capsys.readouterr().out == "[0 1 1 0]\n"


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
@pytest.mark.parametrize(
    ("scheme", "activation", "variance"),
    [
        ("xavier", "relu", 2 / 800),
        ("he", "tanh", 2 / 500),
        ("lecun", "relu", 1 / 500),
        ("auto", "elu", 2 / 500),
        ("auto", "sigmoid", 2 / 800),
    ],
)
def test_initialisers_have_their_variance(scheme, activation, variance, distribution):
    weights = initialize(Network((500, 300), (activation,)), scheme, distribution=distribution).weights[0]
    assert weights.var() == pytest.approx(variance, rel=0.02)
    assert (np.abs(weights).max() <= np.sqrt(3 * variance)) == (distribution == "uniform")


def test_initialisers_take_their_settings():
    net = Network((500, 300), ("prelu",))
    uniform = initialize(net, "uniform", limit=0.5, bias=0.3)
    assert (uniform.weights[0].min(), uniform.weights[0].max()) == pytest.approx((-0.5, 0.5), abs=1e-3)
    assert (set(uniform.biases[0]), set(uniform.slopes[0])) == ({0.3}, {0.25})
    assert initialize(net, "normal", deviation=2).weights[0].std() == pytest.approx(2, rel=0.01)
    first, again, other = (flatten(initialize(net, "he", seed)).tobytes() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((3,), ()), "at least one layer"),
        (((3, 0), ("relu",)), "at least 1"),
        (((3, 2), ("relu", "relu")), "one layer after the inputs"),
        (((3, 2), ("sigmod",)), "Did you mean 'sigmoid'"),
        (((3, 2, 2), ("softmax", "softmax")), "last layer only"),
        (((3, 2), ("tanh",), "cross_entropy"), "needs softmax or sigmoid"),
        (((3, 2), ("tanh",), "mse", True, "float16"), "unknown dtype"),
    ],
)
def test_bad_networks(arguments, message):
    with pytest.raises(ValueError, match=message):
        Network(*arguments)


@pytest.mark.parametrize("impl", marked(["numpy", "c-tuned"]))
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:, :2]}, r"shape \(rows, 3\)"),
        ({"x": X[0]}, r"shape \(rows, 3\)"),
        ({"x": np.where(X == 4, np.nan, X)}, "NaN"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": [[1, 2, 3], [1]]}, "rectangular"),
        ({"y": LABELS[:4]}, "y must have shape"),
        ({"y": LABELS + 1}, "label 2 is out of range"),
        ({"y": LABELS - 1}, "label -1 is out of range"),
        ({"y": LABELS / 2}, "whole numbers"),
        ({"order": [0, 1, 2, 3, 5]}, "order holds 5"),
        ({"order": [0, 1, 2, 3, -1]}, "order holds -1"),
        ({"order": [0, 1, 2, 3, 2**32]}, "out of range"),
        ({"order": [0, 1]}, "5 whole numbers"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": -1}, "epochs"),
        ({"learning_rate": float("inf")}, "finite"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(impl, change, message):
    model = Model(NET, initialize(NET), impl)
    with pytest.raises(ValueError, match=message):
        model.train(**{"x": X, "y": LABELS} | change)
    assert np.array_equal(flatten(model.params()), flatten(initialize(NET)))


def test_bad_models():
    with pytest.raises(ValueError, match=r"weights\[0\] must have shape \(3, 4\)"):
        Model(NET, Params([np.ones((4, 3)), np.ones((4, 2))]))
    with pytest.raises(ValueError, match="Did you mean 'c-tuned'"):
        Model(NET, initialize(NET), "ctuned")
    with pytest.raises(ValueError, match="threads"):
        Model(NET, initialize(NET), threads=0)


@pytest.mark.parametrize("impl", IMPLS)
def test_any_kind_of_array_gives_the_same_result(impl):
    net = Network((3, 4, 2), ("tanh", "softmax"), "cross_entropy")
    read_only = X.copy()
    read_only.flags.writeable = False
    strided, order = np.repeat(X, 2, axis=1)[:, ::2], np.arange(5)[::-1]
    trained = set()
    for x in (X, read_only, strided, np.asfortranarray(X), X.astype(np.uint8), X.astype(">f8"), X.tolist()):
        for y in (LABELS, np.eye(2, dtype=int)[LABELS]):
            model = Model(net, initialize(net), impl)
            model.train(x, y, batch_size=2, order=order)
            trained.add(model.predict(x).tobytes())
    assert len(trained) == 1
    assert model.predict(X[:0]).shape == (0, 2)


@pytest.mark.parametrize("impl", IMPLS)
def test_parameters_are_copied_in_and_out(impl):
    net = Network((3, 2), ("identity",))
    model = Model(net, start := initialize(net), impl)
    before = model.predict(X)
    start.weights[0][:] = model.params().weights[0][:] = 0
    assert np.array_equal(model.predict(X), before)


@pytest.mark.parametrize("impl", marked(["c-O0", "c-tuned"]))
def test_ctrl_c_stops_training_that_would_never_end(impl):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    model = Model(NET, initialize(NET), impl)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, _thread.interrupt_main).start()
        model.train(X, LABELS, epochs=10**15)
