"""Runs, and the differences between two, as the terminal shows them."""

import pandas as pd

from mlpbench.cli.terminal import say, show_table
from mlpbench.errors import InputError
from mlpbench.harness import compare, stats
from mlpbench.harness.record import Run
from mlpbench.reports import findings, sections
from mlpbench.reports.table import results
from mlpbench.reports.units import counted, duration, ratio


def show_run(run: Run) -> None:
    table = results(run)
    lines = []
    for workload in findings.main_workloads(run):
        rows = sections.rows_of(table, workload)
        for row in rows:
            timed = pd.notna(row.rank)
            measured = (
                [duration(row.seconds_per_sample), sections.speedup_text(row)] if timed else ["", row.status]
            )
            lines.append(
                [
                    workload * (row is rows[0]),
                    sections.rank_text(row, rows) if timed else "",
                    row.impl,
                    *measured,
                ]
            )
    if lines:
        show_table(
            ["Workload", "Rank", "Implementation", "Per sample", f"Speed-up on {run.plan.baseline} [95%]"],
            lines,
            ["Per sample"],
        )
    for workload in sections.raced_workloads(run):
        assert run.plan.race
        say(f"\nTime to {run.plan.race.accuracy * 100:g}% test accuracy on {workload}", "bold")
        race = sections.race_table(run, workload, table)
        show_table(race.columns, race.rows)
    reasons = dict.fromkeys(
        f"{row.impl}: {row.status}: {row.reason}" for row in run.rows if row.status != "ok"
    )
    say()
    for line in filter(None, [*reasons, sections.data_sentence(run)]):
        say(line)
    for warning in findings.warnings(run):
        say(f"Warning: {warning}", "yellow")


def show_comparison(before: Run, after: Run, threshold: float) -> bool:
    """Returns whether there is a regression."""
    changes, statuses = compare.times(before, after), compare.statuses(before, after)
    if not statuses and not any(
        change.before.has_interval and change.after.has_interval for change in changes
    ):
        raise InputError(
            f"no change can be told from noise: both runs need {stats.MIN_ROUNDS} rounds of the same rows"
        )
    real = [change for change in changes if change.is_real(min(threshold, compare.DRIFT))]
    _show_settings(before, after)
    if before.environment.cpu != after.environment.cpu:
        say("Warning: the processors differ, so these times compare machines as much as code.", "yellow")
    regressions = [change for change in real if change.factor > 1 + threshold]
    if real:
        lines = [
            [
                change.workload,
                change.impl,
                duration(change.before.value),
                duration(change.after.value),
                f"{change.factor - 1:+.0%}",
                "regression" if change in regressions else "slower" if change.factor > 1 else "faster",
            ]
            for change in real
        ]
        show_table(
            ["Workload", "Implementation", "Before", "After", "Time", ""], lines, ["Before", "After", "Time"]
        )
    for old, new in statuses:
        say(
            f"{new.impl} on {new.workload} went from {old.status} to "
            f"{new.status}{f': {new.reason}' if new.reason else ''}"
        )
    count = len(regressions) + sum(compare.broke(old, new) for old, new in statuses)
    say(
        f"Rows compared: {len(changes)}. Real changes: {len(real) + len(statuses)}. "
        f"Regressions past {threshold:.0%}: {count}.",
        "bold",
    )
    return count > 0


def show_reproduction(before: Run, after: Run) -> None:
    say("\nAgainst the original run", "bold")
    if not _show_settings(before, after):
        say("Environment: the same.")
    for old, new in compare.statuses(before, after):
        say(f"Status: {new.impl} on {new.workload} went from {old.status} to {new.status}.")
    if numerical := compare.numerical(before, after):
        say("Numerical results that differ, though each is within rounding of the reference:")
        lines = [
            [old.workload, old.impl, f"{old.distance:.1e}", f"{new.distance:.1e}"] for old, new in numerical
        ]
        show_table(["Workload", "Implementation", "Distance then", "Distance now"], lines)
    else:
        say(f"Numerical results: the same bits in {counted(len(compare.times(before, after)), 'row')}.")
    ratios = list(compare.ratios(before, after))
    if moved := [change for change in ratios if change.is_real()]:
        say(f"Ratios that differ, of {len(ratios)}:")
        lines = [
            [change.workload, change.impl, ratio(change.before), ratio(change.after)] for change in moved
        ]
        show_table(["Workload", "Implementation", "Speed-up then", "Speed-up now"], lines)
    elif any(change.before.has_interval for change in ratios):
        say(f"Ratios: none of {len(ratios)} differs beyond noise.")
    else:
        say("Ratios: there are no intervals to compare.")


def _show_settings(before: Run, after: Run) -> bool:
    if differences := compare.settings(before, after):
        show_table(
            ["Environment", "Before", "After"], [[key, *values] for key, values in differences.items()]
        )
        say()
    return bool(differences)
