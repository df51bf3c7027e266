"""Takes a planned run through its phases. It saves what each step returns, so that a run can resume."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlpbench.bench import environment
from mlpbench.bench.bench import Bench
from mlpbench.bench.building import Built, Progress
from mlpbench.bench.environment import now
from mlpbench.bench.profiles import PROFILES, SWEEP_SHARE, effort_for
from mlpbench.errors import InputError
from mlpbench.failures import TIMED
from mlpbench.languages.recipe import Recipe
from mlpbench.outputs import alone_in
from mlpbench.programs.program import Program
from mlpbench.record import store
from mlpbench.record.analysis import Standings
from mlpbench.record.estimates import MIN_ROUNDS
from mlpbench.record.schema import METHOD, Plan, RoundStart, Row, Run
from mlpbench.runs import planning, sandboxing
from mlpbench.runs.racing import raced
from mlpbench.timing.measure import Until
from mlpbench.workloads.work import Work


def complete(folder: Path, progress: Progress, sandboxed: bool = False) -> Run:
    """Finishes the run in `folder`. The record may come from anybody, so only the caller can waive the
    sandbox.
    """
    store.load(folder)  # to refuse a folder that is no run
    with alone_in(folder):
        run = store.load(folder)
        if run.finished:
            return run
        plan = run.plan
        plan.sandboxed = sandboxed
        sandboxing.refuse_if_impossible(plan)
        with (
            Bench(plan.limits, plan.threads, progress, PROFILES[plan.profile].patience) as bench,
            sandboxing.recipes_of(plan, folder, bench.pool) as recipes,
        ):
            works = planning.works_of(plan, run.data)
            run = _built(run, folder, bench, list(recipes.values()))
            run = _checked(run, folder, bench, works)
            run = _timed(run, folder, bench)
            for name, work in works.items():
                if plan.race and work.workload.training:
                    for rows in raced(plan.race, bench, work, Standings(run, name)):
                        run = _saved(run, folder, rows)
        return _saved(run, folder, finished=True)


def _saved(run: Run, folder: Path, rows: Iterable[Row] = (), **changes: object) -> Run:
    """The run with these rows added or replaced, and with these fields changed."""
    by_key = {(row.workload, row.impl): row for row in (*run.rows, *rows)}
    changed = run.model_copy(update={"rows": list(by_key.values()), **changes})
    store.save(changed, folder)
    return changed


def _built(run: Run, folder: Path, bench: Bench, recipes: list[Recipe]) -> Run:
    bench.build(recipes, sorted({workload.network.dtype for workload in run.plan.workloads}))
    _refuse_changes(run, bench.builds, folder)
    _keep_assembly(bench.builds, folder)
    return _saved(
        run, folder, builds={name: built.record for name, built in bench.builds.items()} | run.builds
    )


def _refuse_changes(run: Run, builds: dict[str, Built], folder: Path) -> None:
    """Rounds from two machines, or from two versions of the code, must not be pooled."""
    then, now = run.environment, environment.describe()
    changed = [
        key for key in ("cpu", "python", "packages", "blas") if getattr(then, key) != getattr(now, key)
    ]
    if run.plan.method != METHOD:
        changed.append("the method of timing")
    for name, old in run.builds.items():
        new = builds[name].record
        is_same = (old.source_hash, old.compiler, old.status) == (new.source_hash, new.compiler, new.status)
        if old.source_hash and not is_same:
            changed.append(f"the source or compiler of {name}")
    if changed:
        raise InputError(f"cannot resume {folder}: {', '.join(changed)} changed. Use `mlpbench reproduce`.")


def _keep_assembly(builds: dict[str, Built], folder: Path) -> None:
    for name, built in builds.items():
        for dtype, program in built.programs.items():
            if isinstance(program, Program) and program.assembly and not program.sandbox:
                (folder / "asm").mkdir(exist_ok=True)
                shutil.copyfile(
                    program.assembly, folder / "asm" / f"{name.replace('/', '_')[:100]}-{dtype}.s"
                )


def _share_of(workload: str, plan: Plan) -> float:
    """Of the time that the plan gives to one workload."""
    return 1.0 if workload in plan.main_workloads else SWEEP_SHARE


def _checked(run: Run, folder: Path, bench: Bench, works: dict[str, Work]) -> Run:
    plan = run.plan
    for number, (name, work) in enumerate(works.items()):
        bench.verifier_for(work)  # the rounds need it, even if an earlier sitting has done the check
        if any(row.workload == name for row in run.rows):
            continue
        entered = [c.name for c in plan.impls if c.swept or name in plan.main_workloads]
        effort = effort_for(plan.seconds, plan.whole_seconds).scaled(_share_of(name, plan))
        lengths = {impl: checked for impl, (_, checked) in plan.lengths.get(name, {}).items()}
        rows = list[Row]()
        for row in bench.check(entered, work, effort, plan.baseline, samples_to_check=lengths):
            rows.append(row)
            bench.progress("Checking", number * len(entered) + len(rows), len(works) * len(entered))
        run = _saved(run, folder, bench.pool.map(bench.with_peak_memory, rows))
    return run


def _timed(run: Run, folder: Path, bench: Bench) -> Run:
    """The workloads take their rounds in turn, so that each one's are spread over the whole run."""
    plan = run.plan
    workloads = [_rounds(run, workload.name, bench) for workload in plan.workloads]
    dtypes = {workload.network.dtype for workload in plan.workloads}
    seconds = plan.seconds * sum(_share_of(workload.name, plan) for workload in plan.workloads)
    while True:
        this_round, rows = RoundStart(started=now(), load=os.getloadavg()[0]), list[Row]()
        for rounds in workloads:
            bench.progress("Timing", *_steps(run, seconds))
            rows += next(rounds, [])
        if not rows:
            return run
        peaks = dict(run.peak_flops)
        # Twice, because a busy neighbour can halve the peak for seconds at a time.
        for dtype in dtypes if len(run.rounds) in (0, MIN_ROUNDS - 1) else ():
            if rate := bench.peak_rate(dtype):
                peaks[dtype] = max(rate, peaks.get(dtype, 0))
        run = _saved(run, folder, rows, rounds=[*run.rounds, this_round], peak_flops=peaks)


def _rounds(run: Run, workload: str, bench: Bench) -> Iterator[list[Row]]:
    """One workload's rows, after each round that it still needs."""
    plan, rows = run.plan, [row for row in run.rows if row.workload == workload and row.status in TIMED]
    until = Until(
        plan.seconds * _share_of(workload, plan),
        lambda found: found.are_precise(plan.precision or 0) and found.are_decided(plan.margin),
        plan.rounds,
    )
    for taken in bench.rounds(rows, plan.baseline, until):
        yield [taken.row_after(row) for row in rows]


def _steps(run: Run, seconds: float) -> tuple[int, int]:
    """How far the timing has come: in rounds if their number is fixed, or else in seconds."""
    if run.plan.rounds:
        return len(run.rounds), run.plan.rounds
    spent = round(sum(reading.spent_seconds for row in run.rows for reading in row.rounds + row.set_aside))
    still_needed = spent * (MIN_ROUNDS / max(len(run.rounds), 1) - 1)
    return spent, round(max(seconds, spent + max(still_needed, 1)))
