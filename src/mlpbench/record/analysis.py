"""The one analysis of a run.

The pages, the terminal, the history and `compare RUN RUN` all read their figures here.
"""

from functools import cached_property
from typing import Self

from mlpbench.record.estimates import CONFIDENCE, Estimate, Projected, estimate, judge, shared_ranks
from mlpbench.record.old_formats import METHODS
from mlpbench.record.schema import Row, Run


class Standings:
    """The times, speed-ups and ranks on one workload."""

    def __init__(self, run: Run, workload: str) -> None:
        self.margin = run.plan.margin
        self.with_a_time = {row.impl: row for row in run.rows if row.workload == workload and row.has_time}
        self.rows = {
            impl: row for impl, row in self.with_a_time.items() if row.timed
        }  # those that are ranked
        readings = {impl: row.rounds for impl, row in self.with_a_time.items()}
        self.estimates = estimate(readings, run.plan.baseline, METHODS[run.plan.method])
        self.time, self.width = self.estimates.time, self.estimates.width

    def speedup(self, impl: str, other: str, confidence: float = CONFIDENCE) -> Estimate | None:
        """How many times as fast as `other` it is, if both have a time."""
        gain = self.estimates.speedup(impl, other, confidence)
        if gain and (self.with_a_time[impl].projected or self.with_a_time[other].projected):
            return Projected(gain.value, gain.low, gain.high)
        return gain

    @cached_property
    def ranks(self) -> dict[str, int]:
        """Fastest first."""

        def is_slower(impl: str, other: str) -> bool:
            gain = self.speedup(impl, other)
            return gain is None or judge(gain, self.margin) == "slower"

        impls = [impl for impl in self.estimates.fastest_first() if impl in self.rows]
        return dict(zip(impls, shared_ranks(impls, is_slower), strict=True))


class Analysis(Run):
    """A run that will change no more, with what follows from its readings. Each figure is worked out once."""

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.model_construct(**{name: getattr(run, name) for name in Run.model_fields})

    @cached_property
    def standings(self) -> dict[str, Standings]:
        """By workload."""
        return {workload.name: Standings(self, workload.name) for workload in self.plan.workloads}

    def timed_rows(self, workload: str) -> dict[str, Row]:
        return self.standings[workload].rows

    def without(self, impls: set[str]) -> Self:
        rows = [row for row in self.rows if row.impl not in impls]
        builds = {impl: built for impl, built in self.builds.items() if impl not in impls}
        return self.of(self.model_copy(update={"rows": rows, "builds": builds}))


def unlike(before: Run, after: Run, workload: str) -> str | None:
    """How two runs did different work under this name, if they did."""
    if reason := before.workload(workload).difference(after.workload(workload)):
        return reason
    old_data, new_data = before.data[workload], after.data[workload]
    if old_data.checksum != new_data.checksum:
        return (
            f"the data differs ({old_data.name}, {old_data.train_rows:,} rows; {new_data.name}, "
            f"{new_data.train_rows:,} rows)"
        )
    return None
