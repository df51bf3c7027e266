"""Starts workers, and makes sure that all of them end.

Unless its code names a sandbox, a worker has all of the user's rights, and caps only guard against mistakes.
"""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from queue import SimpleQueue
from typing import Protocol, Self, TypeVar

import psutil
from threadpoolctl import threadpool_limits

from mlpbench.errors import MachineFault
from mlpbench.failures import Cause, Failure
from mlpbench.workers.cores import Cores, cores_like, nearest_cores, usable_cores
from mlpbench.workers.launcher import Launcher, SandboxLauncher
from mlpbench.workers.sandbox import Sandbox
from mlpbench.workers.worker import Limits, Worker

MAX_LANES = 4
MOST_CHOICES = 4  # of a core. Looking at one for a neighbour takes half a millisecond.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
# The first three change what memory costs, and the last would give every round the same luck in hashing.
# Dask, for one, sets such variables for its workers.
WITHHELD_VARIABLES = ("MALLOC_", "GLIBC_TUNABLES", "PYTHONMALLOC", "PYTHONHASHSEED")

T = TypeVar("T")
R = TypeVar("R")


class Code(Protocol):
    """What a worker is started for."""

    @property
    def preload(self) -> str | None:
        """One more module to import. Workers that name the same one share the wait for it."""

    @property
    def sandbox(self) -> Sandbox | None: ...


class Pool:
    def __init__(
        self,
        limits: Limits,
        threads: int = 1,
        modules: Sequence[str] = (),
        variables: Mapping[str, str] = os.environ,
    ) -> None:
        """Each worker gets `threads` cores, and starts with `modules` already imported."""
        self.limits, self.threads, self.modules = limits, threads, list(modules)
        self.environment = {
            name: value for name, value in variables.items() if not name.startswith(WITHHELD_VARIABLES)
        }
        self.environment |= dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"JAX_PLATFORMS": "cpu"}
        self.launchers: dict[str | None, Launcher] = {}
        self.sandboxes: dict[Sandbox, Launcher] = {}
        self.lock, self.lane, self.closed = threading.Lock(), threading.local(), False

    def __enter__(self) -> Self:
        self.cleanup = ExitStack()
        # A BLAS thread of the supervisor would spin for a while after each product, beside the workers.
        self.cleanup.enter_context(threadpool_limits(1))
        self._launcher(None)  # it imports while the caller gets ready
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.closed = True
        self.cleanup.close()

    def cores(self) -> Cores:
        return getattr(self.lane, "cores", None) or nearest_cores()[: self.threads]

    def choices_of_cores(self) -> list[Cores]:
        """Where a round may run. Several threads may have placed themselves, so they get only one choice."""
        cores = self.cores()
        if len(cores) != 1 or hasattr(self.lane, "cores"):
            return [cores]
        return [(core,) for core in cores_like(cores[0])[:MOST_CHOICES]]

    def worker(self, code: Code | None = None, cores: Cores | None = None) -> Worker:
        """Without `code`, the worker is for mlpbench's own functions."""
        if code and code.sandbox:
            try:
                return Worker(self.sandboxes[code.sandbox], cores or self.cores(), self.limits)
            except (EOFError, OSError, psutil.Error):
                raise Failure(
                    Cause.LOST_ITS_LAUNCHER, "it broke its sandbox, in which nothing can start now"
                ) from None
        for _ in range(2):  # an earlier worker may have killed the launcher
            launcher = self._launcher(code.preload if code else None)
            try:
                return Worker(launcher, cores or self.cores(), self.limits)
            except (EOFError, ConnectionError):
                launcher.close()
        raise MachineFault("cannot start a worker process. The machine may be out of memory.")

    def begin_round(self, workload: str, codes: Iterable[Code]) -> None:
        """Restarts launchers as needed, so that no two rounds of a workload share a layout of memory."""
        used = {self.sandboxes[c.sandbox] if c.sandbox else self._launcher(c.preload) for c in codes}
        for launcher in used:
            launcher.begin_round(workload)

    @contextmanager
    def opened(self, sandbox: Sandbox) -> Iterator[None]:
        """Workers can start in the sandbox until this ends. All that they wrote is then gone."""
        with closing(SandboxLauncher(self.modules, self.environment, sandbox)) as self.sandboxes[sandbox]:
            try:
                yield
            finally:
                del self.sandboxes[sandbox]

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order. Several lanes work at once, on cores of their own, so time nothing here."""
        lanes = min(max(usable_cores() // self.threads, 1), MAX_LANES)
        free: SimpleQueue[Cores] = SimpleQueue()
        cores = nearest_cores()
        for lane in range(lanes):
            free.put(cores[lane * self.threads : (lane + 1) * self.threads])
        executor = ThreadPoolExecutor(lanes, initializer=lambda: setattr(self.lane, "cores", free.get()))
        try:
            yield from executor.map(function, items)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def stop_if_closed(self) -> None:
        """After a Ctrl-C, this ends a lane that is about to begin something long."""
        if self.closed:
            raise CancelledError

    def _launcher(self, preload: str | None) -> Launcher:
        with self.lock:
            self.stop_if_closed()
            if preload not in self.launchers or self.launchers[preload].process.poll() is not None:
                folder = tempfile.TemporaryDirectory(prefix="mlpbench-", ignore_cleanup_errors=True)
                modules = [*self.modules, preload] if preload else self.modules
                scratch = self.cleanup.enter_context(folder)
                self.launchers[preload] = Launcher(modules, self.environment, scratch)
                self.cleanup.callback(self.launchers[preload].close)
            return self.launchers[preload]
