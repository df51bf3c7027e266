"""The tables of a report, as data frames of words. The pages, table.md and the terminal all show these."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mlpbench.failures import FAULTS
from mlpbench.record.analysis import Analysis
from mlpbench.record.estimates import Estimate, judge
from mlpbench.record.schema import Contender, Row
from mlpbench.reports import findings, table, units
from mlpbench.reports.units import duration

MOST_WITH_INTERVALS = 4  # workloads; with more columns, the brackets would not fit
THOUSAND_EPOCHS = 1000 * 60_000  # samples of MNIST
NOTICEABLE_SECONDS = 0.05

# The rows of results.csv, by workload and then by implementation, fastest first.
Results = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Cell:
    """A table's cell that is more than plain text."""

    text: str
    note: str = ""  # follows the text, in fainter type
    tone: str = ""  # "good" or "bad"
    seconds: float | None = None  # if the text is a time
    digits: int = 3

    def __str__(self) -> str:
        return f"{self.text} {self.note}".strip()


def measures(run: Analysis, row: Any) -> dict[str, str | Cell]:
    """The columns of a workload's table. To add a column, add a line here."""
    if not row.timed:
        return {"Time per sample": why_untimed(row)}
    return {
        "Time per sample": time(row),
        f"Speed against {run.plan.baseline}": against_baseline(run, row),
        "Memory": units.size(row.memory_bytes) if pd.notna(row.memory_bytes) else "",
        "Distance from the reference": distance(row),
        "Reference": row.judged_by,
    }


def by_workload(run: Analysis) -> Results:
    """Each row has the columns of results.csv, and a few more that only tables and charts need."""
    stored, results = {(row.workload, row.impl): row for row in run.rows}, {}
    for name, rows in table.results(run).groupby("workload", sort=False):
        workload, own = str(name), [stored[str(name), impl] for impl in rows["impl"]]
        gains = [run.standings[workload].speedup(row.impl, run.plan.baseline) for row in own]
        completed = rows.assign(
            timed=rows["rank"].notna(),
            shares_rank=rows["rank"].duplicated(keep=False),
            gain=pd.Series(gains, rows.index, dtype=object),
            label=[row.label for row in own],
            judged_by=[judged_by(row) for row in own],
        )
        results[workload] = {str(row.impl): row for row in completed.itertuples()}
    return results


def judged_by(row: Row) -> str:
    """The equations, or the built-in that stood in for them. The first release did not record it."""
    return "" if row.stand_in is None else row.stand_in or "the equations"


def every_row(results: Results) -> list[Any]:
    return [row for rows in results.values() for row in rows.values()]


def rank(row: Any) -> str:
    return f"{row.rank}{'=' if row.shares_rank else ''}" if row.timed else ""


def time(row: Any, samples: int = 1, digits: int = 3) -> Cell:
    return _duration(row.seconds_per_sample * samples, digits, units.PROJECTED if row.projected else "")


def _duration(seconds: float, digits: int, note: str = "") -> Cell:
    return Cell(duration(seconds, digits), note, seconds=seconds, digits=digits)


def in_one_unit(column: list[Any]) -> list[Any]:
    """The same cells, with all of their times in the same unit."""
    times = {cell: cell.seconds for cell in column if isinstance(cell, Cell) and cell.seconds}
    among = list(times.values())
    return [replace(c, text=duration(times[c], c.digits, among)) if c in times else c for c in column]


def speed(gain: Estimate, margin: float) -> Cell:
    words, interval = units.speed_and_interval(gain, margin)
    return Cell(words, interval, "good" if judge(gain, margin) == "faster" else "")


def against_baseline(run: Analysis, row: Any) -> Cell:
    if row.impl == row.baseline:
        return Cell("baseline")
    return speed(row.gain, run.plan.margin) if row.gain else Cell("")


def why_untimed(row: Any) -> Cell:
    """In a word or two. The whole reason is given once, elsewhere."""
    words = "not timed yet" if row.status == "ok" else row.label
    return Cell(words, tone="bad" if row.status in FAULTS else "")


def distance(row: Any) -> Cell:
    if pd.isna(row.distance):
        return Cell("")
    is_whole = row.checked_samples == row.whole_samples
    note = "" if is_whole else f"after {units.counted(row.checked_samples, 'sample')}"
    return Cell(units.error(row.distance), note)


def frame_of(title: str, lines: list[tuple[str, dict[str, Any]]], missing: str = "") -> pd.DataFrame:
    """Each line is a row's name, and its cells by column. A column with nothing in it is left out."""
    names = pd.Index([name for name, _ in lines], name=title)
    frame = pd.DataFrame([cells for _, cells in lines], names, dtype=object).fillna(missing)
    kept = {column: in_one_unit(frame[column].tolist()) for column in frame if any(map(str, frame[column]))}
    return pd.DataFrame(kept, names, dtype=object)


def _pivot(title: str, columns: dict[str, dict[str, Any]], missing: str) -> pd.DataFrame:
    """Each column has its cells by the names of their rows."""
    lines: dict[str, dict[str, Any]] = {}
    for column, cells in columns.items():
        for impl, cell in cells.items():
            lines.setdefault(impl, dict.fromkeys(columns))[column] = cell
    return frame_of(title, list(lines.items()), missing)


def workload_table(run: Analysis, rows: dict[str, Any]) -> pd.DataFrame:
    return frame_of(
        "Implementation", [(impl, {"Rank": rank(row)} | measures(run, row)) for impl, row in rows.items()]
    )


def differing_table(run: Analysis, results: Results, impl: str | None = None) -> pd.DataFrame:
    """The rows that differ on purpose. Beside each one's accuracy stands that of a right implementation."""

    def accuracy(row: Any) -> Cell:
        alike = [
            r for r in results[row.workload].values() if r.timed and r.checked_samples == row.checked_samples
        ]
        exact = [f"{each.accuracy:.2%} with the network's own arithmetic" for each in alike[:1]]
        return Cell(f"{row.accuracy:.2%}", units.aside([*exact, distance(row).note]))

    def line(row: Any) -> dict[str, Any]:
        speed = against_baseline(run, row)
        return {
            "Workload": row.workload,
            "Time per sample": time(row),
            f"Speed against {run.plan.baseline}": Cell(speed.text, speed.note),
            "Test accuracy": accuracy(row),
            "How it differs": row.reason,
        }

    rows = [row for row in every_row(results) if row.status == "differs" and pd.notna(row.seconds_per_sample)]
    return frame_of("Implementation", [(row.impl, line(row)) for row in rows if impl in (None, row.impl)])


def own_files_table(run: Analysis, results: Results, files: list[str]) -> pd.DataFrame:
    workloads = {name: results.get(name, {}) for name in run.plan.main_workloads}

    def result(row: Any) -> Cell:
        if not row.timed:
            return why_untimed(row)
        cell = against_baseline(run, row)
        if not cell.text:
            return Cell(f"{time(row).text} per sample", time(row).note)
        return cell if len(workloads) <= MOST_WITH_INTERVALS else Cell(cell.text, tone=cell.tone)

    def total_rank(impl: str) -> int:
        found = [rows[impl] for rows in workloads.values() if impl in rows]
        return sum(row.rank if row.timed else len(run.builds) for row in found)

    lines = [
        (impl, {name: result(rows[impl]) if impl in rows else "not run" for name, rows in workloads.items()})
        for impl in sorted(files, key=total_rank)
    ]
    return frame_of("File", lines)


def feedback_table(
    run: Analysis, results: Results, impl: str, workloads: list[str], rivals: list[Contender]
) -> pd.DataFrame:
    def column(workload: str) -> dict[str, Any]:
        row, ranked = results[workload][impl], sum(other.timed for other in results[workload].values())
        cells = {
            "Time per sample": time(row),
            "Rank": Cell(f"{row.rank} of {ranked:,}", "(with others)" if row.shares_rank else ""),
        }
        for rival in rivals:
            if gain := findings.speedup(run, workload, impl, rival.name):
                cells[f"Against {rival.name}"] = speed(gain, run.plan.margin)
        return cells

    return _pivot("Workload", {workload: column(workload) for workload in workloads}, "not timed")


def side_by_side_table(named_runs: dict[str, tuple[Analysis, Results, Any]], workload: str) -> pd.DataFrame:
    def result(run: Analysis, row: Any) -> Cell:
        return Cell(str(time(row)), str(against_baseline(run, row))) if row.timed else why_untimed(row)

    columns = {
        title: {impl: result(run, row) for impl, row in results.get(workload, {}).items()}
        for title, (run, results, _) in named_runs.items()
    }
    return _pivot("Implementation", columns, "not run")


def epochs_table(run: Analysis, results: Results, impls: list[str]) -> pd.DataFrame:
    columns = {}
    for workload in run.plan.workloads:
        timed = [row for row in results.get(workload.name, {}).values() if row.timed and row.impl in impls]
        if timed and workload.training and workload.data.source in ("mnist", "mnist-sample"):
            columns[workload.name] = {row.impl: time(row, THOUSAND_EPOCHS, 2) for row in timed}
    return _pivot("Implementation", columns, "not timed")


def arithmetic_table(results: Results, workloads: list[str]) -> pd.DataFrame:
    def rate(row: Any) -> Cell:
        share = [units.percentage(row.gflops_useful / row.gflops_peak)] if pd.notna(row.gflops_peak) else []
        return Cell(units.number(row.gflops_useful), units.aside([*share, "projected" * row.projected]))

    columns = {
        name: {impl: rate(row) for impl, row in results[name].items() if row.timed} for name in workloads
    }
    return _pivot("Implementation", columns, "not timed")


def race_table(run: Analysis, workload: str, rows: dict[str, Any]) -> pd.DataFrame:
    assert run.plan.race
    budget, stored = run.plan.race.budget_seconds, run.timed_rows(workload)

    def line(row: Any) -> tuple[str, dict[str, Any]]:
        attempts, twin = stored[row.impl].attempts, stored[row.impl].raced_as
        name = f"{row.impl} (the same code as {twin})" if twin else row.impl
        if failure := stored[row.impl].race_failure:
            return name, {"Median time": Cell(failure, tone="bad")}
        if all(attempt.projected for attempt in attempts):
            return name, {"Median time": f"would miss {budget:g} s {units.PROJECTED}"}
        times = [attempt.curve[-1][0] for attempt in attempts if attempt.reached]
        out_of_time = any(attempt.projected or attempt.curve[-1][0] > budget for attempt in attempts)
        limit = (
            f"{budget:g} s" if out_of_time else units.counted(round(max(a.epochs for a in attempts)), "epoch")
        )
        median = row.seconds_to_target
        return name, {
            "Median time": _duration(median, 3) if pd.notna(median) else f"missed within {limit}",
            "Range": units.between(duration(min(times)), duration(max(times))) if times else "",
            "Seeds that got there": f"{len(times)} of {len(attempts)}",
            "Best accuracy": f"{max(accuracy for a in attempts for _, accuracy in a.curve):.2%}",
        }

    raced = [rows[impl] for impl, row in stored.items() if row.attempts or row.race_failure]
    raced.sort(key=lambda row: row.seconds_to_target if pd.notna(row.seconds_to_target) else float("inf"))
    return frame_of("Implementation", list(map(line, raced)))


def builds_table(run: Analysis) -> pd.DataFrame:
    dtype = run.plan.workloads[0].network.dtype
    codes = {
        impl: built.code_hashes.get(dtype, "") for impl, built in run.builds.items() if built.status == "ok"
    }
    preparing: dict[str, float] = {}
    for row in run.rows:
        preparing[row.impl] = max(preparing.get(row.impl, 0), row.prepare_seconds if row.timed else 0)
    is_noticeable = max(preparing.values(), default=0) > NOTICEABLE_SECONDS

    def line(impl: str, code: str) -> dict[str, Any]:
        twins = [other for other in codes if code and codes[other] == code and other != impl]
        loading, prepared = run.builds[impl].load_seconds, preparing.get(impl, 0)
        return {
            "Building or importing": _duration(loading, 2) if loading else "",
            "Preparing": _duration(prepared, 2) if prepared and is_noticeable else "",
            "Machine code": f"{code[:8]}, identical to {units.some_of(twins)}" if twins else code[:8],
        }

    return frame_of("Implementation", [(impl, line(impl, code)) for impl, code in codes.items()])


def compilers_table(run: Analysis) -> pd.DataFrame:
    alike: dict[tuple[str, str], list[str]] = {}
    for impl, built in run.builds.items():
        if built.status == "ok" and built.compiler:
            alike.setdefault((built.compiler, " ".join(built.flags)), []).append(impl)
    lines = [(", ".join(impls), {"Compiler": cc, "Flags": flags}) for (cc, flags), impls in alike.items()]
    return frame_of("Implementations", lines)
