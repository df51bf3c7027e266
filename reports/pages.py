"""Writes a report: results.csv, report.html and report.md, the figures, and a page of feedback per file."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlpbench.errors import FAULTS, InputError, unknown
from mlpbench.files import file_stem, write_atomically
from mlpbench.impls.registry import BUILT_IN
from mlpbench.record import compare, store
from mlpbench.record.schema import Run
from mlpbench.reports import caveats, columns, figures, findings
from mlpbench.reports.canvas import write_pictures
from mlpbench.reports.markdown import as_markdown
from mlpbench.reports.rendering import render, write_page, write_text
from mlpbench.reports.table import as_csv, results

# What the templates of a report can use, besides the run.
HELPERS = {
    "caveats": caveats,
    "columns": columns,
    "compare": compare,
    "findings": findings,
    "shlex": shlex,
    "BUILT_IN": BUILT_IN,
    "FAULTS": FAULTS,
}


def write_report(runs: list[Run], folder: Path, title: str | None = None, rows: Sequence[str] = ()) -> Path:
    """`rows` are those of the bar chart and of table.md, in order, each as NAME or NAME=LABEL."""
    if rows and len(runs) > 1:
        raise InputError("--row is for the bar chart of a single run")
    labels = dict(_labelled(row, runs[0]) for row in rows)
    folder.mkdir(parents=True, exist_ok=True)
    tables = [results(run) for run in runs]
    write_atomically(folder / "results.csv", as_csv(pd.concat(tables)))
    if len(runs) == 1:
        page = _report_on_one(runs[0], tables[0], folder, title or runs[0].plan.title, labels)
    else:
        page = _report_on_several(runs, tables, folder, title or "")
    write_text(folder / "report.md", as_markdown(page))
    write_text(folder / "report.html", page)
    return folder / "report.html"


def _labelled(row: str, run: Run) -> tuple[str, str]:
    # A name may hold a = of its own, as c-O3 [-march=native] does.
    for name in sorted(run.builds, key=len, reverse=True):
        if row == name or row.startswith(f"{name}="):
            return name, row[len(name) + 1 :].strip() or name
    raise unknown("row", row.partition("=")[0], run.builds)


def _report_on_one(run: Run, table: pd.DataFrame, folder: Path, title: str, labels: dict[str, str]) -> str:
    results = columns.by_workload(table)
    pictures, post = figures.of_run(run, results), ""
    if findings.timed_workloads(run):
        shown = columns.chosen({name: results[name] for name in findings.timed_workloads(run)}, labels)
        pictures["bars"] = figures.bars(run, shown, title, labels)
        post = as_markdown(render("post.html", run=run, results=shown, labels=labels, **HELPERS))
        write_text(folder / "table.md", post)
    write_pictures(folder / "figures", pictures.values())
    feedback = {impl: f"feedback/{file_stem(impl)}.html" for impl in findings.own_files(run)}
    for impl, path in feedback.items():
        # Without the other files' rows, since a page that went through a whole class's would take long.
        rows = [row for row in run.rows if row.impl not in feedback or row.impl in (impl, run.plan.baseline)]
        own = run.model_copy(update={"rows": rows})
        write_page(folder / path, "feedback.html", run=own, results=results, impl=impl, **HELPERS)
    return render(
        "report.html",
        run=run,
        results=results,
        pictures=pictures,
        title=title,
        post=post,
        feedback=feedback,
        has_record=store.holds_run(folder),  # a report may be written apart from its run
        **HELPERS,
    )


def _report_on_several(runs: list[Run], tables: list[pd.DataFrame], folder: Path, title: str) -> str:
    named_runs = {}
    for number, (run, table) in enumerate(zip(runs, tables, strict=True), 1):
        results = columns.by_workload(table)
        pictures = {
            name: replace(picture, stem=f"run-{number}-{picture.stem}")
            for name, picture in figures.of_run(run, results).items()
        }
        write_pictures(folder / "figures", pictures.values())
        named_runs[f"Run {number}"] = run, results, pictures
    return render("several_runs.html", runs=runs, named_runs=named_runs, title=title, **HELPERS)
