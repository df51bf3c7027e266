"""What a reader should know before trusting a run."""

import statistics
from collections.abc import Iterable, Iterator

from mlpbench.impls.registry import BUILT_IN
from mlpbench.record.estimates import CONFIDENCE, MIN_ROUNDS, judge
from mlpbench.record.rates import useful_rate
from mlpbench.record.schema import Run
from mlpbench.record.standings import Standings
from mlpbench.reports.findings import same_machine_code
from mlpbench.reports.units import counted, listed, number, share_of, some_of, spoken, times

WIDE_INTERVAL = 0.1
BUSY = 0.1  # the share of the timed work's time that went to other programs


def warnings(run: Run) -> Iterator[str]:
    yield from doubts(run)
    yield from uncommitted(run)


def doubts(run: Run) -> Iterator[str]:
    """The warnings that bear on the figures."""
    yield from _too_few_rounds(run)
    yield from _missed_precision(run)
    yield from _noise(run)
    yield from _above_the_peak(run)
    yield from _different_builds(run)
    yield from _setting(run)


def median_interval_width(run: Run) -> float | None:
    widths = [table.width(impl) for table, impl in _with_intervals(run, run.plan.main_workloads)]
    return statistics.median(widths) if widths else None


def precision_reached(run: Run) -> str:
    """Why the measuring ended, if it was for the best of reasons."""
    precise = _is_precise(run)
    if run.plan.precision is None or not precise or not all(precise) or any(_too_few_rounds(run)):
        return ""
    return f"Measuring stopped because every interval was at most {run.plan.precision * 100:g}% wide."


def _with_intervals(run: Run, workloads: Iterable[str]) -> list[tuple[Standings, str]]:
    """The rows that --precision is about. The baseline's speed against itself says nothing."""
    return [
        (table, impl)
        for table in (Standings(run, name) for name in workloads)
        for impl in table.rows
        if table.time(impl).has_interval and (impl != run.plan.baseline or len(table.rows) == 1)
    ]


def _is_precise(run: Run) -> list[bool]:
    return [table.is_precise(impl) for table, impl in _with_intervals(run, run.data)]


def _too_few_rounds(run: Run) -> Iterator[str]:
    if not run.finished:
        yield "This run was stopped before its end. The command mlpbench run --resume completes it."
    tables = [Standings(run, workload.name) for workload in run.plan.workloads]
    lacking = [not table.time(impl).has_interval for table in tables for impl in table.rows]
    if any(lacking):
        which = "any time" if all(lacking) else share_of(sum(lacking), len(lacking), "time")
        yield (
            f"There were too few rounds to give {which} an interval. "
            f"Without one, no two are ranked apart. A new run gives intervals from {MIN_ROUNDS} rounds on."
        )


def _missed_precision(run: Run) -> Iterator[str]:
    precise = _is_precise(run)
    if run.plan.precision is not None and run.finished and not all(precise):
        yield (
            f"The precision aimed at was missed: measuring ended with "
            f"{share_of(precise.count(False), len(precise), 'interval')} "
            f"wider than {run.plan.precision * 100:g}%. --rounds measures for longer."
        )


def _above_the_peak(run: Run) -> Iterator[str]:
    above = []
    for workload in run.plan.workloads:
        standings, peak = Standings(run, workload.name), run.peak_flops.get(workload.network.dtype)
        for impl in standings.rows:
            if peak and useful_rate(run, workload.name, standings.time(impl).value) > peak * run.plan.threads:
                above.append(f"{impl} on {spoken(workload.name)}")
    if above:
        yield (
            f"The arithmetic of {some_of(above)} ran faster than this machine's measured peak. "
            "The result was right, so either the code avoids some of the work, or a measurement is off."
        )


def busy_sentence(waited: float) -> str:
    return (
        f"The machine was busy: other programs held the core for {waited:.0%} of the time. "
        "That time is left out, but such programs also take cache and memory, "
        "which slows some code more than other code."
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
            if gain and gain.has_interval and not gain.holds(1) and judge(gain, plan.margin) != "equal"
        ]:
            yield (
                "The noise control failed: c-asm and c-O3 are the same machine code, "
                f"yet c-asm measured {listed(apart)}. "
                "Chance does that in at most one run in 20. Distrust differences of that size."
            )
    # A run that aimed at a precision is judged by that aim.
    if plan.precision is None and (width := median_interval_width(run)) and width > WIDE_INTERVAL:
        yield (
            f"The machine was noisy: the median interval is {width:.0%} wide. More --rounds would narrow it."
        )
    waits = [reading.waited for row in run.rows for reading in row.rounds]
    if waits and (waited := statistics.fmean(waits)) > BUSY:
        yield busy_sentence(waited)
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
        verb = "was" if len(impls) == 1 else "were"
        yield (
            f"Different builds: unlike the baseline {run.plan.baseline}, "
            f"{some_of(impls)} {verb} built {difference}. The speed-up includes the effect of that."
        )


def _setting(run: Run) -> Iterator[str]:
    plan, environment = run.plan, run.environment
    if environment.blas_variables:
        setting = listed([f"{name}={value}" for name, value in environment.blas_variables.items()])
        yield (
            f"The environment sets {setting}, which can hold a library to a slower kernel. "
            "Unset it for a fair comparison."
        )
    if cores := [row.cores for row in run.rows if row.timed and 0 < row.cores < plan.threads]:
        yield (
            f"The {plan.threads} threads had only {counted(min(cores), 'physical core')} between them. "
            "Threads that share a core gain less than they would with one each."
        )
    timed = [workload.name for workload in plan.workloads if run.timed_rows(workload.name)]
    if lacking := [spoken(name) for name in timed if plan.baseline not in run.timed_rows(name)]:
        yield (
            f"The baseline {plan.baseline} has no time on {listed(lacking)}, so there are no speed-ups there."
        )


def uncommitted(run: Run) -> Iterator[str]:
    environment = run.environment
    if any(found and found.dirty for found in (environment.mlpbench_git, environment.working_directory_git)):
        yield "The source tree had changes that were not committed, so its commit does not name what ran."
