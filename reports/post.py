"""The chart and the table that stand alone in a post.

Published programs differ in their type or their biases, so each needs a workload of its own. Workloads of one
shape are then shown together, with one bar for each program.
"""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlpbench.failures import FAULTS
from mlpbench.record.analysis import Analysis
from mlpbench.reports import columns, figures, findings, units
from mlpbench.reports.canvas import Figure, drawing
from mlpbench.reports.columns import Cell, Results
from mlpbench.workloads.workload import Workload

MOST_BARS, MOST_FAILURES = 24, 6  # in a group. The table has them all.
WIDEST_LINEAR = 20  # the slowest over the fastest; beyond it, a linear scale would leave slivers
CAPTION_CHARACTERS, HEADING_CHARACTERS = 112, 60
HEADING_BOX = {"color": "white", "pad": 2}  # keeps the grid out of the words


@dataclass(frozen=True)
class Bar:
    name: str
    row: Any  # of `Results`
    work: str  # how its work differs from the others' in its group

    @property
    def has_time(self) -> bool:
        return bool(pd.notna(self.row.seconds_per_sample))

    @property
    def differs(self) -> bool:
        return self.has_time and not self.row.timed


@dataclass(frozen=True)
class Group:
    name: str
    work: str  # what is the same for all
    lines: list[Bar]
    declined: list[str]


def groups_of(run: Analysis, results: Results, labels: dict[str, str]) -> list[Group]:
    """With `labels`, only those contenders are shown, in that order."""
    by_shape: dict[object, list[Workload]] = {}
    for workload in map(run.workload, run.plan.main_workloads):
        if run.standings[workload.name].with_a_time:
            batch_size = workload.training and workload.training.batch_size
            shape = workload.network.sizes, batch_size, run.data[workload.name].checksum
            by_shape.setdefault(shape, []).append(workload)
    groups = []
    for alike in by_shape.values():
        entrants = {frozenset(run.standings[workload.name].with_a_time) for workload in alike}
        for workloads in [alike] if len(entrants) > 1 else [[workload] for workload in alike]:
            groups.append(_group(run, results, workloads, labels))
    return groups


def _group(run: Analysis, results: Results, workloads: list[Workload], labels: dict[str, str]) -> Group:
    # A contender that ran several is shown on the first, since its fastest would flatter it.
    rows: dict[str, Any] = {}
    for wanted in (("ok", "differs"), FAULTS, ("unsupported", "unavailable")):
        for workload in workloads:
            for impl, row in results[workload.name].items():
                if row.status in wanted:
                    rows.setdefault(impl, row)
    traits = {workload.name: _traits(workload) for workload in workloads}
    shared = [trait for trait in traits[workloads[0].name] if all(trait in each for each in traits.values())]

    def line(impl: str) -> Bar:
        own = [trait for trait in traits[rows[impl].workload] if trait not in shared]
        return Bar(labels.get(impl) or _title(run, impl), rows[impl], ", ".join(own))

    fastest_first = sorted(rows, key=lambda impl: np.nan_to_num(rows[impl].seconds_per_sample, nan=np.inf))
    lines = [line(impl) for impl in labels or fastest_first if impl in rows]
    shown = [each for each in lines if each.has_time or each.row.status in FAULTS]
    first = workloads[0]
    step = f"batch {first.training.batch_size}" if first.training else "forward pass"
    name = first.name if len(workloads) == 1 else f"{'-'.join(map(str, first.network.sizes))} network"
    work = ", ".join([*shared[:1], step] if len(workloads) == 1 else [step, *shared])
    return Group(name, work, shown, [each.name for each in lines if each not in shown])


def _title(run: Analysis, impl: str) -> str:
    title = run.builds[impl].title
    return title if title and [build.title for build in run.builds.values()].count(title) == 1 else impl


def _traits(workload: Workload) -> list[str]:
    """What changes the cost of a sample.

    The type is that of the data: a program may compute in a wider one.
    """
    net = workload.network
    traits = [f"{net.dtype} data", "biases" if net.bias else "no biases", "/".join(net.activations)]
    return [*traits, net.loss.replace("_", "-")] if workload.training else traits


def footnote(run: Analysis, groups: list[Group]) -> str:
    said = [
        f"Could not run {units.spoken(group.name) if len(groups) > 1 else 'this work'}: "
        f"{units.some_of(group.declined)}."
        for group in groups
        if group.declined
    ]
    lines = [line for group in groups for line in group.lines]
    said += dict.fromkeys(
        f"{line.name} differs on purpose, and has no rank: {line.row.reason}."
        for line in lines
        if line.differs
    )
    if any(line.work for line in lines):
        said.append("The programs' work is not quite the same, and each line says how it differs.")
    return " ".join([*said, findings.setting(run)])


def table(run: Analysis, groups: list[Group]) -> pd.DataFrame:
    is_scored = any(line.differs for group in groups for line in group.lines)
    is_unlike = any(line.work for group in groups for line in group.lines)
    against = f"Speed against {run.plan.baseline}{' on the same work' * is_unlike}"

    def cells(group: Group, line: Bar) -> dict[str, Any]:
        row, found = line.row, dict[str, Any]()
        found |= {"Workload": group.name if len(groups) > 1 else "", "Its work": line.work}
        if not line.has_time:
            return found | {"Time per sample": columns.why_untimed(row)}
        speed = columns.against_baseline(run, row)
        return found | {
            "Time per sample": columns.time(row),
            against: Cell(speed.text, f"{speed.note} {'(differs)' * line.differs}".strip()),
            "Test accuracy": f"{row.accuracy:.1%}" if is_scored and pd.notna(row.accuracy) else "",
        }

    return columns.frame_of(
        "Program", [(line.name, cells(group, line)) for group in groups for line in group.lines]
    )


@drawing("svg", "png")
def chart(run: Analysis, groups: list[Group], title: str) -> tuple[Figure, str, str]:
    """Each time is a multiple of its group's shortest, so that one scale serves all."""
    places: list[str | tuple[Bar, float]] = []  # a heading, or else a line and its group's shortest time
    for group in groups:
        timed = [line for line in group.lines if line.has_time][:MOST_BARS]
        shown = [*timed, *[line for line in group.lines if not line.has_time][:MOST_FAILURES]]
        more = f" and {left:,} more in the table" if (left := len(group.lines) - len(shown)) else ""
        shortest = min((line.row.seconds_per_sample for line in timed), default=0)
        places += [f"{figures.label(group.name)} ({group.work}){more}", *((line, shortest) for line in shown)]
    has_two_lines = any(line.work or line.differs for group in groups for line in group.lines)
    caption = textwrap.wrap(footnote(run, groups), CAPTION_CHARACTERS)
    heading = textwrap.wrap(title or "One network, written in several ways", HEADING_CHARACTERS)
    figure, axes = figures.ladder(
        ["" if isinstance(place, str) else place[0].name for place in places],
        above=0.4 + 0.2 * len(heading),
        below=0.65 + 0.12 * len(caption),
        row_height=0.42 if has_two_lines else 0.27,
    )
    edge, ends = axes.get_yaxis_transform(), [1.0]
    for height, place in enumerate(places):
        if isinstance(place, str):
            text = textwrap.fill(place, 52) if has_two_lines else place
            figures.write(
                axes, text, 0, height, 4, xycoords=edge, fontweight="bold", bbox=HEADING_BOX, va="center"
            )
        elif not place[0].has_time:
            figures.write_why_untimed(axes, place[0].row, 0, height, xycoords=edge)
        else:
            ends.append(_bar(axes, run, *place, height, has_two_lines))
    room, scale = 0.36 if findings.projections(run) else 0.16, ""
    if max(ends) > WIDEST_LINEAR:
        axes.set_xscale("log")
        axes.set_xlim(figures.log_axis(axes.xaxis, ends, figures.times_text, room))
        scale = " (logarithmic scale)"
    else:
        axes.set_xlim(0, (1.06 + room) * max(ends))
        axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(True, axis="x")
    axes.tick_params(labeltop=True, labelsize=9)
    axes.set_xlabel(f"time per sample, as a multiple of the fastest{scale}", fontsize=9)
    inch = 1 / figure.get_figheight()
    figure.text(0.01, 1 - 0.08 * inch, "\n".join(heading), fontsize=12, fontweight="bold", va="top")
    figure.text(0.01, 0.08 * inch, "\n".join(caption), fontsize=7, color="#555555", va="bottom")
    return figure, "bars", "The time per sample of each program. A shorter bar is faster."


def _bar(axes: Any, run: Analysis, line: Bar, shortest: float, height: float, has_two_lines: bool) -> float:
    """Returns where it ends."""
    row, look = line.row, figures.bar_style(run, line.row.impl, line.row.projected)
    value, low, high = np.array([row.seconds_per_sample, row.seconds_low, row.seconds_high]) / shortest
    if line.differs:
        look |= {"color": "white", "edgecolor": look["color"], "hatch": "////"}
    if has_two_lines:
        look["height"] = 0.42
        score = f"differs: {row.accuracy:.1%} test accuracy" if line.differs else ""
        note = "; ".join(filter(None, [line.work, score]))
        edge = axes.get_yaxis_transform()
        figures.write(axes, note, 0, height + 0.4, 3, xycoords=edge, fontsize=7.5, color=figures.FAINT)
    axes.barh(height, value, **look)
    if not row.projected:
        axes.plot([low, high], [height, height], "|-", color="black", linewidth=1, markersize=5)
    figures.write(axes, str(columns.time(row)), end := float(np.fmax(value, high)), height, 5)
    return end
