"""What a reader should know before trusting a run."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from mlpbench.impls.registry import BUILT_IN
from mlpbench.record.analysis import Analysis, Standings
from mlpbench.record.estimates import CONFIDENCE, MIN_ROUNDS, Projected, had_a_neighbour, judge
from mlpbench.record.rates import useful_rate
from mlpbench.record.schema import Reading
from mlpbench.reports.findings import same_machine_code
from mlpbench.reports.units import (
    NEIGHBOUR,
    between,
    counted,
    listed,
    number,
    share_of,
    some_of,
    spoken,
    times,
)

WIDE_INTERVAL = 0.1
BUSY = 0.1  # the share of the timed work's time that went to other programs


def doubts(run: Analysis) -> Iterator[str]:
    """The warnings. Each is of something that could change what a reader concludes."""
    yield from _too_few_rounds(run)
    yield from _too_wide_to_tell(run)
    yield from _noise(run)
    yield from _above_the_peak(run)
    yield from _different_builds(run)
    yield from _setting(run)


def how_sure(run: Analysis) -> str:
    """In one line. It is empty if there are no intervals."""
    measured = shown_intervals(run)
    if not (widths := [table.width(impl) for table, impl in measured]):
        return ""
    rows = [table.rows[impl] for table, impl in measured]
    counts = [len(row.rounds) for row in rows]
    rounds = f"After {between(f'{min(counts):,}', f'{max(counts):,}')} rounds of timing"
    typical, widest = as_width(statistics.median(widths)), as_width(max(widths))
    baseline = run.plan.baseline
    are_speed_ups = any(impl != baseline and baseline in table.rows for table, impl in measured)
    figure = "speed-up" if are_speed_ups else "time"
    sizes = f"the 95% interval of a {figure} typically spans {typical} of that {figure}, and at most {widest}"
    if len(widths) == 1:
        sizes = f"the 95% interval of {rows[0].impl}'s {figure} spans {widest} of that {figure}"
    if (aim := run.plan.precision) is None:
        return f"{rounds}, {sizes}."
    if max(widths) <= aim:
        return (
            f"{rounds}, {sizes}. This run aimed for at most {aim * 100:g}% in every interval, and met that."
        )
    ran_out = any(row.stopped_by == "time" for row in rows)
    why = ", but the time for measuring ran out" if ran_out else ""
    return f"{rounds}, {sizes}. This run aimed for at most {aim * 100:g}% in every interval{why}."


def as_width(width: float) -> str:
    """An interval's size is always given as its whole width, relative to its figure."""
    return f"{width:.0%}" if width >= 0.0995 else f"{width:.1%}"


def shown_intervals(run: Analysis) -> list[tuple[Standings, str]]:
    """The rows that how_sure is about. A projected speed-up is shown without an interval."""
    return [
        (table, impl)
        for table, impl in _with_intervals(run, run.data)
        if not isinstance(table.speedup(impl, run.plan.baseline), Projected)
    ]


def _with_intervals(run: Analysis, workloads: Iterable[str]) -> list[tuple[Standings, str]]:
    """The rows that --precision is about. The baseline's speed against itself says nothing."""
    return [
        (table, impl)
        for table in (run.standings[name] for name in workloads)
        for impl in table.rows
        if table.time(impl).has_interval and (impl != run.plan.baseline or len(table.rows) == 1)
    ]


def _too_few_rounds(run: Analysis) -> Iterator[str]:
    if not run.finished:
        yield "This run was stopped before its end. The command mlpbench run --resume completes it."
    tables = [run.standings[workload.name] for workload in run.plan.workloads]
    lacking = [not table.time(impl).has_interval for table in tables for impl in table.rows]
    if any(lacking):
        which = "any time" if all(lacking) else share_of(sum(lacking), len(lacking), "time")
        yield (
            f"There were too few rounds to give {which} an interval. "
            f"Without one, no two are ranked apart. A new run gives intervals from {MIN_ROUNDS} rounds on."
        )


def _too_wide_to_tell(run: Analysis) -> Iterator[str]:
    """A wide interval matters only where it leaves open which of two is faster."""
    plan, undecided = run.plan, []
    for table, impl in _with_intervals(run, plan.main_workloads):
        gain = table.speedup(impl, plan.baseline)
        if (
            gain
            and gain.width > (plan.precision or WIDE_INTERVAL)
            and judge(gain, plan.margin) == "undecided"
        ):
            undecided.append(f"{impl} (on {spoken(table.rows[impl].workload)})")
    if undecided:
        yield (
            f"The timing varied too much to tell whether these are faster or slower than {plan.baseline}: "
            f"{some_of(undecided)}. To measure for longer, ask for more --rounds."
        )


def _above_the_peak(run: Analysis) -> Iterator[str]:
    above = []
    for workload in run.plan.workloads:
        standings, peak = run.standings[workload.name], run.peak_flops.get(workload.network.dtype)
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
        f"The machine was busy: other programs interrupted the timed code for {waited:.0%} of the time. "
        "Those pauses are not counted. But such programs also take cache and memory, "
        "so a quiet machine may give slightly different speed-ups."
    )


def includes_much_waiting(readings: Sequence[Reading]) -> bool:
    return statistics.fmean([each.waited * each.includes_waiting for each in readings] or [0]) > BUSY


def waiting_sentence(who: str) -> str:
    return (
        f"The time of {who} may be too long, because it includes waiting for other programs. That wait "
        "cannot be left out when one thread works while another sleeps. Use an idle machine."
    )


def _noise(run: Analysis) -> Iterator[str]:
    plan, cores = run.plan, run.environment.cores
    if same_machine_code(run, "c-asm", "c-O3"):
        # Each workload is a chance of a false alarm, so each gets only its share of the 5%.
        confidence = 1 - (1 - CONFIDENCE) / max(len(plan.main_workloads), 1)
        control = {
            name: run.standings[name].speedup("c-asm", "c-O3", confidence) for name in plan.main_workloads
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
    if shared := [spoken(each.name) for each in plan.workloads if _had_a_neighbour(run, each.name)]:
        where = "" if len(shared) == len(plan.workloads) else f" That happened on {some_of(shared)}."
        yield NEIGHBOUR + where
    readings = [reading for row in run.rows for reading in row.rounds]
    if readings and (waited := statistics.fmean(reading.waited for reading in readings)) > BUSY:
        yield busy_sentence(waited)
    # With several threads the clock cannot see other programs, so the load is all that is known.
    elif plan.threads > 1 and run.load_before > cores - plan.threads + 0.5:
        yield (
            f"The machine was busy at the start: load {number(run.load_before, 2)} on "
            f"{counted(cores, 'core')}."
        )
    if slowed := list(dict.fromkeys(row.impl for row in run.rows if includes_much_waiting(row.rounds))):
        yield waiting_sentence(some_of(slowed))


def _had_a_neighbour(run: Analysis, workload: str) -> bool:
    return had_a_neighbour(reading for row in run.rows if row.workload == workload for reading in row.rounds)


def _different_builds(run: Analysis) -> Iterator[str]:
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


def _setting(run: Analysis) -> Iterator[str]:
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


def uncommitted(run: Analysis) -> Iterator[str]:
    environment = run.environment
    if any(found and found.dirty for found in (environment.mlpbench_git, environment.working_directory_git)):
        yield "The source tree had changes that were not committed, so its commit does not name what ran."
