"""How much a run measures."""

from dataclasses import dataclass

from mlpbench.timing.length import STANDARD_SECONDS
from mlpbench.workloads.catalogue import STANDARD

# Left out of the sweeps unless named: one step of the first two takes seconds there, and the third is c-O3.
NOT_SWEPT = ("python", "c-O0", "c-asm")
SWEEP_SHARE = 0.25  # of the time that another workload gets


@dataclass(frozen=True)
class Profile:
    workloads: tuple[str, ...]
    precision: float  # rounds go on until each interval is this narrow,
    seconds: float  # or until they have taken this long on a workload
    whole_seconds: float  # a built-in does the whole work if that takes no longer, and otherwise its start
    seeds: int  # for time to accuracy
    whole_data: bool = False


PROFILES = {
    "quick": Profile(("xor", "mnist-online", "mnist-batch"), 0.1, 3.5, 0.25, 3),
    "standard": Profile(STANDARD, 0.02, 15.0, STANDARD_SECONDS, 5),
    "full": Profile(
        (*STANDARD, "fashion-batch", "width-sweep", "batch-sweep"), 0.02, 60.0, 10.0, 5, whole_data=True
    ),
}
