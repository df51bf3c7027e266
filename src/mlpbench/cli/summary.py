"""Runs, and the differences between two, as the terminal shows them."""

from typing import TYPE_CHECKING

from mlpbench import wording
from mlpbench.asv import history
from mlpbench.cli.terminal import say, show_table
from mlpbench.failures import FAULTS, Cause
from mlpbench.impls.registry import BUILT_IN
from mlpbench.record import differences
from mlpbench.record.analysis import Analysis
from mlpbench.reports import caveats, columns, findings
from mlpbench.reports.units import counted, judged_ratio

if TYPE_CHECKING:
    from mlpbench.guard.commits import CommitRun


def show_run(run: Analysis) -> None:
    rows = columns.by_workload(run)
    shown = [pair for name in run.plan.main_workloads for pair in enumerate(rows.get(name, {}).values())]
    times = columns.in_one_unit([columns.time(row) if row.timed else columns.Cell("") for _, row in shown])
    lines = []
    for (place, row), time in zip(shown, times, strict=True):
        speed = columns.against_baseline(run, row) if row.timed else columns.why_untimed(row)
        lines.append(
            [
                "" if place else row.workload,
                columns.rank(row),
                row.impl,
                time.text,
                "*" * bool(time.note),
                speed,
            ]
        )
    if lines:
        against = f"Speed against {run.plan.baseline} [95% interval]"
        show_table(["Workload", "Rank", "Implementation", "Per sample", "", against], lines, ["Per sample"])
    if len(differing := columns.differing_table(run, rows).reset_index()):
        say("\nNot the same arithmetic, and so not ranked", "bold")
        show_table(list(differing.columns), differing.to_numpy().tolist())
    for workload in findings.raced_workloads(run):
        assert run.plan.race
        say(f"\nTime to {run.plan.race.accuracy * 100:g}% test accuracy on {workload}", "bold")
        race = columns.race_table(run, workload, rows[workload]).reset_index()
        show_table(list(race.columns), race.to_numpy().tolist())
    say()
    for row, *_ in findings.failures(run.rows):
        say(f"{row.impl}: {row.outcome}")
        if row.failure and row.status in FAULTS:
            is_diagnosed = row.failure.cause is Cause.WRONG_RESULT
            for line in row.details.splitlines() if is_diagnosed else wording.only_awkward_cases(row.failure):
                say(f"    {line}")
            say(f"    To repeat this: {run.check_command(row)}")
    notes = dict.fromkeys(
        f"{row.impl}: {row.note}." for row in run.rows if row.note and row.impl not in BUILT_IN
    )
    warned = [
        f"{impl}: the compiler gave warnings, which the report shows."
        for impl, built in run.builds.items()
        if built.warnings
    ]
    for line in filter(None, [*notes, *warned, findings.extent_of_the_work(run), findings.projections(run)]):
        say(line)
    if how_sure := caveats.how_sure(run):
        say(how_sure)
    for warning in caveats.doubts(run):
        say(f"Warning: {warning}", "yellow")
    say(findings.answer(run), "bold")


def show_commit(done: "CommitRun") -> None:
    say(f"{done.title}{' (done before)' * done.was_done_before}: {findings.answer(done.run)}", "bold")
    for row, *_ in findings.failures(done.run.rows):
        say(f"    {row.impl}: {row.outcome}")
    for warning in caveats.doubts(done.run):
        say(f"    Warning: {warning}", "yellow")
    if not done.was_done_before:
        show_filing(done.run, done.filed)
        say(f"Report: {done.report}")


def show_filing(run: Analysis, filed: history.Filed | None) -> None:
    if not filed:
        return
    if any(filed.trees.values()):
        say(f"Added to the history in {filed.folder}, for `asv publish`.")
    if outside := [impl for impl, tree in filed.trees.items() if not tree]:
        say(f"Not added to the history, because this commit does not have these files: {', '.join(outside)}.")
    dirty = [impl for impl, tree in filed.trees.items() if tree == history.DIRTY]
    if dirty and not filed.commit.dirty:
        say(
            "Marked as dirty in the history, because these differ from the commit's files: "
            f"{', '.join(dirty)}."
        )
        if (
            filed.commit.has_built_ins
            and run.environment.mlpbench_git != run.environment.working_directory_git
        ):
            say("This is another copy of mlpbench. To time the checkout, use `nox -s bench`.")
    if filed.replaced:
        say(
            f"This run replaces the history's earlier times for {counted(filed.replaced, 'row')} of "
            "this commit."
        )
    if filed.kept:
        say(f"The history already has more precise times for {counted(filed.kept, 'row')}, and keeps them.")


def show_reproduction(before: Analysis, after: Analysis) -> None:
    say("\nAgainst the original run", "bold")
    if not show_settings(before, after):
        say("Environment: the same.")
    for old, new in differences.statuses(before, after):
        say(f"Status: {new.impl} on {new.workload} went from {old.status} to {new.status}.")
    if numerical := differences.numerical(before, after):
        say("Numerical results that differ, though each is within rounding of the reference:")
        lines = [
            [old.workload, old.impl, f"{old.distance:.1e}", f"{new.distance:.1e}"] for old, new in numerical
        ]
        show_table(["Workload", "Implementation", "Distance then", "Distance now"], lines)
    else:
        say(
            f"Numerical results: the same bits in {counted(len([*differences.times(before, after)]), 'row')}."
        )
    ratios = list(differences.ratios(before, after))
    if moved := [change for change in ratios if change.verdict in ("faster", "slower")]:
        say(f"Ratios that differ, of {len(ratios)}:")
        lines = [
            [change.workload, change.impl, judged_ratio(change.before), judged_ratio(change.after)]
            for change in moved
        ]
        show_table(["Workload", "Implementation", "Speed then", "Speed now"], lines)
    elif any(change.before.has_interval for change in ratios):
        equal = sum(change.verdict == "equal" for change in ratios)
        say(
            f"Ratios: none of {len(ratios)} differs beyond noise. Equal within {differences.DRIFT:.0%}: "
            f"{equal}. Undecided: {len(ratios) - equal}."
        )
    else:
        say("Ratios: there are no intervals to compare.")


def show_settings(before: Analysis, after: Analysis) -> bool:
    if differing := differences.settings(before, after):
        show_table(["Environment", "Before", "After"], [[key, *values] for key, values in differing.items()])
        say()
    return bool(differing)
