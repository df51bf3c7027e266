"""The engine's ratios, held against a plain stopwatch's."""

import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from calibration.command import all_cores_busy
from calibration.stopwatch import seconds_per_sample, stopwatch
from mlpbench.bench.bench import Bench
from mlpbench.bench.profiles import PROFILES
from mlpbench.impls.registry import BUILT_IN, STARTERS
from mlpbench.languages import lookup
from mlpbench.record.estimates import mean_of
from mlpbench.record.schema import Row
from mlpbench.timing.measure import Until
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue

SECONDS = 50  # for each workload
WORKLOADS = ("xor", "mnist-online", "mnist-batch", "mnist-predict", "dense-batch")  # the gates are all alike

# Each adds a cost to a starter, before the line that it names.
STEP = "            memset(net->gradient, 0,"
WASTE = "for (volatile size_t k = 0; k < ({}); k++) continue;\n"
UNEVEN = {
    "late.c": (STEP, WASTE.format("start > 4500 ? 3000000 : 0")),
    "rare.c": (STEP, WASTE.format("start % 2048 == 1024 ? 30000000 : 0")),
    "growing.c": (STEP, WASTE.format("150 * start")),
    "garbage.py": (
        "        values = self.forward(x)\n",
        "        self.log = getattr(self, 'log', [])[-40000:] + [[[n]] for n in range(500)]\n",
    ),
    "jit.java": ("", ""),
    "jit.js": ("", ""),
}


@contextmanager
def admitted(workload: str, names: list[str]) -> Iterator[tuple[Bench, dict[str, Row]]]:
    """Those that can be timed, as the standard profile would time them."""
    work = catalogue.work_of(catalogue.on_sample(catalogue.find_one(workload)))
    with Bench(Limits(120)) as bench:
        bench.pool.lane.cores = bench.pool.cores()
        rows = bench.admit(list(map(lookup.find, names)), work, PROFILES["standard"].effort)
        yield bench, {name: row for name, row in rows.items() if row.status == "ok"}


def _against_a_stopwatch(workload: str, names: list[str], is_busy: bool = False) -> Iterator[str]:
    """Rounds alternate with the stopwatch's passes, since the ratios change with a neighbour's load."""
    with admitted(workload, names) as (bench, rows), ExitStack() as stack:
        (core,), entries = bench.pool.cores(), {name: bench.entry(row) for name, row in rows.items()}
        watches = {
            name: stack.enter_context(stopwatch(e.program, e.job, core)) for name, e in entries.items()
        }
        rounds = bench.rounds(rows.values(), "numpy", Until(rounds=1000))
        true: dict[str, list[float]] = {name: [] for name in entries}
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            with all_cores_busy() if is_busy else ExitStack():
                taken = next(rounds)
            for name in random.sample(list(watches), len(watches)):
                true[name].append(seconds_per_sample(watches[name]))
    # The stopwatch cannot see a neighbour, so the rounds that had one count here too.
    in_order = {name: sorted(own, key=lambda each: each.round) for name, own in taken.all_readings().items()}
    measured = {name: np.array([reading.seconds for reading in own]) for name, own in in_order.items()}
    yield f"{workload}, {taken.rounds} rounds. Ratios to numpy over the stopwatch's, overall and when calm:"
    for name in [name for name in measured if name != "numpy"]:
        error = mean_of(list(measured[name] / measured["numpy"] / true[name] * true["numpy"]))
        own, theirs = (np.percentile(measured[n], 25) / np.percentile(true[n], 25) for n in (name, "numpy"))
        yield f"  {name}: {error.value:.3f} [{error.low:.3f}, {error.high:.3f}] and {own / theirs:.3f}"


def built_ins() -> Iterator[str]:
    for workload in WORKLOADS:
        yield from _against_a_stopwatch(workload, [name for name in BUILT_IN if name != "c-asm"])


def uneven() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, (line, cost) in UNEVEN.items():
            file = Path(shutil.copy(STARTERS / f"starter{Path(name).suffix}", Path(folder, name)))
            assert line in file.read_text()
            file.write_text(file.read_text().replace(line, cost + line, 1))
        yield from _against_a_stopwatch("mnist-batch", ["numpy", *(f"{folder}/{name}" for name in UNEVEN)])


def busy() -> Iterator[str]:
    yield "With all cores kept busy during the rounds, and idle for the stopwatch:"
    for workload in ("mnist-online", "mnist-batch"):
        yield from _against_a_stopwatch(workload, ["numpy", "c-O3", "c-tuned", "jax", "numba"], is_busy=True)


def projected() -> Iterator[str]:
    """The whole work runs once, while its start is repeated on the same core. Both count processor time."""
    yield "The time per sample of the start of the work, over that of the whole work:"
    for workload in WORKLOADS:
        with admitted(workload, ["python", "numpy", "c-O0"]) as (bench, rows):
            (core,), verifier = bench.pool.cores(), bench.verifiers[workload]
            whole_job = verifier.job(verifier.work.samples)
            for entry in (bench.entry(row) for row in rows.values() if row.projected):
                with (
                    stopwatch(entry.program, whole_job, core, shares_the_core=True) as whole,
                    stopwatch(entry.program, entry.job, core, shares_the_core=True) as start,
                ):
                    whole.send("go")
                    starts = [seconds_per_sample(start)]
                    while not whole.poll():
                        starts.append(seconds_per_sample(start))
                    yield f"  {entry.name} on {workload}: {np.mean(starts) / whole.recv():.3f}"
