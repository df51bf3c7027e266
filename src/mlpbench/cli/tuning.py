"""try and explain."""

import json
import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlpbench.cli import options
from mlpbench.cli.implementations import how_to_repeat
from mlpbench.cli.terminal import complain, progress_bar, say, show_table
from mlpbench.errors import InputError
from mlpbench.failures import FAULTS, Failure

if TYPE_CHECKING:
    from mlpbench.record.result import Result
    from mlpbench.record.schema import Contender
    from mlpbench.tuning.tries import Tried
    from mlpbench.tuning.versions import History
    from mlpbench.workloads import workload as workloads

commands = typer.Typer()
Workload = Annotated[str, typer.Option(metavar="W", help="A built-in workload or a .toml file.")]
Compiler = Annotated[
    str | None, typer.Option("--cc", metavar="COMPILER", help="Build the C with this compiler.")
]
Flags = Annotated[
    str | None, typer.Option("--cflags", metavar="FLAGS", help="Build the C with these added flags.")
]
DEFAULT_WORKLOAD = "mnist-batch"


@commands.command("try")
def try_version(
    path: Annotated[
        Path, typer.Argument(metavar="X", help="A file, or a folder with impl.toml.", show_default=False)
    ],
    workload: Workload = DEFAULT_WORKLOAD,
    watch: Annotated[bool, typer.Option("--watch", help="Try again at each save, until Ctrl-C.")] = False,
    as_json: options.Json = False,
    listing: Annotated[bool, typer.Option("--list", help="Show the versions so far.")] = False,
    restore: Annotated[int | None, typer.Option(metavar="N", help="Put version N back in place.")] = None,
    threads: options.Threads = 1,
    cc: Compiler = None,
    cflags: Flags = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    memory_limit: options.Memory = options.DEFAULT_MEMORY,
) -> None:
    """Check a file, and say whether it is faster than its last version."""
    from mlpbench.bench.bench import Bench
    from mlpbench.bench.options import Options
    from mlpbench.tuning import tries, versions
    from mlpbench.workers.worker import Limits
    from mlpbench.workloads import catalogue

    request = Options(threads=threads, limits=Limits(timeout, memory_limit))
    chosen = _workload(workload)
    folder = tries.folder_for(path, chosen.name, threads)
    if listing:
        _show_versions(versions.load(folder), folder)
    elif restore is not None:
        if rescued := tries.restore(path, restore, folder):
            say(f"The edits that you had not tried are kept as version {rescued.number}.")
        say(f"{path} is version {restore} again.")
    elif not _contender(str(path), cc, cflags).is_file:
        raise InputError(f"{path} is no file of yours. `mlpbench new mine.c` writes one to start from.")
    else:
        with Bench(request.limits, threads) as bench:
            while True:
                with progress_bar() as bench.progress:
                    answer = tries.attempt(
                        _contender(str(path), cc, cflags), bench, catalogue.work_of(chosen), folder
                    )
                if as_json:
                    print(json.dumps(_as_json(answer)), flush=True)
                else:
                    _show_answer(path, answer, workload)
                _draw(versions.load(folder), folder, str(path))
                if not watch:
                    break
                complain("Waiting for the next save. Ctrl-C ends this.")
                tries.wait_for_a_change(answer.version, path, folder)
        _exit_unless_ok(answer.row)


def _workload(name: str) -> "workloads.Workload":
    from mlpbench.workloads import catalogue

    chosen = catalogue.on_sample(catalogue.find_one(name))
    for reading in catalogue.readings([chosen]):
        complain(reading)
    return chosen


def _contender(name: str, cc: str | None, cflags: str | None) -> "Contender":
    from mlpbench.bench import contenders
    from mlpbench.languages import lookup

    if (cc or cflags) and not lookup.find(name).takes_c_options:
        raise InputError(
            "--cc and --cflags are for C, C++ and assembly. For another language, use an impl.toml."
        )
    lookup.find(name)  # which refuses a folder of many
    return contenders.matrix(
        contenders.choose([name], complain), [cc] if cc else [], [cflags] if cflags else []
    )[0]


def _exit_unless_ok(result: "Result") -> None:
    if result.status != "ok":
        raise typer.Exit(1 if result.status in FAULTS else 2)


def _show_failure(name: str, result: "Result") -> None:
    say(f"{name}: {result.outcome}", "red")
    if result.details:
        say(textwrap.indent(result.details, "    "))


def _show_answer(path: Path, answer: "Tried", workload: str) -> None:
    from mlpbench.reports.units import NEIGHBOUR, duration, judged_ratio, number

    version, gains = answer.version, answer.gains
    if version.seconds_per_sample is None:
        _show_failure(f"{path}, version {version.number}", answer.row)
        command = f"{answer.command} --workload {shlex.quote(workload)}"
        say(textwrap.indent(how_to_repeat(answer.row, answer.build, command), "    "))
        if answer.previous:
            say(f"The one to beat is still version {answer.previous.number}.")
        return
    time = duration(version.seconds_per_sample)
    say(f"{path}, version {version.number}: right, and {time} per sample on {answer.row.workload}.", "green")
    if version.projected:
        say(
            f"  That time is extrapolated from its first {answer.row.samples:,} samples, "
            "as all would take too long."
        )
    rivals = ("previous", "the previous one", answer.previous), ("best", "the best until now", answer.best)
    for role, title, rival in rivals:
        if answer.best == answer.previous:
            title = "the previous one, and the best until now"
        if rival and role in gains:
            say(f"  Against version {rival.number} ({title}): {judged_ratio(gains[role])}.")
        elif rival and role in answer.failures:
            say(
                f"  Version {rival.number} ({title}) has no time, so this version was not compared with it.",
                "yellow",
            )
            say(f"    {answer.failures[role].outcome}")
    if version.behind_tuned:
        say(f"  It takes {number(version.behind_tuned)} times as long as c-tuned.")
    for note in filter(
        None, [answer.row.note, answer.build.warnings, NEIGHBOUR if answer.had_a_neighbour else ""]
    ):
        say(textwrap.indent(note, "  "))


def _as_json(answer: "Tried") -> dict[str, object]:
    from mlpbench.reports import units

    gains = {rival: units.as_json(gain) for rival, gain in answer.gains.items()}
    return {
        "status": answer.row.status,
        "reason": answer.row.reason,
        "version": answer.version.number,
        "seconds_per_sample": answer.version.seconds_per_sample,
        "projected": answer.version.projected,
        "shared_core": answer.had_a_neighbour,
        "against_previous": gains.get("previous"),
        "against_best": gains.get("previous" if answer.best == answer.previous else "best"),
        "against_tuned": gains.get("c-tuned"),
    }


def _draw(history: "History", folder: Path, name: str) -> None:
    if sum(version.seconds_per_sample is not None for version in history.versions) > 1:
        from mlpbench.reports import canvas
        from mlpbench.tuning import progress_chart

        canvas.write_pictures(folder, [progress_chart.picture(history, name)])


def _show_versions(history: "History", folder: Path) -> None:
    from mlpbench.reports.units import duration

    if not history.versions:
        raise InputError(f"nothing has been tried on this workload yet: {folder} has no versions")
    times = [version.seconds_per_sample for version in history.versions if version.seconds_per_sample]
    lines = [
        [
            f"{version.number} (best)" if version.number == history.best else version.number,
            version.saved.replace("T", " ")[:16],
            duration(version.seconds_per_sample, among=times) + " (projected)" * version.projected
            if version.seconds_per_sample
            else version.label,
            f"{version.behind_tuned:.1f}×" if version.behind_tuned else "",
        ]
        for version in history.versions
    ]
    show_table(["Version", "Saved (UTC)", "Per sample", "Time over c-tuned's"], lines)
    say(f"\n{folder} has the versions, and their progress as a picture. --restore N puts one back.")


@commands.command()
def explain(
    name: Annotated[
        str,
        typer.Argument(metavar="X", help="A name, a file, or a folder with impl.toml.", show_default=False),
    ],
    workload: Workload = DEFAULT_WORKLOAD,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for the page. Default: under results/explained/."),
    ] = None,
    as_json: options.Json = False,
    cc: Compiler = None,
    cflags: Flags = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    memory_limit: options.Memory = options.DEFAULT_MEMORY,
) -> None:
    """Say where the time goes, and what to try next."""
    from mlpbench.bench import contenders
    from mlpbench.bench.bench import Bench
    from mlpbench.files import file_stem, refuse_unwritable
    from mlpbench.outputs import RESULTS, refuse_foreign
    from mlpbench.profiling.findings import findings
    from mlpbench.record.result import Result
    from mlpbench.tuning.explain import Explainer
    from mlpbench.workers.worker import Limits
    from mlpbench.workloads import catalogue

    recipe = contenders.recipe_of(_contender(name, cc, cflags))
    chosen = _workload(workload)
    if out:
        refuse_foreign(out, ["explanation.html"])
    folder = out or RESULTS / "explained" / file_stem(f"{recipe.name}-{chosen.name}")
    refuse_unwritable(folder)
    try:
        with (
            Bench(Limits(timeout, memory_limit)) as bench,
            progress_bar(quiet_when_piped=True) as progress,
        ):
            profile = Explainer(recipe, bench, catalogue.work_of(chosen)).explain(progress)
    except Failure as failure:
        result = Result().failed(failure)
        if as_json:
            print(json.dumps({"status": result.status, "reason": result.reason, "lines": [], "findings": []}))
        else:
            _show_failure(recipe.name, result)
        return _exit_unless_ok(result)

    from mlpbench.tuning import explanation_page

    advice = findings(profile)
    page = explanation_page.write(profile, advice, folder)
    if as_json:
        print(json.dumps(explanation_page.as_json(profile, advice) | {"page": str(page)}))
        return None
    say(textwrap.fill(explanation_page.summary(profile), 100), "bold")
    if profile.lines:
        say()
        lines = [
            [f"{share:.0%}", place, textwrap.shorten(place.text, 72, placeholder=" ...")]
            for place, share in profile.hottest_lines
        ]
        show_table(["Time", "Line", ""], lines, ["Time"])
    for text in explanation_page.advice_texts(profile, advice):
        say(f"\n{textwrap.fill(text, 100, subsequent_indent='   ', break_on_hyphens=False)}")
    for note in profile.notes:
        say(f"\n{note}")
    say(f"\nMore: {page}")
    return None
