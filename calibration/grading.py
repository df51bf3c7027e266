"""How long grading takes, and whether the sandbox changes a time."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL

import pandas as pd
import psutil

from mlpbench.impls.registry import PORTABLE, STARTERS
from mlpbench.record.estimates import centre_of
from mlpbench.reports.units import ratio


def _graded(sources: list[str], *options: str) -> tuple[list[float], float, float]:
    """By the task of `mlpbench new`: the speed-ups, the seconds, and the supervisor's peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        for number, source in enumerate(sources):
            (own := Path(folder, "class", f"Student {number}")).mkdir(parents=True)
            (own / "net.c").write_text(f"/* No two are alike: {number} */\n{source}")
        command = [
            sys.executable,
            "-m",
            "mlpbench",
            "grade",
            str(STARTERS / "starter.toml"),
            "class",
            *options,
        ]
        began, peak = time.perf_counter(), 0
        with psutil.Popen([*command, "--out", "out"], cwd=folder, stdout=DEVNULL, stderr=DEVNULL) as grading:
            while grading.poll() is None:
                peak = max(peak, grading.memory_info().rss)
                time.sleep(0.2)
        marks = pd.read_csv(Path(folder, "out", "marks.csv"))
        return list(marks.speedup.dropna()), time.perf_counter() - began, peak / 2**20


def _submissions() -> dict[str, str]:
    starter = (STARTERS / "starter.c").read_text()
    inner_loop = "for (size_t j = 0; j < n; j++) a[j] += in[i]"
    return {
        "starter": starter,
        "faster": starter.replace(inner_loop, f"if (in[i]) {inner_loop}"),
        "at a threshold": Path(PORTABLE).read_text(),
        "wrong": starter.replace("rate / length", "rate / batch"),
    }


def grading() -> Iterator[str]:
    starter, faster, at_a_threshold, wrong = _submissions().values()
    speedups, seconds, _ = _graded(([starter, faster] * 4 + [at_a_threshold, wrong]) * 12)
    yield f"A class of 120, of whom {len(speedups)} are right: {seconds:.0f} s. The aim is 600 s."


def sandbox() -> Iterator[str]:
    for place, options in (("in the sandbox", ()), ("outside it", ("--no-sandbox",))):
        gain = centre_of(_graded([Path(PORTABLE).read_text()] * 8, *options)[0])
        yield f"The baseline's own source {place}, against the baseline: {ratio(gain)}. The aim is 1."


def growth() -> Iterator[str]:
    """Most are wrong, which is quick to find. A whole class of right ones would take an hour."""
    starter, *_, wrong = _submissions().values()
    for count in (100, 1000):
        _, seconds, megabytes = _graded(([starter] + [wrong] * 19) * (count // 20))
        yield f"A class of {count:,}, one in 20 right: {seconds:.0f} s and {megabytes:.0f} MB."
