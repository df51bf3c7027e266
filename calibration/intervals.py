"""How narrow the intervals are, whether they hold, and how long they take."""

import resource
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from calibration.command import all_cores_busy, finished_run, speedups, watched
from calibration.truth import admitted
from mlpbench.impls.registry import PORTABLE, STARTERS
from mlpbench.record import store
from mlpbench.record.analysis import Analysis
from mlpbench.record.estimates import Estimate, judge
from mlpbench.reports import caveats
from mlpbench.timing.measure import Until

RUNS = 10
CONTROL = ("--impl", "c-asm", "--baseline", "c-O3")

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


def control() -> Iterator[str]:
    idle = [gain for _ in range(2) for gain in speedups(finished_run(*CONTROL), "c-asm").values()]
    with all_cores_busy():
        busy = list(speedups(finished_run(*CONTROL), "c-asm").values())
    for machine, gains in (("idle", idle), ("all cores busy", busy)):
        held = sum(gain.holds(1) for gain in gains)
        yield f"c-asm against c-O3, {machine}: {_widths(gains)}; {held} of {len(gains)} hold 1."


def planted() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        plain, slower = Path(folder, "plain.c"), Path(folder, "slower.c")
        plain.write_text(PLANTED.replace("EXTRA", "1e-9"))
        slower.write_text(PLANTED.replace("EXTRA", "0.04"))
        for workload in ("xor", "mnist-online", "mnist-batch"):
            run = finished_run(
                "--no-built-ins", "--impl", str(slower), "--baseline", str(plain), "--workload", workload
            )
            gain = speedups(run, slower.name)[workload]
            yield (
                f"A planted slowdown of 4% on {workload}: {judge(gain, run.plan.margin)}, "
                f"{1 / gain.value - 1:.1%} [{1 / gain.high - 1:.1%}, {1 / gain.low - 1:.1%}]."
            )


def _aims(profile: str) -> Iterator[str]:
    finished_run("--profile", profile, "--rounds", "1")  # fills the cache
    met = 0
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            seconds = watched(folder, "run", "--profile", profile, "--out", "run").seconds
            run = Analysis.of(store.load(Path(folder, "run")))
        widths = [table.width(impl) for table, impl in caveats.shown_intervals(run)]
        met += max(widths) <= (run.plan.precision or 0)
        shared = statistics.fmean(each.shared for row in run.rows for each in row.rounds + row.set_aside)
        warnings = " ".join(caveats.doubts(run)) or "No warning."
        yield f"  {seconds:.0f} s, {shared:.0%} of it beside a neighbour. {caveats.how_sure(run)} {warnings}"
    yield f"The {profile} profile met its aim in {met} of {RUNS} runs."


def quick() -> Iterator[str]:
    return _aims("quick")


def standard() -> Iterator[str]:
    return _aims("standard")


def durations() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for version in range(1, 4):
            Path(folder, "mine.c").write_text(f"/* {version} */\n{(STARTERS / 'starter.c').read_text()}")
            checking, trying = (watched(folder, command, "mine.c").seconds for command in ("check", "try"))
            yield f"Version {version} of a starter: check {checking:.1f} s, and try {trying:.1f} s."


def crowd() -> Iterator[str]:
    with admitted("mnist-predict", ["c-tuned"]) as (bench, rows):
        for count in (50, 1000):
            bench.builds |= dict.fromkeys(map(str, range(count)), bench.builds["c-tuned"])
            copies = [rows["c-tuned"].model_copy(update={"impl": str(number)}) for number in range(count)]
            bench.measure(copies, "0", Until(rounds=1))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            yield f"After a round of {count:,} contenders, the supervisor's peak memory is {peak:.0f} MB."
