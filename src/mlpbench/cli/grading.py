"""grade."""

import textwrap
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlpbench.cli.terminal import INTERRUPTED, complain, progress_bar, say, show_table
from mlpbench.errors import InputError
from mlpbench.failures import FAULTS

if TYPE_CHECKING:
    from mlpbench.grading.courses.roster import Roster
    from mlpbench.grading.loaded_task import LoadedTask
    from mlpbench.grading.marks.marking import Mark
    from mlpbench.grading.measuring.local import Graders

commands = typer.Typer()
MOST_ROWS = 40  # in the terminal


@commands.command()
def grade(
    task: Annotated[
        Path,
        typer.Argument(
            metavar="TASK.toml",
            help="The task file. `mlpbench new task.toml` writes one.",
            show_default=False,
        ),
    ],
    submissions: Annotated[
        Path,
        typer.Argument(
            metavar="SUBMISSIONS",
            help="A course system's export, a folder for each student, or your own file.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for the marks. Default: under results/graded/."),
    ] = None,
    roster_file: Annotated[
        Path | None,
        typer.Option(
            "--roster", metavar="FILE.csv", help="The course system's sheet, to fill in as upload.csv."
        ),
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The roster's column for the marks, if it has several.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the students over this Dask cluster.")
    ] = None,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Run the submitted code with all of your own rights.")
    ] = False,
    single: Annotated[
        bool, typer.Option("--single", help="The folder or archive is one student's submission.")
    ] = False,
    again: Annotated[
        list[str] | None,
        typer.Option(metavar="STUDENT", help="Measure this student afresh: a name or an id."),
    ] = None,
    set_mark: Annotated[
        list[str] | None,
        typer.Option(metavar="STUDENT=POINTS", help="Set a mark by hand. It holds in later gradings too."),
    ] = None,
    comment: Annotated[
        str, typer.Option(metavar="TEXT", help="The reason for --set-mark. The student sees it.")
    ] = "",
    unset_mark: Annotated[
        list[str] | None, typer.Option(metavar="STUDENT", help="Take back a mark that was set by hand.")
    ] = None,
) -> None:
    """Turn a class's submissions, or your own file, into marks and feedback."""
    from mlpbench.files import file_stem
    from mlpbench.grading.courses import archives, exports
    from mlpbench.grading.courses.roster import Roster
    from mlpbench.grading.courses.sheets import Sheet
    from mlpbench.grading.loaded_task import load_task
    from mlpbench.grading.marks import outputs, review
    from mlpbench.grading.marks.gradebook import Gradebook
    from mlpbench.grading.marks.marking import Requests, marks_of
    from mlpbench.outputs import RESULTS, alone_in
    from mlpbench.reports.units import counted
    from mlpbench.workers.launcher import why_no_sandbox
    from mlpbench.workloads import catalogue

    if comment and not set_mark:
        raise InputError("--comment goes with --set-mark")
    requests = Requests(again or (), set_mark or (), comment, unset_mark or ())
    if column and not roster_file:
        raise InputError("--column needs --roster")
    loaded = load_task(task)
    sheet = Sheet(roster_file, column, loaded.task.title) if roster_file else None
    is_own = single or (submissions.is_file() and not submissions.name.lower().endswith(archives.SUFFIXES))
    out = out or RESULTS / "graded" / file_stem(
        f"{task.stem}-{submissions.resolve().name}" if is_own else task.stem
    )
    with exports.opened(submissions, out, single) as export:
        if not no_sandbox and not scheduler and (why := why_no_sandbox()):
            raise InputError(f"{why} To run the code with all of your own rights instead, add --no-sandbox.")
        baseline = task.parent / loaded.task.baseline if loaded.baseline else None
        private = tuple(path.resolve() for path in (submissions, out, roster_file, baseline) if path)
        loaded = replace(loaded, is_sandboxed=not no_sandbox, private=private)
        if not is_own:
            say(f"Found {counted(len(export.students), 'student')} in {submissions} ({export.kind}).")
        roster = Roster(sheet, export, sorted(out.glob("upload*.csv"))) if sheet else None
        students = roster.students if roster else export.students
        for reading in catalogue.readings([loaded.work.workload]):
            say(reading)
        if export.passed_over:
            complain(f"Ignored, because they belong to no student: {', '.join(export.passed_over)}")
        try:
            with alone_in(out):
                book = Gradebook(out)
                with (
                    _graders(loaded, scheduler) as graders,
                    progress_bar(quiet_when_piped=export.is_single) as progress,
                ):
                    marks = marks_of(students, loaded, graders, book, progress, requests)
                kept = outputs.write_all(book, marks, loaded, graders.machine)
                kept_upload = book.write_upload(roster.upload(marks)) if roster else None
        except KeyboardInterrupt:
            complain("Stopped. The finished students are kept, and the same command does the rest.")
            raise typer.Exit(INTERRUPTED) from None

    if export.is_single:
        _show_one(marks[0], out)
    else:
        _show_class(marks, out)
    for line in review.changes(marks, book.earlier_marks):
        say(line)
    for line in review.warnings(marks, book):
        say(line, "yellow")
    if kept:
        say(f"The earlier marks had been edited, or had other students. They are kept as {kept}.")
    _show_upload(roster, marks, out, kept_upload)
    statuses = {mark.grade.status for mark in marks}
    if statuses & set(FAULTS):
        raise typer.Exit(1)
    if "unavailable" in statuses or (export.is_single and statuses != {"ok"}):
        raise typer.Exit(2)


def _graders(loaded: "LoadedTask", scheduler: str | None) -> AbstractContextManager["Graders"]:
    from mlpbench.grading.measuring.local import LocalGraders

    if not scheduler:
        return LocalGraders(loaded)
    try:
        from mlpbench.grading.measuring.cluster import ClusterGraders
    except ModuleNotFoundError:
        raise InputError("--scheduler needs mlpbench's extra for Dask: pip install '.[cluster]'") from None
    return ClusterGraders(scheduler, loaded, complain)


def _show_upload(roster: "Roster | None", marks: list["Mark"], out: Path, kept: Path | None) -> None:
    from mlpbench.grading.marks.gradebook import UPLOAD

    if not roster:
        if (out / UPLOAD).exists():
            complain(f"{out / UPLOAD} is from an earlier grading. To write it again, add --roster.")
        return
    say(
        f'To upload to {roster.sheet.form.system}: {out / UPLOAD}, with the marks in "{roster.sheet.heading}"'
    )
    if kept:
        say(f"The earlier one is kept as {kept}.")
    if roster.absent:
        say(f"Handed in nothing: {'; '.join(row.name for row in roster.absent)}.")
    for warning in roster.warnings(marks):
        complain(warning)


def _show_one(mark: "Mark", out: Path) -> None:
    from mlpbench.grading.marks import feedback, outputs

    say(f"{mark.student.name}: {feedback.score(mark).lower()}", "green" if mark.grade.timing else "red")
    say(feedback.as_text(mark, lambda line: textwrap.fill(line, 100, break_on_hyphens=False)))
    say(f"\nMore: {out / outputs.page_of(mark)}")


def _show_class(marks: list["Mark"], out: Path) -> None:
    from mlpbench.grading.marks import feedback, gradebook, outputs
    from mlpbench.reports.units import judged_ratio

    if len(marks) <= MOST_ROWS:
        rows = [
            [
                mark.student.name,
                "" if mark.points is None else f"{mark.points:g}",
                judged_ratio(mark.grade.timing.speedup) if mark.grade.timing else "",
                textwrap.shorten(
                    f"set by hand: {mark.by_hand.comment}"
                    if mark.by_hand
                    else feedback.nearness(mark) or mark.outcome,
                    160,
                    placeholder=" ...",
                ),
            ]
            for mark in marks
        ]
        say()
        show_table(["Student", "Points", "Against the baseline", "Outcome"], rows, ["Points"])
        say()
    outcomes = Counter(mark.label for mark in marks)
    say(", ".join(f"{outcome}: {count:,}" for outcome, count in outcomes.most_common()))
    if recalled := sum(bool(mark.files) and not mark.is_new for mark in marks):
        say(f"Graded before, and not measured again: {recalled:,}.")
    if flagged := sum(bool(mark.identical_to) for mark in marks):
        say(f"Identical to another submission: {flagged:,}. See identical_to in marks.csv.")
    if outcomes["unavailable"]:
        say("Students whose status is unavailable have no mark yet. Fix the cause, and grade again.", "red")
    say(f"Marks: {out / gradebook.MARKS}")
    say(f"Pages for the students: {out / 'feedback'}")
    say(f"Leaderboard: {out / outputs.LEADERBOARD}, and {outputs.PSEUDONYMOUS} beside it")
