"""run, report and reproduce."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlpbench.cli import options
from mlpbench.cli.terminal import INTERRUPTED, complain, complaining_once, progress_bar, say
from mlpbench.errors import InputError, MachineFault
from mlpbench.failures import FAULTS
from mlpbench.impls.registry import BUILT_IN

if TYPE_CHECKING:
    from mlpbench.bench.options import Options
    from mlpbench.record.analysis import Analysis

commands = typer.Typer()
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.", show_default=False)]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder to write. Default: a new one under results/.")
]
Title = Annotated[str | None, typer.Option(metavar="TEXT", help="A title for the report and its chart.")]


@commands.command()
def run(
    context: typer.Context,
    impl: Annotated[
        list[str] | None,
        typer.Option(metavar="X", help="A built-in, a source file, or a folder. Repeatable."),
    ] = None,
    no_built_ins: Annotated[
        bool, typer.Option("--no-built-ins", help="Run only your files and the baseline.")
    ] = False,
    workload: options.Workloads = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="quick, standard (the default) or full.")
    ] = None,
    baseline: Annotated[
        str, typer.Option(metavar="X", help="The implementation that the others are compared with.")
    ] = "numpy",
    threads: options.Threads = 1,
    out: Out = None,
    title: Title = None,
    rounds: Annotated[
        int | None, typer.Option(min=1, max=1000, metavar="N", help="Measure exactly this many rounds.")
    ] = None,
    precision: Annotated[
        float | None,
        options.number(
            "The width of interval to aim at, such as 0.02 for 2%, within the profile's time.",
            0.0001,
            1,
        ),
    ] = None,
    cc: options.Compilers = None,
    cflags: options.Flags = None,
    data: options.Data = None,
    test_data: options.TestData = None,
    scale: options.PixelScale = None,
    target_accuracy: Annotated[
        float | None, options.number("Also time training to this test accuracy, such as 0.97.", 0.001, 1)
    ] = None,
    budget: Annotated[
        float, options.number("Training time allowed to reach that accuracy.", 0.001, metavar="SECONDS")
    ] = 20.0,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    memory_limit: options.Memory = options.DEFAULT_MEMORY,
    commits: Annotated[
        str | None, typer.Option(metavar="RANGE", help="Make a run for each commit of this git range.")
    ] = None,
    overlay: options.Overlays = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Complete a run that was interrupted.")
    ] = None,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="With --resume: run its sources with all of your rights.")
    ] = False,
) -> None:
    """Check and time implementations, and write a report."""
    from mlpbench.bench.options import Options
    from mlpbench.record import store
    from mlpbench.runs import planning
    from mlpbench.workers.worker import Limits

    if resume:
        given = [
            p.opts[0]
            for p in context.command.params
            if p.name not in ("resume", "no_sandbox")
            and (context.params[str(p.name)] or None) != (p.default or None)
        ]
        if given:
            raise InputError(f"--resume follows the run's own plan, so it does not take {', '.join(given)}")
        folder = store.folder_of(resume)
    else:
        request = Options(
            impls=impl or [],
            adds_built_ins=not no_built_ins,
            workloads=workload or [],
            profile=profile,
            baseline=baseline,
            threads=threads,
            title=title or "",
            rounds=rounds,
            precision=precision,
            compilers=cc or [],
            flag_sets=cflags or [],
            data=data,
            test_data=test_data,
            scale=options.pixel_scale(scale, data),
            target_accuracy=target_accuracy,
            budget_seconds=budget,
            limits=Limits(timeout, memory_limit),
        )
        if commits:
            raise typer.Exit(_run_commits(commits, request, overlay or [], out))
        if overlay:
            raise InputError("--overlay needs --commits. Without that, all files come from the working tree.")
        folder = planning.plan_run(request, out, complain)
        if no_built_ins and baseline in BUILT_IN:
            say(f"{baseline} is timed too, because it is the baseline.")
    finished = _complete(folder, sandboxed=bool(resume) and not no_sandbox)
    raise typer.Exit(1 if finished.has_faults else 2 if finished.has_unseen_code else 0)


def _run_commits(span: str, request: "Options", overlays: list[Path], out: Path | None) -> int:
    """Returns the exit status."""
    from mlpbench.asv import history
    from mlpbench.cli import summary
    from mlpbench.guard.commits import run_each
    from mlpbench.guard.gate import Answer

    if not history.CONFIGURATION.is_file():
        complain(f"There is no {history.CONFIGURATION} here, so the runs are kept but not filed.")
    statuses = set()
    try:
        with progress_bar(quiet_when_piped=True) as progress:
            for done in run_each(span, request, overlays, out, complaining_once(), progress):
                summary.show_commit(done)
                statuses.add(done.answer)
    except KeyboardInterrupt:
        complain("Interrupted. Finished rounds are kept, and the same command does the rest.")
        raise typer.Exit(INTERRUPTED) from None
    if not statuses:
        raise InputError(f"no commit in {span} could be run")
    return Answer.FAIL if Answer.FAIL in statuses else max(statuses)


def _complete(folder: Path, sandboxed: bool) -> "Analysis":
    resume = shlex.join(
        ["mlpbench", "run", "--resume", str(folder), *([] if sandboxed else ["--no-sandbox"])]
    )
    try:
        from mlpbench.runs.finishing import file_in_the_history, finish

        with progress_bar() as progress:
            finished = finish(folder, progress, sandboxed)
        from mlpbench.cli import summary

        summary.show_run(finished.run)
        summary.show_filing(finished.run, file_in_the_history(finished.run))
    except KeyboardInterrupt:
        complain(f"Interrupted. Finished rounds are kept. To go on: {resume}")
        raise typer.Exit(INTERRUPTED) from None
    except (MachineFault, OSError):
        complain(f"The run stopped. Finished rounds are kept. When the error below is fixed: {resume}")
        raise
    say(f"Report: {finished.report}", "bold")
    return finished.run


@commands.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs' folders.", show_default=False)],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Default: a single run's own folder, or else a new one under results/."
        ),
    ] = None,
    title: Title = None,
    row: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=LABEL]", help="A row of the bar chart and table.md, in order. Repeatable."
        ),
    ] = None,
) -> None:
    """Rebuild a report from run records. Several runs stand side by side."""
    from mlpbench.outputs import REPORT, RESULTS, refuse_foreign
    from mlpbench.record import store
    from mlpbench.record.analysis import Analysis

    records = [Analysis.of(store.load(path)) for path in runs]
    own_folder = store.folder_of(runs[0]) if len(runs) == 1 else None
    if out and store.holds_run(out) and not (own_folder and out.samefile(own_folder)):
        raise InputError(f"{out} holds another run, whose report would be overwritten. Choose another --out.")
    if out and not store.holds_run(out):
        refuse_foreign(out, REPORT)
    from mlpbench.reports import pages

    folder = out or own_folder or RESULTS / f"report-{datetime.now():%Y-%m-%d-%H%M%S}"
    say(f"Report: {pages.write_report(records, folder, title, row or ())}")


@commands.command()
def reproduce(
    run: RunPath,
    out: Out = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Where the run's own data is on this machine.")
    ] = None,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Run its sources with all of your rights.")
    ] = False,
) -> None:
    """Run the same plan again, with its sources in a sandbox. Exits 1 if other rows fail than before."""
    from mlpbench.record import differences, store
    from mlpbench.record.analysis import Analysis
    from mlpbench.runs import packages, planning

    sandboxed = not no_sandbox
    again = _complete(planning.plan_again(run, out, data, sandboxed), sandboxed)
    from mlpbench.cli import summary

    summary.show_reproduction(original := Analysis.of(store.load(run)), again)
    if advice := packages.how_to_match(original, store.folder_of(run)):
        say(advice)
    changes = list(differences.statuses(original, again))
    if any(row.status in FAULTS for pair in changes for row in pair):
        raise typer.Exit(1)
    raise typer.Exit(2 if any(now.status == "unavailable" for _, now in changes) else 0)
