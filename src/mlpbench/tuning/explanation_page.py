"""The answer of `mlpbench explain`: in a few sentences, as JSON, and as a page."""

from pathlib import Path

import numpy as np

from mlpbench.profiling.findings import Finding
from mlpbench.profiling.loops import FUSED
from mlpbench.profiling.profile import Roofline, TimeProfile
from mlpbench.reports import figures
from mlpbench.reports.canvas import Figure, drawing
from mlpbench.reports.rendering import write_page
from mlpbench.reports.units import duration, number


def summary(profile: TimeProfile) -> str:
    seconds = profile.seconds[profile.name]
    text = f"{profile.name} is right, and takes {duration(seconds)} per sample on {profile.workload.name}"
    if profile.behind_tuned and profile.name != "c-tuned":
        text += f": {number(profile.behind_tuned, 2)} times as long as c-tuned"
    if profile.roofline:
        share = profile.useful_operations / seconds / profile.roofline.peak
        text += f". It reaches {number(100 * share, 2)}% of this core's peak speed"
    if (interpreted := profile.interpreter_share) is not None:
        text += f". The interpreter takes {interpreted:.0%} of the time, and compiled libraries the rest"
    return f"{text}."


def advice_texts(profile: TimeProfile, advice: list[Finding]) -> list[str]:
    texts = [f"{place}. {each.place}, {each.kind}: {each.text}" for place, each in enumerate(advice, 1)]
    return texts or (["No finding: nothing that was measured points to a cause."] if profile.lines else [])


def as_json(profile: TimeProfile, advice: list[Finding]) -> dict[str, object]:
    return {
        "status": "ok",
        "seconds_per_sample": profile.seconds[profile.name],
        "lines": [
            {"file": str(place.file), "line": place.line, "share": share}
            for place, share in profile.lines.items()
        ],
        "functions": [{"name": name, "share": share} for name, share in profile.functions.items()],
        "findings": [
            {
                "kind": each.kind,
                "file": str(each.place.file),
                "line": each.place.line,
                "share": each.share,
                "text": each.text,
            }
            for each in advice
        ],
        "loops": [
            {
                "file": str(loop.place.file),
                "line": loop.place.line,
                "share": loop.share,
                "vector_bits": loop.bits,
                "reason": loop.reason,
            }
            for loop in profile.loops
        ],
        "interpreter_share": profile.interpreter_share,
        "counts": vars(profile.counts) if profile.counts else None,
        "notes": profile.notes,
    }


def write(profile: TimeProfile, advice: list[Finding], folder: Path) -> Path:
    return write_page(
        folder / "explanation.html",
        "explanation.html",
        profile=profile,
        summary=summary(profile),
        advice=advice,
        advice_texts=advice_texts(profile, advice),
        roofline=_roofline(profile, profile.roofline) if profile.roofline else None,
        FUSED=FUSED,
    )


@drawing("svg")
def _roofline(profile: TimeProfile, roof: Roofline) -> tuple[Figure, str, str]:
    intensity = profile.intensity
    rates = {name: profile.useful_operations / seconds / 1e9 for name, seconds in profile.seconds.items()}
    reach = np.geomspace(
        min(intensity, roof.peak / roof.cache_bandwidth) / 4,
        max(intensity, roof.peak / roof.memory_bandwidth) * 4,
        100,
    )
    figure = Figure((figures.WIDTH, 4), layout="constrained")
    axes = figure.subplots()
    for title, bandwidth, dashes in (
        ("cache", roof.cache_bandwidth, "-"),
        ("memory", roof.memory_bandwidth, "--"),
    ):
        label = f"from {title}, {number(bandwidth / 1e9, 2)} GB/s"
        axes.plot(reach, np.minimum(reach * bandwidth, roof.peak) / 1e9, dashes, color="#555555", label=label)
    for name, rate in rates.items():
        colour, marker = figures.STYLES.get(name, ("black", "*"))
        axes.plot(
            intensity,
            rate,
            marker,
            color=colour,
            markersize=9,
            label=f"{figures.label(name)}, {number(rate, 2)}",
        )
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="useful operations for each byte of data",
        ylabel="useful GFLOP/s",
    )
    axes.set_ylim(
        figures.log_axis(axes.yaxis, [*rates.values(), roof.peak / 1e9], lambda rate: number(rate, 1))
    )
    axes.set_xlim(figures.log_axis(axes.xaxis, list(reach), lambda value: number(value, 1)))
    figure.legend(loc="outside lower center", ncols=3, fontsize=9)
    caption = (
        "This chart is a roofline. Each mark is a program, and a higher mark is faster. GFLOP/s are billions "
        f"of operations in a second. The flat line is this core's peak of {number(roof.peak / 1e9)} GFLOP/s, "
        "which no code can pass. The sloping lines are the limits that come from reading the data: the solid "
        "one if the data fits in the cache, and the dashed one if it must come from memory."
    )
    return figure, "roofline", caption
