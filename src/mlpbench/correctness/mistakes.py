"""Common mistakes. Each is the reference with one part done wrongly.

A mistake is named only if it gives the same numbers as the code under test. To add one, add a class.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import ClassVar

import numpy as np

from mlpbench.correctness.reference import Reference
from mlpbench.network import formulas
from mlpbench.network.formulas import Trace
from mlpbench.network.params import Params
from mlpbench.network.spec import Array
from mlpbench.workloads.job import Job

Batches = Iterator[tuple[Array, Array]]
MISTAKES: list[type["Mistake"]] = []


class Mistake(Reference):
    words: ClassVar[str]  # they follow "It"

    def __init_subclass__(cls) -> None:
        if "words" in vars(cls):
            MISTAKES.append(cls)


# Predicting


class BiasesNotAdded(Mistake):
    words = "does not add the biases to the sums"

    def predict(self, x: Array) -> Array:
        return formulas.outputs(self.net, Params(self.params.weights, None, self.params.slopes), x)


class LastActivationLeftOut(Mistake):
    words = "leaves out the last layer's activation"

    def predict(self, x: Array) -> Array:
        return formulas.forward(self.net, self.params, x)[-1].sums


class SigmoidMirrored(Mistake):
    words = "has the wrong sign in the sigmoid, which is 1 / (1 + exp(-z))"

    def predict(self, x: Array) -> Array:
        for layer, activation in enumerate(self.net.activations):
            for array in (self.params.weights[layer], self.params.biases[layer]):
                if array is not None and activation == "sigmoid":
                    array *= -1
        return super().predict(x)


class WeightsTransposed(Mistake):
    words = "reads the weights as [outputs][inputs], but they are stored as [inputs][outputs]"

    def predict(self, x: Array) -> Array:
        self.params.weights = [weights.reshape(weights.shape[::-1]).T for weights in self.params.weights]
        return super().predict(x)


class SoftmaxOverRows(Mistake):
    words = "sums the softmax down the rows, where each row should be divided by its own sum"
    axis: ClassVar[int | None] = 0

    def predict(self, x: Array) -> Array:
        last = formulas.forward(self.net, self.params, x)[-1]
        if self.net.activations[-1] != "softmax":
            return last.outputs
        return np.asarray(np.exp(last.sums) / np.exp(last.sums).sum(axis=self.axis))


class SoftmaxOverEverything(SoftmaxOverRows):
    words = "sums the softmax over all rows at once, where each row should be divided by its own sum"
    axis = None


# Which rows are visited


class OrderIgnored(Mistake):
    words = "ignores `order`, and visits the rows as they are stored"

    def batches(self, x: Array, y: Array, order: Array) -> Batches:
        return super().batches(x, y, np.arange(len(x)))


class TargetsNotShuffled(Mistake):
    words = "applies `order` to the inputs, but not to the targets"

    def batches(self, x: Array, y: Array, order: Array) -> Batches:
        return super().batches(x[order], y, np.arange(len(x)))


class OneEpoch(Mistake):
    words = "ignores `epochs`, and visits the rows only once"

    def batches(self, x: Array, y: Array, order: Array) -> Batches:
        return islice(super().batches(x, y, order), -(-len(x) // self.job.batch_size))


class LastBatchDropped(Mistake):
    words = "skips the rows after the last full batch"

    def batches(self, x: Array, y: Array, order: Array) -> Batches:
        return super().batches(x, y, order[: len(x) - len(x) % self.job.batch_size])


class StepForEachRow(Mistake):
    words = "changes the weights after every row, and not once for each batch"

    def step(self, x: Array, y: Array) -> None:
        for row in range(len(x)):
            super().step(x[row : row + 1], y[row : row + 1])


class SmallStepForEachRow(StepForEachRow):
    words = "changes the weights after every row, before the batch's other rows have used them"

    def step(self, x: Array, y: Array) -> None:
        self.rows = len(x)
        super().step(x, y)

    def share(self, rows: int) -> float:
        return 1 / self.rows


class OnlyTheLastRow(Mistake):
    words = "keeps only the gradient of a batch's last row: each row overwrites the sum, and should add to it"

    def step(self, x: Array, y: Array) -> None:
        self.rows = len(x)
        super().step(x[-1:], y[-1:])

    def share(self, rows: int) -> float:
        return 1 / self.rows


# The size of a step


class NoUpdate(Mistake):
    words = "leaves every weight as it was"

    def share(self, rows: int) -> float:
        return 0


class WrongSign(Mistake):
    words = "adds the gradient to the weights, where it should subtract it"

    def share(self, rows: int) -> float:
        return -1 / rows


class SumForMean(Mistake):
    words = "sums a batch's gradients, and does not divide by the number of its rows"

    def share(self, rows: int) -> float:
        return 1


class DividedTwice(Mistake):
    words = "divides by the number of a batch's rows twice"

    def share(self, rows: int) -> float:
        return 1 / rows**2


class LastBatchDiluted(Mistake):
    words = (
        "divides the gradient of a short last batch by the full batch size. "
        "It should divide by the number of rows in that batch"
    )

    def share(self, rows: int) -> float:
        return 1 / self.job.batch_size


class Doubled(Mistake):
    words = (
        "takes steps that are twice too large. The error that is passed back starts as output - target, "
        "with no factor of 2"
    )

    def share(self, rows: int) -> float:
        return 2 / rows


class MeanOverOutputs(Mistake):
    words = "divides the gradient by the number of outputs too, and not only by the number of rows"

    def share(self, rows: int) -> float:
        return 1 / rows / self.net.sizes[-1]


class RateIgnored(Mistake):
    words = "does not multiply the gradient by the learning rate"

    def share(self, rows: int) -> float:
        return 1 / rows / self.rate


class SumsNotCleared(Mistake):
    words = "never clears its sums of gradients, so each step also repeats all earlier steps"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.sums: dict[tuple[int, str], Array] = {}

    def accumulated(self, key: tuple[int, str], step: Array) -> Array:
        self.sums[key] = self.sums.get(key, 0) + step
        return self.sums[key]

    def weight_step(self, layer: int, trace: Trace, delta: Array) -> Array:
        return self.accumulated((layer, "weights"), super().weight_step(layer, trace, delta))

    def bias_step(self, layer: int, delta: Array) -> Array:
        return self.accumulated((layer, "biases"), super().bias_step(layer, delta))


class UndividedSumsNotCleared(SumsNotCleared):
    """The same mistake, in code that divides by the batch's length only when it changes the weights."""

    words = SumsNotCleared.words

    def accumulated(self, key: tuple[int, str], step: Array) -> Array:
        return np.asarray(self.scale * super().accumulated(key, step / self.scale))


# Derivatives


class NoOutputDerivative(Mistake):
    words = "leaves out the derivative of the last layer's activation, which mean squared error needs"

    def output_delta(self, trace: Trace, error: Array) -> Array:
        return error


class ExtraOutputDerivative(Mistake):
    words = (
        "multiplies by the derivative of the last layer's activation. With cross-entropy that cancels, "
        "and the delta is output - target"
    )

    def output_delta(self, trace: Trace, error: Array) -> Array:
        return np.asarray(error * trace.derivatives)


class NoHiddenDerivative(Mistake):
    words = "passes the error through a hidden layer as if its activation's derivative were always 1"

    def hidden_delta(self, layer: int, trace: Trace, error: Array) -> Array:
        return error


class WrongDerivative(Mistake):
    """In every layer that needs a derivative, but for a softmax."""

    def derivatives(self, activation: str, trace: Trace) -> Array:
        raise NotImplementedError

    def output_delta(self, trace: Trace, error: Array) -> Array:
        if (activation := self.net.activations[-1]) != "softmax":
            trace = replace(trace, derivatives=self.derivatives(activation, trace))
        return super().output_delta(trace, error)

    def hidden_delta(self, layer: int, trace: Trace, error: Array) -> Array:
        return np.asarray(error * self.derivatives(self.net.activations[layer], trace))


class ActivatedTwice(WrongDerivative):
    words = (
        "applies the activation a second time in its derivative. From an output a, "
        "the sigmoid's derivative is a * (1 - a)"
    )

    def derivatives(self, activation: str, trace: Trace) -> Array:
        return formulas.activate(self.net, activation, trace.outputs, None)[1]


class DerivativeFromSums(WrongDerivative):
    words = "computes the sigmoid's derivative a * (1 - a) from the sums, where a should be the outputs"

    def derivatives(self, activation: str, trace: Trace) -> Array:
        return trace.sums * (1 - trace.sums) if activation == "sigmoid" else trace.derivatives


class AlwaysTheSigmoid(WrongDerivative):
    words = "uses the sigmoid's derivative, a * (1 - a), for other activations too"

    def derivatives(self, activation: str, trace: Trace) -> Array:
        return np.asarray(trace.outputs * (1 - trace.outputs))


# Passing the error back


class UpdatedWeights(Mistake):
    words = "changes a layer's weights before it passes the error back through them. Find every delta first"

    def error_below(self, layer: int, trace: Trace, error: Array, delta: Array) -> Array:
        updated = self.params.weights[layer] - self.weight_step(layer, trace, delta)
        return np.asarray(delta @ updated.T)


class TransposedOnTheWayBack(Mistake):
    words = (
        "swaps the weights' two indices when it passes the error back. They are stored as [inputs][outputs], "
        "so input i's error is the sum over j of weights[i][j] * delta[j]"
    )

    def error_below(self, layer: int, trace: Trace, error: Array, delta: Array) -> Array:
        weights = self.params.weights[layer]
        return np.asarray(delta @ weights.reshape(weights.shape[::-1]))


class ErrorForDelta(Mistake):
    words = "passes a layer's error back without first multiplying it by that layer's derivative"

    def error_below(self, layer: int, trace: Trace, error: Array, delta: Array) -> Array:
        return np.asarray(error @ self.params.weights[layer].T)


class OutputsForDelta(Mistake):
    words = "passes a layer's outputs back, where it should pass its deltas"

    def error_below(self, layer: int, trace: Trace, error: Array, delta: Array) -> Array:
        return np.asarray(trace.outputs @ self.params.weights[layer].T)


class NothingPassedBack(Mistake):
    words = "trains only the last layer"

    def error_below(self, layer: int, trace: Trace, error: Array, delta: Array) -> Array:
        return np.zeros_like(trace.inputs)


# The weights and the biases


class InputsLeftOut(Mistake):
    words = "does not multiply a weight's step by that weight's input"

    def weight_step(self, layer: int, trace: Trace, delta: Array) -> Array:
        return super().weight_step(layer, replace(trace, inputs=np.ones_like(trace.inputs)), delta)


class WeightForInput(Mistake):
    words = "multiplies a weight's step by the weight itself, where it should use that weight's input"

    def weight_step(self, layer: int, trace: Trace, delta: Array) -> Array:
        return np.asarray(self.scale * delta.sum(axis=0) * self.params.weights[layer])


class FrozenBiases(Mistake):
    words = "trains the weights, but never the biases"

    def bias_step(self, layer: int, delta: Array) -> Array:
        return np.zeros(delta.shape[1])


class OneStepForAllBiases(Mistake):
    words = (
        "sums a layer's bias gradients to one number, so all of its biases move alike. Sum over the rows only"
    )

    def bias_step(self, layer: int, delta: Array) -> Array:
        return np.asarray(self.scale * delta.sum())


class BiasesSummed(Mistake):
    words = "sums a batch's bias gradients, and does not divide them by the number of its rows"

    def bias_step(self, layer: int, delta: Array) -> Array:
        return np.asarray(self.rate * delta.sum(axis=0))


class BiasesWithoutRate(Mistake):
    words = "does not multiply the bias gradients by the learning rate"

    def bias_step(self, layer: int, delta: Array) -> Array:
        return np.asarray(delta.mean(axis=0))


class BiasTimesItself(Mistake):
    words = "multiplies a bias's step by the bias itself. A bias's input is 1"

    def bias_step(self, layer: int, delta: Array) -> Array:
        return np.asarray(super().bias_step(layer, delta) * self.params.biases[layer])
