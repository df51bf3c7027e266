"""list, check and new."""

import json
import secrets
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlpbench.cli import options
from mlpbench.cli.terminal import complain, progress_bar, say, show_table
from mlpbench.errors import InputError
from mlpbench.failures import FAULTS, TIMED
from mlpbench.files import quoted, refuse_overwrite, write_atomically
from mlpbench.impls import registry
from mlpbench.languages import lookup
from mlpbench.languages.recipe import MANIFEST
from mlpbench.languages.starters import starter_for, wrapper_for

if TYPE_CHECKING:
    from mlpbench.check.verdicts import CheckResult
    from mlpbench.record.result import Result
    from mlpbench.record.schema import Build

commands = typer.Typer()

JSON_KEYS = {
    "impl",
    "status",
    "reason",
    "details",
    "workload",
    "cases",
    "checked_samples",
    "declined",
    "note",
}


@commands.command("list")
def list_everything() -> None:
    """Show the implementations and the workloads."""
    from mlpbench.workloads import catalogue

    reasons = {name: lookup.find(name).why_unavailable() for name in registry.named()}
    show_table(
        ["Implementation", "What it is", "Here"],
        [
            [name, registry.named()[name].about, f"unavailable: {why}" if why else "available"]
            for name, why in reasons.items()
        ],
    )
    say()
    workloads = [
        [w.name, "-".join(map(str, w.network.sizes)), w.network.dtype, w.description]
        for w in catalogue.built_in().values()
    ]
    for kind, values in catalogue.SWEEPS.items():
        workloads.append(
            [f"{kind}-sweep", "", "float32", f"dense-batch at each {kind} from {values[0]} to {values[-1]}"]
        )
    show_table(["Workload", "Network", "Type", "What it is"], workloads)


@commands.command()
def check(
    impls: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[X]...", help="Built-ins, files or folders. Default: all built-ins.", show_default=False
        ),
    ] = None,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Run C and C++ under AddressSanitizer and UBSan.")
    ] = False,
    seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Repeat an earlier check's cases. Default: a fresh seed."),
    ] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(metavar="W", help="Check on this workload, exactly as `run` would. Repeatable."),
    ] = None,
    threads: options.Threads = 1,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --workload, the profile full checks on the whole data set."),
    ] = None,
    data: options.Data = None,
    test_data: options.TestData = None,
    scale: options.PixelScale = None,
    cc: options.Compilers = None,
    cflags: options.Flags = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    memory_limit: options.Memory = options.DEFAULT_MEMORY,
    as_json: options.Json = False,
) -> None:
    """Compare implementations with the reference, on awkward cases."""
    from mlpbench.bench import contenders
    from mlpbench.bench.options import Options, workloads_of
    from mlpbench.bench.profiles import PROFILES
    from mlpbench.check.verdicts import Check
    from mlpbench.workers.worker import Limits
    from mlpbench.workloads import catalogue

    request = Options(
        workloads=workload or [],
        profile=profile,
        threads=threads,
        data=data,
        test_data=test_data,
        scale=options.pixel_scale(scale, data),
    )
    workloads = workloads_of(request, default=[])
    for reading in catalogue.readings(workloads):
        complain(reading) if as_json else say(reading)
    chosen = contenders.matrix(
        contenders.choose(impls or list(registry.named()), complain), cc or [], cflags or []
    )
    if sanitize and (others := [c for c in chosen if not contenders.recipe_of(c).takes_c_options]):
        if impls:
            complain(
                "--sanitize applies to C and C++ alone. Checked without it: "
                f"{', '.join(c.name for c in others)}"
            )
        else:
            chosen = [contender for contender in chosen if contender not in others]
    seed = secrets.randbelow(2**31) if seed is None else seed
    limits = Limits(timeout, memory_limit)
    with progress_bar() as progress:
        checker = Check(PROFILES[request.profile_name], seed, threads, limits, sanitize)
        results = checker.of(chosen, list(workloads), progress)

    arguments = {each.name: words for each, words in workloads.items()}
    if as_json:
        rows = [result.row.model_dump(include=JSON_KEYS) for result in results]
        print(json.dumps({"seed": seed, "results": rows}))
    else:
        for result in results:
            words = [*arguments.get(result.row.workload, []), *(["--sanitize"] if sanitize else [])]
            show_result(result, result.contender.check_command(words, seed, threads, limits), sanitize)
    stop_unless_ok(results, all_were_named=bool(impls))


def show_result(result: "CheckResult", command: str, sanitized: bool = False) -> None:
    row = result.row
    if row.status == "ok":
        real_work = f" and {row.checked_samples:,} samples of {row.workload}" if row.workload else ""
        say(f"{row.impl}: ok: agrees with the reference on {row.cases} cases{real_work}", "green")
        notes = [row.note, "It declined other networks, and said:" if row.declined else ""]
        notes += [f"  {reason}" for reason in row.declined[:5]]
    elif row.status == "differs":
        say(f"{row.impl}: {row.outcome}", "yellow")
        notes = [
            f"It ran {row.cases} cases, whose numbers are not compared. It can be timed, but not ranked."
        ]
        if row.accuracy is not None:
            notes += [
                f"After {row.checked_samples:,} samples of {row.workload}, it scores {row.accuracy:.2%}."
            ]
        notes.append(row.note)
    else:
        say(f"{row.impl}: {row.outcome}", "red" if row.status in FAULTS else None)
        is_repeatable = command and row.status in FAULTS
        notes = [row.details, how_to_repeat(row, result.build, command, sanitized) if is_repeatable else ""]
    if result.build.warnings:
        notes.append(f"The compiler warns:\n{result.build.warnings}")
    for note in filter(None, notes):
        say(textwrap.indent(note, "    "))


def how_to_repeat(failed: "Result", build: "Build", command: str, sanitized: bool = False) -> str:
    has_died = failed.status == "crashed" and build.status == "ok"
    names_its_line = bool(failed.failure and failed.failure.line)
    if has_died and not names_its_line and build.language in ("C", "C++") and not sanitized:
        return f"To repeat this: {command}\nTo find the line of a memory error, add --sanitize."
    return f"To repeat this: {command}"


def stop_unless_ok(results: list["CheckResult"], all_were_named: bool = True) -> None:
    statuses = {result.row.status for result in results}
    if statuses & set(FAULTS):
        raise typer.Exit(1)
    if not statuses <= set(TIMED) and all_were_named:
        raise InputError("some of these could not be checked, for the reasons above")


@commands.command()
def new(
    file: Annotated[Path, typer.Argument(metavar="FILE.{c,py,cpp,rs,go,java,js,s,toml}", show_default=False)],
    origin: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE.c",
            help="For a .s file: the C file to make it from. Default: the C starter.",
        ),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="For assembly: float32 (the default) or float64.")
    ] = None,
    around: Annotated[
        Path | None,
        typer.Option(
            metavar="PROGRAM", help="Write a wrapper to fill in, for a program that stays as it is."
        ),
    ] = None,
) -> None:
    """Write a short, working implementation to start from, or a task to grade by."""
    refuse_overwrite(file, "Choose another name.")
    if around:
        if origin or dtype:
            raise InputError("--from and --dtype are for assembly, and do not go with --around")
        _write_wrapper(file, around)
        return
    text = starter_for(file, origin, dtype)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, text.encode())
    say(f"Wrote {file}.")
    if file.suffix.lower() == ".c":
        say(f"The header that it implements is {registry.HEADER}.")
    if file.suffix.lower() == ".toml":
        say(f"Next: set its levels, then mlpbench grade {quoted(file)} SUBMISSIONS")
    else:
        say(f"Next: mlpbench check {quoted(file)}, then mlpbench try {quoted(file)}")


def _write_wrapper(file: Path, program: Path) -> None:
    wrapper, declarations = wrapper_for(file, program)
    manifest = file.with_name(MANIFEST)
    refuse_overwrite(manifest, "A wrapper needs one of its own, so write it into another folder.")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, wrapper.encode())
    write_atomically(manifest, declarations.encode())
    say(f"Wrote {file} and {manifest}.")
    say(
        f"Next: fill in both, then mlpbench check {quoted(file)} --workload W, "
        "where W has the program's network."
    )
