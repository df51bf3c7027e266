"""From rounds to estimates. A round, in a fresh process, is the unit of evidence."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.stats import quantile_test

CONFIDENCE = 0.95
MIN_ROUNDS = 6  # with fewer, even their whole range covers the median less often than that
# Among dozens of equals, some interval misses 1 by chance. So a rank needs a lead that is surely this large.
RANK_MARGIN = 1.05

Rounds = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # NaN if there were too few rounds
    high: float

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def is_tie(self) -> bool:
        """For a ratio."""
        return self.low <= 1 <= self.high


def median_of(values: Sequence[float]) -> Estimate:
    """The interval is a pair of order statistics, so it assumes nothing about the shape of the noise."""
    ordered = sorted(values)
    low, high = (
        math.nan if math.isnan(place) else ordered[int(place)] for place in _interval_places(len(values))
    )
    return Estimate(statistics.median(ordered), low, high)


@cache
def _interval_places(count: int) -> tuple[float, float]:
    test: Any = quantile_test(np.arange(count, dtype=float))  # its stubs give the interval a wrong type
    low, high = test.confidence_interval(CONFIDENCE)
    return float(low), float(high)


def round_times(rounds: Rounds) -> list[float]:
    """A round counts as its fastest call: within a process, noise only ever adds time."""
    return [min(samples) for samples in rounds]


def time_of(rounds: Rounds) -> Estimate:
    return median_of(round_times(rounds))


def speedup(rounds: Rounds, baseline: Rounds) -> Estimate:
    """Each round is divided by the same round of the baseline, so that drift in the machine cancels."""
    return median_of(
        [base / own for own, base in zip(round_times(rounds), round_times(baseline), strict=True)]
    )


def ranks(contenders: dict[str, Rounds]) -> dict[str, int]:
    """Fastest first. All that are not clearly behind the first of their group share its rank."""
    times = {name: np.log(round_times(rounds)) for name, rounds in contenders.items()}
    drift = np.median(list(times.values()), axis=0) if times else 0
    ranked: dict[str, int] = {}
    leader = None
    for place, name in enumerate(sorted(times, key=lambda name: float(np.median(times[name] - drift))), 1):
        if leader is None or speedup(contenders[leader], contenders[name]).low > RANK_MARGIN:
            leader, ranked[name] = name, place
        ranked[name] = ranked[leader]
    return ranked


def round_order(count: int, seed: int, round_number: int) -> list[int]:
    """Shuffled afresh for each round, so that no implementation always follows the same other."""
    return [int(n) for n in np.random.default_rng([seed, round_number]).permutation(count)]
