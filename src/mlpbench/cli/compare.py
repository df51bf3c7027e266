"""compare."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mlpbench.cli import options
from mlpbench.cli.terminal import complaining_once, progress_bar, say, show_table
from mlpbench.errors import InputError

commands = typer.Typer()
Side = Annotated[str, typer.Argument(help="A git revision, or a run's folder.", show_default=False)]
BETWEEN_REVISIONS, BETWEEN_RUNS = 0.05, 0.1  # the default thresholds. A machine drifts between two runs.


@commands.command()
def compare(
    before: Side,
    after: Side,
    impl: Annotated[
        list[str] | None,
        typer.Option(metavar="X", help="A built-in, or a file or folder in the repository. Repeatable."),
    ] = None,
    workload: options.Workloads = None,
    threshold: Annotated[
        float | None,
        options.number("The slowdown that is a regression. Default: 0.05 for revisions, 0.1 for runs.", 0),
    ] = None,
    overlay: options.Overlays = None,
    as_json: options.Json = False,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the answer there, for a pull request.")
    ] = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    memory_limit: options.Memory = options.DEFAULT_MEMORY,
) -> None:
    """Say whether a revision, or a run, is slower than another or wrong.

    Exits 1 if so, and 2 if it cannot tell.
    """
    from mlpbench.bench.options import Options
    from mlpbench.cli import summary
    from mlpbench.guard import words
    from mlpbench.guard.two_revisions import compare_revisions
    from mlpbench.guard.two_runs import compare_runs
    from mlpbench.record import store
    from mlpbench.record.analysis import Analysis
    from mlpbench.workers.worker import Limits

    if markdown:
        markdown.open("a").close()  # to learn now whether it can be written
    if are_runs := any(store.is_run(Path(side)) for side in (before, after)):
        if impl or workload or overlay:
            raise InputError(
                "--impl, --workload and --overlay are for two revisions. Two runs are compared in full."
            )
        old, new = (Analysis.of(store.load(Path(side))) for side in (before, after))
        comparison = compare_runs(old, new, (before, after), BETWEEN_RUNS if threshold is None else threshold)
        if not as_json:
            summary.show_settings(old, new)
    else:
        limits = Limits(timeout, memory_limit)
        asked = Options(impls=impl or [], workloads=workload or [], threads=threads, limits=limits)
        with progress_bar() as progress:
            threshold = BETWEEN_REVISIONS if threshold is None else threshold
            comparison = compare_revisions(
                (before, after), asked, overlay or [], threshold, complaining_once(), progress
            )

    if markdown:
        markdown.write_text(words.markdown(comparison), encoding="utf-8")
    if as_json:
        say(json.dumps(words.as_json(comparison)))
    else:
        table = words.table(comparison, only_notable=are_runs)  # two runs have dozens of rows
        if not table.empty:
            show_table(list(table.columns), table.to_numpy().tolist(), words.NUMBERS)
        for remark in words.remarks(comparison):
            say(remark)
        say(words.headline(comparison), "bold")
    raise typer.Exit(comparison.answer)
