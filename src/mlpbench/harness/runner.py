"""Carries out a run's plan: check, size the jobs, time the rounds. It saves each step, so it can resume."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from mlpbench.errors import InputError
from mlpbench.harness import catalogue, contenders, environment, measure, planning, race, record, stats, trial
from mlpbench.harness.check import Check
from mlpbench.harness.isolation import Failure, Limits, Pool, Task, ready_pools
from mlpbench.harness.profiles import SWEEP_CALL_SECONDS
from mlpbench.harness.record import Build, Round, Row, Run
from mlpbench.harness.suite import Cell
from mlpbench.harness.verify import Verifier
from mlpbench.impls import registry
from mlpbench.impls.c import build
from mlpbench.impls.registry import Entry
from mlpbench.network.spec import DTYPES

# (what is being done, steps done, steps in all)
Progress = Callable[[str, int, int], None]


def complete(folder: Path, progress: Progress) -> Run:
    """Do whatever remains of the run in `folder`."""
    record.load(folder)
    with _alone_in(folder):
        run = record.load(folder)
        if not run.finished:
            Runner(run, folder, progress).finish()
    return run


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    lock = folder / ".lock"
    try:
        with filelock.FileLock(lock, timeout=0):
            yield
            lock.unlink()
    except filelock.Timeout:
        raise InputError(f"{folder} is being run by another process") from None


class Runner:
    def __init__(self, run: Run, folder: Path, progress: Progress) -> None:
        self.run, self.plan, self.folder, self.progress = run, run.plan, folder, progress
        self.entries = {
            contender.name: contenders.entry_of(contender, folder) for contender in run.plan.impls
        }
        self.works = planning.works_of(run.plan, run.data)
        self.verifiers = {name: Verifier(work, run.plan.threads) for name, work in self.works.items()}
        self.limits = Limits(run.plan.timeout_seconds, run.plan.memory_megabytes)

    def finish(self) -> None:
        self._refuse_a_changed_setting()
        workers = environment.workers(self.plan.threads)
        with Pool(self.limits, self.plan.threads, workers) as pool:
            self._check(pool)
            self._size_jobs(pool)
        while (left := self.plan.rounds - len(self.run.rounds)) and _ok(self.run.rows):
            # A fresh interpreter, and so a fresh memory layout, for each round. A few start together.
            with ready_pools(min(left, workers), self.limits, self.plan.threads) as pools:
                for pool in pools:
                    self._time_round(pool)
        with Pool(self.limits, self.plan.threads) as pool:
            self._race(pool)
        self.run.finished = True
        record.save(self.run, self.folder)

    def _refuse_a_changed_setting(self) -> None:
        """Rounds from two machines, or from two versions of the code, must not be pooled."""
        then, now = self.run.environment, environment.describe()
        changed = [
            key for key in ("cpu", "python", "packages", "blas") if getattr(then, key) != getattr(now, key)
        ]
        for name, built in self.run.builds.items():
            fresh = _described(self.entries[name]) if built.status == "ok" else built
            if (fresh.source_hash, fresh.compiler) != (built.source_hash, built.compiler):
                changed.append(f"the source or compiler of {name}")
        if changed:
            raise InputError(
                f"cannot resume {self.folder}: {', '.join(changed)} changed. Use `mlpbench reproduce`."
            )

    def _check(self, pool: Pool) -> None:
        entries = [entry for name, entry in self.entries.items() if name not in self.run.builds]
        check = Check(self.plan.seed, tuple(self.plan.workloads), self.plan.threads)
        for entry, verdict in check.run(
            entries, pool, lambda done: self.progress("Checking", done, len(entries))
        ):
            built = _described(entry, compiled=verdict.cases > 0)
            built.cases, built.declined = verdict.cases, list(verdict.declined)
            built.load_seconds = verdict.load_seconds
            if verdict.failure:
                built.fail(verdict.failure)
            elif isinstance(entry.code, build.Recipe) and entry.code.through_assembly:
                self._keep_assembly(entry.name, entry.code)
            self.run.builds[entry.name] = built
        record.save(self.run, self.folder)

    def _keep_assembly(self, name: str, recipe: build.Recipe) -> None:
        (self.folder / "asm").mkdir(exist_ok=True)
        for dtype in DTYPES:
            kept = self.folder / "asm" / f"{name.replace('/', '_')[:100]}-{dtype}.s"
            shutil.copyfile(build.library(recipe, dtype).with_suffix(".s"), kept)

    def _size_jobs(self, pool: Pool) -> None:
        """Sizes need only be rough, so several implementations are tried at once."""
        for done, (name, work) in enumerate(self.works.items()):
            self.progress("Sizing jobs", done, len(self.works))
            if any(row.workload == name for row in self.run.rows):
                continue
            rows = [
                Row(workload=name, impl=impl.name, status=built.status, reason=built.reason)
                for impl in self.plan.impls
                if (built := self.run.builds[impl.name]) and (impl.swept or not catalogue.sweep_point(name))
            ]
            trials = [(row, self._trial(row)) for row in _ok(rows)]
            for row, tried in self._ask(pool, trial.run_trial, trials):
                self._accept(row, tried, pool)
            cells = [(row, (work.workload, self._cell(row))) for row in _ok(rows)]
            for row, memory in self._ask(pool, measure.weigh_cell, cells):
                row.memory_bytes = memory
            self.run.rows += rows
            record.save(self.run, self.folder)

    def _trial(self, row: Row) -> tuple[Any, ...]:
        """The arguments of `run_trial`."""
        entry, work = self.entries[row.impl], self.works[row.workload]
        whole_seconds = 0.0 if catalogue.sweep_point(row.workload) else self.plan.whole_seconds
        fixed = self.plan.lengths.get(row.workload, {}).get(row.impl)
        return entry, work, self.plan.threads, self._budget(row), whole_seconds, fixed

    def _accept(self, row: Row, tried: trial.Trial, pool: Pool) -> None:
        work = self.works[row.workload]
        if not tried.inputs_intact:
            row.fail(Failure("wrong", "it changed its inputs, which must come back as they were"))
            return
        row.distance = self._verified(row, tried.checked_samples, tried.result, pool)
        if row.status != "ok":
            return
        row.samples, row.checked_samples = tried.samples, tried.checked_samples
        row.call_seconds, row.prepare_seconds = tried.seconds, tried.prepare_seconds
        row.result_hash = hashlib.sha256(tried.result.data).hexdigest()
        loss, row.accuracy = trial.score(work, work.job(row.checked_samples), tried.result)
        row.loss = loss if math.isfinite(loss) else None
        if row.impl == "python" and work.workload.network.dtype == "float32":
            row.note = "computed in Python floats, which are float64"

    def _time_round(self, pool: Pool) -> None:
        number, names = len(self.run.rounds), list(self.entries)
        order = [names[n] for n in stats.round_order(len(names), self.plan.seed, number)]
        this_round = Round(started=planning.now(), load=os.getloadavg()[0], order=order)
        # Workload by workload, so that the rows which are compared run close together in time.
        rows = _ok(self.run.rows)
        rows.sort(key=lambda row: (list(self.works).index(row.workload), order.index(row.impl)))
        for done, row in enumerate(rows):
            self.progress(
                f"Timing {self.plan.rounds} rounds", number * len(rows) + done, self.plan.rounds * len(rows)
            )
            for _, timing in self._ask(
                pool, measure.time_cell, [(row, (self.run.workload(row.workload), self._cell(row)))]
            ):
                if all(
                    self._verified(row, row.samples, result, pool) is not None for result in timing.results
                ):
                    row.rounds.append(timing.samples)
                    row.cores, row.thread_pools, row.busy_cores = timing.cores, timing.pools, timing.busy
            if row.status != "ok":
                row.reason = f"in round {number + 1}: {row.reason}"
        # In every round, because a busy neighbour can halve it for a second at a time.
        for dtype, rate in pool.run(Task(measure.peak_rates, ())).messages:
            self.run.peak_flops[dtype] = max(rate, self.run.peak_flops.get(dtype, 0))
        self.run.rounds.append(this_round)
        record.save(self.run, self.folder)

    def _race(self, pool: Pool) -> None:
        if not (terms := self.plan.race):
            return
        rows = [row for row in _ok(self.run.rows) if self.works[row.workload].workload.training]
        for seed in range(terms.seeds):
            for done, place in enumerate(stats.round_order(len(rows), self.plan.seed, seed)):
                self.progress("Training to the target", seed * len(rows) + done, terms.seeds * len(rows))
                row = rows[place]
                if row.status == "ok" and len(row.attempts) == seed:
                    arguments = self.works[row.workload], self._cell(row), terms, seed
                    row.attempts += [
                        attempt for _, attempt in self._ask(pool, race.attempt, [(row, arguments)])
                    ]
                    record.save(self.run, self.folder)

    def _ask(
        self, pool: Pool, function: Callable[..., Iterator[Any]], calls: list[tuple[Row, tuple[Any, ...]]]
    ) -> Iterator[tuple[Row, Any]]:
        """Each row with its task's last message. A row whose task fails is left out, and says why."""
        tasks = [
            Task(function, arguments, registry.framework(self.entries[row.impl])) for row, arguments in calls
        ]
        for (row, _), outcome in zip(calls, pool.run_all(tasks), strict=True):
            if outcome.failure:
                row.fail(outcome.failure)
            else:
                yield row, outcome.messages[-1]

    def _verified(self, row: Row, samples: int, result: Any, pool: Pool) -> float | None:
        verdict = self.verifiers[row.workload].verify(self.entries[row.impl], samples, result, pool)
        if isinstance(verdict, Failure):
            row.fail(verdict)
            return None
        return verdict

    def _budget(self, row: Row) -> float:
        return min(
            self.plan.call_seconds, SWEEP_CALL_SECONDS if catalogue.sweep_point(row.workload) else math.inf
        )

    def _cell(self, row: Row) -> Cell:
        job = self.works[row.workload].job(row.samples)
        return Cell(self.entries[row.impl], job, self.plan.threads, row.call_seconds, self._budget(row))


def _ok(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row.status == "ok"]


def _described(entry: Entry, compiled: bool = False) -> Build:
    if registry.why_unavailable(entry):
        return Build()
    built = Build(source_hash=build.source_hash(registry.source_files(entry)))
    if isinstance(recipe := entry.code, build.Recipe):
        built.compiler = build.compiler_version(recipe.compiler)
        built.flags = [*recipe.compiler[1:], *build.COMMON_FLAGS, *recipe.flags]
        if compiled:
            built.code_hashes = {
                dtype: build.machine_code_hash(build.library(recipe, dtype)) for dtype in DTYPES
            }
    return built
