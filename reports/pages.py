"""Writes a report: results.csv, report.md, report.html, the figures, and a page of feedback per file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlpbench.files import write_atomically
from mlpbench.harness import compare
from mlpbench.harness.record import Run
from mlpbench.impls.registry import BUILT_IN
from mlpbench.reports import findings, sections, units
from mlpbench.reports.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Links,
    Paragraph,
    Picture,
    Table,
    file_stem,
    write_page,
    write_pictures,
)
from mlpbench.reports.table import as_csv, results, versus


def write_report(runs: list[Run], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    tables = [results(run) for run in runs]
    write_atomically(folder / "results.csv", as_csv(pd.concat(tables)))
    if len(runs) == 1:
        blocks = [*sections.run_sections(runs[0]), *_write_feedback(runs[0], tables[0], folder)]
    else:
        blocks = list(_several(runs, tables))
    write_pictures(folder / "figures", blocks)
    for name in ("report.md", "report.html"):
        write_page(folder / name, "mlpbench report", blocks)
    return folder / "report.html"


def _several(runs: list[Run], tables: list[pd.DataFrame]) -> Iterator[Block]:
    titles = [f"Run {number}" for number in range(1, len(runs) + 1)]
    yield Heading("Side by side")
    yield Paragraph("Each speed-up is against the baseline of its own run. No ratio is taken between runs.")
    yield Table(
        ["Run", "Machine", "Profile", "Baseline", "Threads", "Started"],
        [
            [
                title,
                f"{run.environment.cpu}, {run.environment.vectors}",
                run.plan.profile,
                run.plan.baseline,
                str(run.plan.threads),
                run.started,
            ]
            for title, run in zip(titles, runs, strict=True)
        ],
    )
    for workload in dict.fromkeys(name for run in runs for name in findings.main_workloads(run)):
        columns = [
            {
                row.impl: row.status
                if pd.isna(row.rank)
                else f"{units.duration(row.seconds_per_sample)}, {sections.speedup_text(row)}"
                for row in sections.rows_of(table, workload)
            }
            for table in tables
        ]
        impls = dict.fromkeys(impl for column in columns for impl in column)
        yield Heading(workload, 3)
        yield Table(
            ["Implementation", *titles],
            [[impl, *(column.get(impl, "not run") for column in columns)] for impl in impls],
        )
        (first_title, first), *others = [
            (title, run) for title, run in zip(titles, runs, strict=True) if workload in run.data
        ]
        unlike = [
            f"{title} did not do the same work as {first_title}: {why}."
            for title, run in others
            if (why := compare.unlike(first, run, workload))
        ]
        if unlike:
            yield Bullets(unlike, "warnings")
    for title, run in zip(titles, runs, strict=True):
        yield Heading(f"{title}: {run.environment.cpu}")
        for block in sections.run_sections(run):
            if isinstance(block, Heading):
                yield replace(block, level=block.level + 1)
            else:
                yield (
                    replace(block, stem=f"{title.lower().replace(' ', '-')}-{block.stem}")
                    if isinstance(block, Picture)
                    else block
                )


def _write_feedback(run: Run, table: pd.DataFrame, folder: Path) -> list[Block]:
    pages = {
        impl.name: f"feedback/{file_stem(impl.name)}.html"
        for impl in run.plan.impls
        if impl.is_file and impl.name in run.builds
    }
    for impl, page in pages.items():
        write_page(folder / page, f"Feedback on {impl}", list(_feedback(run, table, impl)))
    return [Heading("Feedback on each file"), Links(pages)] if pages else []


def _feedback(run: Run, table: pd.DataFrame, impl: str) -> Iterator[Block]:
    """It names no other file, so that it can be handed to its author."""
    built = run.builds[impl]
    yield Heading("Is it right?")
    if built.status != "ok":
        yield Bullets([f"{built.status}: {built.reason}"], "warnings")
        yield from [Code(built.details)] * bool(built.details)
        yield Paragraph("This command shows it again. For C, add --sanitize to find memory errors.")
        yield Code(f"mlpbench check --seed {run.plan.seed} FILE")
        return
    yield Paragraph(f"It agreed with the reference on all {built.cases} small cases that it ran.")
    if built.declined:
        yield Paragraph("It declined others, saying:")
        yield Bullets(built.declined)
    yield Heading("How fast is it?")
    for workload in findings.main_workloads(run):
        rows = sections.rows_of(table, workload)
        for own in (row for row in rows if row.impl == impl):
            yield Heading(f"{workload}: {findings.conditions(run, workload)}", 3)
            if pd.isna(own.rank):
                yield Bullets([sections.untimed_text(own)], "warnings")
                yield from (
                    Code(row.details)
                    for row in run.rows
                    if (row.workload, row.impl) == (workload, impl) and row.details
                )
                continue
            rank = sections.rank_text(own, rows).replace("=", " (shared)")
            yield Paragraph(
                f"{units.duration(own.seconds_per_sample)} per sample: "
                f"rank {rank} of {len(run.timed_rows(workload))}, built-ins included. "
                f"Its result is {own.distance:.0e} from the reference."
            )
            gains = {row.impl: versus(run, workload, impl, row.impl) for row in rows if row.impl in BUILT_IN}
            yield Table(
                ["Against", "Its speed-up"],
                [[name, units.ratio(gain) + " tie" * gain.is_tie] for name, gain in gains.items() if gain],
            )
