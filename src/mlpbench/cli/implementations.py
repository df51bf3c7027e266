"""list, check and new."""

import secrets
import textwrap
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from mlpbench.cli import options
from mlpbench.cli.terminal import complain, progress_bar, say, show_table
from mlpbench.errors import InputError
from mlpbench.files import refuse_overwrite
from mlpbench.impls import registry
from mlpbench.impls.c import build

commands = typer.Typer()


@commands.command("list")
def list_everything() -> None:
    """Show the implementations and the workloads."""
    from mlpbench.harness import catalogue

    reasons = {name: registry.why_unavailable(entry) for name, entry in registry.named().items()}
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
        typer.Argument(metavar="[X]...", help="Names, files or folders. Default: all.", show_default=False),
    ] = None,
    sanitize: Annotated[
        bool, typer.Option("--sanitize", help="Run C under AddressSanitizer and UBSan.")
    ] = False,
    seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Repeat an earlier check's cases. Default: fresh ones."),
    ] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(metavar="W", help="For a file that supports only this workload's network."),
    ] = None,
    cc: options.Compilers = None,
    cflags: options.Flags = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT,
    memory_limit: options.Memory = options.DEFAULT_MEMORY,
) -> None:
    """Compare implementations with the reference, on awkward cases."""
    from mlpbench.harness import catalogue, contenders, environment
    from mlpbench.harness.check import Check
    from mlpbench.harness.isolation import FAULTS, Limits, Pool
    from mlpbench.harness.profiles import PROFILES

    choices = contenders.choose(impls or list(registry.named()), complain)
    entries = [choice.entry() for choice in contenders.matrix(choices, cc or [], cflags or [])]
    if sanitize and not (
        entries := [entry for entry in entries if impls or isinstance(entry.code, build.Recipe)]
    ):
        raise InputError("--sanitize needs a C implementation")
    if sanitize and (others := [entry.name for entry in entries if not isinstance(entry.code, build.Recipe)]):
        complain(f"--sanitize applies to C alone. Checked without it: {', '.join(others)}")
    workloads = tuple(
        found for name in workload or PROFILES["standard"].workloads for found in catalogue.find(name)
    )
    checker = Check(secrets.randbelow(2**31) if seed is None else seed, workloads, sanitize=sanitize)
    with (
        Pool(Limits(timeout, memory_limit), workers=environment.workers(1)) as pool,
        progress_bar() as progress,
    ):
        verdicts = list(checker.run(entries, pool, lambda done: progress("Checking", done, len(entries))))

    for entry, verdict in verdicts:
        if failure := verdict.failure:
            say(
                f"{entry.name}: {failure.status}: {failure.reason}",
                "red" if failure.status in FAULTS else None,
            )
            notes = failure.details
        else:
            say(f"{entry.name}: ok: agrees with the reference on {verdict.cases} cases", "green")
            notes = "\n".join(f"declined others: {reason}" for reason in verdict.declined[:5])
        if notes:
            say(textwrap.indent(notes, "    "))
    statuses = {verdict.failure.status for _, verdict in verdicts if verdict.failure}
    if statuses & set(FAULTS):
        raise typer.Exit(1)
    if statuses and impls:
        raise InputError("not everything that was named could be checked")


@commands.command()
def new(file: Annotated[Path, typer.Argument(metavar="FILE.c|FILE.py", show_default=False)]) -> None:
    """Write a short, working implementation to start from."""
    if (suffix := file.suffix.lower()) not in registry.SUFFIXES:
        raise InputError(f"{file} must end in .c or .py")
    refuse_overwrite(file, "Choose another name.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes((files("mlpbench.impls") / "starters" / f"starter{suffix}").read_bytes())
    say(f"Wrote {file}." + f" The header that it implements is {build.FOLDER / 'mlp.h'}." * (suffix == ".c"))
    say(f"Next: mlpbench check {file}, then mlpbench run --impl {file} --profile quick")
