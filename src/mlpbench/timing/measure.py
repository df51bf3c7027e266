"""Takes rounds until there are enough. Every command that times anything does so through this."""

import math
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Self

from mlpbench.correctness.verifier import Verifier
from mlpbench.failures import Failure
from mlpbench.record.estimates import MIN_ROUNDS, Estimates, estimate, had_a_neighbour, judge
from mlpbench.record.schema import MARGIN, Reading, Row, StoppedBy
from mlpbench.timing import suspension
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
    stopped_by: StoppedBy | None = None  # None while more rounds are due
    set_aside: Mapping[str, tuple[Reading, ...]] = field(default_factory=dict)  # these go into no figure

    @classmethod
    def of(
        cls, readings: Mapping[str, Sequence[Reading]], failures: Mapping[str, Failure], fewest: int
    ) -> Self:
        """Sets aside the rounds that had a neighbour, if that leaves every entry the fewest that it needs.

        A speed-up beside a neighbour is another number, and a mean over both kinds of round is neither.
        """
        alone = {name: tuple(r for r in own if not r.had_a_neighbour) for name, own in readings.items()}
        if any(len(own) < fewest for own in alone.values()):
            return cls({name: tuple(own) for name, own in readings.items()}, failures)
        shared = {name: tuple(r for r in own if r.had_a_neighbour) for name, own in readings.items()}
        return cls(alone, failures, set_aside=shared)

    def all_readings(self) -> dict[str, list[Reading]]:
        return {name: [*own, *self.set_aside.get(name, ())] for name, own in self.readings.items()}

    @property
    def had_a_neighbour(self) -> bool:
        return had_a_neighbour(reading for own in self.readings.values() for reading in own)

    @property
    def is_mixed(self) -> bool:
        """Whether its figures rest both on rounds that had a neighbour, and on rounds that had none."""
        return len({reading.had_a_neighbour for own in self.readings.values() for reading in own}) > 1

    @property
    def rounds(self) -> int:
        """The number of rounds that every entry has had, with those that were set aside."""
        return min(map(len, self.all_readings().values()), default=0)

    @property
    def spent_seconds(self) -> float:
        """Of the time for measuring. While undisturbed rounds are still too few, they use up none of it."""
        readings = [reading for own in self.all_readings().values() for reading in own]
        if self.is_mixed:
            readings = [reading for reading in readings if reading.had_a_neighbour]
        return sum(reading.spent_seconds for reading in readings)

    def row_after(self, row: Row) -> Row:
        """With its readings, or with its failure."""
        if row.impl in self.failures:
            return row.failed(self.failures[row.impl])
        rounds, set_aside = list(self.readings.get(row.impl, ())), list(self.set_aside.get(row.impl, ()))
        return row.model_copy(
            update={"rounds": rounds, "set_aside": set_aside, "stopped_by": self.stopped_by}
        )


@dataclass(frozen=True)
class Until:
    """The stopping rule. After the fewest rounds that give an interval, it ends at an answer or in time."""

    seconds: float = 0.0  # for a dozen entries. More get more, in proportion.
    is_answered: Callable[[Estimates], bool] = lambda _: False
    rounds: int | None = None  # exactly this many, in place of the rest
    fewest: int = MIN_ROUNDS  # that must count. The time is never up before so many.

    def reason_to_stop(self, taken: Measurement, baseline: str) -> StoppedBy | None:
        if self.rounds is not None:
            return "rounds" if taken.rounds >= self.rounds else None
        if taken.rounds < MIN_ROUNDS:
            return None
        if not taken.is_mixed and self.is_answered(estimate(taken.readings, baseline)):
            return "precision"
        if taken.rounds >= MOST_ROUNDS:
            return "rounds"
        if taken.rounds < self.fewest:
            return None
        after_half_a_round = taken.spent_seconds * (1 + 0.5 / taken.rounds)
        return "time" if after_half_a_round >= self.seconds * max(len(taken.readings) / GROUP, 1) else None


def until_decided(pairs: Sequence[tuple[str, str]], seconds: float) -> Until:
    """Until each pair of entries has a verdict. An entry that lacks a time is not waited for."""

    def are_decided(found: Estimates) -> bool:
        gains = [found.speedup(name, other, LOOK_CONFIDENCE) for name, other in pairs]
        return all(judge(gain, MARGIN) != "undecided" for gain in gains if gain)

    return Until(seconds, are_decided)


def measuring(
    entries: Sequence[Entry],
    baseline: str,
    verifier: Verifier,
    until: Until,
    taken: Measurement,
    lookout: Lookout,
) -> Iterator[Measurement]:
    """All that has been measured, after each round. It goes on from `taken`."""
    by_name, is_done = {entry.name: entry for entry in entries}, until.reason_to_stop(taken, baseline)
    while not is_done and (left := [name for name in by_name if name not in taken.failures]):
        readings, failures = taken.all_readings(), dict(taken.failures)
        for group in _groups(left, baseline):
            number = 1 + max((each.round for own in readings.values() for each in own), default=-1)
            present = [by_name[name] for name in group if name not in failures]
            outcome = _undisturbed_round(present, verifier, lookout)
            for name, own in outcome.timed.items():
                reading = Reading(
                    round=number,
                    seconds=own.seconds,
                    passes=own.count,
                    waited=own.waited,
                    includes_waiting=own.includes_waiting,
                    shared=outcome.shared,
                    spent_seconds=outcome.seconds / len(present),
                )
                readings[name] = _timed_alike([*readings.get(name, ()), reading])
                by_name[name] = replace(by_name[name], pass_seconds=own.running_seconds / own.count)
            for name, failure in outcome.failures.items():
                failures[name] = replace(failure, round=len(readings.pop(name, ())) + 1)
        lookout.remember()
        taken = Measurement.of(readings, failures, until.fewest)
        is_done = until.reason_to_stop(taken, baseline)
        yield replace(taken, stopped_by=is_done)


def _timed_alike(readings: list[Reading]) -> list[Reading]:
    """Waiting for the core cannot be left out for a program that works beside a timer of its own.

    One round's few looks can miss such a timer. So what any round saw of it holds for all of them.
    """
    if any(reading.includes_waiting for reading in readings):
        return [reading.with_waiting() for reading in readings]
    return readings


def _groups(names: list[str], baseline: str) -> list[list[str]]:
    """Many do not fit into one round. The baseline is in each group, and makes the groups comparable."""
    if len(names) <= GROUP:
        return [names]
    others = [name for name in random.sample(names, len(names)) if name != baseline]
    count = math.ceil(len(others) / (GROUP - 1))
    return [[baseline] * (baseline in names) + others[first::count] for first in range(count)]


@dataclass(frozen=True)
class RoundOutcome:
    timed: dict[str, Timed]
    failures: dict[str, Failure]
    seconds: float  # that it took, without waiting for a neighbour to leave
    shared: float  # the part of its slices that had a neighbour


def _undisturbed_round(entries: list[Entry], verifier: Verifier, lookout: Lookout) -> RoundOutcome:
    """A round in which this process was suspended was not side by side, and so is repeated."""
    while True:
        with suspension.noticed() as was_suspended:
            outcome = _checked_round(entries, verifier, lookout)
        if not was_suspended.is_set():
            return outcome


def _checked_round(entries: list[Entry], verifier: Verifier, lookout: Lookout) -> RoundOutcome:
    """A time counts only if the passes that took it gave the right result."""
    began, waited_before, looks_before = perf_counter(), lookout.waited, len(lookout.sightings)
    with Round(verifier.pool, verifier.work.workload.name, lookout) as this_round:
        timed = this_round.time(entries)
    failures = this_round.failures
    for entry in entries:
        try:
            for result in timed[entry.name].results if entry.name in timed else ():
                verifier.verify(entry.program, entry.job, result)
        except Failure as failure:
            failures[entry.name] = failure
    return RoundOutcome(
        {name: each for name, each in timed.items() if name not in failures},
        failures,
        perf_counter() - began - (lookout.waited - waited_before),
        statistics.fmean(lookout.sightings[looks_before:] or [0]),
    )
