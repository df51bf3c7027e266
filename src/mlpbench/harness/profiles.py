"""How much a run measures."""

from dataclasses import dataclass

CORE = ("python", "numpy", "c-O0", "c-O3", "c-asm", "c-tuned")
FRAMEWORKS = ("torch", "jax", "sklearn")
# Left out of the sweeps unless named: one step of the first two takes seconds there, and the third is c-O3.
NOT_SWEPT = ("python", "c-O0", "c-asm")
SWEEP_CALL_SECONDS = 0.03


@dataclass(frozen=True)
class Profile:
    workloads: tuple[str, ...]
    rounds: int
    call_seconds: float  # a timed call does the longest prefix of the work that fits in this
    whole_seconds: float  # the whole work is run and checked once, if it fits in this
    seeds: int  # for time to accuracy
    whole_data: bool = False


_STANDARD = ("xor", "or", "and", "mnist-online", "mnist-batch", "mnist-predict", "dense-batch")

PROFILES = {
    "quick": Profile(("xor", "mnist-online", "mnist-batch"), 6, 0.01, 0.4, 3),
    "standard": Profile(_STANDARD, 15, 0.025, 1.0, 5),
    "full": Profile(
        (*_STANDARD, "fashion-batch", "width-sweep", "batch-sweep"), 12, 0.5, 5.0, 5, whole_data=True
    ),
}
