"""The cores that this process may use."""

import fcntl
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

CONTROL_GROUPS = Path("/sys/fs/cgroup")
CORES = Path("/sys/devices/system/cpu")
LARGE_CORES = Path("/sys/devices/cpu_core/cpus")  # of an Intel processor that has small ones too
KIND = "regs/identification/midr_el1"  # of an ARM core
LAST_CACHE = "cache/index3/shared_cpu_list"  # the cores that share a core's third level of cache
POLL_SECONDS = 0.2

Cores = tuple[int, ...]  # by their numbers. Empty where the system lets none be chosen.


def usable_cores() -> int:
    """A container may see many cores, and yet have a quota that is worth only a few."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min(visible, quota(CONTROL_GROUPS))), 1)


def quota(groups: Path) -> float:
    """In cores, from version 2 or version 1 of Linux's control groups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if (groups / names[0]).exists():
            allowed, period = (word for name in names for word in (groups / name).read_text().split())
            return math.inf if allowed in ("max", "-1") else int(allowed) / int(period)
    return math.inf


def separate_cores() -> Cores:
    """One hardware thread of each physical core, since two on the same core slow each other down."""
    return _one_of_each(_largest(sorted(nearest_cores())))[: usable_cores()]


def cores_like(core: int) -> Cores:
    """That core, and then the other physical cores on which a program would run just as fast.

    They are of its kind, and share its last cache, so they are as near to the program's memory too.
    """

    def last_cache(number: int) -> str:
        file = CORES / f"cpu{number}" / LAST_CACHE
        return file.read_text() if file.exists() else ""

    large = _largest(sorted(nearest_cores()))
    return _one_of_each([core, *(other for other in large if last_cache(other) == last_cache(core))])


def _largest(cores: list[int]) -> list[int]:
    """Those of the fastest kind among these. A speed-up on a small core is not that on a large one."""
    if LARGE_CORES.exists():  # Linux numbers these first
        last = max(map(int, re.findall(r"\d+", LARGE_CORES.read_text())), default=-1)
        return [core for core in cores if core <= last] or cores
    if not all((CORES / f"cpu{core}" / KIND).exists() for core in cores):
        return cores
    kinds = {core: (CORES / f"cpu{core}" / KIND).read_text() for core in cores}
    return [core for core in cores if kinds[core] == kinds[max(cores, key=_capacity)]]


def _capacity(core: int) -> int:
    file = CORES / f"cpu{core}/cpu_capacity"
    return int(file.read_text()) if file.exists() else 0


def physical_cores() -> int:
    """How many this process may run on."""
    return len(_one_of_each(nearest_cores())) or os.cpu_count() or 1


def _one_of_each(cores: Iterable[int]) -> Cores:
    by_core: dict[str, int] = {}
    for core in cores:
        siblings = CORES / f"cpu{core}/topology/thread_siblings_list"
        by_core.setdefault(siblings.read_text() if siblings.exists() else str(core), core)
    return tuple(by_core.values())


@contextmanager
def pinned(cores: Cores) -> Iterator[None]:
    """Holds the calling thread to these cores, if there are any."""
    if not cores:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def claimed_cores(count: int, while_waiting: Callable[[], None]) -> Iterator[Cores]:
    """Waits for cores that nothing else on this machine has claimed. Empty where none can be chosen."""
    cores = separate_cores()
    if len(cores) < count:
        cores = tuple(sorted(nearest_cores()))
    choices = [cores[first : first + count] for first in range(0, len(cores) - count + 1, count)] or [()]
    while True:
        for choice in choices:
            with ExitStack() as locks:
                # Locking the kernel's own folder for the core works across users, and leaves no file.
                folders = [folder for core in choice if (folder := CORES / f"cpu{core}").exists()]
                if all(_locked(folder, locks) for folder in folders or [Path(tempfile.gettempdir())]):
                    yield choice
                    return
        while_waiting()
        time.sleep(POLL_SECONDS)


def _locked(folder: Path, locks: ExitStack) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    locks.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def nearest_cores() -> Cores:
    """All of them, from the one that the scheduler has just chosen for us. Empty if none can be chosen.

    The second hardware threads of physical cores come later, and cores of a smaller kind last.
    """
    if not hasattr(os, "sched_setaffinity"):
        return ()
    here = psutil.Process().cpu_num()
    nearest = sorted(os.sched_getaffinity(0), key=lambda core: abs(core - here))
    large = _largest(nearest)
    return tuple(dict.fromkeys([*_one_of_each(large), *large, *nearest]))
