"""From readings to estimates, and from an estimate to a verdict. A round is the unit of evidence."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from scipy.special import stdtrit

from mlpbench.record.schema import Reading

CONFIDENCE = 0.95
MIN_ROUNDS = 4  # fewer give no interval
TRUSTED_ROUNDS = 10  # an interval from fewer is too often narrow by luck to stop on

Verdict = Literal["faster", "slower", "equal", "undecided"]
T = TypeVar("T")


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # NaN if there were too few rounds
    high: float

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def width(self) -> float:
        return (self.high - self.low) / self.value

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high * factor)


class Projected(Estimate):
    """A speed-up that rests on a projected time. It is marked wherever it is put into words."""


def judge(speedup: Estimate, margin: float) -> Verdict:
    """This one rule is behind every sentence, rank and comparison."""
    if speedup.low > 1 + margin:
        return "faster"
    if speedup.high < 1 / (1 + margin):
        return "slower"
    if speedup.low >= 1 / (1 + margin) and speedup.high <= 1 + margin:
        return "equal"
    return "undecided"


def shared_ranks(fastest_first: Sequence[T], is_slower: Callable[[T, T], bool]) -> Iterator[int]:
    """The ranks of items that are sorted.

    An item starts a new rank if it is slower than the last to do so.
    """
    first = 0
    for place, each in enumerate(fastest_first):
        if place and is_slower(each, fastest_first[first]):
            first = place
        yield first + 1


class Estimates:
    """The times and speed-ups of one measurement. A speed-up is always the quotient of two times."""

    def __init__(self, times: Mapping[str, Mapping[int, float]], baseline: str) -> None:
        """`times` has each one's seconds per sample, by round."""
        self.times, self.baseline = times, baseline
        # Not everyone is in every round, but the baseline is. It shows how fast the machine was in each.
        own = times.get(baseline, {})
        typical = statistics.geometric_mean(own.values()) if own else 1.0
        self.slowness = {number: seconds / typical for number, seconds in own.items()}

    def time(self, name: str) -> Estimate:
        """Its interval covers the machine's changes of speed, which cancel in a speed-up."""
        measured = mean_of(list(self.times[name].values()))
        return measured.scaled(statistics.geometric_mean(self._steadied(name)) / measured.value)

    def speedup(self, name: str, other: str, confidence: float = CONFIDENCE) -> Estimate | None:
        """How many times as fast as `other` it is, if both were timed."""
        if name not in self.times or other not in self.times:
            return None
        own, theirs = self.times[name], self.times[other]
        if own.keys() == theirs.keys():
            return mean_of([theirs[number] / own[number] for number in own], confidence)
        return unpaired_speedup(self._steadied(name), self._steadied(other), confidence)

    def width(self, name: str) -> float:
        """Of the interval that --precision is about: the speed-up's, or else the time's."""
        gain = self.speedup(name, self.baseline) if len(self.times) > 1 else None
        return (gain or self.time(name)).width

    def are_precise(self, precision: float) -> bool:
        return all(
            len(rounds) >= TRUSTED_ROUNDS and self.width(name) <= precision
            for name, rounds in self.times.items()
        )

    def are_decided(self, margin: float) -> bool:
        """Whether each is known to be faster than the baseline, slower, or equal to it."""
        gains = (self.speedup(name, self.baseline) for name in self.times)
        return all(judge(gain, margin) != "undecided" for gain in gains if gain)

    def fastest_first(self) -> list[str]:
        return sorted(self.times, key=lambda name: self.time(name).value)

    def _steadied(self, name: str) -> list[float]:
        return [seconds / self.slowness.get(number, 1) for number, seconds in self.times[name].items()]


def estimate(
    readings: Mapping[str, Sequence[Reading]], baseline: str, method: type[Estimates] = Estimates
) -> Estimates:
    times = {name: {reading.round: reading.seconds for reading in own} for name, own in readings.items()}
    return method({name: own for name, own in times.items() if own}, baseline)


def had_a_neighbour(readings: Iterable[Reading]) -> bool:
    return any(reading.had_a_neighbour for reading in readings)


def mean_of(values: Sequence[float], confidence: float = CONFIDENCE) -> Estimate:
    """The geometric mean, with Student's interval."""
    value = statistics.geometric_mean(values)
    if len(values) < MIN_ROUNDS:
        return Estimate(value, math.nan, math.nan)
    return _around(value, _variance(values), len(values) - 1, confidence)


def unpaired_speedup(
    times: Sequence[float], others: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate:
    """For two that were not in the same rounds, with Welch's interval."""
    value = statistics.geometric_mean(others) / statistics.geometric_mean(times)
    if min(len(times), len(others)) < MIN_ROUNDS:
        return Estimate(value, math.nan, math.nan)
    own, theirs = _variance(times), _variance(others)
    doubt = own**2 / (len(times) - 1) + theirs**2 / (len(others) - 1)
    return _around(value, own + theirs, (own + theirs) ** 2 / doubt if doubt else 1, confidence)


def _variance(values: Sequence[float]) -> float:
    """Of the logarithm of their geometric mean."""
    logs = list(map(math.log, values))
    mean = statistics.fmean(logs)
    return sum((log - mean) ** 2 for log in logs) / (len(logs) - 1) / len(logs)


def _around(value: float, variance: float, freedom: float, confidence: float) -> Estimate:
    factor = math.exp(stdtrit(freedom, (1 + confidence) / 2) * math.sqrt(variance))
    return Estimate(value, value / factor, value * factor)
