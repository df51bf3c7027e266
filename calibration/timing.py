"""How true, how narrow and how quick the times are."""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mlpbench.calibration.command import finished_run, speedups
from mlpbench.correctness.judge import Judge
from mlpbench.impls.registry import CORE, PORTABLE
from mlpbench.record.estimates import Estimate, centre_of
from mlpbench.reports.units import ratio
from mlpbench.runs.building import new_pool
from mlpbench.runs.planning import Request, workloads_of
from mlpbench.runs.profiles import PROFILES, Profile
from mlpbench.runs.side_by_side import SideBySide
from mlpbench.toolchains import languages
from mlpbench.toolchains.recipe import Program
from mlpbench.workers.cores import usable_cores
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue
from mlpbench.workloads.job import Job
from mlpbench.workloads.session import Session

CONTROL = ("--impl", "c-asm", "--baseline", "c-O3")
INTERVALS = 40
STOPWATCH_READINGS, STOPWATCH_SECONDS = 36, 0.4
SHORTEST_READING_SECONDS = 0.1
STOPWATCH_WORK = [
    *(("standard", name) for name in ("xor", "mnist-online", "mnist-batch", "mnist-predict", "dense-batch")),
    *(("full", name) for name in ("mnist-batch", "mnist-predict")),
]

# Both builds have the same instructions, and differ in one constant.
PLANTED = f"""
#include <time.h>
#define mlp_train plain_train
#include "{PORTABLE}"
#undef mlp_train
static volatile double extra = EXTRA;
static double now(void) {{
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}}
void mlp_train(mlp *net, const mlp_real *x, const mlp_real *y, const int *order, size_t rows,
               size_t epochs, size_t batch, double rate) {{
    const double began = now();
    plain_train(net, x, y, order, rows, epochs, batch, rate);
    const double ended = now();
    while (now() < ended + extra * (ended - began)) continue;
}}
"""


def _widths(gains: list[Estimate]) -> str:
    widths = [gain.width for gain in gains]
    return f"median width {statistics.median(widths):.1%} ({min(widths):.1%} to {max(widths):.1%})"


@contextmanager
def _all_cores_busy() -> Iterator[None]:
    with ExitStack() as loops:
        for _ in range(usable_cores()):
            loop = loops.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            loops.callback(loop.kill)
        yield


def idle() -> Iterator[str]:
    runs = math.ceil(INTERVALS / len(catalogue.STANDARD))
    gains = [gain for _ in range(runs) for gain in speedups(finished_run(*CONTROL)[0], "c-asm").values()]
    yield f"c-asm against c-O3, idle: {_widths(gains)}. The aim is 2%."
    yield (
        f"Intervals that hold 1: {sum(gain.holds(1) for gain in gains)} of {len(gains)}. "
        "The aim is about 95%."
    )


def busy() -> Iterator[str]:
    with _all_cores_busy():
        gains = list(speedups(finished_run(*CONTROL)[0], "c-asm").values())
    held = sum(gain.holds(1) for gain in gains)
    yield (
        f"c-asm against c-O3, all cores busy: {_widths(gains)}; {held} of {len(gains)} hold 1. The aim is 5%."
    )


def planted() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        plain, slower = Path(folder, "plain.c"), Path(folder, "slower.c")
        plain.write_text(PLANTED.replace("EXTRA", "1e-9"))
        slower.write_text(PLANTED.replace("EXTRA", "0.04"))
        for workload in ("xor", "mnist-online", "mnist-batch"):
            run, _ = finished_run(
                "--impl", "c-O3", "--impl", str(slower), "--baseline", str(plain), "--workload", workload
            )
            gain = speedups(run, slower.name)[workload]
            yield (
                f"A planted slowdown of 4% on {workload}: {gain.verdict(run.plan.margin)}, "
                f"{1 / gain.value - 1:.1%} [{1 / gain.high - 1:.1%}, {1 / gain.low - 1:.1%}]. "
                "The aim is 2% to 6%."
            )


def durations() -> Iterator[str]:
    finished_run("--profile", "quick", "--rounds", "1")  # fills the cache
    yield (
        f"The control on mnist-batch: {finished_run(*CONTROL, '--workload', 'mnist-batch')[1]:.0f} s. "
        "The aim is 15 s."
    )
    yield f"The quick profile: {finished_run('--profile', 'quick')[1]:.0f} s. The aim is 20 s."
    yield f"The default run: {finished_run()[1]:.0f} s. The aim is 150 s."


def stopwatch() -> Iterator[str]:
    yield "Each ratio to numpy, divided by a stopwatch's. The aim is 0.9 to 1.1."
    with new_pool(Limits(), 1) as pool:
        for profile, name in STOPWATCH_WORK:
            (workload,) = workloads_of(Request(profile=profile), [name])
            quotients = _against_a_stopwatch(Judge(catalogue.work_of(workload), pool), PROFILES[profile])
            yield f"  {name}, in the {profile} profile:"
            yield from (f"    {impl} {ratio(quotient)}" for impl, quotient in quotients.items())


class WholePasses:
    """In a worker of its own, because Python is slower in a process whose memory other work has scattered."""

    def __init__(self, program: Program, job: Job) -> None:
        self.session = Session(program.load(), job, 1).__enter__()

    def seconds_per_sample(self) -> float:
        """A short pass is repeated, or it would mostly time the refilling of caches after the last worker."""
        seconds, samples = 0.0, 0
        while seconds < SHORTEST_READING_SECONDS:
            self.session.reset()
            began = time.perf_counter()
            self.session.run()
            seconds += time.perf_counter() - began
            samples += self.session.job.samples
        return seconds / samples


def _against_a_stopwatch(judge: Judge, profile: Profile) -> dict[str, Estimate]:
    """Rounds alternate with whole passes, since the ratios themselves change with a neighbour's load."""
    contest = SideBySide(judge, "numpy")
    contest.bench.plan.call_seconds = profile.call_seconds
    contest.enter([languages.find(impl) for impl in CORE])
    passes: dict[str, list[float]] = {impl: [] for impl in CORE}
    with ExitStack() as stack:
        stopwatches = {}
        for impl in contest.rows:  # a slow one does as much of a pass as fits in the time
            program, job = contest.bench.program(impl), contest.job_of(impl, STOPWATCH_SECONDS)
            stopwatches[impl] = stack.enter_context(judge.pool.worker(program)).create(
                WholePasses, program, job
            )
        for _ in range(STOPWATCH_READINGS):
            playing = [impl for impl, row in contest.rows.items() if row.spent_seconds < profile.seconds]
            contest.play(playing)
            for impl in playing:
                passes[impl].append(stopwatches[impl].call(WholePasses.seconds_per_sample))
    errors = {
        impl: [own / true for own, true in zip(contest.rows[impl].times, passes[impl], strict=True)]
        for impl in CORE
    }
    baseline = errors.pop("numpy")
    return {  # over the rounds that both took part in
        impl: centre_of([theirs / own for theirs, own in zip(baseline, errors[impl], strict=False)])
        for impl in errors
    }
