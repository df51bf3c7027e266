"""Decides whether a result differs from the reference by more than rounding can explain."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlpbench.data.dataset import Split
from mlpbench.harness import reference
from mlpbench.harness.job import Job
from mlpbench.network.params import flatten, tensors, unflatten
from mlpbench.network.spec import Array

# All in units of the type's epsilon. Rounding errors add like a random walk, hence the square roots below.
SUMMING = 8  # for each sum over a layer's inputs
STORING = 2  # for each time that a parameter is rounded
# But a saturated network repeats the same small update, and loses the same half unit of it each time.
ALIKE_UPDATES = 100
# Some work magnifies rounding: a ReLU's sum lies next to zero, gradients cancel, or training is chaotic.
# To measure that, the reference is run with its start and its targets nudged both ways, by far more than
# any order of additions could.
NUDGE = 256
NUDGE_MARGIN = 4


@dataclass(frozen=True)
class Difference:
    """Between two tensors, as norms."""

    place: str
    error: float
    size: float  # of the right outputs, or of the right change in the parameters
    allowed: float

    @property
    def acceptable(self) -> bool:
        return self.error <= self.allowed  # false for NaN

    def __str__(self) -> str:
        if not math.isfinite(self.error):
            return f"{self.place}: NaN or infinite, or never written"
        if not self.size:
            return f"{self.place}: off by {self.error:.2g}, where the right answer is 0"
        return (
            f"{self.place}: relative error {self.error / self.size:.2g} (rounding explains "
            f"{self.allowed / self.size:.1g})"
        )


@dataclass(frozen=True)
class Agreement:
    distance: float  # the error over all tensors, relative to the outputs or to the parameters' change
    allowed: float
    fault: Difference | None


class Expectation:
    def __init__(self, job: Job, solve: Callable[[Job], Array] = reference.expected) -> None:
        self.job, self.solve = job, solve
        self.epsilon = float(np.finfo(job.net.dtype).eps)
        self.exact = solve(job)

    def judge(self, result: Array) -> Agreement:
        differences = list(self._differences(result, []))
        if not all(d.acceptable for d in differences) and np.isfinite(result).all():
            differences = list(self._differences(result, self._nudged))
        error, size, allowed = (
            math.hypot(*(getattr(d, key) for d in differences)) for key in ("error", "size", "allowed")
        )
        # A fault spreads from the output down, so the topmost layer is the best clue.
        faults = [d for d in differences if not d.acceptable]
        return Agreement(error / (size or 1), allowed / (size or 1), faults[0] if faults else None)

    @cached_property
    def _nudged(self) -> list[Array]:
        """Results from two nearby starts, with the nudge itself taken out again."""
        job, rng = self.job, np.random.default_rng(0)
        start, targets = flatten(job.start).astype(np.float64), job.rows.targets(job.net)
        step, shift = (a * NUDGE * self.epsilon * rng.standard_normal(a.shape) for a in (start, targets))
        results = []
        for sign in (1, -1):
            rows = Split(job.rows.values, targets + sign * shift)
            result = self.solve(replace(job, start=unflatten(job.net, start + sign * step), rows=rows))
            results.append(result - sign * step if job.calls else result)
        return results

    def _differences(self, result: Array, nudged: list[Array]) -> Iterator[Difference]:
        job, exact = self.job, self.exact
        summing = SUMMING * self.epsilon * math.sqrt(sum(job.net.sizes))

        def compare(place: str, part: slice, size: float, rounding: float) -> Difference:
            magnified = max((_norm(other[part] - exact[part]) for other in nudged), default=0)
            return Difference(
                place, _norm(result[part] - exact[part]), size, rounding + NUDGE_MARGIN * magnified
            )

        if not job.calls:
            yield compare(
                "outputs",
                slice(None),
                _norm(exact),
                summing * _norm(exact) + self.epsilon * math.sqrt(exact.size),
            )
            return
        change = exact - flatten(job.start)
        typical_change = _norm(change) / math.sqrt(len(change))  # a small tensor's own may cancel to nothing
        storing = self.epsilon * max(STORING * math.sqrt(job.samples), min(job.samples, ALIKE_UPDATES) / 2)
        numbered = tensors(unflatten(job.net, np.arange(len(exact))))
        for layer, kind, places in sorted(numbered, key=lambda tensor: -tensor[0]):
            part = slice(places.flat[0], places.flat[-1] + 1)
            size = _norm(change[part])
            rounding = summing * max(size, typical_change * math.sqrt(places.size))
            rounding += storing * _norm(exact[part])
            yield compare(f"change in layer {layer + 1} {kind}", part, size, rounding)


def _norm(array: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(array))
