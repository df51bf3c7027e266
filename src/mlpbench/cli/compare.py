"""compare."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mlpbench.cli import options
from mlpbench.cli.terminal import complain, progress_bar, say, show_table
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
    as_json: options.Json = False,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the answer there, for a pull request.")
    ] = None,
    threads: options.Threads = 1,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    memory_limit: options.Memory = options.DEFAULT_MEMORY,
) -> None:
    """Say whether a revision, or a run, is slower than another or wrong. Exits 1 if so."""
    from mlpbench.cli import summary
    from mlpbench.record import store
    from mlpbench.record.compare import compare_runs
    from mlpbench.reports import comparison as words
    from mlpbench.runs import planning
    from mlpbench.runs.comparing import compare_revisions
    from mlpbench.workers.worker import Limits

    if markdown:
        markdown.open("a").close()  # to learn now whether it can be written
    if are_runs := any(store.is_run(Path(side)) for side in (before, after)):
        if impl or workload:
            raise InputError("--impl and --workload are for two revisions. Two runs are compared in full.")
        runs = store.load(Path(before)), store.load(Path(after))
        comparison = compare_runs(*runs, BETWEEN_RUNS if threshold is None else threshold)
        if not as_json:
            summary.show_settings(*runs)
        if runs[0].environment.cpu != runs[1].environment.cpu:
            complain("Warning: the processors differ, so these times compare machines as much as code.")
    else:
        limits = Limits(timeout, memory_limit)
        request = planning.Request(impls=impl or [], workloads=workload or [], threads=threads, limits=limits)
        with progress_bar(quiet_when_piped=True) as progress:
            threshold = BETWEEN_REVISIONS if threshold is None else threshold
            comparison = compare_revisions((before, after), request, threshold, complain, progress)

    if markdown:
        markdown.write_text(words.markdown(comparison, before, after), encoding="utf-8")
    if as_json:
        print(json.dumps(words.as_json(comparison)))
    else:
        table = words.table(comparison)
        if are_runs:  # which have dozens of rows
            table = table[~table["Verdict"].str.startswith("equal")]
        if not table.empty:
            show_table(list(table.columns), table.to_numpy().tolist(), words.NUMBERS)
        for remark in words.remarks(comparison):
            say(remark)
    if comparison.is_empty:
        raise InputError(words.answer(comparison))
    if not as_json:
        say(words.answer(comparison), "bold")
    raise typer.Exit(comparison.regressions > 0)
