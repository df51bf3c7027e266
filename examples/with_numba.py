"""Python loops, compiled by Numba: two sigmoid layers, squared error, one row at a time.

pip install numba
mlpbench run --impl examples/with_numba.py --workload xor --workload mnist-online
"""

import math
from collections.abc import Callable

import numba
import numpy as np

import mlpbench

Array = np.ndarray


@numba.njit
def activate(inputs: Array, weights: Array, biases: Array, outputs: Array) -> None:
    for j in range(len(outputs)):
        outputs[j] = biases[j]
    for i, value in enumerate(inputs):
        for j in range(len(outputs)):
            outputs[j] += value * weights[i, j]
    for j in range(len(outputs)):
        outputs[j] = 1 / (1 + math.exp(-outputs[j]))


@numba.njit
def adjust(inputs: Array, weights: Array, biases: Array, steps: Array, biased: bool) -> None:
    for i, value in enumerate(inputs):
        for j in range(len(steps)):
            weights[i, j] -= value * steps[j]
    for j in range(len(steps) * biased):
        biases[j] -= steps[j]


@numba.njit
def sgd(
    params: tuple[Array, ...], biased: bool, x: Array, y: Array, order: Array, epochs: int, rate: float
) -> None:
    w1, b1, w2, b2 = params
    hidden, hidden_steps, out, out_steps = b1.copy(), b1.copy(), b2.copy(), b2.copy()
    for _ in range(epochs):
        for row in order:
            activate(x[row], w1, b1, hidden)
            activate(hidden, w2, b2, out)
            for k in range(len(out)):
                out_steps[k] = rate * (out[k] - y[row, k]) * out[k] * (1 - out[k])
            for j in range(len(hidden)):
                error = 0.0
                for k in range(len(out)):
                    error += w2[j, k] * out_steps[k]
                hidden_steps[j] = error * hidden[j] * (1 - hidden[j])
            adjust(hidden, w2, b2, out_steps, biased)
            adjust(x[row], w1, b1, hidden_steps, biased)


@numba.njit
def forward(params: tuple[Array, ...], x: Array, out: Array) -> None:
    w1, b1, w2, b2 = params
    hidden = b1.copy()
    for row in range(len(x)):
        activate(x[row], w1, b1, hidden)
        activate(hidden, w2, b2, out[row])


class Implementation:
    def __init__(self, net: mlpbench.Network, threads: int) -> None:
        if net.activations != ("sigmoid", "sigmoid") or net.loss != "mse":
            raise mlpbench.Unsupported("two sigmoid layers and squared error only")
        self.biased = net.bias

    def set_params(self, params: mlpbench.Params) -> None:
        w1, w2 = params.weights
        b1, b2 = params.biases if self.biased else (np.zeros_like(w1[0]), np.zeros_like(w2[0]))
        self.params = w1, b1, w2, b2

    def get_params(self) -> mlpbench.Params:
        return mlpbench.Params(self.params[::2], self.params[1::2] if self.biased else None)

    def prepare_train(self, x: Array, y: Array, epochs: int, batch_size: int) -> Callable[..., None]:
        if batch_size > 1:
            raise mlpbench.Unsupported("one row at a time only")
        file_order = np.arange(len(x), dtype=np.int32)
        sgd(self.params, self.biased, x, y, file_order, 0, 0.0)  # no epochs: this compiles, off the clock

        def train(order: Array | None, learning_rate: float) -> None:
            sgd(self.params, self.biased, x, y, file_order if order is None else order, epochs, learning_rate)

        return train

    def prepare_predict(self, x: Array, out: Array) -> Callable[[], None]:
        forward(self.params, x[:0], out)
        return lambda: forward(self.params, x, out)
