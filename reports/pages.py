"""Writes a report: results.csv, report.html and report.md, the figures, and a page of feedback per file."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlpbench.errors import InputError, unknown
from mlpbench.failures import FAULTS
from mlpbench.files import file_stem, write_atomically
from mlpbench.impls.registry import BUILT_IN
from mlpbench.record import store
from mlpbench.record.analysis import Analysis, unlike
from mlpbench.reports import caveats, columns, figures, findings, post
from mlpbench.reports.canvas import write_pictures
from mlpbench.reports.markdown import as_markdown
from mlpbench.reports.rendering import render, typeset, write_page, write_text
from mlpbench.reports.table import as_csv, results

# What the templates of a report can use, besides the run.
HELPERS = {
    "caveats": caveats,
    "columns": columns,
    "unlike": unlike,
    "findings": findings,
    "shlex": shlex,
    "BUILT_IN": BUILT_IN,
    "FAULTS": FAULTS,
}


def write_report(
    runs: list[Analysis], folder: Path, title: str | None = None, rows: Sequence[str] = ()
) -> Path:
    """`rows` are those of the bar chart and of table.md, in order, each as NAME or NAME=LABEL."""
    if rows and len(runs) > 1:
        raise InputError("--row is for the bar chart of a single run")
    labels = dict(_labelled(row, runs[0]) for row in rows)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "results.csv", as_csv(pd.concat(map(results, runs))))
    if len(runs) == 1:
        page = _report_on_one(runs[0], folder, title or runs[0].plan.title, labels)
    else:
        page = _report_on_several(runs, folder, title or "")
    write_text(folder / "report.md", as_markdown(page))
    write_text(folder / "report.html", typeset(page))
    return folder / "report.html"


def _labelled(row: str, run: Analysis) -> tuple[str, str]:
    # A name may hold a = of its own, as c-O3 [-march=native] does.
    for name in sorted(run.builds, key=len, reverse=True):
        if row == name or row.startswith(f"{name}="):
            return name, row[len(name) + 1 :].strip() or name
    raise unknown("row", row.partition("=")[0], run.builds)


def _report_on_one(run: Analysis, folder: Path, title: str, labels: dict[str, str]) -> str:
    results = columns.by_workload(run)
    pictures, post_table = figures.of_run(run, results), ""
    if groups := post.groups_of(run, results, labels):
        pictures["bars"] = post.chart(run, groups, title)
        post_table = as_markdown(
            render("post.html", table=post.table(run, groups), note=post.footnote(run, groups))
        )
        write_text(folder / "table.md", post_table)
    write_pictures(folder / "figures", pictures.values())
    feedback = {impl: f"feedback/{file_stem(impl)}.html" for impl in findings.own_files(run)}
    for impl, path in feedback.items():
        # Without the other files' rows, since a page that went through a whole class's would take long.
        own = run.without(set(feedback) - {impl, run.plan.baseline})
        write_page(folder / path, "feedback.html", run=own, results=results, impl=impl, **HELPERS)
    return render(
        "report.html",
        run=run,
        results=results,
        pictures=pictures,
        title=title,
        post=post_table,
        feedback=feedback,
        has_record=store.holds_run(folder),  # a report may be written apart from its run
        **HELPERS,
    )


def _report_on_several(runs: list[Analysis], folder: Path, title: str) -> str:
    named_runs = {}
    for number, run in enumerate(runs, 1):
        results = columns.by_workload(run)
        pictures = {
            name: replace(picture, stem=f"run-{number}-{picture.stem}")
            for name, picture in figures.of_run(run, results).items()
        }
        write_pictures(folder / "figures", pictures.values())
        named_runs[f"Run {number}"] = run, results, pictures
    return render("several_runs.html", runs=runs, named_runs=named_runs, title=title, **HELPERS)
