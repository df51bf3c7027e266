"""A process with all that it has started, as Linux shows them in /proc."""

import os
from collections.abc import Iterator
from contextlib import suppress

import psutil

LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def members(pid: int) -> list[int]:
    """The process itself comes first."""
    family = [pid]
    if LISTS_CHILDREN:  # psutil reads about every process on the machine, which takes milliseconds
        for parent in family:
            family += [int(child) for _, listed in of_threads(parent, "children") for child in listed.split()]
    else:
        with suppress(psutil.Error):
            family += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return family


def of_threads(pid: int, name: str) -> Iterator[tuple[int, bytes]]:
    """Each thread's id, with its file of that name. There are none where there is no such file."""
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            if (content := _read(f"/proc/{pid}/task/{thread}/{name}")) is not None:
                yield int(thread), content


def states(pids: list[int]) -> set[bytes]:
    """Of all their threads. R is running or ready to, and D is waiting for a disk."""
    return {stat.rpartition(b") ")[2][:1] for pid in pids for _, stat in of_threads(pid, "stat")}


def is_computing(pids: list[int]) -> bool:
    """Whether stopping them would hold up all of their work. A sleep or a disk would go on meanwhile."""
    found = states(pids)
    sleeps = any(b"nanosleep" in (_read(f"/proc/{pid}/wchan") or b"") for pid in pids)
    return b"R" in found and b"D" not in found and not sleeps


def _read(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return None
