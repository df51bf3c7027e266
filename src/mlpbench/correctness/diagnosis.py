"""Explanations of a wrong result. Each is put into the reference, and counts only if it gives that result."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from mlpbench.correctness import reference
from mlpbench.correctness.difference import Difference
from mlpbench.correctness.reference import Mistake
from mlpbench.correctness.tolerance import Expectation
from mlpbench.network.params import Params, copied
from mlpbench.network.spec import Array

# A mistake must leave no more than this share of the error unexplained. Otherwise one that changes nothing,
# as a sum for a mean at a batch size of 1, would explain every small error.
UNEXPLAINED = 0.01
VECTOR_LENGTHS = (2, 4, 8, 16, 32)
FLOAT32_ERRORS = (1e-10, 1e-6)  # relative. Its epsilon is 1.2e-7, and a layer can damp or magnify that.


@dataclass(frozen=True, eq=False)
class Fault:
    """A call whose result is wrong."""

    right: Expectation
    result: Array
    difference: Difference
    when: str = ""  # which call it was, unless it was the first
    earlier: Params | None = None  # the weights that the network had before the present ones

    def __str__(self) -> str:
        return f"{self.when}, {self.difference}" if self.when else str(self.difference)

    @np.errstate(all="ignore")
    def is_given_by(self, mistaken: Expectation) -> bool:
        left, whole = (np.linalg.norm(self.result - each.exact) for each in (mistaken, self.right))
        return bool(left < UNEXPLAINED * whole) and not mistaken.agreement(self.result).fault

    def comes_from(self, weights: Params) -> bool:
        return self.is_given_by(Expectation(replace(self.right.job, start=weights)))


def explanation(faults: list[Fault]) -> str | None:
    """Of the first fault. The others tell apart mistakes that give the same numbers in one case."""
    first = faults[0]
    if not np.isfinite(first.result).all():
        return None
    if first.earlier and first.comes_from(first.earlier):
        return "That is the right result for its earlier weights, so something made from those has gone stale"
    if mistake := _classic_mistake(faults) if first.right.job.calls else _dropped_tail(first):
        return f"The reference gives the same numbers with this mistake, {mistake}"
    least, most = FLOAT32_ERRORS
    if first.right.job.net.dtype == "float64" and least < first.difference.severity < most:
        return "The error is the size of float32's rounding, and this network is float64"
    return None


def _classic_mistake(faults: list[Fault]) -> str | None:
    def explains(mistake: Mistake, fault: Fault) -> bool:
        return fault.is_given_by(Expectation(fault.right.job, partial(reference.expected, mistake=mistake)))

    suspects = [mistake for mistake in Mistake if explains(mistake, faults[0])]
    for fault in faults[1:]:
        if len(suspects) > 1 and fault.right.job.calls:
            suspects = [mistake for mistake in suspects if explains(mistake, fault)] or suspects
    return "; or with this one, ".join(mistake.value for mistake in suspects) or None


def _dropped_tail(fault: Fault) -> str | None:
    job = fault.right.job
    for (axis, loop), length in product(enumerate(("inputs", "outputs")), VECTOR_LENGTHS):
        cut = copied(job.net, job.start)
        for weights in cut.weights:
            weights.swapaxes(0, axis)[weights.shape[axis] // length * length :] = 0
        # With no weight left, the numbers would not show which loop is at fault.
        if any(weights.any() for weights in cut.weights) and fault.comes_from(cut):
            return f"vector tail dropped: the loop over a layer's {loop} stops after its last whole vector"
    return None
