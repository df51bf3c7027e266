"""What a run shows, in sentences computed from its numbers, whichever way they fall."""

import statistics
from collections.abc import Iterator

from mlpbench.harness import catalogue, stats
from mlpbench.harness.isolation import FAULTS
from mlpbench.harness.profiles import FRAMEWORKS
from mlpbench.harness.record import Run
from mlpbench.harness.stats import Estimate
from mlpbench.reports.table import versus
from mlpbench.reports.units import counted, listed, number, ratio

WIDE_INTERVAL = 0.1


def main_workloads(run: Run) -> list[str]:
    return [workload.name for workload in run.plan.workloads if not catalogue.sweep_point(workload.name)]


def sweep_workloads(run: Run, kind: str) -> dict[int, str]:
    points = {workload.name: catalogue.sweep_point(workload.name) for workload in run.plan.workloads}
    return dict(sorted((point[1], name) for name, point in points.items() if point and point[0] == kind))


def conditions(run: Run, workload: str) -> str:
    definition = run.workload(workload)
    batch = f"batch {definition.training.batch_size}" if definition.training else "forward pass"
    return f"{definition.network.dtype}, {batch}, {counted(run.plan.threads, 'thread')}"


def _spoken(workload: str) -> str:
    """A bare "and" or "or" would garble a sentence."""
    return f"the {workload.upper()} gate" if workload in ("and", "or") else workload


def headlines(run: Run) -> Iterator[str]:
    baseline = run.plan.baseline
    for workload in main_workloads(run):
        order = list(stats.ranks({impl: row.rounds for impl, row in run.timed_rows(workload).items()}))
        best = next((impl for impl in order if impl != baseline), None)
        if not best or not (gain := versus(run, workload, best, baseline)):
            continue
        verb = "trains" if run.workload(workload).training else "runs"
        sentence = f"{best} {verb} {_spoken(workload)} {ratio(gain)} as fast as {baseline}{_tie(gain)}"
        peer = next((impl for impl in order if impl in FRAMEWORKS), None)
        if peer and peer not in (best, baseline) and (lead := versus(run, workload, best, peer)):
            sentence += f" and {ratio(lead)} as fast as {peer}, the fastest framework{_tie(lead)}"
        yield f"{sentence}: {conditions(run, workload)}."
    if failed := list(dict.fromkeys(row.impl for row in run.rows if row.status in FAULTS)):
        names = listed(failed) if len(failed) <= 5 else counted(len(failed), "implementation")
        yield (
            f"{names} failed, and so {'has' if len(failed) == 1 else 'have'} no time for that work: "
            "the tables say why."
        )


def _tie(estimate: Estimate) -> str:
    return " (a tie)" if estimate.is_tie else ""


def _across(run: Run, impl: str, other: str) -> dict[str, Estimate]:
    return {name: gain for name in main_workloads(run) if (gain := versus(run, name, impl, other))}


def _range(run: Run, impl: str, other: str) -> str | None:
    gains = _across(run, impl, other)
    if not gains:
        return None
    least, most = (pick(gains, key=lambda name: gains[name].value) for pick in (min, max))
    if len(gains) == 1:
        return f"{impl} is {ratio(gains[most])} as fast as {other} on {_spoken(most)}{_tie(gains[most])}."
    sentence = (
        f"{impl} is from {ratio(gains[least])} ({_spoken(least)}) "
        f"to {ratio(gains[most])} ({_spoken(most)}) as fast as {other}"
    )
    tallies = {
        "faster": sum(gain.low > 1 for gain in gains.values()),
        "tied": sum(gain.is_tie for gain in gains.values()),
        "slower": sum(gain.high < 1 for gain in gains.values()),
    }
    verdicts = [
        f"{word} on {'all' if count == len(gains) else count}" for word, count in tallies.items() if count
    ]
    return f"{sentence}: {listed(verdicts)} of the workloads." if verdicts else f"{sentence}."


def same_machine_code(run: Run, impl: str, other: str) -> bool:
    builds = [run.builds.get(name) for name in (impl, other)]
    return bool(
        builds[0] and builds[1] and builds[0].code_hashes and builds[0].code_hashes == builds[1].code_hashes
    )


def beliefs(run: Run) -> dict[str, list[str]]:
    """Answers by question. A question that this run cannot answer is left out."""
    assembly = _range(run, "c-asm", "c-O3")
    if assembly and same_machine_code(run, "c-asm", "c-O3"):
        assembly = (
            f"No. The two builds are the same machine code, so any gap between them is noise. {assembly}"
        )
    elif assembly:
        assembly = f"The two builds differ in machine code. {assembly}"
    answers = {
        "How much faster is C than Python?": [_range(run, impl, "python") for impl in ("c-O3", "c-tuned")],
        "How much faster is C than NumPy?": [_range(run, impl, "numpy") for impl in ("c-O3", "c-tuned")],
        "What does -O3 buy?": [_range(run, "c-O3", "c-O0")],
        "Does going through assembly buy anything?": [assembly],
        "Does C's lead grow with the network?": [_trend(run, impl) for impl in ("c-O3", "c-tuned")],
        "Where does NumPy overtake plain C?": [_crossing(run, kind) for kind in catalogue.SWEEPS],
    }
    return {question: found for question, given in answers.items() if (found := list(filter(None, given)))}


def _swept(run: Run, kind: str, impl: str) -> dict[int, Estimate]:
    return {
        value: gain
        for value, name in sweep_workloads(run, kind).items()
        if (gain := versus(run, name, impl, "numpy"))
    }


def _trend(run: Run, impl: str) -> str | None:
    gains = _swept(run, "width", impl)
    if len(gains) < 2:
        return None
    narrow, wide = gains[min(gains)], gains[max(gains)]
    verdict = (
        "it grows"
        if wide.low > narrow.high
        else "it shrinks"
        if wide.high < narrow.low
        else "no change can be told"
    )
    return (
        f"For {impl}, {verdict}: {ratio(narrow)} as fast as numpy at hidden width {min(gains)}, "
        f"and {ratio(wide)} at {max(gains)}."
    )


def _crossing(run: Run, kind: str) -> str | None:
    if not (gains := _swept(run, kind, "c-O3")):
        return None
    axis = "hidden width" if kind == "width" else "batch size"
    not_behind = [value for value, gain in gains.items() if gain.value >= 1 or gain.is_tie]
    if not not_behind:
        return f"numpy is ahead of c-O3 at every {axis} tried, from {min(gains)} to {max(gains)}."
    if max(not_behind) == max(gains):
        return f"numpy is not ahead of c-O3 even at {axis} {max(gains)}."
    return (
        f"numpy is ahead of c-O3 from {axis} {min(value for value in gains if value > max(not_behind))} on."
    )


def median_interval_width(run: Run) -> float | None:
    baseline = run.plan.baseline
    gains = [
        gain for impl in run.builds if impl != baseline for gain in _across(run, impl, baseline).values()
    ]
    widths = [(gain.high - gain.low) / gain.value for gain in gains if gain.has_interval]
    return statistics.median(widths) if widths else None


def warnings(run: Run) -> Iterator[str]:
    plan, environment = run.plan, run.environment
    if not run.finished:
        yield (
            f"This run stopped after {len(run.rounds)} of {plan.rounds} rounds. "
            "The command mlpbench run --resume completes it."
        )
    if 0 < len(run.rounds) < stats.MIN_ROUNDS:
        yield (
            f"A 95% interval needs {stats.MIN_ROUNDS} rounds, and this run has {len(run.rounds)}. "
            "None is given, and no two are ranked apart."
        )
    if same_machine_code(run, "c-asm", "c-O3"):
        control = _across(run, "c-asm", "c-O3")
        if apart := [
            f"{ratio(gain)} on {_spoken(name)}"
            for name, gain in control.items()
            if gain.has_interval and not gain.is_tie
        ]:
            yield (
                "The noise control is not a tie: c-asm and c-O3 are the same machine code, "
                f"yet measured {listed(apart)}. "
                "Chance does that to one interval in 25. Distrust differences of that size."
            )
    if (width := median_interval_width(run)) and width > WIDE_INTERVAL:
        yield (
            f"The machine was noisy: the median interval is {width:.0%} wide. More --rounds would narrow it."
        )
    if run.load_before > environment.cores - plan.threads + 0.5:
        yield (
            f"The machine was busy at the start: load {number(run.load_before, 2)} on "
            f"{counted(environment.cores, 'core')}."
        )
    if environment.blas_variables:
        setting = listed([f"{name}={value}" for name, value in environment.blas_variables.items()])
        yield (
            f"The environment sets {setting}, which can hold NumPy to a slower kernel. "
            "Unset it for a fair baseline."
        )
    if over := list(dict.fromkeys(row.impl for row in run.rows if row.busy_cores > plan.threads + 0.3)):
        yield f"{listed(over)} kept more than {counted(plan.threads, 'core')} busy."
    if run.rounds and (
        lacking := [w.name for w in plan.workloads if plan.baseline not in run.timed_rows(w.name)]
    ):
        yield (
            f"The baseline {plan.baseline} has no time on {listed(lacking)}, so there are no speed-ups there."
        )
    if any(
        checkout and checkout.dirty
        for checkout in (environment.mlpbench_git, environment.working_directory_git)
    ):
        yield "The source tree had changes that were not committed, so its commit does not name what ran."
