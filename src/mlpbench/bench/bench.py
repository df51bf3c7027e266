"""The one object that builds, checks and measures contenders, for every command.

with Bench(limits) as bench:
    rows = bench.admit(recipes, work, effort)          # builds and checks
    taken = bench.measure(rows.values(), baseline, until)
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Self

from mlpbench.asv import runner
from mlpbench.bench.building import BUILT_IN_SECONDS, Built, Progress, build_all, new_pool, quiet
from mlpbench.bench.crashes import with_its_line
from mlpbench.bench.effort import Effort
from mlpbench.bench.general_check import general_row
from mlpbench.bench.workload_check import WorkloadCheck
from mlpbench.correctness.checker import Checker
from mlpbench.correctness.verifier import Verifier
from mlpbench.errors import Broken
from mlpbench.failures import TIMED, Failure
from mlpbench.languages.recipe import Recipe
from mlpbench.languages.working_tree import left_unread
from mlpbench.record.schema import Row
from mlpbench.timing.measure import Measurement, Until, measuring
from mlpbench.timing.neighbours import BRIEF_PATIENCE, Lookout
from mlpbench.timing.rounds import Entry
from mlpbench.workers.worker import Limits
from mlpbench.workloads.work import Work

SHORT_SECONDS = 0.15  # in a longer pass, what a fresh process costs is too little to see
LONG_SECONDS = 3.0  # a pass that takes longer shows its own progress
# Short slices follow a restless machine closely, and cold caches cost two versions of one program alike.
TWINS_SLICE_SECONDS = 0.01


class Bench:
    """Use `with`, which ends all of its workers. Contenders and workloads go by their names."""

    def __init__(
        self,
        limits: Limits,
        threads: int = 1,
        progress: Progress = quiet,
        patience: float = BRIEF_PATIENCE,
        variables: Mapping[str, str] = os.environ,
    ) -> None:
        """`patience` is the seconds that it may wait for a neighbour to leave the core."""
        self.pool, self.progress, self.patience = new_pool(limits, threads, variables), progress, patience
        self.checker = Checker(self.pool)
        self.builds: dict[str, Built] = {}
        self.verifiers: dict[str, Verifier] = {}

    def __enter__(self) -> Self:
        self.pool.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.__exit__()

    @cached_property
    def lookout(self) -> Lookout:
        return Lookout(self.patience)

    def verifier_for(self, work: Work) -> Verifier:
        """All contenders share one verifier, because it keeps the right answers."""
        return self.verifiers.setdefault(work.workload.name, Verifier(work, self.pool))

    # Building

    def build(self, recipes: Sequence[Recipe], dtypes: Sequence[str], sanitize: bool = False) -> None:
        """A build takes the place of any earlier one of its name."""
        self.builds |= build_all(recipes, dtypes, self.pool, self.progress, sanitize)

    # Checking

    def admit(
        self, recipes: Sequence[Recipe], work: Work, effort: Effort, passed_before: Collection[str] = ()
    ) -> dict[str, Row]:
        """Builds and checks them. The rows are by name."""
        self.build(recipes, [work.workload.network.dtype])
        names = [recipe.name for recipe in recipes]
        return {row.impl: row for row in self.check(names, work, effort, passed_before=passed_before)}

    def check(
        self,
        names: Sequence[str],
        work: Work,
        effort: Effort,
        baseline: str = "",
        passed_before: Collection[str] = (),
        samples_to_check: Mapping[str, int] | None = None,
    ) -> Iterator[Row]:
        """Checks contenders that have been built, several at once, and yields a row for each."""
        verifier, dtype = self.verifier_for(work), work.workload.network.dtype

        def row_of(name: str) -> Row:
            built, began = self.builds[name], perf_counter()

            def show(share: float) -> None:
                if perf_counter() - began > LONG_SECONDS:
                    self.progress(f"Checking {name} on all of {work.workload.name}", round(100 * share), 100)

            samples, is_trusted = (samples_to_check or {}).get(name), name in passed_before
            check = WorkloadCheck(
                verifier, self.checker, built.recipe, effort, show, name == baseline, is_trusted, samples
            )
            try:
                with left_unread(built.recipe.tree if built.recipe.reads_any_file else None):
                    return check.row_for(built.program(dtype))
            except (Broken, Failure) as error:
                failure = error.failure if isinstance(error, Broken) else error
                located = with_its_line(failure, built.recipe, dtype, self.pool, check.row_for)
                return Row(workload=work.workload.name, impl=name, whole_samples=work.samples).failed(located)

        return self.pool.map(row_of, names)

    def check_in_general(self, names: Sequence[str], seed: int) -> Iterator[Row]:
        """Checks each contender on every kind of network that it supports. The rows have no workload."""
        return self.pool.map(lambda name: general_row(self.checker, name, self.builds[name], seed), names)

    # Measuring

    def entry(self, row: Row) -> Entry:
        """What is timed for a row that has passed its check."""
        verifier = self.verifiers[row.workload]
        return Entry(
            row.impl,
            self.builds[row.impl].program(verifier.work.workload.network.dtype),
            verifier.job(row.samples),
            runner.passes_of,
            row.pass_seconds,
            warms_up=not row.projected and row.pass_seconds < SHORT_SECONDS,
            times_set_params=row.times_set_params,
        )

    def measure(
        self, rows: Iterable[Row], baseline: str, until: Until, as_twins: bool = False
    ) -> Measurement:
        return [Measurement(), *self.rounds(rows, baseline, until, as_twins)][-1]

    def rounds(
        self, rows: Iterable[Row], baseline: str, until: Until, as_twins: bool = False
    ) -> Iterator[Measurement]:
        """All that is measured, after each round. The rows are of one workload, and may have readings
        already.

        Those that failed their check are left out. `as_twins` is for versions of one program.
        """
        if not (timed := [row for row in rows if row.status in TIMED]):
            return iter(())
        entries = list(map(self.entry, timed))
        if as_twins:
            warms_up = any(entry.warms_up for entry in entries)
            entries = [
                replace(each, warms_up=warms_up, slice_seconds=TWINS_SLICE_SECONDS) for each in entries
            ]
        earlier = Measurement.of({row.impl: row.rounds + row.set_aside for row in timed}, {}, until.fewest)
        return measuring(entries, baseline, self.verifiers[timed[0].workload], until, earlier, self.lookout)

    def with_peak_memory(self, row: Row) -> Row:
        if row.status not in TIMED:
            return row
        entry = self.entry(row)
        try:
            with self.pool.worker(entry.program) as worker:
                worker.expected_seconds = 4 * entry.pass_seconds
                found = worker.call(runner.peak_memory, entry.program, entry.job, self.pool.threads)
        except Failure as failure:
            return row.failed(failure)
        return row.model_copy(update={"memory_bytes": found})

    def peak_rate(self, dtype: str, tries: int = 20) -> float | None:
        """The most operations that one core does in a second. Without a compiler there is none."""
        with self.pool.worker() as worker:
            worker.expected_seconds = BUILT_IN_SECONDS
            return worker.call(runner.peak_rate, dtype, tries)
