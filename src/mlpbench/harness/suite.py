"""What the asv suites in benchmarks/ share: one benchmark per workload, with the implementation as parameter.

Under `mlpbench run`, each process is assigned one cell. Under plain `asv run`, the suites offer the
standard profile, and each process sizes its own job.
"""

import functools
import re
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlpbench.errors import Unsupported
from mlpbench.harness import catalogue
from mlpbench.harness.job import Job, Session
from mlpbench.harness.profiles import CORE, PROFILES
from mlpbench.harness.trial import longest_prefix, settling_seconds
from mlpbench.harness.workload import Workload
from mlpbench.impls import registry
from mlpbench.impls.registry import Entry
from mlpbench.network.spec import Array

CALLS_PER_ROUND = 3  # timed, after one that warms up


@dataclass(frozen=True)
class Metric:
    module: str  # in benchmarks/
    method: str
    title: str
    unit: str


TRAINING = Metric("training", "time_per_sample", "training time per sample", "seconds")
PREDICTION = Metric("prediction", "time_per_sample", "prediction time per sample", "seconds")
MEMORY = Metric("memory", "track_peak", "peak memory", "bytes")
LOSS = Metric("quality", "track_loss", "final test loss", "loss")
ACCURACY = Metric("quality", "track_accuracy", "final test accuracy", "share correct")


def timing_of(workload: Workload) -> Metric:
    return TRAINING if workload.training else PREDICTION


@dataclass(frozen=True)
class Line:
    """A workload's identity in asv's history. Unlike work gets another, so it never shares a graph."""

    identifier: str
    title: str
    version: str

    def name(self, metric: Metric) -> str:
        return f"{metric.module}.{self.identifier}.{metric.method}"

    def pretty_name(self, metric: Metric) -> str:
        return f"{self.title}: {metric.title}"


@functools.cache
def standard_workloads() -> list[Workload]:
    return [catalogue.on_sample(catalogue.built_in()[name]) for name in PROFILES["standard"].workloads]


def line_of(workload: Workload, threads: int = 1, data_name: str = "", data_checksum: str = "") -> Line:
    identifier = re.sub(r"\W", "_", workload.name, flags=re.ASCII).lstrip("_")
    if threads == 1 and workload in standard_workloads():
        return Line(identifier, workload.name, workload.fingerprint())
    version = workload.fingerprint(threads, data_checksum)
    title = f"{workload.name} on {data_name}" + (f", {threads} threads" if threads > 1 else "")
    return Line(f"{identifier}_{version[:6]}", title, version)


@dataclass(frozen=True)
class Cell:
    """One implementation's job on one workload."""

    entry: Entry
    job: Job
    threads: int
    call_seconds: float  # about how long the job takes
    budget_seconds: float  # and how long it was meant to take

    def session(self) -> Session:
        return Session(registry.load(self.entry, self.job.net.dtype), self.job, self.threads)


class Suite:
    assigned: tuple[Workload, Cell] | None = None
    results: dict[int, Array]  # every different result that a timed call gave

    workload: Workload
    param_names = ("implementation",)
    timeout = 300

    def setup(self, impl: str) -> None:
        self.cell = self.assigned[1] if self.assigned else own_cell(self.workload, impl)


class TimedSuite(Suite):
    number = 1
    session: Session | None = None

    def setup(self, impl: str) -> None:
        """asv calls this before every timed call."""
        if self.session is None:
            super().setup(impl)
            cell = self.cell
            self.session, self.results = cell.session().prepare(), {}
            self.run = self.session.run
            # Jobs differ in length between implementations, so asv's clock is made to count per sample.
            self.timer = lambda: time.perf_counter() / cell.job.samples
            if cell.call_seconds > 4 * cell.budget_seconds:  # so slow that warming up changes nothing
                self.warmup_time, self.repeat = 0.0, 1
            else:
                self.warmup_time, self.repeat = max(1e-9, settling_seconds(cell.threads)), CALLS_PER_ROUND
        self.session.reset()

    def teardown(self, impl: str) -> None:
        if self.session is not None:
            result = self.session.result()
            self.results[zlib.crc32(result.data)] = result


def own_cell(workload: Workload, impl: str) -> Cell:
    work, entry, budget = catalogue.work_of(workload), registry.find(impl), PROFILES["standard"].call_seconds
    try:
        *_, session = longest_prefix(registry.load(entry, workload.network.dtype), work, 1, budget)
    except Unsupported as reason:
        raise NotImplementedError(str(reason)) from None  # how asv is told to skip
    return Cell(entry, session.job, 1, session.seconds, budget)


def per_workload(suite: type[Suite], *metrics: Metric) -> dict[str, type[Suite]]:
    """A subclass for each workload that the metrics apply to, by the name that asv should show."""
    workloads = [Suite.assigned[0]] if Suite.assigned else standard_workloads()
    impls = [Suite.assigned[1].entry.name] if Suite.assigned else list(CORE)
    suites = {}
    for workload in workloads:
        if {TRAINING, PREDICTION} & set(metrics) and timing_of(workload) not in metrics:
            continue
        line = line_of(workload)
        methods = {metric.method: _titled(getattr(suite, metric.method), line, metric) for metric in metrics}
        attributes = {"workload": workload, "params": [impls], "version": line.version}
        suites[line.identifier] = type(line.identifier, (suite,), attributes | methods)
    return suites


def _titled(method: Callable[..., Any], line: Line, metric: Metric) -> Callable[..., Any]:
    @functools.wraps(method)
    def benchmark(self: Suite, impl: str) -> Any:
        return method(self, impl)

    benchmark.__dict__.update(pretty_name=line.pretty_name(metric), unit=metric.unit)
    return benchmark
