"""The machine's peak rate of arithmetic."""

from mlpbench.asv_internals import Benchmark
from mlpbench.runs.building import BUILT_IN_SECONDS
from mlpbench.workers.pool import Pool


def peak_rate(pool: Pool, dtype: str, tries: int = 20) -> float | None:
    """In operations per second on one core, at its best moment. Without a compiler there is none."""
    with pool.worker() as worker:
        worker.expected_seconds = BUILT_IN_SECONDS
        return worker.call(_best_rate, dtype, tries)


def _best_rate(dtype: str, tries: int) -> float | None:
    seconds = Benchmark("machine:MultiplyAdd", "time_per_operation", dtype).samples(tries)
    return 1 / min(seconds) if seconds else None
