"""Runs one asv benchmark on one cell, in a child process. asv's own runner does all of the timing."""

import importlib.util
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from asv_runner.discovery import get_benchmark_from_name
from threadpoolctl import threadpool_info

from mlpbench.harness.suite import MEMORY, Cell, Suite, line_of, timing_of
from mlpbench.harness.workload import Workload
from mlpbench.network.spec import DTYPES, Array


@dataclass(frozen=True)
class Timing:
    samples: list[float]  # seconds per sample of the work
    results: list[Array]
    cores: int  # that the process could run on
    pools: dict[str, int]  # threads in each BLAS or OpenMP library
    busy: float  # processor time over wall time


def run_benchmark(name: str) -> tuple[Any, Any]:
    """The benchmark's value, and the suite that gave it. This is what `asv run` does in each process."""
    # asv imports the folder by its path, so it is located and not imported.
    spec = importlib.util.find_spec("mlpbench.benchmarks")
    assert spec and spec.origin
    benchmark = get_benchmark_from_name(str(Path(spec.origin).parent), name)
    skipped = benchmark.do_setup()
    value = None if skipped else benchmark.do_run()
    benchmark.do_teardown()
    return value, benchmark.func.__self__


def confine(threads: int) -> int:
    """Stay on this many cores, which also binds libraries that have no setting for threads."""
    if not hasattr(os, "sched_setaffinity"):
        return os.cpu_count() or 1
    here = psutil.Process().cpu_num()  # the scheduler has just chosen it as the least busy
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0), key=lambda core: abs(core - here))[:threads])
    return len(os.sched_getaffinity(0))


def time_cell(workload: Workload, cell: Cell) -> Iterator[Timing]:
    cores = confine(cell.threads)
    Suite.assigned = workload, cell
    wall, processor = time.perf_counter(), time.process_time()
    value, suite = run_benchmark(f"{line_of(workload).name(timing_of(workload))}-0")
    if value is None:
        raise NotImplementedError("while it was being prepared")
    busy = (time.process_time() - processor) / (time.perf_counter() - wall)
    pools = {pool["internal_api"]: pool["num_threads"] for pool in threadpool_info()}
    yield Timing(value["samples"], list(suite.results.values()), cores, pools, busy)


def weigh_cell(workload: Workload, cell: Cell) -> Iterator[float | None]:
    confine(cell.threads)
    Suite.assigned = workload, cell
    yield run_benchmark(f"{line_of(workload).name(MEMORY)}-0")[0]


def peak_rates() -> Iterator[tuple[str, float]]:
    """Floating-point operations per second on one core, for each type."""
    confine(1)
    for number, dtype in enumerate(DTYPES):
        value, _ = run_benchmark(f"machine.MultiplyAdd.time_per_operation-{number}")
        if value:
            yield dtype, 1 / min(value["samples"])
