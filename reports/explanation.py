"""The answer of `mlpbench explain`: in a few sentences, as JSON, and as a page."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mlpbench.profiling.findings import Finding
from mlpbench.profiling.loops import FUSED, Loop
from mlpbench.profiling.profile import Profile, Roofline
from mlpbench.reports import figures, glossary
from mlpbench.reports.canvas import Figure, drawing
from mlpbench.reports.document import (
    Beside,
    Block,
    Bullets,
    Callout,
    Heading,
    Lead,
    Paragraph,
    Table,
    write_page,
)
from mlpbench.reports.units import compared, duration, number, size

SHOWN, SHOWN_LOOP = 0.005, 0.05  # of the time
MOST_LOOPS, MOST_INSTRUCTIONS = 6, 80


def summary(profile: Profile) -> str:
    seconds = profile.seconds[profile.name]
    text = f"{profile.name} is right, and takes {duration(seconds)} per sample on {profile.workload.name}"
    if profile.behind_tuned and profile.name != "c-tuned":
        text += f": {number(profile.behind_tuned, 2)} times as long as c-tuned"
    if profile.roofline:
        share = profile.useful_operations / seconds / profile.roofline.peak
        text += f". It reaches {number(100 * share, 2)}% of the peak"
    if (interpreted := profile.interpreter_share) is not None:
        text += f". The interpreter takes {interpreted:.0%} of the time, and compiled libraries the rest"
    return f"{text}."


def advice_texts(profile: Profile, advice: list[Finding]) -> list[str]:
    texts = [f"{place}. {each.place}, {each.kind}: {each.text}" for place, each in enumerate(advice, 1)]
    return texts or (["No finding: nothing that was measured points to a cause."] if profile.lines else [])


def as_json(profile: Profile, advice: list[Finding]) -> dict[str, object]:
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


def write(profile: Profile, advice: list[Finding], folder: Path) -> Path:
    blocks: list[Block] = [Lead(summary(profile)), Paragraph(" ".join(_meanings(profile)))]
    if profile.notes:
        blocks.append(Bullets(profile.notes, "warnings"))
    if texts := advice_texts(profile, advice):
        blocks += [Heading("What to try"), *(map(_callout, advice) if advice else map(Paragraph, texts))]
    blocks += [*_trials(profile), *_where(profile), *_limits(profile)]
    write_page(page := folder / "explanation.html", f"Why {profile.name} is not faster", blocks)
    return page


def _meanings(profile: Profile) -> Iterator[str]:
    yield glossary.SAMPLE
    if profile.behind_tuned:
        yield f"c-tuned is mlpbench's own {glossary.FULLER['c-tuned']}."
    if profile.roofline:
        yield f"The peak is {glossary.PEAK}."


def _callout(finding: Finding) -> Callout:
    title = f"{finding.place}, {finding.kind}"
    return Callout(title, [Paragraph(finding.text)])


def _trials(profile: Profile) -> Iterator[Block]:
    if profile.trials:
        yield Heading("Flags that were tried", 3)
        results = [
            [each.option, compared(each.gain) if each.gain else f"fails: {each.failure}"]
            for each in profile.trials.values()
        ]
        yield Table(["Added", "Result"], results, ["Added", "Result"])


def _where(profile: Profile) -> Iterator[Block]:
    if not profile.lines:
        return
    yield Heading("Where the time goes")
    yield Paragraph("Time inside a library, such as libm or malloc, is counted at the line that called it.")
    yield Table(
        ["Time", "Function"],
        [[f"{share:.1%}", name] for name, share in profile.functions.items() if share > SHOWN],
        ["Function"],
    )
    lines = [
        [f"{share:.1%}", str(place), place.text.strip()]
        for place, share in profile.lines.items()
        if share > SHOWN
    ]
    yield Table(["Time", "Line", "Source"], lines, ["Source"])
    if profile.loops:
        yield Heading("The hot loops")
        yield Paragraph(
            "An interrupt lands just after a slow instruction, so its time often shows on the next one."
        )
    for loop in [loop for loop in profile.loops if loop.share > SHOWN_LOOP][:MOST_LOOPS]:
        yield Heading(f"{loop.place}: {loop.share:.0%} of the time", 3)
        yield Paragraph(_loop_facts(loop, profile.widest_bits))
        shares = {
            place: sum(each.share for each in loop.instructions if each.place == place)
            for place in loop.places
        }
        source = [
            f"{_percent(share)} {place.line:>4}  {place.text.strip()}" for place, share in shares.items()
        ]
        assembly = [f"{_percent(each.share)} {each.address:>5x}  {each.text}" for each in loop.instructions]
        if len(assembly) > MOST_INSTRUCTIONS:
            assembly[MOST_INSTRUCTIONS:] = [f"and {len(assembly) - MOST_INSTRUCTIONS} more"]
        yield Beside("\n".join(source), "\n".join(assembly))


def _percent(share: float) -> str:
    return f"{share:>5.1%}" if share >= SHOWN / 10 else " " * 5


def _loop_facts(loop: Loop, widest_bits: int) -> str:
    if loop.bits is None:
        return "Next to none of what it runs is floating-point arithmetic."
    width = f"It uses vectors of {loop.bits} bits" if loop.bits else "It is scalar"
    facts = [f"{width}, and this processor's vectors have {widest_bits}."]
    facts.append("It has fused multiply-adds." if loop.count(FUSED) else "It has no fused multiply-adds.")
    if loop.stride:
        facts.append(f"One of its instructions moves on by {loop.stride:,} bytes at each turn.")
    if loop.reason and not loop.bits:
        facts.append(f"The compiler did not vectorise it: {loop.reason}")
    return " ".join(facts)


def _limits(profile: Profile) -> Iterator[Block]:
    yield Heading("How far it is from the limit")
    facts = [
        [
            "Useful operations",
            f"{profile.useful_operations:,.0f}",
            "of the matrix products, less those with a zero input",
        ]
    ]
    if counts := profile.counts:
        facts.append(["Instructions", f"{counts.instructions:,.0f}", f"from {counts.source}"])
        facts.append(["First-level cache misses", f"{counts.misses:,.0f}", f"from {counts.source}"])
    yield Table(["For each sample", "Count", ""], facts, [""])
    if not counts and profile.loops:
        yield Paragraph("Instructions and cache misses need hardware counters, or else valgrind.")
    if profile.memory_bytes is not None:
        yield Paragraph(f"Its peak memory is {size(profile.memory_bytes)}.")
    if profile.roofline:
        yield _roofline(profile, profile.roofline)


@drawing("svg")
def _roofline(profile: Profile, roof: Roofline) -> tuple[Figure, str, str]:
    intensity = profile.intensity
    rates = {name: profile.useful_operations / seconds / 1e9 for name, seconds in profile.seconds.items()}
    reach = np.geomspace(
        min(intensity, roof.peak / roof.cache_bandwidth) / 4,
        max(intensity, roof.peak / roof.memory_bandwidth) * 4,
        100,
    )
    figure = Figure((figures.WIDTH, 4))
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
        "A roofline, measured on this machine. "
        f"No code can rise above the peak of {number(roof.peak / 1e9)} GFLOP/s. "
        "The slopes show the limit that reading each sample's inputs once sets: from the cache, "
        "or from memory if the data does not fit there."
    )
    return figure, "roofline", caption
