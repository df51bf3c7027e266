"""A run's charts. An implementation has one colour throughout, and one with no time is named, with why."""

import math
import statistics
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from mlpbench.failures import FAULTS
from mlpbench.files import file_stem
from mlpbench.record.analysis import Analysis
from mlpbench.record.estimates import Projected, judge
from mlpbench.reports import columns, findings, units
from mlpbench.reports.canvas import Figure, Picture, drawing, text_width
from mlpbench.reports.columns import Results

# Okabe and Ito's palette for colour-blind readers, and three more. The markers tell them apart in grey.
STYLES = {
    "python": ("#e69f00", "o"),
    "numpy": ("#555555", "s"),
    "c-O0": ("#56b4e9", "v"),
    "c-O3": ("#0072b2", "^"),
    "c-asm": ("#009e73", "x"),
    "c-tuned": ("#d55e00", "D"),
    "torch": ("#cc79a7", "P"),
    "jax": ("#7b3fbf", "p"),
    "sklearn": ("#9a8f00", "h"),
    "numba": ("#00798c", "*"),
}
MORE_COLOURS = ("#8c564b", "#17becf", "#e7298a", "#66a61e", "#393b79", "#a55194", "#bd9e39", "#843c39")
WIDTH, PHONE_WIDTH = 6.4, 3.6  # inches
LONGEST_LABEL = 34
MOST_IN_OVERVIEW, MOST_TIMED, MOST_UNTIMED = 12, 24, 6  # implementations; the tables have them all
FAINT, BAD = "#667080", "#b3261e"


def of_run(run: Analysis, results: Results) -> dict[str, Picture]:
    """All charts of a run, by the names under which the template asks for them."""
    pictures, timed = {}, findings.timed_workloads(run)
    if compared := [
        name for name in timed if run.plan.baseline in run.timed_rows(name) and len(results[name]) > 1
    ]:
        shown = {name: results[name] for name in compared}
        pictures["overview"] = replace(
            overview(run, shown, WIDTH), on_a_phone=overview(run, shown, PHONE_WIDTH)
        )
    for name in timed:
        pictures[f"time on {name}"] = times(run, name, results[name])
    for kind, points in run.plan.sweeps.items():
        if any(map(run.timed_rows, points.values())):
            pictures[f"{kind} sweep"] = sweep(run, kind, results)
    for name in findings.raced_workloads(run):
        if any(len(attempt.curve) > 1 for row in run.timed_rows(name).values() for attempt in row.attempts):
            pictures[f"race on {name}"] = race(run, name, results[name])
    return pictures


def style(run: Analysis, impl: str) -> dict[str, Any]:
    others = [contender.name for contender in run.plan.impls if contender.name not in STYLES]
    colour, marker = STYLES.get(impl) or (MORE_COLOURS[others.index(impl) % len(MORE_COLOURS)], "o")
    return {"color": colour, "marker": marker}


def label(name: str) -> str:
    return name if len(name) <= LONGEST_LABEL else f"{name[:12]}…{name[13 - LONGEST_LABEL :]}"


def log_axis(axis: Any, values: list[float], text: Any, room_after: float = 0.0) -> tuple[float, float]:
    """Ticks at round numbers, with about five showing. Returns the limits."""
    low, high = math.log10(min(values)), math.log10(max(values))
    span = max(high - low, 0.5)
    limits = 10 ** (low - 0.06 * span), 10 ** (low + (1.06 + room_after) * span)
    steps = (1,) if span > 2.2 else (1, 3) if span > 1.2 else (1, 2, 5)
    ticks = [
        step * 10.0**power for power in range(math.floor(low) - 1, math.ceil(high) + 3) for step in steps
    ]
    ticks = [tick for tick in ticks if limits[0] <= tick <= limits[1]]
    axis.set_ticks(ticks, [text(tick) for tick in ticks])
    axis.set_ticks([], minor=True)
    axis.grid(True)
    return limits


def times_text(value: float) -> str:
    return f"{units.number(value, 1)}×"


def _seconds(value: float) -> str:
    return units.duration(value, 1) if value < 60 else f"{value:,.0f} s"


def write(axes: Any, text: str, x: float, y: float, gap: float, **options: Any) -> None:
    """To the right of a point, or to its left if the gap is negative."""
    options = {"fontsize": 9, "va": "center_baseline", "ha": "left" if gap > 0 else "right"} | options
    axes.annotate(text, (x, y), (gap, 0), textcoords="offset points", annotation_clip=False, **options)


def _margin(names: list[str]) -> float:
    """Inches for the names of the rows. Matplotlib's own layout would take longer than all the drawing."""
    return 0.15 + max(text_width(label(name), 9) for name in names)


def ladder(names: list[str], above: float, below: float, row_height: float = 0.27) -> tuple[Figure, Any]:
    """A chart with a row for each name, from the top down, and so many inches above and below."""
    height, left = above + row_height * len(names) + below, _margin(names) / WIDTH
    figure = Figure((WIDTH, height))
    axes = figure.add_axes((left, below / height, 0.95 - left, 1 - (above + below) / height))
    axes.set(ylim=(len(names) - 0.4, -0.6), yticks=[])
    for place, name in enumerate(names):
        write(axes, label(name), 0, place, -5, xycoords=axes.get_yaxis_transform())
    return figure, axes


def _shown(rows: dict[str, Any]) -> tuple[list[Any], str]:
    """The rows that a chart has room for, and a count of the others, in a sentence."""
    timed, untimed = ([row for row in rows.values() if row.timed == kind] for kind in (True, False))
    others = Counter(
        "slower" if row.timed else columns.why_untimed(row).text
        for row in timed[MOST_TIMED:] + untimed[MOST_UNTIMED:]
    )
    counts = ", ".join(f"{count:,} {words}" for words, count in others.items())
    return timed[:MOST_TIMED] + untimed[:MOST_UNTIMED], f"Only in the table: {counts}." if others else ""


def write_why_untimed(axes: Any, row: Any, x: float, place: int, **options: Any) -> None:
    colour = BAD if row.status in FAULTS else FAINT
    write(axes, columns.why_untimed(row).text, x, place, 4, color=colour, **options)


def bar_style(run: Analysis, impl: str, is_projected: bool) -> dict[str, Any]:
    return {"height": 0.7, "color": style(run, impl)["color"], "alpha": 0.45 if is_projected else 1}


@drawing("svg", "png")
def overview(run: Analysis, results: Results, width: float) -> tuple[Figure, str, str]:
    """A panel for each workload. All share their rows and their scale."""
    everyone = _own_files_then_fastest(run, results)
    impls = everyone[:MOST_IN_OVERVIEW]
    gains = [row.speedup for row in columns.every_row(results) if row.timed and row.impl in impls]
    reach = 1.12 * max([0.1, *np.abs(np.log10(gains))])
    across = min(len(results), 2 if len(results) == 4 or _margin(impls) > 1.2 else 3) if width == WIDTH else 1
    down, panel_height = math.ceil(len(results) / across), 0.21 * len(impls) + 0.05
    figure = Figure((width, height := 0.35 + down * (panel_height + 0.33)))
    grid = {
        "left": min(_margin(impls) / width, 0.6),
        "right": 0.99,
        "top": 1 - 0.6 / height,
        "bottom": 0.08 / height,
    }
    cells = figure.add_gridspec(down, across, wspace=0.06, hspace=0.33 / panel_height, **grid)
    for number, (workload, rows) in enumerate(results.items()):
        axes = figure.add_subplot(cells[number], facecolor="#f4f6f9", xticks=[], yticks=[])
        axes.set(xlim=(-reach, reach), ylim=(len(impls) - 0.4, -0.6))
        axes.set_title(label(workload), fontsize=9.5, pad=4, y=1)
        axes.spines[:].set_visible(False)
        axes.axvline(0, color=FAINT, linewidth=1)
        for place, impl in enumerate(impls):
            if number % across == 0:
                write(axes, label(impl), -reach, place, -5)
            if impl in rows:
                _speed_bar(axes, run, rows[impl], place)
    baseline = run.plan.baseline
    figure.suptitle(f"Speed against {label(baseline)}", y=1 - 0.08 / height, fontsize=10.5, fontweight="bold")
    caption = (
        f"The upright line is {baseline}. Bars to its right are faster, and bars to its left are slower, "
        "on a logarithmic scale. Thin strokes are 95% intervals."
    )
    gains = [
        row.gain for row in columns.every_row(results) if row.timed and row.gain and row.impl != baseline
    ]
    if any(gain.has_interval and judge(gain, run.plan.margin) == "undecided" for gain in gains):
        caption += " The label “undecided” means that the two speeds are too close to tell apart."
    if any(row.projected for row in columns.every_row(results)):
        caption += (
            " Faint bars with a * are projected, which means extrapolated from the first part of the work."
        )
    if others := everyone[MOST_IN_OVERVIEW:]:
        failed = {row.impl for row in run.rows if row.status in FAULTS}.intersection(others)
        caption += f" The tables also have {len(others):,} more"
        caption += f", of which {len(failed):,} failed." if failed else "."
    return figure, "overview", caption


def _own_files_then_fastest(run: Analysis, results: Results) -> list[str]:
    """The order of the rows, without the baseline.

    Built-ins go by the sum of their places on all workloads. A row with no time has the last place.
    """
    beaten: Counter[str] = Counter()
    for rows in results.values():
        beaten.update(
            {impl: row.timed * (len(rows) - place) for place, (impl, row) in enumerate(rows.items())}
        )
    del beaten[run.plan.baseline]
    files = set(findings.own_files(run))
    return sorted(beaten, key=lambda impl: (impl not in files, -beaten[impl]))


def _speed_bar(axes: Any, run: Analysis, row: Any, place: int) -> None:
    if not (row.timed and (gain := row.gain)):
        return write_why_untimed(axes, row, 0, place, fontsize=8)
    is_projected, words = isinstance(gain, Projected), str(judge(gain, run.plan.margin))
    axes.barh(place, math.log10(gain.value), **bar_style(run, row.impl, is_projected))
    if not is_projected:
        axes.plot(np.log10([gain.low, gain.high]), [place, place], color="black", linewidth=1)
    colour = FAINT
    if words in ("faster", "slower"):
        words, colour = units.times(gain.value), "black"
    elif not gain.has_interval:
        words = f"{units.times(gain.value)}?"
    # The words go on the side of the line that the bar leaves free.
    write(axes, words + "*" * is_projected, 0, place, -3 if gain.value >= 1 else 3, fontsize=8, color=colour)
    return None


@drawing("svg", "png")
def times(run: Analysis, workload: str, rows: dict[str, Any]) -> tuple[Figure, str, str]:
    (shown, others), stored = _shown(rows), run.timed_rows(workload)
    figure, axes = ladder([row.impl for row in shown], above=0.25 if others else 0.05, below=0.55)
    drawn = []
    for place, row in enumerate(shown):
        if not row.timed:
            write_why_untimed(axes, row, 0, place, xycoords=axes.get_yaxis_transform())
            continue
        rounds, marks = np.array(stored[row.impl].times), style(run, row.impl)
        if run.plan.method == "whole passes":
            # A time allows for the machine's speed in the rounds that it was in, and so must its ticks.
            rounds *= row.seconds_per_sample / statistics.geometric_mean(rounds)
        axes.plot(rounds, [place + 0.32] * len(rounds), "|", color=marks["color"], alpha=0.5, markersize=4)
        if not row.projected:
            axes.plot([row.seconds_low, row.seconds_high], [place, place], color=marks["color"], linewidth=2)
        axes.plot(row.seconds_per_sample, place, fillstyle="none" if row.projected else "full", **marks)
        ends = [row.seconds_per_sample, *np.nan_to_num([row.seconds_low, row.seconds_high], nan=rounds[0])]
        write(axes, str(columns.time(row)), max(*ends, *rounds), place, 8)
        drawn += [*rounds, *ends]
    room = 0.38 if any(row.projected for row in shown) else 0.16
    axes.set(xscale="log", xlabel=f"{label(workload)}: time per sample (left is faster)")
    axes.set_xlim(log_axis(axes.xaxis, drawn, _seconds, room))
    axes.set_title(others, loc="right", fontsize=8, color=FAINT, y=1)
    caption = "The time per sample, with its 95% interval. Each tick beneath is one round."
    if run.plan.method == "turns":
        caption += " The time is the baseline's divided by the speed-up, so it can lie off their middle."
    return figure, f"time-{file_stem(workload)}", caption


def _legend(figure: Figure, lines: dict[str, Any], rows: list[Any]) -> None:
    """It also names those that failed, and so lack a line or a part of one."""
    failed = {row.impl: columns.why_untimed(row).text for row in rows if row.status in FAULTS}
    (blank,) = figure.axes[0].plot([], [], " ")
    entries = {impl: lines.get(impl, blank) for impl in [*lines, *failed]}
    names = [f"{label(impl)} {units.aside([failed.get(impl, '')])}".strip() for impl in entries]
    across = max(1, min(5, 60 // (max(map(len, names)) + 5)))
    figure.legend(list(entries.values()), names, loc="outside lower center", ncols=across, handletextpad=0.2)


@drawing("svg", "png")
def sweep(run: Analysis, kind: str, results: Results) -> tuple[Figure, str, str]:
    points = {value: results.get(name, {}) for value, name in run.plan.sweeps[kind].items()}
    every_row = [row for rows in points.values() for row in rows.values()]
    figure = Figure((WIDTH, 4), layout="constrained")
    axes, lines = figure.subplots(), {}
    for impl in run.builds:
        if found := {
            value: rows[impl] for value, rows in points.items() if impl in rows and rows[impl].timed
        }:
            seconds = [(row.seconds_per_sample, row.seconds_low, row.seconds_high) for row in found.values()]
            (middle, low, high), marks = np.array(seconds).T, style(run, impl)
            (lines[impl],) = axes.plot(list(found), middle, markersize=5, **marks)
            axes.fill_between(list(found), low, high, color=marks["color"], alpha=0.2, linewidth=0)
    ringed = [
        (value, row.seconds_per_sample) for value in points for row in points[value].values() if row.projected
    ]
    if ringed:
        (lines["projected"],) = axes.plot(
            *np.array(ringed).T, "o", color=FAINT, fillstyle="none", markersize=11
        )
    axes.set(xscale="log", xlabel="hidden width" if kind == "width" else "batch size")
    axes.set(yscale="log", ylabel="time per sample (lower is faster)")
    axes.set_ylim(log_axis(axes.yaxis, [row.seconds_per_sample for row in every_row if row.timed], _seconds))
    axes.set_xticks(list(points), map(str, points))
    axes.set_xticks([], minor=True)
    _legend(figure, lines, every_row)
    fixed = "batches of 32" if kind == "width" else "hidden width 128"
    caption = f"Training on inputs with no zeros, in float32, with {fixed}. Bands are 95% intervals."
    return figure, f"{kind}-sweep", caption


@drawing("svg", "png")
def race(run: Analysis, workload: str, rows: dict[str, Any]) -> tuple[Figure, str, str]:
    assert run.plan.race
    figure = Figure((WIDTH, 4), layout="constrained")
    axes, lines, drawn = figure.subplots(), {}, []
    for impl, row in run.timed_rows(workload).items():
        marks = style(run, impl)
        for attempt in row.attempts:
            if curve := attempt.curve[1:]:
                seconds, accuracy = np.array(curve).T
                (lines[impl],) = axes.plot(seconds, 100 * accuracy, linewidth=1, markevery=[-1], **marks)
                drawn += list(seconds)
    axes.axhline(100 * run.plan.race.accuracy, color="black", linestyle="--", linewidth=1)
    axes.set(xscale="log", xlabel="training time", ylabel="test accuracy (%)")
    axes.set_xlim(log_axis(axes.xaxis, drawn, _seconds))
    _legend(figure, lines, list(rows.values()))
    caption = "A line for each seed, with a marker where it stopped. The dashes are the target."
    return figure, f"accuracy-{file_stem(workload)}", caption
