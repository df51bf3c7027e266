"""Takes rounds until there are enough. Every command that times anything does so through this."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

from mlpbench.correctness.verifier import Verifier
from mlpbench.errors import Failure
from mlpbench.record.estimates import MIN_ROUNDS, Estimates, estimate
from mlpbench.record.schema import Reading, Row
from mlpbench.timing.neighbours import Lookout
from mlpbench.timing.rounds import Entry, Round, Timed

GROUP = 12  # the most workers that are alive at once
MOST_ROUNDS = 200  # unless a number is asked for
# A verdict that is looked for after every round has many chances to be there by luck, so each look is strict.
LOOK_CONFIDENCE = 0.995


@dataclass(frozen=True)
class Measurement:
    readings: Mapping[str, tuple[Reading, ...]] = field(default_factory=dict)  # of those that did not fail
    failures: Mapping[str, Failure] = field(default_factory=dict)

    @property
    def rounds(self) -> int:
        """That every entry has had."""
        return min(map(len, self.readings.values()), default=0)

    @property
    def spent_seconds(self) -> float:
        return sum(reading.spent_seconds for readings in self.readings.values() for reading in readings)

    def row_after(self, row: Row) -> Row:
        """With its readings, or with its failure."""
        if row.impl in self.failures:
            return row.failed(self.failures[row.impl])
        return row.model_copy(update={"rounds": list(self.readings.get(row.impl, ()))})


@dataclass(frozen=True)
class Until:
    """The stopping rule. After the fewest rounds that give an interval, it ends at an answer or in time."""

    seconds: float = 0.0  # for a dozen entries. More get more, in proportion.
    is_answered: Callable[[Estimates], bool] = lambda _: False
    rounds: int | None = None  # exactly this many, in place of the rest

    def is_reached(self, taken: Measurement, baseline: str) -> bool:
        if self.rounds is not None or taken.rounds < MIN_ROUNDS:
            return taken.rounds >= (self.rounds or MIN_ROUNDS)
        after_half_a_round = taken.spent_seconds * (1 + 0.5 / taken.rounds)
        is_late = after_half_a_round >= self.seconds * max(len(taken.readings) / GROUP, 1)
        return is_late or taken.rounds >= MOST_ROUNDS or self.is_answered(estimate(taken.readings, baseline))


def measure(entries: Sequence[Entry], baseline: str, verifier: Verifier, until: Until) -> Measurement:
    return [Measurement(), *measuring(entries, baseline, verifier, until, Measurement())][-1]


def measuring(
    entries: Sequence[Entry],
    baseline: str,
    verifier: Verifier,
    until: Until,
    taken: Measurement,
    lookout: Lookout | None = None,
) -> Iterator[Measurement]:
    """All that has been measured, after each round. It goes on from `taken`."""
    by_name = {entry.name: entry for entry in entries}
    while (left := [name for name in by_name if name not in taken.failures]) and not until.is_reached(
        taken, baseline
    ):
        readings, failures = dict(taken.readings), dict(taken.failures)
        for group in _groups(left, baseline):
            number = 1 + max((each[-1].round for each in readings.values() if each), default=-1)
            present, began = [by_name[name] for name in group if name not in failures], perf_counter()
            timed, failed = _checked_round(present, verifier, lookout)
            spent = (perf_counter() - began) / len(present)
            for name, own in timed.items():
                reading = Reading(round=number, passes=own.count, spent_seconds=spent, **vars(own.passes))
                readings[name] = (*readings.get(name, ()), reading)
                by_name[name] = replace(by_name[name], pass_seconds=own.running_seconds / own.count)
            for name, failure in failed.items():
                reason = f"in round {len(readings.pop(name, ())) + 1}: {failure.reason}"
                failures[name] = replace(failure, reason=reason)
        yield (taken := Measurement(readings, failures))


def _groups(names: list[str], baseline: str) -> list[list[str]]:
    """Many do not fit into one round. The baseline is in each group, and makes the groups comparable."""
    if len(names) <= GROUP:
        return [names]
    others = [name for name in random.sample(names, len(names)) if name != baseline]
    count = math.ceil(len(others) / (GROUP - 1))
    return [[baseline] * (baseline in names) + others[first::count] for first in range(count)]


def _checked_round(
    entries: list[Entry], verifier: Verifier, lookout: Lookout | None
) -> tuple[dict[str, Timed], dict[str, Failure]]:
    """A time counts only if the passes that took it gave the right result."""
    with Round(verifier.pool, lookout) as this_round:
        timed = this_round.time(entries)
    failures = this_round.failures
    for entry in entries:
        try:
            for result in timed[entry.name].results if entry.name in timed else ():
                verifier.verify(entry.program, entry.job, result)
        except Failure as failure:
            failures[entry.name] = failure
    return {name: each for name, each in timed.items() if name not in failures}, failures
