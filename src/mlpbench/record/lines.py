"""The names that measurements have in asv's history."""

import re
from dataclasses import dataclass

from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import Workload

PARAMETER = "implementation"


@dataclass(frozen=True)
class Metric:
    module: str  # the first part of its name
    method: str
    title: str
    unit: str

    @property
    def suite(self) -> str:
        return f"{self.module}:{self.module.capitalize()}"


TRAINING = Metric("training", "time_per_sample", "training time per sample", "seconds")
PREDICTION = Metric("prediction", "time_per_sample", "prediction time per sample", "seconds")
MEMORY = Metric("memory", "track_peak", "peak memory", "bytes")
LOSS = Metric("quality", "track_loss", "final test loss", "loss")
# asv takes lower as better for every benchmark, so it would list a rise in accuracy as a regression.
ERROR = Metric("quality", "track_error", "final test error rate", "share wrong")
ACCURACY = Metric("quality", "track_accuracy", "final test accuracy", "share correct")  # of earlier releases
METRICS = (TRAINING, PREDICTION, MEMORY, LOSS, ERROR, ACCURACY)


@dataclass(frozen=True)
class Line:
    """A workload's identity in the history. Unlike work gets another, so the two never share a graph."""

    identifier: str
    title: str
    version: str

    def name(self, metric: Metric) -> str:
        return f"{metric.module}.{self.identifier}.{metric.method}"

    def pretty_name(self, metric: Metric) -> str:
        return inert(f"{self.title}: {metric.title}")


def line_of(workload: Workload, threads: int = 1, data_name: str = "", data_checksum: str = "") -> Line:
    identifier = re.sub(r"\W", "_", workload.name, flags=re.ASCII).lstrip("_")
    if threads == 1 and workload in catalogue.standard():
        return Line(identifier, workload.name, workload.fingerprint())
    version = workload.fingerprint(threads, data_checksum)
    title = f"{workload.name} on {data_name}" + (f", {threads} threads" if threads > 1 else "")
    return Line(f"{identifier}_{version[:6]}", title, version)


def parse(name: str, version: str) -> tuple[Line, Metric] | None:
    """Undoes `Line.name`. A name does not hold the title, so the identifier stands in for it."""
    module, _, rest = name.partition(".")
    identifier, _, method = rest.partition(".")
    metric = next((metric for metric in METRICS if (metric.module, metric.method) == (module, method)), None)
    return (Line(identifier, identifier, version), metric) if metric else None


def inert(text: str) -> str:
    """asv's pages insert names as HTML."""
    return re.sub(r'[<>&"]', "_", text)
