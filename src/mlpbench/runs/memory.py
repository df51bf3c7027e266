"""How much memory an entry needs."""

from mlpbench.asv_internals import Benchmark
from mlpbench.record.lines import MEMORY
from mlpbench.timing.rounds import Entry
from mlpbench.workers.pool import Pool
from mlpbench.workloads.session import Session


def peak_memory(entry: Entry, pool: Pool) -> float | None:
    """In bytes, where the system can tell."""
    with pool.worker(entry.program) as worker:
        worker.expected_seconds = 4 * entry.pass_seconds
        return worker.call(_tracked, entry, pool.threads)


def _tracked(entry: Entry, threads: int) -> float | None:
    session = Session(entry.program.load(), entry.job, threads)
    return Benchmark(MEMORY.suite, MEMORY.method, session=session).tracked()
