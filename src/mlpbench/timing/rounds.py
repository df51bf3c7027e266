"""One round: each entry gets a new worker, and all of them share the same cores in slices of time.

A machine's speed changes within milliseconds, so only programs that meet the same moments of it compare.
"""

import os
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Self

from mlpbench.failures import Failure
from mlpbench.network.spec import Array
from mlpbench.programs.program import Program
from mlpbench.timing.neighbours import Lookout
from mlpbench.timing.stopwatch import Passes, Runner, Stopwatch
from mlpbench.workers import family
from mlpbench.workers.cores import Cores, pinned
from mlpbench.workers.pool import Pool
from mlpbench.workers.worker import Remote
from mlpbench.workloads.job import Job

SLICE_SECONDS = 0.04  # caches are cold after a switch, which costs NumPy 8% in slices of 6 ms, and 3% here
SHORTEST_SECONDS = 2 * SLICE_SECONDS  # of an entry's passes in one round


@dataclass(frozen=True)
class Entry:
    """A contender that has passed its check, with the job that it is timed on."""

    name: str
    program: Program
    job: Job
    runner: Runner
    pass_seconds: float  # roughly. It decides how the slices are shared out, and goes into no figure.
    warms_up: bool = False  # with a pass that does not count
    times_set_params: bool = False
    slice_seconds: float = SLICE_SECONDS

    def samples_in(self, seconds: float) -> float:
        return self.job.samples * seconds / self.pass_seconds


@dataclass(frozen=True)
class Timed:
    """What one entry gave."""

    seconds: float  # per sample: the mean of its passes
    waited: float  # the share of their time in which other programs held the core
    includes_waiting: bool  # that share could not be left out of `seconds`
    count: int  # of the passes
    running_seconds: float  # in its slices
    results: list[Array]


class Round:
    """Use `with`. A failure ends its own entry alone, and is kept in `failures`."""

    def __init__(self, pool: Pool, workload: str, lookout: Lookout) -> None:
        self.pool, self.workload, self.lookout = pool, workload, lookout
        self.cores, *self.spare_cores = pool.choices_of_cores()
        self.stopwatches: dict[str, Remote[Stopwatch]] = {}
        self.failures: dict[str, Failure] = {}

    def __enter__(self) -> Self:
        self.cleanup = ExitStack()
        # From the same core, a worker's state cannot change between looking at it and stopping it.
        self.cleanup.enter_context(pinned(self.cores))
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def time(self, entries: Sequence[Entry], repeats: bool = True) -> dict[str, Timed]:
        """Times each entry. With `repeats`, a fast one does as many passes as take half the median pass."""
        to_fill = max(statistics.median(e.pass_seconds for e in entries) / 2, SHORTEST_SECONDS)
        counts = {e.name: max(round(to_fill / e.pass_seconds), 1) if repeats else 1 for e in entries}
        if not (self.stopwatches or self.failures):
            self.pool.begin_round(self.workload, [entry.program for entry in entries])
        for entry in random.sample(entries, len(entries)):
            try:
                self._prepare(entry, counts[entry.name])
            except Failure as failure:
                self.drop(entry.name, failure)
        passes, running = self._share_the_cores(entries, counts)
        timed = {}
        for name, own in passes.items():
            with self._running(name) as stopwatch:
                results = stopwatch.call(Stopwatch.results_to_verify)
                # While one thread waits for the core, another's timer runs on. What that cost is unknown.
                is_unclear = stopwatch.worker.pauser.ran_beside_a_timer
                seconds, waited = own.passed if is_unclear else own.seconds, 1 - own.seconds / own.passed
                timed[name] = Timed(seconds, waited, is_unclear, counts[name], running[name], results)
        return timed

    def _prepare(self, entry: Entry, count: int) -> None:
        if entry.name not in self.stopwatches:
            worker = self.cleanup.enter_context(self.pool.worker(entry.program, self.cores))
            self.stopwatches[entry.name] = worker.create(
                Stopwatch, entry.program, self.pool.threads, entry.runner
            )
        stopwatch = self.stopwatches[entry.name]
        stopwatch.worker.resume()
        stopwatch.worker.expected_seconds = 4 * (count * entry.pass_seconds + entry.program.warm_up_seconds)
        stopwatch.call(Stopwatch.prepare, entry.job, entry.times_set_params)
        if entry.warms_up or entry.program.warm_up_seconds:
            stopwatch.call(Stopwatch.warm_up)
        stopwatch.worker.pauser.find_housekeepers()
        stopwatch.worker.pause()  # it finds the next request when its first slice begins
        stopwatch.send(Stopwatch.take, count)

    def _share_the_cores(
        self, entries: Sequence[Entry], counts: dict[str, int]
    ) -> tuple[dict[str, Passes], dict[str, float]]:
        """The next slice goes to the one that is farthest behind its plan, so that all end together."""
        passes, running = dict[str, Passes](), defaultdict[str, float](float)

        def share_done(entry: Entry) -> float:
            seconds = running[entry.name] + random.random() * entry.slice_seconds
            return seconds / (counts[entry.name] * entry.pass_seconds)

        while unfinished := [e for e in entries if e.name not in passes and e.name not in self.failures]:
            entry = min(unfinished, key=share_done)
            with self.lookout.slice([self.cores, *self.spare_cores]) as cores:
                if cores != self.cores:
                    self._move_to(cores)
                began = perf_counter()
                with self._running(entry.name) as stopwatch:
                    if stopwatch.worker.runs_for(entry.slice_seconds):
                        passes[entry.name] = stopwatch.worker.receive()
                running[entry.name] += perf_counter() - began
        return passes, running

    def _move_to(self, cores: Cores) -> None:
        """All move together, away from a neighbour, so that they still share one core."""
        self.spare_cores = [each for each in (*self.spare_cores, self.cores) if each != cores]
        self.cores = cores
        os.sched_setaffinity(0, cores)
        for stopwatch in self.stopwatches.values():
            family.move(family.members(stopwatch.worker.process.pid), cores)

    @contextmanager
    def _running(self, name: str) -> Iterator[Remote[Stopwatch]]:
        """Outside this, its worker is stopped, and can take no one's time."""
        stopwatch = self.stopwatches[name]
        stopwatch.worker.resume()
        try:
            yield stopwatch
            stopwatch.worker.pause()
        except Failure as failure:
            self.drop(name, failure)

    def drop(self, name: str, failure: Failure) -> None:
        self.failures[name] = failure.with_traceback(None)
        if name in self.stopwatches:
            self.stopwatches.pop(name).worker.close()
