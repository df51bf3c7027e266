"""The small, awkward jobs that every implementation is checked on."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from mlpbench.data.dataset import Split
from mlpbench.network import formulas
from mlpbench.network.initial import initialize
from mlpbench.network.params import Params, copied, tensors
from mlpbench.network.spec import ACTIVATIONS, Array, Network
from mlpbench.programs.accepts import NO_LIMITS, Accepts
from mlpbench.workloads.job import Job

if TYPE_CHECKING:  # workers import this module, and a workload needs pydantic
    from mlpbench.workloads.workload import Workload

HIDDEN = tuple(name for name in ACTIVATIONS if name != "softmax")
HEADS = (*((name, "mse") for name in ACTIVATIONS), ("sigmoid", "cross_entropy"), ("softmax", "cross_entropy"))
BOUNDED = ("sigmoid", "tanh", "softmax")
NARROW, WIDE = (1, 2, 3, 7, 17), (33, 131)  # around the lengths of vectors and tiles
ROWS = 37  # a prime, so the last batch is always short
BATCH_SIZES = (2, 5, 16, 33)
TYPICAL_BATCH, LARGEST_BATCH = 8, 256
MANY_ROWS = 1103  # a prime beyond the usual sizes of fixed buffers
SATURATING_SCALE = 1000
LARGE_SUM = 2000  # exp overflows from 89 in float32, and from 710 in float64
# For cases that are worked through by hand. The inputs are also multiples of 1/255, as pixels are.
ROUND_INPUTS, ROUND_TARGETS = (0.6, -0.4, 0.8, -0.2, 1.0), (1.0, 0.0, 0.0, 1.0, 0.0)
ROUND_WEIGHTS, ROUND_BIASES, ROUND_RATE = (0.5, -0.3, 0.8, 0.4, -0.6, 0.7, 0.2), (0.3, 0.1, -0.2), 0.5
FIXED_SEED = 0  # of the cases that every check runs, whatever its own seed


class Kind(StrEnum):
    DENSE = "dense inputs"
    SPARSE = "sparse inputs"
    SATURATING = "saturating inputs"
    LARGE_SUMS = "large sums in the last layer"
    LOW_SUMS = "very negative sums in the last layer"
    TINY_RATE = "rate 1e-6"
    MANY_ROWS = "many rows"


def stable_rate(net: Network, start: Params, x: Array) -> float:
    """Above this, training may diverge and leave nothing to compare. A bounded output cannot run away."""
    if net.activations[-1] in BOUNDED:
        return math.inf
    # For a large matrix the exact norm takes too long, and the Frobenius norm is a bound on it.
    norms = [np.linalg.norm(weights, 2 if weights.size < 10**6 else None) for weights in start.weights]
    gain = math.prod(max(float(norm), 1) for norm in norms)
    return float(2 / (1 + (x**2).sum(axis=1).max()) / gain**2)


@dataclass(frozen=True)
class Case:
    net: Network
    batch_size: int
    kind: Kind
    shuffled: bool
    seed: int
    rows: int = ROWS
    trains: bool = True
    epochs: int = 2
    accepts: Accepts = NO_LIMITS
    # These two are for narrowing a failure down.
    has_round_numbers: bool = False
    has_negative_inputs: bool = True

    def __str__(self) -> str:
        traits = [f"{self.rows:,} row{'s' * (self.rows > 1)}"]
        if self.trains:
            traits[0] += f" in batches of {self.batch_size}"
        if self.trains and self.shuffled:
            traits.append("shuffled")
        if self.kind not in (Kind.DENSE, Kind.MANY_ROWS):
            traits.append(self.kind)
        return f"a network with the layer sizes {self.net}, and {', '.join(traits)}"

    @property
    def when_running(self) -> str:
        """For a message about what happened then."""
        return f"while it was tested on {self}"

    @property
    def trains_again(self) -> bool:
        """Whether the case trains a second time, after predicting.

        With many rows that would take too long, and after a single step it might diverge.
        """
        return self.kind is not Kind.MANY_ROWS and self.epochs > 1

    def second_call(self, job: Job) -> tuple[Array | None, float]:
        """Another order and rate than the first call had, to catch code that keeps the first ones."""
        ((order, rate),) = job.calls
        return None if order is None else order[::-1].copy(), self.accepts.learning_rate or rate / 2

    def within(self, accepts: Accepts) -> "Case":
        """This case, changed just enough to keep within a program's declared limits."""
        if accepts == self.accepts:
            return self
        case = replace(self, accepts=accepts)
        if accepts.batch_size:
            case = replace(case, batch_size=accepts.batch_size, rows=max(self.rows, accepts.batch_size + 5))
        if not (accepts.learning_rate and self.trains):
            return case
        if self.kind in (Kind.DENSE, Kind.SPARSE, Kind.MANY_ROWS) and self.net.activations[-1] in BOUNDED:
            return case
        # The others need a low rate, or else training diverges. A single step is sound at any rate.
        kind = Kind.DENSE if self.kind in (Kind.TINY_RATE, Kind.MANY_ROWS) else self.kind
        return replace(case, kind=kind, rows=case.batch_size, epochs=1)

    def features(self) -> set[tuple[object, ...]]:
        """A case is worth running if it has one that no earlier case had."""
        net, online = self.net, self.batch_size == 1
        *hidden, last = net.activations
        head = (last, net.loss)
        if self.epochs == 1 and self.kind is Kind.DENSE:
            return {("one step", online, layer) for layer in (*hidden, head)}
        match self.kind:
            case Kind.TINY_RATE:
                return {(self.kind,)}
            case Kind.MANY_ROWS:
                return {(self.kind, online, self.shuffled)}
            case Kind.SATURATING:  # only the first layer is sure to feel them
                return {(self.kind, hidden[0] if hidden else head)}
            case Kind.LOW_SUMS:
                return {(self.kind, head)}
            case Kind.LARGE_SUMS:
                before_softmax = hidden[-1:] if head == ("softmax", "cross_entropy") else []
                return {(self.kind, layer) for layer in (head, *before_softmax)}
        traits = {
            *hidden,
            head,
            self.kind,
            ("depth", len(net.activations)),
            ("bias", net.bias),
            ("shuffled", self.shuffled),
        }
        # A wide first layer, and a wide later one, tend to have kernels of their own.
        traits |= {("wide", min(place, 2)) for place, size in enumerate(net.sizes) if size in WIDE}
        return {(online, trait) for trait in traits} | {("width", size) for size in net.sizes}

    def job(self) -> Job:
        net, rng = self.net, np.random.default_rng(self.seed)
        start = initialize(replace(net, dtype="float64"), "lecun", self.seed)
        for _, kind, array in tensors(start):
            if kind == "slopes":
                array += rng.uniform(-0.2, 0.2, array.shape)
            elif self.kind is Kind.TINY_RATE:
                array *= 1e-3  # so that even float32 can hold so small a change
            elif kind == "biases" and self.kind is not Kind.SPARSE:
                # Sparse cases keep biases of 0. A row of zeros then lands exactly on each ReLU's corner.
                array += rng.uniform(-0.5, 0.5, array.shape)

        x, order = rng.normal(size=(self.rows, net.sizes[0])), rng.permutation(self.rows).astype(np.int32)
        if self.accepts.inputs:
            x = rng.integers(256, size=x.shape) / 255
        rate = 0.5 / math.sqrt(max(net.sizes)) / math.sqrt(sum(net.sizes))
        if self.has_round_numbers:
            x, rate = self._round_numbers(start), ROUND_RATE
            order = np.roll(np.arange(self.rows, dtype=np.int32), 1)
        if self.accepts.inputs or not self.has_negative_inputs:
            x = np.abs(x)
        match self.kind:
            case Kind.SPARSE:
                x *= rng.random(x.shape) < 0.25
                if self.rows > 2:
                    x[[0, order[0]]] = 0
            case Kind.SATURATING if self.accepts.inputs:  # bytes cannot be large, but their weights can
                start.weights[0] *= SATURATING_SCALE
                rate /= SATURATING_SCALE**2
            case Kind.SATURATING:
                x, rate = x * SATURATING_SCALE, rate / SATURATING_SCALE**2
            case Kind.LARGE_SUMS:
                # A sigmoid or tanh before the last layer keeps large inputs from ever reaching it.
                products = formulas.forward(net, start, x)[-1].inputs @ start.weights[-1]
                scale = LARGE_SUM / (products.flat[np.abs(products).argmax()] or LARGE_SUM)
                start.weights[-1] *= scale
                rate /= scale**2
            case Kind.LOW_SUMS:
                # All of one row's sums at once. A softmax that starts its maximum at 0 then divides by 0.
                row = max(formulas.forward(net, start, x)[-1].inputs, key=np.linalg.norm)
                shift = LARGE_SUM * row / (row @ row or 1)
                start.weights[-1] -= shift[:, None]
                rate /= 1 + shift @ shift
            case Kind.TINY_RATE:
                rate = 1e-6
            case Kind.MANY_ROWS if self.batch_size == 1:
                rate *= ROWS / max(self.rows, ROWS)
            case Kind.MANY_ROWS:  # or one row's part of a step would be lost in float32's rounding
                rate *= max(self.batch_size / TYPICAL_BATCH, 1)
        rate = self.accepts.learning_rate or min(rate, stable_rate(net, start, x))
        y = rng.random((self.rows, net.sizes[-1]))
        if self.has_round_numbers:
            y, rate = np.resize(ROUND_TARGETS, y.shape), self.accepts.learning_rate or float(f"{rate:.1g}")
        if self.accepts.targets and net.sizes[-1] == 1:
            y = y.round()
        elif self.accepts.targets or net.activations[-1] == "softmax":
            y = np.eye(net.sizes[-1])[y.argmax(axis=1)]
        calls = ((order if self.shuffled else None, float(rate)),) if self.trains else ()
        return Job(net, copied(net, start), Split(x, y), calls, self.epochs, min(self.batch_size, self.rows))

    def _round_numbers(self, start: Params) -> Array:
        """Writes them into the parameters, and returns inputs."""
        for layer, kind, array in tensors(start):
            if kind == "weights":
                scale = 1e-3 if self.kind is Kind.TINY_RATE else 1
                array[...] = scale * np.resize(np.roll(ROUND_WEIGHTS, -2 * layer), array.shape)
            elif self.kind not in (Kind.SPARSE, Kind.TINY_RATE):
                array[...] = np.resize(np.roll(ROUND_BIASES, -layer), array.shape)
        return np.resize(ROUND_INPUTS, (self.rows, self.net.sizes[0]))

    def widened(self) -> "Case":
        """The same case with every width rounded up to a multiple of 16, so that no vector has a tail."""
        sizes = tuple(math.ceil(size / 16) * 16 for size in self.net.sizes)
        return replace(self, net=replace(self.net, sizes=sizes), has_round_numbers=False)


def candidates(seed: int, dtype: str) -> Iterator[Case]:
    """Far more than are run, so that a file which supports only a few networks still gets its share."""
    rng = random.Random(f"{seed} {dtype}")
    # The plainest come first: their failures are the easiest to read and to diagnose.
    plain = [Kind.DENSE, Kind.SPARSE]
    for kinds, depth in product((plain, [kind for kind in Kind if kind not in plain]), (2, 1, 3)):
        choices = list(product(kinds, HIDDEN, HEADS, (True, False), (True, False)))
        rng.shuffle(choices)
        for kind, hidden, (last, loss), bias, online in choices:
            sizes = [rng.choice(NARROW[1:] if depth == 2 else NARROW) for _ in range(depth + 1)]
            sizes[rng.randrange(depth + 1)] = rng.choice((1, 17, *WIDE))
            if last == "softmax" and sizes[-1] == 1:
                continue
            inner = [hidden, rng.choice((hidden, rng.choice(HIDDEN)))][: depth - 1]
            slope, alpha = (0.01, 1.0) if rng.random() < 0.25 else (0.2, 0.7)
            net = Network(tuple(sizes), (*inner, last), loss, bias, dtype, slope, alpha)
            rows, batch_size = (
                (MANY_ROWS, LARGEST_BATCH) if kind is Kind.MANY_ROWS else (ROWS, rng.choice(BATCH_SIZES))
            )
            yield Case(net, 1 if online else batch_size, kind, rng.random() < 0.7, rng.randrange(2**31), rows)


def cases_of(workload: "Workload", accepts: Accepts) -> list[Case]:
    """Awkward inputs for the workload's own network. None is left to chance, so all commands agree."""
    return cases_on(workload.network, workload.training.batch_size if workload.training else None, accepts)


def many_rows_of(workload: "Workload", accepts: Accepts) -> Case:
    return replace(cases_of(workload, accepts)[0], kind=Kind.MANY_ROWS, rows=MANY_ROWS, epochs=1)


def cases_on(net: Network, training_batch: int | None, accepts: Accepts) -> list[Case]:
    """The awkward cases for one network. Without a batch size, they only predict."""
    batch_size = min(training_batch or 1, LARGEST_BATCH)
    drawn = [
        *((kind, FIXED_SEED) for kind in Kind if kind is not Kind.MANY_ROWS),
        (Kind.DENSE, FIXED_SEED + 1),
    ]
    rows = max(ROWS, batch_size + 5)
    cases = [
        Case(net, batch_size, kind, kind is not Kind.SPARSE, seed, rows, bool(training_batch))
        for kind, seed in drawn
    ]
    return [case.within(accepts) for case in cases]
