"""Runs the command as a user would, and reads its record."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from mlpbench.record import store
from mlpbench.record.estimates import Estimate
from mlpbench.record.schema import Run
from mlpbench.record.standings import Standings
from mlpbench.workers.cores import usable_cores


@dataclass(frozen=True)
class Cost:
    status: int
    seconds: float
    megabytes: float  # the supervisor's peak


def watched(folder: str | Path, *arguments: str) -> Cost:
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-m", "mlpbench", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        while process.returncode is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
                process.wait(timeout=0.2)
        if process.returncode > 1:
            output.seek(0)
            sys.exit(output.read())
    return Cost(process.returncode, time.perf_counter() - began, peak / 2**20)


def finished_run(*arguments: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        watched(folder, "run", *arguments, "--out", "run")
        return store.load(Path(folder, "run"))


@contextmanager
def all_cores_busy() -> Iterator[None]:
    with ExitStack() as loops:
        for _ in range(usable_cores()):
            loop = loops.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            loops.callback(loop.kill)
        yield


def speedups(run: Run, impl: str) -> dict[str, Estimate]:
    gains = {name: Standings(run, name).speedup(impl, run.plan.baseline) for name in run.plan.main_workloads}
    return {name: gain for name, gain in gains.items() if gain}
