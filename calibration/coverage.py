"""Whether intervals hold on a rerun: one plan is run again and again, by each command that times.

The programs are unlike, since two copies of one program would share their luck.
"""

import json
import shutil
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from calibration.command import all_cores_busy, commit, finished_run, speedups, watched
from calibration.grading import graded, submissions
from mlpbench.impls.registry import PORTABLE, STARTERS
from mlpbench.record.estimates import Estimate, had_a_neighbour

RERUNS = 20


class Found(NamedTuple):
    gain: Estimate
    shared_core: bool  # and so the command warned that the figure may be another on a free core


Speedups = dict[str, Found]  # of one run, by row


def _by_run() -> Speedups:
    impls = "c-O3", "c-tuned", "python"
    options = "--workload=xor", "--workload=mnist-online", "--profile=quick"
    run = finished_run(*(f"--impl={impl}" for impl in impls), *options)
    return {
        f"{impl} on {name}": Found(gain, had_a_neighbour(run.timed_rows(name)[impl].rounds))
        for impl in impls
        for name, gain in speedups(run, impl).items()
    }


def _by_compare() -> Speedups:
    with tempfile.TemporaryDirectory() as folder:
        for c_source, python_source in ((STARTERS / "starter.c", STARTERS / "starter.py"), (PORTABLE, None)):
            shutil.copy(c_source, Path(folder, "net.c"))
            built_in = "from mlpbench.impls.numpy import Vectorised as Implementation\n"
            Path(folder, "net.py").write_text(python_source.read_text() if python_source else built_in)
            commit(folder)
        options = "--impl=net.c", "--impl=net.py", "--workload=mnist-batch", "--json"
        rows = json.loads(watched(folder, "compare", "HEAD~1", "HEAD", *options, highest_status=2).printed)
    return {
        row["impl"]: Found(Estimate(row["speedup"], row["low"], row["high"]), row["shared_core"])
        for row in rows["rows"]
    }


def _by_grade() -> Speedups:
    names = "starter", "second rung"
    marks, _ = graded([submissions()[name] for name in names])
    gains = map(Estimate, marks.speedup, marks.speedup_low, marks.speedup_high)
    return dict(zip(names, map(Found, gains, marks.shared_core), strict=True))


def _coverage(title: str, measure: Callable[[], Speedups]) -> Iterator[str]:
    every, unwarned = defaultdict[str, list[Estimate]](list), defaultdict[str, list[Estimate]](list)
    for _ in range(RERUNS):
        for row, (gain, shared_core) in measure().items():
            every[row].append(gain)
            if not shared_core:
                unwarned[row].append(gain)
    yield from _held(title, every)
    if unwarned != every:
        yield from _held(f"{title}, without the figures that had a warning of a shared core", unwarned)


def _held(title: str, rows: dict[str, list[Estimate]]) -> Iterator[str]:
    held = {}
    for row, gains in rows.items():
        mean = statistics.geometric_mean(gain.value for gain in gains)
        held[row] = sum(gain.holds(mean) for gain in gains)
        scatter = statistics.pstdev(gain.value / mean for gain in gains)
        width = statistics.median(gain.width for gain in gains)
        yield f"  {row}: {held[row]} hold {mean:.4g}×; scatter {scatter:.1%}, median width {width:.1%}"
    count = sum(map(len, rows.values()))
    yield f"{title}: {sum(held.values())} of {count} intervals hold the mean of the runs."


def reruns() -> Iterator[str]:
    return _coverage("run", _by_run)


def reruns_busy() -> Iterator[str]:
    with all_cores_busy():
        yield from _coverage("run, with all cores busy", _by_run)


def recomparisons() -> Iterator[str]:
    return _coverage("compare", _by_compare)


def recomparisons_busy() -> Iterator[str]:
    with all_cores_busy():
        yield from _coverage("compare, with all cores busy", _by_compare)


def regradings() -> Iterator[str]:
    return _coverage("grade", _by_grade)


def regradings_busy() -> Iterator[str]:
    with all_cores_busy():
        yield from _coverage("grade, with all cores busy", _by_grade)
