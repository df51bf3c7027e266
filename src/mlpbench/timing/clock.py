"""A stopwatch that leaves out the time in which its process was stopped, or other programs held its core.

All else counts: sleeping, waiting for a disk, and the work of other threads and of child processes.
"""

import ctypes
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from resource import RUSAGE_CHILDREN, getrusage

from mlpbench.workers import child, family

LONGEST_TICK = 0.05


@dataclass(frozen=True)
class Usage:
    """What a process and its descendants did over some stretch of time, in seconds."""

    passed: float  # while they were not stopped
    processor: float  # of them all
    threads: tuple[tuple[float, float], ...] = ()  # for each, how long it ran, and how long it waited to run


def own_seconds(usage: Usage, cores: int) -> float:
    """How long the same would have taken with those cores to itself. Where that is uncertain, it is more."""
    taken = 0.0
    if cores == 1:  # with more, one thread can wait while the work goes on
        # A thread waits either for other programs, or for the other threads of its own.
        taken = max([0.0, *(waited - max(usage.processor - ran, 0) for ran, waited in usage.threads)])
    # A program that finds more cores than it was given gains nothing by them.
    return max(usage.passed - taken, usage.processor / cores)


class Clock:
    """Call it for the seconds so far. The time that it takes to read is not among them."""

    # Bound here, so that an implementation which replaces a function of `time` changes nothing.
    wall, processor = staticmethod(time.perf_counter), staticmethod(time.process_time)

    def __init__(self, cores: int) -> None:
        self.cores, self.tick = cores, self._tick()
        self.seconds = 0.0
        self.passed = 0.0  # the same, with the time that other programs took
        self._begin(self._of_children(pids := self._family()), _of_threads(pids))

    def __call__(self) -> float:
        passed, own = self._now() - self.began, self.processor() - self.own
        children, threads = self._of_children(pids := self._family()), _of_threads(pids)
        spent = []
        for thread, (ran, waited) in threads.items():
            ran_before, waited_before = self.threads.get(thread, (0.0, 0.0))
            spent.append((ran - ran_before, waited - waited_before))
        # Some sandboxes count processor time in ticks, so only what lies beyond one tick is certain.
        processor = max(own + children - self.children - self.tick, 0)
        self.seconds += own_seconds(Usage(passed, processor, tuple(spent)), self.cores)
        self.passed += passed
        self._begin(children, threads)
        return self.seconds

    def _begin(self, children: float, threads: dict[int, tuple[float, float]]) -> None:
        self.children, self.threads = children, threads
        self.own, self.began = self.processor(), self._now()

    def _now(self) -> float:
        while True:
            stopped, now = child.stopped_seconds(), self.wall()
            if child.stopped_seconds() == stopped:  # or else it was stopped between the two
                return now - stopped

    def _tick(self) -> float:
        first, give_up = self.processor(), self.wall() + LONGEST_TICK
        while (now := self.processor()) == first and self.wall() < give_up:
            pass
        return now - first

    @staticmethod
    def _family() -> list[int]:
        return family.members(os.getpid()) if child.has_children() else [os.getpid()]

    @staticmethod
    def _of_children(pids: list[int]) -> float:
        """Their processor time, whether they have ended or not."""
        ended = getrusage(RUSAGE_CHILDREN)
        seconds = ended.ru_utime + ended.ru_stime
        for pid in pids[1:] if sys.platform == "linux" else ():
            clock = ctypes.c_int()
            if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                with suppress(OSError):
                    seconds += time.clock_gettime(clock.value)
        return seconds


def _of_threads(pids: list[int]) -> dict[int, tuple[float, float]]:
    """For how long each has run so far, and for how long it has waited for a core."""
    found = {}
    for pid in pids:
        for thread, statistics in family.of_threads(pid, "schedstat"):
            ran, waited, _ = map(int, statistics.split())
            found[thread] = ran / 1e9, waited / 1e9
    return found
