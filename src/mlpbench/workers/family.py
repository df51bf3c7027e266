"""A process with all that it has started, as Linux shows them in /proc."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

import psutil

SHOWS_THREADS = os.path.exists("/proc/self/task")  # without that, as on macOS, there are no slices
LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
# The system calls in which a thread waits, by their numbers on each architecture.
CALL_NUMBERS = {
    "x86_64": {
        "read": (0,),
        "wait": (61, 247),
        "futex": (202,),
        "epoll": (232, 281),
        "sleep": (7, 23, 35, 219, 230, 270, 271),  # poll, select, nanosleep and their relatives
    },
    "aarch64": {
        "read": (63,),
        "wait": (95, 260),
        "futex": (98,),
        "epoll": (22,),
        "sleep": (72, 73, 101, 115, 128),
    },
}.get(platform.machine(), {})
WAITING_CALLS = {number: name for name, numbers in CALL_NUMBERS.items() for number in numbers}
FUTEX_OPERATION, FUTEX_WAKE = 0x7F, 1  # the mask for the second argument, and one of its values
NO_TIMEOUT = {"futex": 0, "epoll": 0xFFFFFFFF}  # the fourth argument of a call that waits without a limit


class Activity(Enum):
    """What a thread is doing."""

    RUNNING = auto()  # or ready to run
    IDLE = auto()  # only another thread can end its wait, so the wait stands still while all are stopped
    ON_A_TIMER = auto()  # or waiting for something outside the program. Such a wait goes on during a stop.
    ON_A_DISK = auto()
    HIDDEN = auto()  # it waits, and the system does not say for what


class Schedule(NamedTuple):
    """The scheduler's counts for one thread, since it began."""

    ran: float  # seconds
    waited: float  # seconds in which it was ready to run, and the core was taken


def members(pid: int) -> list[int]:
    """The ids of a process and of all its descendants. The process itself comes first."""
    family = [pid]
    if LISTS_CHILDREN:  # psutil reads about every process on the machine, which takes milliseconds
        for parent in family:
            listed = _of_threads([parent], "children").values()
            family += [int(child) for children in listed for child in children.split()]
    else:
        with suppress(psutil.Error):
            family += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return family


def schedules(pids: list[int]) -> dict[int, Schedule]:
    """By the id of each thread."""
    counts = {thread: text.split() for thread, text in _of_threads(pids, "schedstat").items()}
    return {
        thread: Schedule(int(ran) / 1e9, int(waited) / 1e9) for thread, (ran, waited, _) in counts.items()
    }


def sleeps(pids: list[int]) -> dict[int, int]:
    """How often each thread has given up its core. Being stopped counts as one such sleep."""
    counts = {
        thread: status.partition(b"\nvoluntary_ctxt_switches:")[2].split()
        for thread, status in _of_threads(pids, "status").items()
    }
    return {thread: int(words[0]) for thread, words in counts.items() if words}


def move(pids: list[int], cores: tuple[int, ...]) -> None:
    """Pins each of their threads to these cores."""
    for thread, _ in _threads(pids):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cores)


def is_running(pids: list[int]) -> bool:
    return any(_state(stat) == b"R" for stat in _of_threads(pids, "stat").values())


def activities(pids: list[int]) -> dict[int, Activity]:
    """By the id of each thread."""
    return {thread: _activity(folder) for thread, folder in _threads(pids)}


def stopped_at_timers(pids: list[int]) -> set[int]:
    """Of stopped processes: the threads that may have a timer running, by the call in which they stand."""
    calls = {thread: text.split() for thread, text in _of_threads(pids, "syscall").items()}
    return {thread for thread, call in calls.items() if _may_have_a_timer(call)}


def _may_have_a_timer(call: list[bytes]) -> bool:
    match name := WAITING_CALLS.get(int(call[0])) if call and call[0].isdigit() else None:
        # A thread that wakes another often loses its core to it. Python's sleep does that after it has
        # set its deadline, as it hands over the interpreter's lock.
        case "futex" if int(call[2], 16) & FUTEX_OPERATION == FUTEX_WAKE:
            return True
        case "futex" | "epoll":
            return _has_a_timeout(name, call[1:])
    return name == "sleep"


def _has_a_timeout(name: str, arguments: list[bytes]) -> bool:
    return int(arguments[3], 16) not in (NO_TIMEOUT[name], 2**64 - 1)


def _activity(folder: str) -> Activity:
    match _state(_read(f"{folder}/stat") or b""):
        case b"R":
            return Activity.RUNNING
        case b"D":
            return Activity.ON_A_DISK
        case b"S":
            return _kind_of_wait(folder)
    return Activity.IDLE  # it has ended, or is stopped


def _kind_of_wait(folder: str) -> Activity:
    if not (WAITING_CALLS and (call := _read(f"{folder}/syscall"))):
        return Activity.HIDDEN if os.path.exists(folder) else Activity.IDLE
    number, *arguments = call.split()
    if not number.isdigit():  # it has woken up since
        return Activity.RUNNING
    match name := WAITING_CALLS.get(int(number)):
        case "wait":
            is_idle = True
        case "read":
            is_idle = _is_a_pipe(f"{folder}/fd/{int(arguments[0], 16)}")
        case "futex" | "epoll":
            is_idle = not _has_a_timeout(name, arguments)
        case _:
            is_idle = False
    return Activity.IDLE if is_idle else Activity.ON_A_TIMER


def _is_a_pipe(descriptor: str) -> bool:
    with suppress(OSError):
        return os.readlink(descriptor).startswith("pipe:")
    return False


def _state(stat: bytes) -> bytes:
    return stat.rpartition(b") ")[2][:1]


def _threads(pids: list[int]) -> Iterator[tuple[int, str]]:
    """Each thread's id and folder. Without /proc there are none."""
    for pid in pids:
        with suppress(OSError):
            yield from ((int(id_), f"/proc/{pid}/task/{id_}") for id_ in os.listdir(f"/proc/{pid}/task"))


def _of_threads(pids: list[int], name: str) -> dict[int, bytes]:
    """Each thread's file of that name, where it has one."""
    found = {thread: _read(f"{folder}/{name}") for thread, folder in _threads(pids)}
    return {thread: content for thread, content in found.items() if content is not None}


def _read(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return None
