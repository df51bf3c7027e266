"""Files a run in asv's results folder, for `asv publish`. No other module reads or writes asv's JSON."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.config import Config
from asv.machine import Machine
from asv.results import Results
from asv.runner import BenchmarkResult
from filelock import FileLock

from mlpbench.errors import InputError
from mlpbench.harness import catalogue, environment, stats, suite
from mlpbench.harness.record import Row, Run
from mlpbench.harness.suite import Line, Metric

CONFIGURATION = Path("asv.conf.json")


def file_run(run: Run) -> Path | None:
    """Returns asv's results folder; or None, outside a repository that is set up for asv."""
    checkout = run.environment.working_directory_git
    committed = checkout and environment.git(Path.cwd(), "show", "-s", "--format=%ct", checkout.commit)
    if not (checkout and committed and CONFIGURATION.is_file()):
        return None
    try:
        folder = Path(Config.load(str(CONFIGURATION)).results_dir)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            # asv draws a line for each combination of these. So neither the host's name nor the
            # interpreter's path is among them, and changes that are not committed have a line of their own.
            machine = re.sub(r"\W+", "-", f"{run.environment.cpu} {run.environment.cores} cores").strip("-")
            tree = "dirty" if checkout.dirty else "clean"
            date = int(committed) * 1000
            results = Results(
                {"machine": machine, "tree": tree},
                {},
                checkout.commit,
                date,
                run.environment.python,
                tree,
                {},
            )
            results.load_data(str(folder))
            _add(run, results, folder)
            results.save(str(folder))
            described = {"machine": machine, "cpu": run.environment.cpu, "os": run.environment.system}
            util.write_json(str(folder / machine / "machine.json"), described, Machine.api_version)
    except util.UserError as error:
        raise InputError(f"the run is saved, but asv's history could not be read: {error}") from error
    return folder


def _add(run: Run, results: Results, folder: Path) -> None:
    index = Benchmarks.get_benchmark_file_path(str(folder))
    benchmarks = util.load_json(index, api_version=Benchmarks.api_version) if Path(index).exists() else {}
    for workload in run.plan.workloads:
        if catalogue.sweep_point(workload.name):
            continue
        data, rows = run.data[workload.name], run.timed_rows(workload.name)
        line = suite.line_of(workload, run.plan.threads, data.name, data.checksum)
        for metric, values in _metrics(suite.timing_of(workload), rows, data.samples):
            # asv drops the results of a parameter that the index no longer lists.
            listed = benchmarks.get(line.name(metric), {"params": [[]]})["params"][0]
            impls = list(dict.fromkeys([*listed, *values]))
            benchmarks[line.name(metric)] = benchmark = _description(
                line, metric, impls, str(workload.network)
            )
            samples = [values.get(impl) for impl in impls]
            timed = metric.unit == "seconds"
            result = BenchmarkResult(
                [found[0] if found else math.nan for found in samples],
                samples if timed else [None] * len(impls),
                [1 if timed else None] * len(impls),
                0,
                "",
                None,
            )
            measured = {n for n, found in enumerate(samples) if found}
            results.add_result(
                benchmark, result, datetime.fromisoformat(run.started), None, True, selected_idx=measured
            )
    util.write_json(index, benchmarks, Benchmarks.api_version)


def _metrics(
    timing: Metric, rows: dict[str, Row], whole: int
) -> Iterator[tuple[Metric, dict[str, list[float]]]]:
    """Values by asv's name for each implementation. Quality after a prefix would not compare over time."""
    finished = {impl: row for impl, row in rows.items() if row.checked_samples == whole}
    for metric, values in (
        (timing, {_parameter(impl): stats.round_times(row.rounds) for impl, row in rows.items()}),
        (
            suite.MEMORY,
            {
                _parameter(impl): [row.memory_bytes]
                for impl, row in rows.items()
                if row.memory_bytes is not None
            },
        ),
        (
            suite.LOSS,
            {_parameter(impl): [row.loss] for impl, row in finished.items() if row.loss is not None},
        ),
        (
            suite.ACCURACY,
            {_parameter(impl): [row.accuracy] for impl, row in finished.items() if row.accuracy is not None},
        ),
    ):
        if values:
            yield metric, values


def _description(line: Line, metric: Metric, impls: list[str], network: str) -> dict[str, Any]:
    return {
        "name": line.name(metric),
        "pretty_name": _inert(line.pretty_name(metric)),
        "code": network,
        "type": "time" if metric.unit == "seconds" else "track",
        "unit": metric.unit,
        "param_names": list(suite.Suite.param_names),
        "params": [impls],
        "version": line.version,
    }


def _parameter(impl: str) -> str:
    return repr(_inert(impl))


def _inert(text: str) -> str:
    """asv's pages insert names as HTML."""
    return re.sub(r'[<>&"]', "_", text)
