"""Runs the command as a user would, and reads its record."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mlpbench.record import store
from mlpbench.record.estimates import Estimate
from mlpbench.record.schema import Run
from mlpbench.record.standings import Standings


def finished_run(*arguments: str) -> tuple[Run, float]:
    """The record, and the seconds that the whole command took."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [sys.executable, "-m", "mlpbench", "run", *arguments, "--out", "run"]
        finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if finished.returncode:
            sys.exit(finished.stdout + finished.stderr)
        return store.load(Path(folder, "run")), time.perf_counter() - began


def speedups(run: Run, impl: str) -> dict[str, Estimate]:
    gains = {name: Standings(run, name).speedup(impl, run.plan.baseline) for name in run.plan.main_workloads}
    return {name: gain for name, gain in gains.items() if gain}
