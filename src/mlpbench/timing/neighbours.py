"""Notices a neighbour: a program on the other hardware thread of our core, even in another virtual machine.

No clock shows one, and it stays for many seconds. It slows two programs by different factors, so their
speed-up beside it is a different number, which no amount of rounds would mend.
"""

import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter

import numpy as np

from mlpbench.files import cache_folder, fingerprint_of, write_atomically
from mlpbench.programs.machine import cpu_facts
from mlpbench.record.result import Stored
from mlpbench.workers.cores import Cores, pinned, separate_cores

# Alone on a core, the strain stays within 15% of its lowest. A neighbour raises it by half or more.
BESIDE_A_NEIGHBOUR = 1.3
GONE_AFTER_SECONDS = 0.1  # a neighbour often pauses for less
FIRST_WATCH_SECONDS = 2  # on a machine of which nothing is known
BRIEF_PATIENCE = 3.0  # seconds, for a command whose user is waiting for the answer
REPEATS = 25
DIVISORS = np.full(1500, 1.0000001)


class Probe(Stored):
    """The seconds of two small loops."""

    counting: float  # keeps the whole core at work, so a neighbour slows it
    dividing: float  # mostly waits for its own last result, so only a lower clock rate slows it

    @property
    def strain(self) -> float:
        return self.counting / self.dividing

    def at_best(self, other: "Probe") -> "Probe":
        return Probe(counting=min(self.counting, other.counting), dividing=min(self.dividing, other.dividing))


@dataclass(frozen=True)
class Watch:
    """What a lookout saw during one timing."""

    shared: float  # the part of the slices' time in which a neighbour was there
    seconds_waited: float
    strain_assumed: float  # what passed for a core to itself at the start
    strain_known: float  # and at the end

    def after(self, earlier: "Watch", part: float) -> "Watch":
        """For a timing that went on from an earlier one, which gave this part of its rounds."""
        shared = part * earlier.shared + (1 - part) * self.shared
        return replace(self, shared=shared, strain_assumed=max(earlier.strain_assumed, self.strain_assumed))


def probe(*cores: int) -> Probe:
    """Times the two loops on one of these cores, or on any core if none is given."""
    with pinned(cores):
        return Probe(
            counting=_seconds(lambda: sum(range(1000))), dividing=_seconds(lambda: np.divide.reduce(DIVISORS))
        )


def _seconds(loop: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        began = perf_counter()
        loop()
        times.append(perf_counter() - began)
    return statistics.median(times)


class Lookout:
    """Finds a core without a neighbour for each slice, and holds the slice back while there is none.

    A core to itself is known only by the best that this machine has ever done, so the cache keeps that.
    """

    def __init__(self, patience: float) -> None:
        """One timing waits for at most `patience` seconds in all."""
        self.patience = self.patience_left = patience
        self.best = _remembered() or _first_watch()
        self.last_seen, self.sightings = dict[Cores, float](), list[bool]()
        self.begin()

    def begin(self) -> None:
        """Another timing gets the whole patience, unless the neighbour never left during the last one."""
        if not all(self.sightings):
            self.patience_left = self.patience
        self.best = self.best.at_best(_remembered() or self.best)  # another lookout may have seen better
        self.assumed, self.waited, self.sightings = self.best, 0.0, []

    @contextmanager
    def slice(self, choices: Sequence[Cores]) -> Iterator[Cores]:
        """Gives the first choice that has no neighbour, or else the first of all once the patience is up."""
        free = self._first_free(choices)
        # This waits without sleeping, because a host gives an idle core to others.
        while free is None and self.waited < self.patience_left:
            began = perf_counter()
            free = self._first_free(choices)
            self.waited += perf_counter() - began
        cores = choices[0] if free is None else free
        is_there = free is None and self._sees_one(cores)
        yield cores
        self.sightings += [is_there, self._sees_one(cores)]

    def end(self) -> Watch:
        self.patience_left -= self.waited
        return Watch(statistics.fmean(self.sightings), self.waited, self.assumed.strain, self.best.strain)

    def remember(self) -> None:
        """Keeps the best probe so far in the cache, for later commands on this machine."""
        earlier = _remembered()
        if (best := self.best.at_best(earlier or self.best)) != earlier:
            cache_folder().mkdir(parents=True, exist_ok=True)
            write_atomically(_file(), best.model_dump_json().encode())

    def _first_free(self, choices: Sequence[Cores]) -> Cores | None:
        for cores in choices:
            self._sees_one(cores)
            if perf_counter() - self.last_seen.get(cores, -math.inf) > GONE_AFTER_SECONDS:
                return cores
        return None

    def _sees_one(self, cores: Cores) -> bool:
        for now in map(probe, cores):
            self.best = self.best.at_best(now)
            if now.strain > BESIDE_A_NEIGHBOUR * self.best.strain:
                self.last_seen[cores] = perf_counter()
                return True
        return False


def _first_watch() -> Probe:
    """Probes every core for a while, since one of them may have no neighbour."""
    deadline, cores, best = perf_counter() + FIRST_WATCH_SECONDS, separate_cores(), probe()
    while perf_counter() < deadline:
        for core in cores:
            best = best.at_best(probe(core))
    return best


def _file() -> Path:
    """The loops' times depend on the interpreter and on NumPy too."""
    return (
        cache_folder() / f"best-probe-{fingerprint_of((cpu_facts(), sys.version, np.__version__))[:16]}.json"
    )


def _remembered() -> Probe | None:
    with suppress(OSError, ValueError):
        return Probe.model_validate_json(_file().read_bytes())
    return None
