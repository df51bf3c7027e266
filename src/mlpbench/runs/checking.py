"""The check of contenders on one workload, which also finds the job that each is timed on.

Every command that gives a verdict on a workload does so through this.
"""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mlpbench.correctness.cases import cases_of
from mlpbench.correctness.check import CHANGED_INPUTS, Checker
from mlpbench.correctness.judge import Judge
from mlpbench.errors import Failure
from mlpbench.record.estimates import MIN_ROUNDS
from mlpbench.record.schema import Row
from mlpbench.runs.building import Built, build_all, quiet
from mlpbench.timing.length import longest_job
from mlpbench.timing.rounds import Entry
from mlpbench.timing.stopwatch import Stopwatch, Trial
from mlpbench.toolchains.recipe import Program, Recipe
from mlpbench.workers.worker import Remote

LARGE_BATCH = 512  # a larger one is first tried in part, in case it would pass --timeout
CALLS_IN_A_CASE = 6
SHORT_SECONDS = 0.15  # in a longer pass, what a fresh process costs is too little to see


@dataclass(frozen=True)
class Admitted:
    """All three are by name."""

    builds: dict[str, Built]
    rows: dict[str, Row]
    entries: dict[str, Entry]  # of those that are ok


@dataclass(frozen=True)
class WorkloadCheck:
    judge: Judge
    checker: Checker
    seed: int
    seconds: float  # for all the rounds. A user's file is timed whole if the fewest rounds fit into that.
    whole_seconds: float  # a built-in does the whole work if that takes no longer
    trusted: Collection[str] = ()  # contenders that have passed before
    lengths: Mapping[str, int] = field(default_factory=dict)  # the samples to check, where that is fixed

    def admit(self, recipes: Sequence[Recipe]) -> Admitted:
        """Builds and checks them, for a measurement that is not a run."""
        builds = build_all(recipes, [self.judge.work.workload.network.dtype], self.judge.pool, quiet)
        rows = list(self.rows(recipes, builds))
        entries = self.entries(rows, builds)
        return Admitted(builds, {row.impl: row for row in rows}, {entry.name: entry for entry in entries})

    def rows(self, recipes: Sequence[Recipe], builds: Mapping[str, Built]) -> Iterator[Row]:
        workload = self.judge.work.workload

        def check(recipe: Recipe) -> Row:
            row = Row(workload=workload.name, impl=recipe.name)
            program = builds[recipe.name].programs[workload.network.dtype]
            try:
                return row.failed(program) if isinstance(program, Failure) else self._row(recipe, program)
            except Failure as failure:
                return row.failed(failure)

        return self.judge.pool.map(check, recipes)

    def entries(self, rows: Sequence[Row], builds: Mapping[str, Built]) -> list[Entry]:
        """What is to be timed: the rows that are ok."""
        dtype = self.judge.work.workload.network.dtype
        return [
            Entry(
                row.impl,
                program,
                self.judge.job(row.samples),
                row.pass_seconds,
                warms_up=not row.projected and row.pass_seconds < SHORT_SECONDS,
                times_set_params=row.times_set_params,
            )
            for row in rows
            if row.status == "ok" and isinstance(program := builds[row.impl].programs[dtype], Program)
        ]

    def _row(self, recipe: Recipe, program: Program) -> Row:
        work, pool = self.judge.work, self.judge.pool
        timeout, is_trusted = pool.limits.seconds, recipe.built_in or recipe.name in self.trusted
        limit = min(self.whole_seconds if recipe.built_in else self.seconds / MIN_ROUNDS, timeout)
        with pool.worker(program) as worker:
            stopwatch = worker.create(Stopwatch, program, pool.threads)
            trials = Trials(stopwatch, self.judge)
            timed = trials.longest(limit)
            # The tests prove the built-ins, so a run spends less time on them than on a user's file.
            cases = cases_of(work.workload, self.seed)
            if (
                is_trusted
                and trials.expected(CALLS_IN_A_CASE * sum(c.rows for c in cases)) > self.whole_seconds
            ):
                cases = []
            passed = self.checker.check(program, cases)
            checked = self.lengths.get(recipe.name) or (timed if is_trusted else trials.longest(timeout))
            if checked == work.samples and trials.of(checked).seconds <= limit:
                timed = checked  # its start had made it look slower than it is
            trial, timed_trial = trials.of(checked), trials.of(timed)
            confinement = stopwatch.call(Stopwatch.confinement)
        if not trial.inputs_intact:
            raise Failure("wrong", CHANGED_INPUTS)
        accepted = self.judge.verify_strictly(program, checked, trial.result, trial.seconds)
        loss, accuracy = work.score(self.judge.job(checked), trial.result)

        notes, times_set_params = [program.note], timed_trial.works_in_set_params and not recipe.built_in
        if not is_trusted and checked < work.samples:
            notes.append(
                f"checked on {checked:,} of {work.samples:,} samples of {work.workload.name}, "
                "as all would pass --timeout"
            )
        if times_set_params:
            notes.append("its set_params does a part of the work, so that is timed too")
        return Row(
            workload=work.workload.name,
            impl=recipe.name,
            note="; ".join(filter(None, notes)),
            cases=passed.cases,
            declined=passed.declined,
            checked_samples=checked,
            reference=accepted.reference,
            distance=accepted.distance,
            result_hash=hashlib.sha256(trial.result.data).hexdigest(),
            loss=loss if math.isfinite(loss) else None,
            accuracy=accuracy,
            samples=timed,
            projected=timed < work.samples,
            pass_seconds=timed_trial.seconds,
            times_set_params=times_set_params,
            prepare_seconds=max(each.prepare_seconds for each in trials.done.values()),
            cores=confinement.cores,
            thread_pools=confinement.pools,
        )


class Trials:
    """One implementation's first passes over jobs of several lengths. None is made twice."""

    def __init__(self, stopwatch: Remote[Stopwatch], judge: Judge) -> None:
        self.stopwatch, self.judge = stopwatch, judge
        self.done: dict[int, Trial] = {}

    def of(self, samples: int) -> Trial:
        if samples not in self.done:
            self.stopwatch.worker.expected_seconds = 4 * self.expected(samples)
            self.done[samples] = self.stopwatch.call(Stopwatch.trial, self.judge.job(samples))
        return self.done[samples]

    def expected(self, samples: int) -> float:
        """Seconds, by the longest job so far."""
        return self.done[max(self.done)].seconds * samples / max(self.done) if self.done else 0.0

    def longest(self, limit: float) -> int:
        step, timeout = self.judge.work.step, self.judge.pool.limits.seconds
        if step > LARGE_BATCH:
            part = LARGE_BATCH // 8
            if (seconds := (self._seconds(part) - self._seconds(1)) * step / part) > timeout / 2:
                raise Failure(
                    "unsupported",
                    f"one batch of {step:,} rows would take it about {seconds:,.0f} s, "
                    f"which is too long for a --timeout of {timeout:g} s",
                )
        return longest_job(self.judge.work, self._seconds, limit)

    def _seconds(self, samples: int) -> float:
        try:
            return self.of(samples).seconds
        except Failure as failure:
            if failure.status == "unsupported" and samples < self.judge.work.step:
                return 0.0  # it need not take batches that the workload does not have
            raise
