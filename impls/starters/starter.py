"""A network for mlpbench. It is right, and it is plain: make it yours.

mlpbench check FILE.py         is it right?
mlpbench run --impl FILE.py    how fast is it?
"""

from collections.abc import Callable

import numpy as np

import mlpbench


def activate(name: str, z: np.ndarray) -> np.ndarray:
    if name == "softmax":
        powers = np.exp(z - z.max(axis=1, keepdims=True))  # cannot overflow
        return powers / powers.sum(axis=1, keepdims=True)
    return np.maximum(z, 0) if name == "relu" else np.exp(-np.logaddexp(0, -z))


def derivative(name: str, a: np.ndarray) -> np.ndarray:
    return a > 0 if name == "relu" else a * (1 - a)


class Implementation:
    """mlpbench looks for this name. Arrays arrive checked, in the network's type; leave them unchanged."""

    def __init__(self, net: mlpbench.Network, threads: int) -> None:
        # Say what you do not support, and you are checked and timed on the rest.
        needing_derivatives = net.activations[:-1] if net.loss == "cross_entropy" else net.activations
        if not set(needing_derivatives) <= {"sigmoid", "relu"}:
            raise mlpbench.Unsupported("only sigmoid and relu, and softmax with cross-entropy")
        self.net = net

    def set_params(self, params: mlpbench.Params) -> None:
        self.params = params  # a copy, which is yours to change

    def get_params(self) -> mlpbench.Params:
        return self.params

    def forward(self, x: np.ndarray) -> list[np.ndarray]:
        values = [x]
        for name, weights, biases in zip(
            self.net.activations, self.params.weights, self.params.biases, strict=True
        ):
            z = values[-1] @ weights
            values.append(activate(name, z if biases is None else z + biases))
        return values

    def step(self, x: np.ndarray, y: np.ndarray, learning_rate: float) -> None:
        values = self.forward(x)
        delta = (values[-1] - y) / len(x)
        if self.net.loss == "mse":
            delta *= derivative(self.net.activations[-1], values[-1])
        for layer in reversed(range(len(self.net.activations))):
            weights, biases = self.params.weights[layer], self.params.biases[layer]
            gradient = values[layer].T @ delta
            if biases is not None:
                biases -= learning_rate * delta.sum(axis=0)
            if layer > 0:  # before the weights move
                delta = delta @ weights.T * derivative(self.net.activations[layer - 1], values[layer])
            weights -= learning_rate * gradient

    # Preparing is not timed: compile and copy here. Only the functions that you return are timed.

    def prepare_train(
        self, x: np.ndarray, y: np.ndarray, epochs: int, batch_size: int
    ) -> Callable[..., None]:
        def train(order: np.ndarray | None, learning_rate: float) -> None:
            visits = np.arange(len(x)) if order is None else order
            for _ in range(epochs):
                for start in range(0, len(x), batch_size):
                    rows = visits[start : start + batch_size]
                    self.step(x[rows], y[rows], learning_rate)

        return train

    def prepare_predict(self, x: np.ndarray, out: np.ndarray) -> Callable[[], None]:
        def predict() -> None:
            out[:] = self.forward(x)[-1]

        return predict
