"""`mlpbench explain`: checks and profiles one implementation, and times it beside the built-ins."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import ParamSpec, TypeVar

from mlpbench import wording
from mlpbench.bench.bench import Bench
from mlpbench.bench.building import Progress
from mlpbench.bench.effort import Effort
from mlpbench.bench.environment import data_facts
from mlpbench.failures import Cause, Failure
from mlpbench.languages import lookup
from mlpbench.languages.recipe import Recipe
from mlpbench.profiling import counting
from mlpbench.profiling.profile import FlagTrial, Roofline, TimeProfile
from mlpbench.profiling.profiler import PROFILED_SECONDS, SHORT_SECONDS, profiled
from mlpbench.programs.machine import widest_vector_bits
from mlpbench.record.estimates import estimate, judge
from mlpbench.record.schema import MARGIN
from mlpbench.reports.units import NEIGHBOUR
from mlpbench.timing.measure import until_decided
from mlpbench.workloads.job import Job
from mlpbench.workloads.work import Work

BESIDE = ("c-tuned", "c-O3", "numpy")
SECONDS = 6.0  # of rounds, while a flag's gain is undecided
EFFORT = Effort(1.5, 0.25)
SLOW_TOOL_SECONDS = 60
STEPS = 4

P = ParamSpec("P")
R = TypeVar("R")


class Explainer:
    def __init__(self, recipe: Recipe, bench: Bench, work: Work) -> None:
        self.recipe, self.bench, self.work, self.pool = recipe, bench, work, bench.pool
        self.dtype = work.workload.network.dtype
        density = data_facts(self.work).density
        self.profile = TimeProfile(recipe.name, self.work.workload, density, widest_bits=widest_vector_bits())

    def explain(self, progress: Progress) -> TimeProfile:
        """Raises `Failure` if the implementation is not right, since its speed then means nothing."""
        name = self.recipe.name
        progress("Checking", 0, STEPS)
        beside = [lookup.find(other) for other in BESIDE if other != name]
        rows = self.bench.admit([self.recipe, *beside], self.work, EFFORT)
        rows[name].raise_if_failed()
        if how := rows[name].differs:
            raise Failure(
                Cause.DECLINED,
                f"only code that is held to the reference is explained, and this differs: {how}",
            )
        self.entry = self.bench.entry(rows[name])

        progress("Profiling", 1, STEPS)
        try:
            self._profile()
        except Failure as failure:
            self.profile.notes.append(f"It could not be profiled in full: {wording.reason(failure)}")

        progress("Timing", 2, STEPS)
        trials = self._trials()
        variants = [
            replace(self.recipe, name=kind, flags=self.recipe.flags + flags) for kind, flags in trials.items()
        ]
        rows |= self.bench.admit(variants, self.work, EFFORT)
        taken = self.bench.measure(
            rows.values(), name, until_decided([(kind, name) for kind in trials], SECONDS)
        )
        taken.row_after(rows[name]).raise_if_failed()
        found = estimate(taken.readings, name)
        self.profile.seconds = {impl: found.time(impl).value for impl in found.times if impl not in trials}
        if taken.had_a_neighbour:
            self.profile.notes.append(NEIGHBOUR)
        if rows[name].projected:
            self.profile.notes.append(
                f"The time of {name} is extrapolated from the first {self.entry.job.samples:,} samples, "
                "because the whole work would take too long."
            )
        for kind, flags in trials.items():
            gain, words = found.speedup(kind, name), " ".join(flags)
            option = (
                f"--cflags={shlex.quote(words)}"
                if self.recipe.takes_c_options
                else f'flags = "{words}" in an impl.toml'
            )
            is_faster = bool(gain and judge(gain, MARGIN) == "faster")
            self.profile.trials[kind] = FlagTrial(
                flags, option, gain, is_faster, taken.row_after(rows[kind]).reason
            )

        progress("Measuring the machine", 3, STEPS)
        self.profile.memory_bytes = self.bench.with_peak_memory(rows[name]).memory_bytes
        if peak := self.bench.peak_rate(self.dtype, tries=80):
            self.profile.roofline = Roofline(peak, *self._in_worker(counting.bandwidths))
        return self.profile

    def _job(self, seconds: float) -> Job:
        return self.work.job(self.work.rounded(self.entry.samples_in(seconds)))

    def _in_worker(self, function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> R:
        with self.pool.worker(self.entry.program) as worker:
            worker.expected_seconds = SLOW_TOOL_SECONDS
            return worker.call(function, *arguments, **keywords)

    def _profile(self) -> None:
        recipe, program = self.recipe, self.entry.program
        job, short_job = self._job(PROFILED_SECONDS), self._job(SHORT_SECONDS)
        self.profile = self._in_worker(profiled, self.profile, recipe, program, job, short_job)
        if self.profile.instructions:
            self.profile.counts = self._in_worker(
                counting.counts_of, recipe, program, self._job(SHORT_SECONDS / 4)
            )

    def _trials(self) -> dict[str, tuple[str, ...]]:
        """Flags that might help, by the kind of finding that they would cure."""
        recipe, profile = self.recipe, self.profile
        levels = [flag for flag in self.entry.program.flags if flag.startswith("-O")]
        if recipe.native_flags and levels[-1:] in (["-O0"], ["-O"], ["-O1"], ["-Og"], ["-Os"]):
            return {"not-optimised": ("-O3",)}

        def share(wanted: Callable[[int], bool]) -> float:
            return sum(
                loop.share
                for loop in profile.loops
                if loop.bits is not None and not loop.stride and wanted(loop.bits)
            )

        trials = {}
        if recipe.native_flags and share(lambda bits: 0 < bits < profile.widest_bits) > 0.2:
            trials["narrow-vectors"] = recipe.native_flags
        elif not set(recipe.native_flags) <= set(self.entry.program.flags):
            trials["compiler-flags"] = recipe.native_flags
        if recipe.reordering_flags and share(lambda bits: bits == 0) > 0.2:
            trials["scalar-loop"] = recipe.native_flags + recipe.reordering_flags
        return trials
