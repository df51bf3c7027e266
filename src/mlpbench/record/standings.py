"""The times, speed-ups and ranks on one workload of a run."""

from typing import Literal

from mlpbench.record.earlier import Version1Estimates, Version2Estimates
from mlpbench.record.estimates import Estimates, estimate, judge, shared_ranks
from mlpbench.record.schema import Run

METHODS = {"whole passes": Estimates, "turns": Version2Estimates, "fastest call": Version1Estimates}


class Standings:
    def __init__(self, run: Run, workload: str) -> None:
        self.plan, self.rows = run.plan, run.timed_rows(workload)
        readings = {row.impl: row.rounds for row in run.rows if row.workload == workload and row.has_time}
        self.estimates = estimate(readings, run.plan.baseline, METHODS[run.plan.method])
        self.time = self.estimates.time
        self.speedup = self.estimates.speedup
        self.width = self.estimates.width

    def is_precise(self, impl: str) -> bool:
        return self.plan.precision is not None and self.width(impl) <= self.plan.precision

    def stopped_by(self, impl: str) -> Literal["rounds", "precision", "time"]:
        if self.plan.rounds is not None:
            return "rounds"
        return "precision" if self.is_precise(impl) else "time"

    def ranks(self) -> dict[str, int]:
        """Fastest first."""

        def is_slower(impl: str, other: str) -> bool:
            gain = self.speedup(impl, other)
            return gain is None or judge(gain, self.plan.margin) == "slower"

        impls = [impl for impl in self.estimates.fastest_first() if impl in self.rows]
        return dict(zip(impls, shared_ranks(impls, is_slower), strict=True))
