"""The network in lists and loops: the reference to read first.

Python has one kind of float, so a float32 network is computed in float64 here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul

import numpy as np  # only to take arrays in and hand them back

from mlpbench.impls.protocol import Predict, Train
from mlpbench.network.params import Params
from mlpbench.network.spec import Array, Network

Vector = list[float]


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    total: float = sum(map(mul, a, b))
    return total


def minus(vector: Vector, scale: float, direction: Vector) -> Vector:
    return [value - scale * step for value, step in zip(vector, direction, strict=True)]


def sigmoid(z: float) -> float:
    # The two forms are equal; each avoids the arguments on which math.exp overflows.
    return 1 / (1 + math.exp(-z)) if z >= 0 else math.exp(z) / (1 + math.exp(z))


@dataclass
class Layer:
    activation: str
    units: list[Vector]  # each unit's incoming weights: the columns of W
    biases: Vector | None
    alphas: Vector  # each unit's slope below zero (leaky_relu, prelu) or scale (elu)

    def sums(self, inputs: Vector) -> Vector:
        z = [dot(weights, inputs) for weights in self.units]
        return z if self.biases is None else [s + b for s, b in zip(z, self.biases, strict=True)]

    def activate(self, sums: Vector) -> Vector:
        match self.activation:
            case "sigmoid":
                return [sigmoid(z) for z in sums]
            case "tanh":
                return [math.tanh(z) for z in sums]
            case "relu":
                return [max(z, 0.0) for z in sums]
            case "leaky_relu" | "prelu":
                return [z if z >= 0 else alpha * z for z, alpha in zip(sums, self.alphas, strict=True)]
            case "elu":
                pairs = zip(sums, self.alphas, strict=True)
                return [z if z >= 0 else alpha * math.expm1(z) for z, alpha in pairs]
            case "softmax":
                largest = max(sums)
                powers = [math.exp(z - largest) for z in sums]
                total = sum(powers)
                return [power / total for power in powers]
        return sums

    def deltas(self, sums: Vector, outputs: Vector, errors: Vector) -> Vector:
        """From the loss's derivative by each output (`errors`) to its derivative by each sum."""
        units = zip(errors, sums, outputs, self.alphas, strict=True)
        match self.activation:
            case "sigmoid":
                return [e * a * (1 - a) for e, _, a, _ in units]
            case "tanh":
                return [e * (1 - a * a) for e, _, a, _ in units]
            case "relu":
                return [e if z > 0 else 0.0 for e, z, _, _ in units]
            case "leaky_relu" | "prelu":
                return [e if z >= 0 else e * alpha for e, z, _, alpha in units]
            case "elu":
                return [e if z >= 0 else e * alpha * math.exp(z) for e, z, _, alpha in units]
            case "softmax":
                mean_error = dot(errors, outputs)
                return [a * (e - mean_error) for e, _, a, _ in units]
        return errors

    def input_errors(self, deltas: Vector) -> Vector:
        return [dot(outgoing, deltas) for outgoing in zip(*self.units, strict=True)]

    def update(self, scale: float, inputs: Vector, sums: Vector, errors: Vector, deltas: Vector) -> None:
        """Subtract `scale` times one row's gradient."""
        # In place: new lists would soon scatter the weights over memory, which halves the speed.
        for unit, delta in zip(self.units, deltas, strict=True):
            step = scale * delta
            for i, value in enumerate(inputs):
                unit[i] -= step * value
        if self.biases is not None:
            self.biases = minus(self.biases, scale, deltas)
        if self.activation == "prelu":
            self.alphas = minus(
                self.alphas, scale, [e * min(z, 0) for e, z in zip(errors, sums, strict=True)]
            )


class PurePython:
    def __init__(self, net: Network, threads: int) -> None:
        self.net = net
        self.layers: list[Layer] = []

    def forward(self, row: Vector) -> tuple[list[Vector], list[Vector]]:
        """Every layer's sums, and the row followed by every layer's outputs."""
        sums, values = [], [row]
        for layer in self.layers:
            sums.append(layer.sums(values[-1]))
            values.append(layer.activate(sums[-1]))
        return sums, values

    def step(self, batch: list[tuple[Vector, Vector]], learning_rate: float) -> None:
        gradients = []  # all are taken before any is applied
        for row, target in batch:
            sums, values = self.forward(row)
            errors = minus(values[-1], 1.0, target)
            for i, layer in reversed(list(enumerate(self.layers))):
                if layer is self.layers[-1] and self.net.loss == "cross_entropy":
                    deltas = errors  # the loss's and the activation's derivatives cancel
                else:
                    deltas = layer.deltas(sums[i], values[i + 1], errors)
                gradients.append((layer, values[i], sums[i], errors, deltas))
                if i > 0:
                    errors = layer.input_errors(deltas)
        for layer, *gradient in gradients:
            layer.update(learning_rate / len(batch), *gradient)

    def prepare_train(self, x: Array, y: Array, epochs: int, batch_size: int) -> Train:
        rows = list(zip(x.tolist(), y.tolist(), strict=True))

        def train(order: Array | None, learning_rate: float) -> None:
            visits = rows if order is None else [rows[i] for i in order.tolist()]
            for _ in range(epochs):
                for start in range(0, len(visits), batch_size):
                    self.step(visits[start : start + batch_size], learning_rate)

        return train

    def prepare_predict(self, x: Array, out: Array) -> Predict:
        rows = x.tolist()

        def predict() -> None:
            out[:] = [self.forward(row)[1][-1] for row in rows]

        return predict

    def set_params(self, params: Params) -> None:
        self.layers = []
        for name, w, b, s in zip(
            self.net.activations, params.weights, params.biases, params.slopes, strict=True
        ):
            alpha = self.net.elu_alpha if name == "elu" else self.net.leaky_slope
            alphas = [alpha] * w.shape[1] if s is None else s.tolist()
            self.layers.append(Layer(name, w.T.tolist(), None if b is None else b.tolist(), alphas))

    def get_params(self) -> Params:
        return Params(
            [np.array(layer.units).T for layer in self.layers],
            [None if layer.biases is None else np.array(layer.biases) for layer in self.layers],
            [np.array(layer.alphas) if layer.activation == "prelu" else None for layer in self.layers],
        )
