"""What a reader should know before trusting a run."""

import statistics
from collections.abc import Iterator

from mlpbench.impls.registry import BUILT_IN
from mlpbench.record.estimates import CONFIDENCE, MIN_ROUNDS
from mlpbench.record.schema import Run
from mlpbench.record.standings import Standings
from mlpbench.reports.findings import median_interval_width, same_machine_code, spoken
from mlpbench.reports.units import counted, listed, number, times

WIDE_INTERVAL = 0.1
BUSY = 0.1  # the share of the timed calls' time that went to other programs
MOST_NAMED = 3


def warnings(run: Run) -> Iterator[str]:
    yield from doubts(run)
    yield from uncommitted(run)


def doubts(run: Run) -> Iterator[str]:
    """The warnings that bear on the figures."""
    yield from _too_few_rounds(run)
    yield from _noise(run)
    yield from _different_builds(run)
    yield from _setting(run)


def _too_few_rounds(run: Run) -> Iterator[str]:
    if not run.finished:
        yield (
            f"This run stopped after {counted(len(run.rounds), 'round')}. "
            "The command mlpbench run --resume completes it."
        )
    if 0 < len(run.rounds) < MIN_ROUNDS:
        yield (
            f"A 95% interval needs {MIN_ROUNDS} rounds, and this run has {len(run.rounds)}. "
            "None is given, and no two are ranked apart."
        )


def _noise(run: Run) -> Iterator[str]:
    plan, cores = run.plan, run.environment.cores
    if same_machine_code(run, "c-asm", "c-O3"):
        # Each workload is a chance of a false alarm, so each gets only its share of the 5%.
        confidence = 1 - (1 - CONFIDENCE) / max(len(plan.main_workloads), 1)
        control = {
            name: Standings(run, name).speedup("c-asm", "c-O3", confidence) for name in plan.main_workloads
        }
        if apart := [
            f"{times(gain.value)} on {spoken(name)}"
            for name, gain in control.items()
            if gain and gain.has_interval and not gain.holds(1) and gain.verdict(plan.margin) != "equal"
        ]:
            yield (
                "The noise control failed: c-asm and c-O3 are the same machine code, "
                f"yet c-asm measured {listed(apart)}. "
                "Chance does that in at most one run in 20. Distrust differences of that size."
            )
    if (width := median_interval_width(run)) and width > max(WIDE_INTERVAL, 1.5 * (plan.precision or 0)):
        yield (
            f"The machine was noisy: the median interval is {width:.0%} wide. More --rounds would narrow it."
        )
    waits = [reading.waited for row in run.rows for reading in row.rounds]
    if waits and (waited := statistics.fmean(waits)) > BUSY:
        yield (
            f"The machine was busy: other programs held the core for {waited:.0%} of the timed calls. "
            "That time is "
            "left out, but such programs also take cache and memory, "
            "which slows some code more than other code."
        )
    elif run.load_before > cores - plan.threads + 0.5:
        yield (
            f"The machine was busy at the start: load {number(run.load_before, 2)} on "
            f"{counted(cores, 'core')}."
        )


def _different_builds(run: Run) -> Iterator[str]:
    """Flags that were added to some rows, and not to a compiled baseline, flatter those rows."""
    baseline = run.builds.get(run.plan.baseline)
    if not baseline or not baseline.compiler:
        return
    differing: dict[str, list[str]] = {}
    for impl, built in run.builds.items():
        if built.compiler and impl not in BUILT_IN and built.language == baseline.language:
            added = " ".join(flag for flag in built.flags if flag not in baseline.flags)
            lacking = " ".join(flag for flag in baseline.flags if flag not in built.flags)
            changes = {
                f"by {built.compiler}": built.compiler != baseline.compiler,
                f"with {added}": added,
                f"without {lacking}": lacking,
            }
            if described := [change for change, applies in changes.items() if applies]:
                differing.setdefault(listed(described), []).append(impl)
    for difference, impls in differing.items():
        names = listed(impls) if len(impls) <= MOST_NAMED else counted(len(impls), "implementation")
        verb = "was" if len(impls) == 1 else "were"
        yield (
            f"Different builds: unlike the baseline {run.plan.baseline}, "
            f"{names} {verb} built {difference}. The speed-up includes the effect of that."
        )


def _setting(run: Run) -> Iterator[str]:
    plan, environment = run.plan, run.environment
    if environment.blas_variables:
        setting = listed([f"{name}={value}" for name, value in environment.blas_variables.items()])
        yield (
            f"The environment sets {setting}, which can hold a library to a slower kernel. "
            "Unset it for a fair comparison."
        )
    if run.rounds and (
        lacking := [w.name for w in plan.workloads if plan.baseline not in run.timed_rows(w.name)]
    ):
        yield (
            f"The baseline {plan.baseline} has no time on {listed(lacking)}, so there are no speed-ups there."
        )


def uncommitted(run: Run) -> Iterator[str]:
    environment = run.environment
    if any(found and found.dirty for found in (environment.mlpbench_git, environment.working_directory_git)):
        yield "The source tree had changes that were not committed, so its commit does not name what ran."
