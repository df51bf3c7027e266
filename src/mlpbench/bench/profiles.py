"""The profiles: which workloads are used, with how much data, and how long they are measured."""

from dataclasses import dataclass

from mlpbench.bench.effort import Effort
from mlpbench.record.estimates import MIN_ROUNDS
from mlpbench.workloads.catalogue import STANDARD

# Left out of the sweeps unless named: one step of the first two takes seconds there, and the third is c-O3.
NOT_SWEPT = ("python", "c-O0", "c-asm")
SWEEP_SHARE = 0.25  # of the time that another workload gets


@dataclass(frozen=True)
class Profile:
    workloads: tuple[str, ...]
    precision: float  # rounds go on until each interval is this narrow,
    seconds: float  # or until they have taken this long on a workload
    whole_seconds: float  # python and c-O0 do the whole work if that takes no longer, and otherwise its start
    patience: float  # the seconds that a run may wait, in all, for a neighbour to leave its core
    seeds: int  # for time to accuracy
    whole_data: bool = False

    @property
    def effort(self) -> Effort:
        return effort_for(self.seconds, self.whole_seconds)


def effort_for(seconds: float, whole_seconds: float) -> Effort:
    """An implementation is timed on the whole work if the fewest rounds of that fit into the seconds."""
    return Effort(seconds / MIN_ROUNDS, whole_seconds)


PROFILES = {
    "quick": Profile(("xor", "mnist-online", "mnist-batch"), 0.4, 4.0, 0.5, 3.0, 3),
    "standard": Profile(STANDARD, 0.15, 15.0, 1.0, 30.0, 5),
    "full": Profile(
        (*STANDARD, "fashion-batch", "width-sweep", "batch-sweep"), 0.1, 60.0, 10.0, 120.0, 5, whole_data=True
    ),
}
