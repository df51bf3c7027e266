"""Runs tasks in child processes that can crash, hang or flood without harming the caller.

This guards against mistakes. It is no sandbox: a child has all of the user's rights.
"""

import io
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Literal, Self

Status = Literal["ok", "unsupported", "unavailable", "wrong", "crashed", "timeout"]
FAULTS = ("wrong", "crashed", "timeout")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


@dataclass(frozen=True)
class Limits:
    seconds: float = 20.0  # between one message from a task and the next
    megabytes: int = 4096


@dataclass(frozen=True)
class Failure:
    status: Status
    reason: str  # one line
    details: str = ""  # diagnostics, or what the child printed


@dataclass(frozen=True)
class Task:
    """A generator to run in a child. What it yields comes back, even if it dies later."""

    function: Callable[..., Iterator[Any]]
    arguments: tuple[Any, ...]
    framework: str | None = None  # a slow import that children of one supervisor can share


@dataclass(frozen=True)
class Outcome:
    messages: list[Any]
    failure: Failure | None


class Supervisor:
    """A fresh interpreter that forks a child for each task. If this end closes, it kills it and exits."""

    def __init__(self, threads: int, framework: str | None) -> None:
        self.framework = framework
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "mlpbench.harness.supervisor",
                    str(theirs.fileno()),
                    framework or "",
                ],
                env=os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"JAX_PLATFORMS": "cpu"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that it outlives a kill of our process group, and can clean up
            )
        self.connection = Connection(ours.detach())

    def submit(self, task: Task, limits: Limits) -> None:
        with suppress(OSError):  # `outcome` reports a dead supervisor
            self.connection.send(limits)
            self.connection.send((task.function, task.arguments))

    def outcome(self) -> Outcome:
        try:
            written, failure = self.connection.recv()
        except (EOFError, OSError):
            self.close()
            return Outcome([], Failure("crashed", "the process that supervised it was killed"))
        stream, messages = io.BytesIO(written), []
        with suppress(EOFError, pickle.UnpicklingError):  # a killed child leaves half a message
            while True:
                messages.append(pickle.load(stream))
        if messages and isinstance(messages[-1], OSError):
            raise messages[-1]
        return Outcome(messages[:-1], messages[-1]) if failure is None else Outcome(messages, failure)

    def close(self) -> None:
        self.connection.close()
        self.process.wait()


class Pool:
    """Supervisors, started when first needed."""

    def __init__(self, limits: Limits, threads: int = 1, workers: int = 1) -> None:
        self.limits, self.threads, self.workers = limits, threads, workers
        self.supervisors: list[Supervisor] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for supervisor in self.supervisors:
            supervisor.close()

    def run(self, task: Task) -> Outcome:
        return self.run_all([task])[0]

    def run_all(
        self, tasks: list[Task], on_done: Callable[[int], object] = lambda done: None
    ) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        busy: dict[Any, tuple[Supervisor, int]] = {}
        waiting = list(enumerate(tasks))
        on_done(0)
        while waiting or busy:
            if waiting and len(busy) < self.workers:
                number, task = waiting.pop()  # from the end, where the slowest to compile stand
                supervisor = self._idle(task.framework, busy)
                supervisor.submit(task, self.limits)
                busy[supervisor.connection] = supervisor, number
            else:
                supervisor, number = busy.pop(wait(list(busy))[0])
                outcomes[number] = supervisor.outcome()
                on_done(len(outcomes))
        return [outcomes[number] for number in range(len(tasks))]

    def _idle(self, framework: str | None, busy: dict[Any, Any]) -> Supervisor:
        for supervisor in self.supervisors:
            if (
                supervisor.framework == framework
                and not supervisor.connection.closed
                and supervisor.connection not in busy
            ):
                return supervisor
        self.supervisors.append(Supervisor(self.threads, framework))
        return self.supervisors[-1]


@contextmanager
def ready_pools(count: int, limits: Limits, threads: int) -> Iterator[list[Pool]]:
    """Pools whose supervisors have all finished starting, and so will not disturb one another."""
    with ExitStack() as stack:
        pools = [stack.enter_context(Pool(limits, threads)) for _ in range(count)]
        for pool in pools:
            pool.supervisors.append(Supervisor(threads, None))
        for pool in pools:
            pool.run(Task(iter, ((),)))
        yield pools
