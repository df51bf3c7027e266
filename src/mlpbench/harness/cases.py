"""The small, awkward jobs that every implementation is checked on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from mlpbench.data.dataset import Split
from mlpbench.harness.job import Job
from mlpbench.network.initial import initialize
from mlpbench.network.params import Params, copied, tensors
from mlpbench.network.spec import ACTIVATIONS, DTYPES, Array, Network

HIDDEN = tuple(name for name in ACTIVATIONS if name != "softmax")
HEADS = (*((name, "mse") for name in ACTIVATIONS), ("sigmoid", "cross_entropy"), ("softmax", "cross_entropy"))
BOUNDED = ("sigmoid", "tanh", "softmax")
NARROW, WIDE = (1, 2, 3, 7, 17), (33, 131)  # around the lengths of vectors and tiles
KINDS = ("dense inputs", "sparse inputs", "saturating inputs", "rate 1e-6")
ROWS = 37  # a prime, so the last batch is always short
BATCH_SIZES = (2, 5, 16, 33)
SATURATING_SCALE = 1000


def stable_rate(net: Network, start: Params, x: Array) -> float:
    """Above this, training may diverge and leave nothing to compare. A bounded output cannot run away."""
    if net.activations[-1] in BOUNDED:
        return math.inf
    gain = math.prod(max(float(np.linalg.norm(weights, 2)), 1) for weights in start.weights)
    return float(2 / (1 + (x**2).sum(axis=1).max()) / gain**2)


@dataclass(frozen=True)
class Case:
    net: Network
    batch_size: int
    kind: str
    shuffled: bool
    seed: int
    rows: int = ROWS

    def __str__(self) -> str:
        order = "shuffled" if self.shuffled else "file order"
        return f"{self.net}; {self.rows} rows, batch {self.batch_size}, {order}, {self.kind}"

    def features(self) -> set[tuple[object, ...]]:
        """A case is worth running if it has one that no earlier case had."""
        net, online, saturating = self.net, self.batch_size == 1, self.kind == "saturating inputs"
        if self.kind == "rate 1e-6":
            return {(net.dtype, self.kind)}
        layers = {*net.activations[:-1], (net.activations[-1], net.loss)}
        if saturating:
            return {(net.dtype, self.kind, layer) for layer in layers}
        traits = {
            *layers,
            self.kind,
            ("depth", len(net.activations)),
            ("bias", net.bias),
            ("shuffled", self.shuffled),
        }
        # A wide first layer, and a wide later one, tend to have kernels of their own.
        traits |= {("wide", min(place, 2)) for place, size in enumerate(net.sizes) if size in WIDE}
        return {(net.dtype, online, trait) for trait in traits} | {("width", size) for size in net.sizes}

    def job(self) -> Job:
        net, rng = self.net, np.random.default_rng(self.seed)
        start = initialize(replace(net, dtype="float64"), "lecun", self.seed)
        for _, kind, array in tensors(start):
            if kind == "slopes":
                array += rng.uniform(-0.2, 0.2, array.shape)
            elif self.kind == "rate 1e-6":
                array *= 1e-3  # so that even float32 can hold so small a change
            elif kind == "biases" and self.kind != "sparse inputs":  # there, sums of exactly 0 test each kink
                array += rng.uniform(-0.5, 0.5, array.shape)

        x, order = rng.normal(size=(self.rows, net.sizes[0])), rng.permutation(self.rows).astype(np.int32)
        rate = 0.5 / math.sqrt(max(net.sizes)) / math.sqrt(sum(net.sizes))
        if self.kind == "sparse inputs":
            x *= rng.random(x.shape) < 0.25
            x[[0, order[0]]] = 0
        elif self.kind == "saturating inputs":
            x, rate = x * SATURATING_SCALE, rate / SATURATING_SCALE**2
        elif self.kind == "rate 1e-6":
            rate = 1e-6
        rate = min(rate, stable_rate(net, start, x))
        y = rng.random((self.rows, net.sizes[-1]))
        if net.activations[-1] == "softmax":
            y = np.eye(net.sizes[-1])[y.argmax(axis=1)]
        calls = ((order if self.shuffled else None, rate),)
        return Job(net, copied(net, start), Split(x, y), calls, 2, min(self.batch_size, self.rows))

    def widened(self) -> "Case":
        """The same case with every width a different multiple of 16, so that no vector has a tail."""
        return replace(
            self, net=replace(self.net, sizes=tuple(16 * (n + 1) for n in range(len(self.net.sizes))))
        )


def candidates(seed: int) -> Iterator[Case]:
    """Far more than are run, so that one which supports only a corner of the network still gets its share."""
    rng = np.random.default_rng(seed)

    def pick(options: tuple[int, ...]) -> int:
        return options[rng.integers(len(options))]

    # The plainest come first: their failures are the easiest to read and to diagnose.
    for kinds in (KINDS[:2], KINDS[2:]):
        for depth, dtype in product((2, 1, 3), DTYPES):
            choices = list(product(kinds, HIDDEN, HEADS, (True, False), (True, False)))
            for number in rng.permutation(len(choices)):
                kind, hidden, (last, loss), bias, online = choices[number]
                sizes = [pick(NARROW[1:] if depth == 2 else NARROW) for _ in range(depth + 1)]
                sizes[rng.integers(depth + 1)] = pick((1, 17, *WIDE))
                if last == "softmax" and sizes[-1] == 1:
                    continue
                second = HIDDEN[rng.integers(len(HIDDEN))] if rng.random() < 0.5 else hidden
                inner = [hidden, second][: depth - 1]
                slope, alpha = (0.01, 1.0) if rng.random() < 0.25 else (0.2, 0.7)
                net = Network(tuple(sizes), (*inner, last), loss, bias, dtype, slope, alpha)
                yield Case(
                    net,
                    1 if online else pick(BATCH_SIZES),
                    kind,
                    rng.random() < 0.7,
                    int(rng.integers(2**31)),
                )


def shaped_like(net: Network, batch_size: int, seed: int) -> Iterator[Case]:
    """For an implementation that takes only one workload's exact network."""
    for kind in KINDS:
        yield Case(net, batch_size, kind, True, seed, max(ROWS, batch_size + 5))
