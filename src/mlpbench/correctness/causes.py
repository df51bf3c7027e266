"""Causes of a wrong result. Each is put into the reference, and is named only if it gives that result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from mlpbench.correctness import reference
from mlpbench.correctness.difference import Difference
from mlpbench.correctness.mistakes import MISTAKES
from mlpbench.correctness.tolerance import Expectation
from mlpbench.network.params import Params, copied
from mlpbench.network.spec import Array
from mlpbench.workloads.job import Job

# A mistake must leave no more than this share of the error unexplained. Otherwise one that changes nothing,
# as a sum for a mean at a batch size of 1, would explain every small error.
UNEXPLAINED = 0.01
VECTOR_LENGTHS = (2, 4, 8, 16, 32)
FLOAT32_ERRORS = (1e-10, 1e-6)  # relative. Its epsilon is 1.2e-7, and a layer can damp or magnify that.
STALE = (
    "The code gives the right result for its earlier weights, so something that was made from those is "
    "out of date."
)
LIKE_FLOAT32 = "The error is the size of float32's rounding, but this network is float64."

Solve = Callable[[Job], Array]


@dataclass(frozen=True, eq=False)
class Fault:
    """A call whose result is wrong."""

    right: Expectation
    result: Array
    differences: list[Difference]  # of the tensors that are wrong, the best clue first
    calls: str = ""  # those that led up to it, unless it was the first on a new network
    earlier: Params | None = None  # the weights that the network had before the present ones

    @property
    def job(self) -> Job:
        return self.right.job

    def agrees_with(self, solve: Solve) -> bool:
        return not Expectation(self.job, solve).agreement(self.result).faults

    @np.errstate(all="ignore")
    def is_explained_by(self, solve: Solve) -> bool:
        left, whole = (np.linalg.norm(self.result - each) for each in (solve(self.job), self.right.exact))
        return bool(left < UNEXPLAINED * whole) and self.agrees_with(solve)


def cause_of(faults: list[Fault], right_jobs: Sequence[Job] = ()) -> str | None:
    """A sentence, if one cause gives the numbers of all these faults, and does no harm in the right jobs.

    The first fault should be the clearest.
    """
    if not faults or not all(np.isfinite(fault.result).all() for fault in faults):
        return None
    first = faults[0]
    if all(_is_stale(fault) for fault in faults):
        return STALE
    fitting = [
        words
        for words, solve in _suspects([fault.job for fault in faults])
        if first.is_explained_by(solve)
        and all(fault.agrees_with(solve) for fault in faults[1:])
        and not any(Expectation(job).agreement(solve(job)).faults for job in right_jobs)
    ]
    return f"The code {'; or it '.join(dict.fromkeys(fitting))}." if fitting else None


def is_like_float32(fault: Fault) -> bool:
    least, most = FLOAT32_ERRORS
    return fault.job.net.dtype == "float64" and least < fault.differences[0].severity < most


def _is_stale(fault: Fault) -> bool:
    earlier = fault.earlier
    return bool(
        earlier and fault.is_explained_by(lambda job: reference.expected(replace(job, start=earlier)))
    )


def _suspects(jobs: list[Job]) -> Iterator[tuple[str, Solve]]:
    for mistake in MISTAKES:
        yield mistake.words, mistake.result
    for (axis, loop), length in product(enumerate(("inputs", "outputs")), VECTOR_LENGTHS):
        # Where a layer has no whole vector, all of it would be left out, and many mistakes do that.
        if any(
            all(each.shape[axis] >= length for each in job.start.weights) for job in jobs if not job.calls
        ):
            words = (
                f"stops its loop over a layer's {loop} after the last whole vector, and leaves out the rest"
            )
            yield words, partial(_without_tails, axis, length)


def _without_tails(axis: int, length: int, job: Job) -> Array:
    cut = copied(job.net, job.start)
    for weights in cut.weights:
        weights.swapaxes(0, axis)[weights.shape[axis] // length * length :] = 0
    return reference.expected(replace(job, start=cut))
