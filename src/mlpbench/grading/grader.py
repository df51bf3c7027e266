"""Checks and times one submission after another, beside the baseline. It lives in a worker of its own."""

import os
import re
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mlpbench.correctness.check import Checker
from mlpbench.correctness.judge import Judge
from mlpbench.errors import Failure, InputError, MachineFault
from mlpbench.files import cache_folder
from mlpbench.grading.advice import Advice, advice_from
from mlpbench.grading.grade import Grade, Timing
from mlpbench.grading.loaded_task import BASELINE, LoadedTask, Machine
from mlpbench.grading.sources import NESTING, Sources
from mlpbench.grading.symbols import SymbolTable, symbols_of
from mlpbench.profiling.profile import Profile
from mlpbench.profiling.profiler import PROFILED_SECONDS, SHORT_SECONDS
from mlpbench.record.estimates import MIN_ROUNDS, Estimates, estimate
from mlpbench.record.schema import Row
from mlpbench.runs.building import new_pool
from mlpbench.runs.checking import WorkloadCheck
from mlpbench.runs.planning import data_facts
from mlpbench.timing.length import STANDARD_SECONDS
from mlpbench.timing.measure import LOOK_CONFIDENCE, Until, measure
from mlpbench.timing.rounds import Entry
from mlpbench.toolchains import c_flags, languages
from mlpbench.toolchains.c import C
from mlpbench.toolchains.machine import widest_vector_bits
from mlpbench.toolchains.recipe import Recipe
from mlpbench.workers import sandbox

SUBMISSION, TUNED = "the submission", "c-tuned"
SEED = 0  # the same for everyone, so that a student meets the cases that the teacher will
SECONDS = 20  # of rounds, while a level is undecided
WIDE_INTERVAL, BUSY = 0.1, 0.1
FAULTLESS = Sources(("empty.c",), {"empty.c": b'#include "mlp.h"\n#include <math.h>\n'})
PLACE = re.compile(rf"/[^\s\"']*/{NESTING}/")  # where a submission's files lay while it was graded
# A run's hints name options, which a student cannot give here.
HINTS = {
    r"intrinsics need the flag \S+": "it uses instructions that the task's flags do not allow",
    r"undefined reference to .omp_.*": "it calls OpenMP, which the task's flags do not switch on",
}


class Grader:
    def __init__(self, loaded: LoadedTask) -> None:
        self.loaded, self.task, self.workload = loaded, loaded.task, loaded.work.workload
        # The pool and the folder go when this worker ends.
        self.pool = new_pool(self.task.limits, self.task.threads, _variables(loaded)).__enter__()
        if C.language in self.task.languages and Machine.here(self.task).compiler:
            self._try_the_build()
        baseline = replace(loaded.baseline_recipe(Path(tempfile.mkdtemp())), name=BASELINE)
        self.judge = Judge(loaded.work, self.pool)
        # A submission does the whole work unless that would pass the task's timeout.
        seconds = MIN_ROUNDS * self.task.timeout
        self.check = WorkloadCheck(self.judge, Checker(self.pool), SEED, seconds, STANDARD_SECONDS)
        try:
            admitted = self.check.admit([baseline, languages.find(TUNED)])
        except InputError as error:
            raise MachineFault(str(error)) from None
        taken = measure(list(admitted.entries.values()), BASELINE, self.judge, Until())
        if (row := taken.row_after(admitted.rows[BASELINE])).status != "ok":
            raise MachineFault(
                f"the baseline {self.task.baseline} has no time: {row.outcome}\n{row.details}".strip()
            )
        self.baseline = admitted.entries[BASELINE]
        self.tuned = estimate(taken.readings, BASELINE).speedup(TUNED, BASELINE)
        self.density = data_facts(loaded.work).density

    def symbols(self, sources: Sources) -> SymbolTable:
        with self._placed(sources) as recipe:
            found = symbols_of(recipe, self.workload.network.dtype, self.pool)
        return {
            name: replace(symbols, error=PLACE.sub("", symbols.error))
            for name, symbols in zip(sources.compiled, found, strict=True)
        }

    def grade(self, sources: Sources) -> Grade:
        with self._placed(sources) as recipe:
            grade = self._graded(recipe)
        for pattern, hint in HINTS.items():
            grade.reason = re.sub(pattern, hint, grade.reason)
        grade.reason, grade.details = (PLACE.sub("", text) for text in (grade.reason, grade.details))
        return grade

    @contextmanager
    def _placed(self, sources: Sources) -> Iterator[Recipe]:
        """On disk, and in a sandbox if there is to be one."""
        with tempfile.TemporaryDirectory() as folder:
            recipe = sources.written(Path(folder), SUBMISSION, self.task)
            if not self.loaded.is_sandboxed:
                yield recipe
                return
            named = c_flags.paths_in(self.task.flags, Path())
            walls = sandbox.Sandbox((Path(folder), *named), (*recipe.compiler[:1], "cc"), self.loaded.private)
            with self.pool.opened(walls):
                yield replace(recipe, sandbox=walls)

    def _try_the_build(self) -> None:
        """A misspelt flag, or a compiler that the sandbox hides, would otherwise fail every student."""
        try:
            with self._placed(FAULTLESS) as recipe, self.pool.worker(recipe) as worker:
                worker.call(recipe.build, self.workload.network.dtype)
        except Failure as failure:
            place = " in the sandbox" if self.loaded.is_sandboxed else ""
            raise MachineFault(
                f"with the task's compiler and flags{place}, even a faultless C file fails: {failure.reason}"
            ) from None

    def _graded(self, recipe: Recipe) -> Grade:
        admitted = self.check.admit([recipe])
        grade = Grade(warnings=admitted.builds[SUBMISSION].record.warnings)
        try:
            admitted.rows[SUBMISSION].raise_unless_ok()
            row, grade.timing = self._timed(admitted.rows[SUBMISSION], admitted.entries[SUBMISSION])
        except Failure as failure:
            return grade.failed(failure)
        grade.caveats = list(self._caveats(row, grade.timing))
        try:
            grade.advice = self._advice(recipe, admitted.entries[SUBMISSION], grade.timing)
        except Failure as failure:  # the mark stands without it
            grade.caveats.append(f"It could not be profiled: {failure.reason}.")
        return grade

    def _timed(self, row: Row, entry: Entry) -> tuple[Row, Timing]:
        def is_decided(found: Estimates) -> bool:
            gain = found.speedup(SUBMISSION, BASELINE, LOOK_CONFIDENCE)
            return gain is None or not self.task.standing(gain, row.projected).is_undecided

        taken = measure([self.baseline, entry], BASELINE, self.judge, Until(SECONDS, is_decided))
        (row := taken.row_after(row)).raise_unless_ok()
        found = estimate(taken.readings, BASELINE)
        if not (gain := found.speedup(SUBMISSION, BASELINE)):
            reason = taken.failures[BASELINE].reason
            raise Failure("unavailable", f"the baseline failed beside it, {reason}. Grade again")
        seconds = found.time(SUBMISSION).value
        return row, Timing(
            speedup=gain, seconds_per_sample=seconds, rounds=taken.rounds, projected=row.projected
        )

    def _advice(self, recipe: Recipe, entry: Entry, timing: Timing) -> Advice:
        seconds = {SUBMISSION: timing.seconds_per_sample}
        if self.tuned:
            seconds[TUNED] = timing.seconds_per_sample * timing.speedup.value / self.tuned.value
        profile = Profile(SUBMISSION, self.workload, self.density, seconds, widest_bits=widest_vector_bits())
        work, program = self.loaded.work, entry.program
        jobs = [
            work.job(work.rounded(entry.samples_in(length))) for length in (PROFILED_SECONDS, SHORT_SECONDS)
        ]
        with self.pool.worker(program) as worker:
            return worker.call(advice_from, profile, recipe, program, jobs[0], jobs[1])

    def _caveats(self, row: Row, timing: Timing) -> Iterator[str]:
        if row.note:
            yield f"{row.note[0].upper()}{row.note[1:]}."
        if row.projected:
            yield (
                f"The whole work would take it over {self.task.timeout:g} s. Its time is projected from the "
                f"first {row.samples:,} samples, and such a time earns no level for speed."
            )
        if (width := timing.speedup.width) > WIDE_INTERVAL:
            yield f"The machine was noisy: after {timing.rounds} rounds the interval is {width:.0%} wide."
        if (waited := statistics.fmean(reading.waited for reading in row.rounds)) > BUSY:
            yield f"Other programs held the core for {waited:.0%} of the time. That was left out."


def _variables(loaded: LoadedTask) -> dict[str, str]:
    """The baseline runs outside the sandbox, and must get no other environment than the submissions."""
    if not loaded.is_sandboxed:
        return dict(os.environ)
    return sandbox.passed(os.environ) | {"HOME": str(Path.home()), "MLPBENCH_CACHE": str(cache_folder())}
