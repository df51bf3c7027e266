"""Checks and times one submission after another, beside the baseline. It lives in a worker of its own."""

import os
import re
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from mlpbench import wording
from mlpbench.bench.bench import Bench
from mlpbench.bench.effort import Effort
from mlpbench.bench.environment import data_facts
from mlpbench.errors import InputError, MachineFault
from mlpbench.failures import Cause, Failure
from mlpbench.files import cache_folder, fingerprint_of
from mlpbench.grading.grade import SUBMISSION, Grade, Timing, until_settled
from mlpbench.grading.loaded_task import BASELINE, LoadedTask, Machine
from mlpbench.grading.measuring.advice import Advice, advice_from
from mlpbench.grading.submissions.rules import NOT_ITS_OWN, OUR_MODULES, OUR_PATHS, OUR_SOURCES
from mlpbench.grading.submissions.sources import NESTING, Sources
from mlpbench.grading.submissions.symbols import SymbolTable, listed_by_nm, symbols_of
from mlpbench.languages import c_flags, lookup
from mlpbench.languages.c import C
from mlpbench.languages.recipe import Recipe
from mlpbench.profiling.profile import TimeProfile
from mlpbench.profiling.profiler import PROFILED_SECONDS, SHORT_SECONDS
from mlpbench.programs.machine import widest_vector_bits
from mlpbench.programs.program import Program
from mlpbench.record.estimates import estimate
from mlpbench.record.schema import Row
from mlpbench.timing.measure import Measurement, Until
from mlpbench.timing.rounds import Entry
from mlpbench.workers import sandbox
from mlpbench.workers.child import announce

TUNED = "c-tuned"
SAMPLED_SECONDS = 0.4  # of each student's code. Its 1,000 interrupts give a share to within 3 points.
FAULTLESS = Sources(("empty.c",), {"empty.c": b'#include "mlp.h"\n#include <math.h>\n'})
OUR_INCLUDE = re.compile(rb'(?m)^\s*#\s*include\s*["<][^">\n]*impls/c/(?:tuned/)?(\w+\.[ch])[">]')


@dataclass(frozen=True)
class Pending:
    """A submission to grade."""

    sources: Sources
    timings: dict[str, Timing]  # that are known so far, by the identity of the code


class Grader:
    def __init__(self, loaded: LoadedTask) -> None:
        self.loaded, self.task, self.workload = loaded, loaded.task, loaded.work.workload
        # The bench and the folder go when this worker ends.
        self.bench = Bench(
            self.task.limits, self.task.threads, _still_at_work, self.task.patience, _variables(loaded)
        )
        self.pool = self.bench.__enter__().pool
        # Sandboxes start from now on, and they hide our implementations.
        self.pool.modules = [module for module in self.pool.modules if module not in OUR_MODULES]
        if C.language in self.task.languages and Machine.here(self.task).compiler:
            self._try_the_build()
        baseline = replace(loaded.baseline_recipe(Path(tempfile.mkdtemp())), name=BASELINE)
        # The baseline and a submission are timed on the whole work, unless that would pass the task's
        # timeout.
        self.effort = Effort(self.task.timeout, self.task.timeout)
        try:
            rows = self.bench.admit([baseline, lookup.find(TUNED)], loaded.work, self.effort)
        except InputError as error:
            raise MachineFault(str(error)) from None
        if rows[BASELINE].projected and any(level.speedup for level in self.task.levels):
            raise MachineFault(
                f"the baseline {self.task.baseline} cannot do the whole work within the task's timeout of "
                f"{self.task.timeout:g} s, and a projected time decides no level. "
                "Raise the timeout, or choose a faster baseline or a smaller workload."
            )
        taken = self.bench.measure(rows.values(), BASELINE, Until())
        if (row := taken.row_after(rows[BASELINE])).status != "ok":
            raise MachineFault(
                f"the baseline {self.task.baseline} has no time: {row.outcome}\n{row.details}".strip()
            )
        self.baseline = rows[BASELINE]
        self.tuned = estimate(taken.readings, BASELINE).speedup(TUNED, BASELINE)
        self.density = data_facts(loaded.work).density

    def symbols(self, sources: Sources) -> SymbolTable:
        with self._placed(sources) as (recipe, place):
            found = symbols_of(recipe, self.workload.network.dtype, self.pool)
        return {
            name: replace(symbols, error=symbols.error.replace(place, ""))
            for name, symbols in zip(sources.compiled, found, strict=True)
        }

    def grade_again(self, pending: Pending) -> Grade:
        """After a failure that load may have caused. No other student is graded meanwhile."""
        grade = self.grade(pending)
        was_killed = grade.failure and grade.failure.signal == signal.SIGKILL
        if was_killed and (free := psutil.virtual_memory().available >> 20) < self.task.memory_limit:
            reason = (
                f"it was killed twice, and this machine has {free:,} MB free, "
                f"where the task's memory_limit allows {self.task.memory_limit:,} MB"
            )
            return Grade().failed(Failure(Cause.UNAVAILABLE, reason))
        return grade

    def grade(self, pending: Pending) -> Grade:
        if borrowed := _borrowed_source(pending.sources):
            return Grade().failed(Failure(Cause.DOES_NOT_COMPILE, f"it includes {borrowed}, {NOT_ITS_OWN}"))
        with self._placed(pending.sources) as (recipe, place):
            grade = self._graded(recipe, pending)
        return grade.failed(grade.failure.with_path(place, "")) if grade.failure else grade

    @contextmanager
    def _placed(self, sources: Sources) -> Iterator[tuple[Recipe, str]]:
        """On disk, and in a sandbox if there is to be one. With the recipe comes the start of its paths."""
        with tempfile.TemporaryDirectory() as folder:
            recipe = sources.written(Path(folder), SUBMISSION, self.task)
            place = f"{folder}/{NESTING}/"
            if not self.loaded.is_sandboxed:
                yield recipe, place
                return
            named = c_flags.paths_in(self.task.flags, Path())
            hidden = (*self.loaded.private, *OUR_PATHS)
            walls = sandbox.Sandbox((Path(folder), *named), (*recipe.compiler[:1], "cc"), hidden)
            with self.pool.opened(walls):
                yield replace(recipe, sandbox=walls), place

    def _try_the_build(self) -> None:
        """Builds a right file first.

        A misspelt flag or a hidden compiler would otherwise fail every student.
        """
        try:
            with self._placed(FAULTLESS) as (recipe, _), self.pool.worker(recipe) as worker:
                worker.call(recipe.build, self.workload.network.dtype)
        except Failure as failure:
            place = " in the sandbox" if self.loaded.is_sandboxed else ""
            raise MachineFault(
                f"with the task's compiler and flags{place}, even a faultless C file fails: "
                f"{wording.reason(failure)}"
            ) from None

    def _graded(self, recipe: Recipe, pending: Pending) -> Grade:
        row = self.bench.admit([recipe], self.loaded.work, self.effort)[SUBMISSION]
        built = self.bench.builds[SUBMISSION].record
        grade = Grade(warnings=built.warnings, ignored_settings=built.ignored_settings)
        try:
            row.raise_if_failed()
            entry = self.bench.entry(row)
            grade.identities = [pending.sources.likeness, *self._machine_code(entry.program)]
            earlier = next(
                (pending.timings[each] for each in grade.identities if each in pending.timings), None
            )
            grade.timing = self._timed(row, earlier)
        except Failure as failure:
            return grade.failed(failure)
        grade.caveats = [f"{row.note[0].upper()}{row.note[1:]}."] if row.note else []
        try:
            grade.advice = self._advice(recipe, entry, grade.timing)
        except Failure as failure:  # the mark stands without it
            grade.caveats.append(f"It could not be profiled: {wording.reason(failure)}.")
        return grade

    def _machine_code(self, program: Program) -> list[str]:
        """A hash of its machine code and of what that calls, since the same code may call exp or expf."""
        if not (program.code_hash and program.binary):
            return []
        with self.pool.worker(program) as worker:
            needed = worker.call(listed_by_nm, program.binary).needed
        return [fingerprint_of((program.code_hash, needed))]

    def _timed(self, row: Row, earlier: Timing | None) -> Timing:
        """It goes on from an earlier timing of the same code, and adds no round if that is enough."""
        # The rounds of a projected job and of a whole one do not add up.
        if earlier and (earlier.is_enough_for(self.task) or earlier.projected != row.projected):
            return earlier
        taken = earlier.taken if earlier else Measurement()
        pair = [taken.row_after(each) for each in (self.baseline, row)]
        self.bench.lookout.begin()
        for taken in self.bench.rounds(pair, BASELINE, until_settled(self.task, row.projected)):
            announce("after its check")  # each round starts this worker's time limit anew
            taken.row_after(row).raise_if_failed()
            if BASELINE in taken.failures:
                raise _baseline_failed(taken)
        watch = self.bench.lookout.end()
        if earlier and earlier.watch:
            watch = watch.after(earlier.watch, earlier.taken.rounds / taken.rounds)
        return Timing.of(taken, row.projected, watch)

    def _advice(self, recipe: Recipe, entry: Entry, timing: Timing) -> Advice:
        seconds = {SUBMISSION: timing.seconds_per_sample}
        if self.tuned:
            seconds[TUNED] = timing.seconds_per_sample * timing.speedup.value / self.tuned.value
        profile = TimeProfile(
            SUBMISSION,
            self.workload,
            self.density,
            seconds,
            SAMPLED_SECONDS,
            widest_bits=widest_vector_bits(),
        )
        work, program = self.loaded.work, entry.program
        jobs = [
            work.job(work.rounded(entry.samples_in(length))) for length in (PROFILED_SECONDS, SHORT_SECONDS)
        ]
        with self.pool.worker(program) as worker:
            return worker.call(advice_from, profile, recipe, program, jobs[0], jobs[1])


def _still_at_work(doing: str, done: int, total: int) -> None:
    """Starts this worker's own time limit anew."""
    announce("during its check")


def _borrowed_source(sources: Sources) -> str | None:
    """The name of a source of our implementations that it includes, as a copy or by its path."""
    ours = {file.read_bytes() for file in OUR_SOURCES}
    for name, content in sources.files.items():
        if content in ours and name not in sources.compiled:
            return Path(name).name
        for included in map(os.fsdecode, OUR_INCLUDE.findall(content)):
            if any(included == file.name for file in OUR_SOURCES):
                return included
    return None


def _baseline_failed(taken: Measurement) -> Failure:
    return Failure(
        Cause.UNAVAILABLE,
        f"the baseline failed beside it, {wording.reason(taken.failures[BASELINE])}. Grade again",
    )


def _variables(loaded: LoadedTask) -> dict[str, str]:
    """The baseline runs outside the sandbox, and must get no other environment than the submissions."""
    if not loaded.is_sandboxed:
        return dict(os.environ)
    return sandbox.passed(os.environ) | {"HOME": str(Path.home()), "MLPBENCH_CACHE": str(cache_folder())}
