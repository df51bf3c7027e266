"""A worker as its supervisor sees it: calls go in, and values or failures come out."""

import mmap
import os
import select
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, Self, TypeVar

import psutil

from mlpbench.errors import InternalError, MachineFault
from mlpbench.failures import FAULTS, Cause, Failure
from mlpbench.workers import family
from mlpbench.workers.child import KEPT_CHARACTERS
from mlpbench.workers.launcher import Launcher
from mlpbench.workers.messages import (
    STOPPED,
    Blocked,
    Channel,
    Doing,
    Failed,
    OwnError,
    Request,
    Returned,
    Start,
)
from mlpbench.workers.pausing import Pauser

MAX_OUTPUT_BYTES = 2**20
POLL_SECONDS = 0.1  # the caps are looked at this often, and only while a worker is silent
LONGEST_LOOK_SECONDS = 1.0  # after a longer gap between two looks, it is the supervisor that was stopped
MOST_STRETCH = 10  # a busy machine makes a time limit at most this many times as long
SPARE_DISK_BYTES = 2**23

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    seconds: float = 20.0  # that it may run without answering
    megabytes: int = 4096


class Worker:
    """Its methods raise `Failure` if the code that it runs raises, dies or passes a cap."""

    def __init__(self, launcher: Launcher, cores: tuple[int, ...], limits: Limits) -> None:
        self.launcher, self.limits = launcher, limits
        self.expected_seconds = 0.0  # that a call is known to take; its time limit grows by that much
        self.output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it stays open until `close`)
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours, self._look_at_caps)
        with tempfile.TemporaryFile() as stopped:
            stopped.truncate(STOPPED.size)
            seconds_stopped = mmap.mmap(stopped.fileno(), STOPPED.size)
            self.started = launcher.start(
                Start(cores, limits.megabytes), ours, theirs, [self.output.fileno(), stopped.fileno()]
            )
        ours.settimeout(POLL_SECONDS)
        self.process = self.started.process
        self.pauser = Pauser(self.process.pid, seconds_stopped)
        self.silent_seconds, self.looked = 0.0, time.perf_counter()
        self.schedules: dict[int, family.Schedule] = {}  # at the last look
        self.while_waiting: Callable[[float], None] = lambda _: None  # is given the seconds of silence
        self.has_children = self.closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[P, R], *arguments: P.args, **_: P.kwargs) -> R:
        value: R = self.ask(Request("function", function, arguments))
        return value

    def create(self, factory: Callable[P, T], *arguments: P.args, **_: P.kwargs) -> "Remote[T]":
        """Makes an object that stays in the worker, in place of any earlier one."""
        self.ask(Request("create", factory, arguments))
        return Remote(self)

    def ask(self, request: Request) -> Any:
        self.send(request)
        return self.receive()

    def send(self, request: Request) -> None:
        self.request, self.doing, self.has_children = request, "", True
        self.silent_seconds, self.looked = 0.0, self.pauser.stopped_at or time.perf_counter()
        try:
            self.channel.send(request)
        except ConnectionError:
            self._fail_as_dead()

    def receive(self) -> Any:
        """Waits for the value of the request that was sent last."""
        try:
            while isinstance(reply := self.launcher.reply(self.channel, self.request), Doing):
                self.doing, self.silent_seconds, self.looked = reply.what, 0.0, time.perf_counter()
        except (EOFError, ConnectionError):
            self._fail_as_dead()
        except (Failure, MachineFault):
            raise
        except Exception:  # decoding can raise anything
            reply = None
        self._refuse_flood()
        match reply:
            case Returned():
                self.has_children = reply.has_children
            case Blocked(reason):
                raise MachineFault(reason)
            case OwnError(traceback):
                raise InternalError(traceback)
            case Failed(failure) if failure.status in FAULTS:
                self._fail(failure)
            case Failed(failure):
                raise failure  # the worker is sound, and may be asked for something else
            case _:
                self._fail(
                    Failure(Cause.BREAKS_THE_INTERFACE, "wrote to a file descriptor that is not its own")
                )
        return reply.value

    def runs_for(self, seconds: float) -> bool:
        """Returns whether a reply comes in that time. If none does, it is paused as soon as that is safe."""
        poll = select.poll()
        poll.register(self.channel.socket, select.POLLIN)
        while not poll.poll(seconds * 1000):
            if time.perf_counter() - self.looked > POLL_SECONDS:
                self._look_at_caps()
            if self.pauser.pause_if_safe():
                return False
        return True

    def pause(self) -> None:
        """Its clock and its time limit stand still until it is resumed."""
        if not self.closed:
            self.pauser.pause()

    def resume(self) -> None:
        if not self.closed:
            self.looked += self.pauser.resume()

    def close(self) -> int | None:
        """Returns the wait status, if it is known."""
        if self.closed:
            return None
        self.closed = True
        status = self.launcher.end(self.started, self.has_children)
        self.channel.socket.close()
        self.output.close()
        self.pauser.stopped.close()
        return status

    def _look_at_caps(self) -> None:
        now, resident, pids = time.perf_counter(), 0, family.members(self.process.pid)
        self.silent_seconds += self._own_part_of(min(now - self.looked, LONGEST_LOOK_SECONDS), pids)
        self.looked = now
        self._refuse_flood()
        try:
            # A descendant may still hold its socket open.
            is_dead = self.process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            is_dead = True
        if is_dead:
            self._fail_as_dead()
        for pid in pids:
            with suppress(psutil.Error):
                resident += psutil.Process(pid).memory_info().rss
        if resident > self.limits.megabytes << 20:
            self._fail(Failure(Cause.OUT_OF_MEMORY, limit=self.limits.megabytes))
        if self.silent_seconds > (limit := self.limits.seconds + self.expected_seconds):
            self._fail(Failure(Cause.OUT_OF_TIME, limit=round(limit, 1)))
        self.while_waiting(self.silent_seconds)

    def _own_part_of(self, seconds: float, pids: list[int]) -> float:
        """Leaves out the time in which other programs held its core, so a busy machine causes no timeout."""
        before, self.schedules = self.schedules, family.schedules(pids)
        spent = [
            (now.ran - before[thread].ran, now.waited - before[thread].waited)
            for thread, now in self.schedules.items()
            if thread in before
        ]
        ran, waited = sum(ran for ran, _ in spent), max((waited for _, waited in spent), default=0)
        # It may have waited for processes of its own that are gone by now, so some of the time always counts.
        return min(max(seconds - waited, ran, seconds / MOST_STRETCH), seconds)

    def _refuse_flood(self) -> None:
        if os.fstat(self.output.fileno()).st_size > MAX_OUTPUT_BYTES:
            self._fail(
                Failure(
                    Cause.TOO_MUCH_OUTPUT, f"flooded its output with more than {MAX_OUTPUT_BYTES >> 20} MB"
                )
            )
        if self.launcher.is_overfull(self.process.pid):
            self._fail(Failure(Cause.TOO_MUCH_OUTPUT, "wrote more files than its sandbox has room for"))

    def _fail_as_dead(self) -> NoReturn:
        printed, status = self._printed(), self.close()
        if status is None:
            failure = Failure(Cause.LOST_ITS_LAUNCHER, "died, and so did the process that started it")
        elif os.WIFSIGNALED(status):
            failure = Failure(Cause.SIGNAL, signal=os.WTERMSIG(status))
        else:
            failure = Failure(Cause.EXITED, f"called exit({os.WEXITSTATUS(status)})")
        self._fail(replace(failure, details=printed))

    def _fail(self, failure: Failure) -> NoReturn:
        details = failure.details or self._printed()
        self.close()
        # Its own files are gone now, so a disk that is still full is not its fault.
        if (free := shutil.disk_usage(tempfile.gettempdir()).free) < SPARE_DISK_BYTES:
            raise MachineFault(
                f"the disk of {tempfile.gettempdir()} is full: {free >> 20} MB are free. "
                "Free some space, or set TMPDIR."
            )
        raise replace(failure, details=details, during=self.doing)

    def _printed(self) -> str:
        if self.closed:
            return ""
        start = max(os.fstat(self.output.fileno()).st_size - KEPT_CHARACTERS, 0)
        return os.pread(self.output.fileno(), KEPT_CHARACTERS, start).decode(errors="replace").strip()


@dataclass(frozen=True)
class Remote(Generic[T]):
    """An object that lives in a worker."""

    worker: Worker

    def call(self, method: Callable[Concatenate[T, P], R], *arguments: P.args, **_: P.kwargs) -> R:
        value: R = self.worker.ask(Request("method", method, arguments))
        return value

    def send(self, method: Callable[Concatenate[T, P], object], *arguments: P.args, **_: P.kwargs) -> None:
        """Like `call`, but the value is left for the worker's `receive`."""
        self.worker.send(Request("method", method, arguments))
