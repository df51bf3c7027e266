"""The seam between mlpbench and the asv suites in benchmarks/.

A suite measures with a `Stopwatch`. In a run, the worker hands it one. Under asv's own commands, the
classes from `per_workload` make their own, on the job that a run would choose.
"""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from mlpbench.errors import Unsupported
from mlpbench.impls.registry import CORE
from mlpbench.record.lines import PARAMETER, Line, Metric, line_of
from mlpbench.timing.length import STANDARD_SECONDS, longest_job
from mlpbench.timing.stopwatch import Stopwatch
from mlpbench.toolchains import languages
from mlpbench.workers.cores import nearest_cores
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import Workload


class Suite(ABC):
    param_names = (PARAMETER,)
    timeout = 300

    @abstractmethod
    def stopwatch_for(self, impl: str) -> Stopwatch:
        """Prepared and warmed up. asv passes over a class for as long as it lacks this."""


class TimedSuite(Suite):
    """Each of asv's samples is one pass over the job."""

    number, warmup_time = 1, 0.0
    stopwatch: Stopwatch

    def setup(self, impl: str) -> None:
        """asv calls this before every pass."""
        if not hasattr(self, "stopwatch"):
            self.stopwatch = self.stopwatch_for(impl)
        self.stopwatch.reset()

    def timer(self) -> float:
        return self.stopwatch.timer()


def per_workload(suite: type[Suite], workloads: list[Workload], *metrics: Metric) -> dict[str, type[Suite]]:
    """A subclass for each workload, by the name that asv should show."""
    suites = {}
    for workload in workloads:
        line = line_of(workload)
        methods = {metric.method: _titled(getattr(suite, metric.method), line, metric) for metric in metrics}
        attributes = {"workload": workload, "params": [CORE], "version": line.version}
        attributes |= {"stopwatch_for": _own_stopwatch}
        suites[line.identifier] = type(line.identifier, (suite,), attributes | methods)
    return suites


def _own_stopwatch(suite: Any, impl: str) -> Stopwatch:
    work = catalogue.work_of(suite.workload)
    if cores := nearest_cores()[:1]:
        os.sched_setaffinity(0, cores)
    try:
        stopwatch = Stopwatch(languages.find(impl).build_if_available(work.workload.network.dtype), 1)
        samples = longest_job(work, lambda n: stopwatch.trial(work.job(n)).seconds, STANDARD_SECONDS)
        stopwatch.prepare(work.job(samples))
    except Unsupported as reason:
        raise NotImplementedError(str(reason)) from None  # how asv is told to skip
    stopwatch.warm_up()
    return stopwatch


def _titled(method: Callable[..., Any], line: Line, metric: Metric) -> Callable[..., Any]:
    @functools.wraps(method)
    def benchmark(self: Suite, impl: str) -> Any:
        return method(self, impl)

    benchmark.__dict__.update(pretty_name=line.pretty_name(metric), unit=metric.unit)
    return benchmark
