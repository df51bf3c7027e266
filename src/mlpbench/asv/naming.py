"""The names that measurements have in asv's history."""

import re
from dataclasses import dataclass
from functools import cache

from mlpbench.asv.metrics import METRICS, Metric
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import Workload

PARAMETER = "implementation"


@dataclass(frozen=True)
class Line:
    """A workload's identity in the history. Different work gets a different one, and so its own graph."""

    identifier: str
    title: str
    version: str

    def name(self, metric: Metric) -> str:
        return f"{metric.module}.{self.identifier}.{metric.method}"

    def pretty_name(self, metric: Metric) -> str:
        return inert(f"{self.title}: {metric.title}")


def line_of(workload: Workload, threads: int = 1, data_name: str = "", data_checksum: str = "") -> Line:
    identifier = re.sub(r"\W", "_", workload.name, flags=re.ASCII).lstrip("_")
    if threads == 1 and workload in _plainly_named():
        return Line(identifier, workload.name, workload.fingerprint())
    if threads == 1 and catalogue.is_shortened_gate(workload):
        title, version = f"{workload.name}, {catalogue.SAMPLE_GATE_EPOCHS:,} epochs", workload.fingerprint()
        return Line(f"{identifier}_{catalogue.SAMPLE_GATE_EPOCHS}_epochs", title, version)
    if threads == 1 and workload.data.split == "train" and workload in catalogue.standard():
        title = f"{workload.name}, training images"
        return Line(f"{identifier}_training_images", title, workload.fingerprint())
    version = workload.fingerprint(threads, data_checksum)
    title = f"{workload.name} on {data_name}" + (f", {threads} threads" if threads > 1 else "")
    return Line(f"{identifier}_{version[:6]}", title, version)


@cache
def _plainly_named() -> list[Workload]:
    """The workloads that histories already hold under their bare names.

    asv would hide their old points if different work were filed under one of these names.
    """
    return [catalogue.with_less_data(catalogue.built_in()[name]) for name in catalogue.STANDARD]


def parse(name: str, version: str) -> tuple[Line, Metric] | None:
    """Undoes `Line.name`. A name does not hold the title, so the identifier stands in for it."""
    module, _, rest = name.partition(".")
    identifier, _, method = rest.partition(".")
    metric = next((metric for metric in METRICS if (metric.module, metric.method) == (module, method)), None)
    return (Line(identifier, identifier, version), metric) if metric else None


def parameter_of(impl: str, differs: bool) -> str:
    """Code that differs on purpose is not checked, so it gets a line of its own, which says so."""
    return inert(f"{impl} (differs)" if differs else impl)


def inert(text: str) -> str:
    """asv's pages insert names as HTML."""
    return re.sub(r'[<>&"]', "_", text)
