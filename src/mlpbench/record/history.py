"""Files a run in asv's history, for `asv publish`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from mlpbench.asv_internals import (
    FAILED,
    SKIPPED,
    Description,
    Occasion,
    Point,
    Series,
    add_to_history,
    revise_history,
)
from mlpbench.errors import FAULTS
from mlpbench.record import lines
from mlpbench.record.estimates import MIN_ROUNDS
from mlpbench.record.schema import Run
from mlpbench.record.standings import Standings
from mlpbench.workloads.workload import Workload

CONFIGURATION = Path("asv.conf.json")


@dataclass(frozen=True)
class Filed:
    folder: Path
    replaced: int  # times that the commit had already
    kept: int  # those of them that were measured with more care, and so were not replaced


def file_run(run: Run, committed: int | None) -> Filed | None:
    """`committed` is the time of the run's commit. Outside a repository that asv knows, nothing is filed."""
    environment, checkout = run.environment, run.environment.working_directory_git
    if not (checkout and committed and CONFIGURATION.is_file()):
        return None
    machine = machine_name(environment.cpu, environment.cores)
    occasion = Occasion(
        {"machine": machine, "cpu": environment.cpu, "os": environment.system},
        "dirty" if checkout.dirty else "clean",
        checkout.commit,
        committed,
        environment.python,
        datetime.fromisoformat(run.started),
    )
    measured = [series for name in run.plan.main_workloads for series in _series(run, run.workload(name))]
    replaced = kept = 0

    def choose(earlier: Point, new: Point) -> Point:
        nonlocal replaced, kept
        # Two dirty trees may hold different code, so there the newer point is always the one that counts.
        stays = new.is_skipped or (not checkout.dirty and _is_rougher(new, earlier))
        if earlier.samples and new.samples:
            replaced, kept = replaced + (not stays), kept + stays
        return earlier if stays else new

    return Filed(add_to_history(CONFIGURATION, occasion, measured, choose), replaced, kept)


def _is_rougher(new: Point, earlier: Point) -> bool:
    """It timed less than half as much, or it lacks an interval that the earlier one has."""
    if not (new.samples and earlier.samples):
        return False
    return 2 * new.timed_samples < earlier.timed_samples or len(new.samples) < MIN_ROUNDS <= len(
        earlier.samples
    )


def machine_name(cpu: str, cores: int) -> str:
    """The host's name is left out, since each container or CI job would start a line of its own."""
    return re.sub(r"\W+", "-", f"{cpu} {cores} cores").strip("-")


def bring_up_to_date(folder: Path) -> None:
    """Shows the lines that an `asv run` once hid, and gives earlier releases' accuracies as error rates."""
    revise_history(folder, _lost_description, _as_error_rate)


def _series(run: Run, workload: Workload) -> Iterator[Series]:
    data, standings = run.data[workload.name], Standings(run, workload.name)
    line = lines.line_of(workload, run.plan.threads, data.name, data.checksum)
    rows = [row for row in run.rows if row.workload == workload.name]
    # Quality after only a part of the work would not compare from one commit to the next.
    finished = {impl: row for impl, row in standings.rows.items() if row.checked_samples == data.samples}
    timing = lines.TRAINING if workload.training else lines.PREDICTION
    measures: dict[lines.Metric, dict[str, float | None]] = {
        timing: {impl: standings.time(impl).value for impl in standings.rows},
        lines.MEMORY: {impl: row.memory_bytes for impl, row in standings.rows.items()},
        lines.LOSS: {impl: row.loss for impl, row in finished.items()},
        lines.ERROR: {impl: _complement(row.accuracy) for impl, row in finished.items()},
    }
    for metric, values in measures.items():
        points = {}
        for row in rows:
            point = FAILED if row.status in FAULTS else SKIPPED
            if (value := values.get(row.impl)) is not None:
                timed = row.samples * sum(reading.passes for reading in row.rounds) // len(row.rounds)
                point = Point(value, row.times, timed) if metric is timing else Point(value)
            points[repr(_inert(row.impl))] = point
        if not all(point.is_skipped for point in points.values()):
            yield Series(_description(line, metric, str(workload.network)), points)


def _description(line: lines.Line, metric: lines.Metric, code: str) -> Description:
    return {
        "name": line.name(metric),
        "pretty_name": _inert(line.pretty_name(metric)),
        "code": code,
        "type": "time" if metric.unit == "seconds" else "track",
        "unit": metric.unit,
        "param_names": [lines.PARAMETER],
        "version": line.version,
    }


def _lost_description(name: str, version: str) -> Description | None:
    found = lines.parse(name, version)
    return _description(*found, code="") if found else None


def _as_error_rate(stored: Series) -> Series | None:
    described = stored.description
    found = lines.parse(described["name"], described["version"])
    if not found or found[1] is not lines.ACCURACY:
        return None
    line = replace(found[0], title=described["pretty_name"].removesuffix(f": {lines.ACCURACY.title}"))
    points = {parameter: Point(_complement(point.value)) for parameter, point in stored.points.items()}
    return Series(_description(line, lines.ERROR, described["code"]), points)


def _complement(share: float | None) -> float | None:
    return None if share is None else 1 - share


def _inert(text: str) -> str:
    """asv's pages insert names as HTML."""
    return re.sub(r'[<>&"]', "_", text)
