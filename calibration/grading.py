"""How long grading takes, and whether the sandbox changes a time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from calibration.command import watched
from mlpbench.impls.registry import PORTABLE, STARTERS
from mlpbench.record.estimates import mean_of
from mlpbench.reports.units import ratio


def _graded(sources: list[str], *options: str) -> tuple[list[float], float, float]:
    """By the task of `mlpbench new`: the speed-ups, the seconds, and the supervisor's peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        for number, source in enumerate(sources):
            (own := Path(folder, "class", f"Student {number}")).mkdir(parents=True)
            (own / "net.c").write_text(f"/* No two are alike: {number} */\n{source}")
        cost = watched(folder, "grade", str(STARTERS / "starter.toml"), "class", *options, "--out", "out")
        return (
            list(pd.read_csv(Path(folder, "out", "marks.csv")).speedup.dropna()),
            cost.seconds,
            cost.megabytes,
        )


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
    yield f"A class of 120, of whom {len(speedups)} are right: {seconds:.0f} s."


def sandbox() -> Iterator[str]:
    for place, options in (("in the sandbox", ()), ("outside it", ("--no-sandbox",))):
        gain = mean_of(_graded([Path(PORTABLE).read_text()] * 8, *options)[0])
        yield f"The baseline's own source {place}, against the baseline: {ratio(gain)}."


def growth() -> Iterator[str]:
    """Most are wrong, which is quick to find. A whole class of right ones would take an hour."""
    starter, *_, wrong = _submissions().values()
    for count in (100, 1000):
        _, seconds, megabytes = _graded(([starter] + [wrong] * 19) * (count // 20))
        yield f"A class of {count:,}, one in 20 right: {seconds:.0f} s and {megabytes:.0f} MB."
