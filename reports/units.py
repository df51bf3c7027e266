"""Numbers and names as a reader wants them."""

import math
import statistics
from collections.abc import Collection, Iterable, Mapping

from mlpbench.record.estimates import Estimate, Projected, judge
from mlpbench.record.schema import MARGIN
from mlpbench.wording import listed as listed

TIME_UNITS = ((86400, "days"), (3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
LARGE_NUMBERS = ((1e12, "trillion"), (1e9, "billion"), (1e6, "million"))
MOST_NAMED, MOST_IN_A_HEADLINE = 3, 5
AS_FAST = "about as fast"
PROJECTED = "(projected)"
NEIGHBOUR = (
    "A program from outside the benchmark ran on the same core, on its other hardware thread, "
    "and mlpbench found no free core. "
    "Sharing a core slows programs unequally, so a quiet machine may give other speed-ups."
)


def projected_means(who: str) -> str:
    return (
        f"A time that is marked as projected, or with a *, is extrapolated from the first part of the work. "
        f"All of it would take {who} too long. Such a time assumes that the rest runs at the same speed."
    )


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, with no exponent."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}" if rounded else "0"


def duration(seconds: float, digits: int = 3, among: Collection[float] = ()) -> str:
    """Times that stand in one column share the unit that suits the middle one `among` them."""
    typical = statistics.median_low(among or [seconds])
    size, unit = next(
        (pair for pair in TIME_UNITS if typical >= pair[0] * (2 if pair[0] > 1 else 0.9995)), TIME_UNITS[-1]
    )
    return f"{number(seconds / size, digits)} {unit}"


def size(count: float) -> str:
    return f"{count / 2**20:,.1f} MB" if count >= 2**20 / 20 else "under 0.1 MB"


def ratio(estimate: Estimate) -> str:
    interval = f" [{number(estimate.low)}, {number(estimate.high)}]" if estimate.has_interval else ""
    return f"{number(estimate.value)}×{interval}"


def times(speedup: float) -> str:
    """A slowdown is turned the right way up: 0.005 is "200× slower"."""
    factor = number(max(speedup, 1 / speedup))
    return AS_FAST if factor == "1.00" else f"{factor}× {'faster' if speedup > 1 else 'slower'}"


def marked_times(gain: Estimate) -> str:
    return f"{times(gain.value)} {PROJECTED}" if isinstance(gain, Projected) else times(gain.value)


def speed_and_interval(gain: Estimate, margin: float, than: str = "") -> tuple[str, str]:
    """A speed-up in words, and its interval in brackets. `than` names what it is compared with.

    A projected speed-up gets no interval, because the rounds cannot show how far off the projection is.
    """
    words = span([gain], margin, than)
    if isinstance(gain, Projected) or not gain.has_interval or judge(gain, margin) == "equal":
        return words, ""
    if gain.holds(1):
        ends = (times(end).replace(AS_FAST, "1.00×") for end in (gain.low, gain.high))
        return words, f"[{', '.join(ends)}]"
    low, high = (gain.low, gain.high) if gain.value >= 1 else (1 / gain.high, 1 / gain.low)
    return words, f"[{number(low)}, {number(high)}]"


def judged_ratio(gain: Estimate, margin: float = MARGIN, than: str = "") -> str:
    """Such as "171× slower [168, 175]", or "equal within 2%"."""
    return " ".join(speed_and_interval(gain, margin, than)).strip()


def as_json(gain: Estimate | None) -> dict[str, float | None]:
    low, high = (gain.low, gain.high) if gain and gain.has_interval else (None, None)
    return {"speedup": gain.value if gain else None, "low": low, "high": high}


def span(gains: Collection[Estimate], margin: float, than: str = "") -> str:
    """From the least of some speed-ups to the greatest, such as "3.10× to 171× faster"."""
    verdicts = {judge(gain, margin) for gain in gains}
    if verdicts == {"equal"}:
        words = f"equal to {than} within {margin:.0%}" if than else f"equal within {margin:.0%}"
    else:
        words = _from_to(min(gain.value for gain in gains), max(gain.value for gain in gains))
        if than:
            words += f" as {than}" if words == AS_FAST else f" than {than}"
    projected = [isinstance(gain, Projected) for gain in gains]
    marks = {
        "undecided": verdicts in ({"undecided"}, {"undecided", "equal"}),
        "projected" if all(projected) else "partly projected": any(projected),
    }
    return f"{words} {aside(mark for mark, applies in marks.items() if applies)}".strip()


def by_workload(gains: Mapping[str, Estimate], margin: float) -> str:
    """Such as "99.8× faster on xor and 6.78× slower on mnist-online". A long list gives its two ends."""
    said = [f"{span([gain], margin)} on {spoken(name)}" for name, gain in gains.items()]
    if len(gains) <= MOST_IN_A_HEADLINE:
        return listed(said)
    worst, *_, best = (
        words for _, words in sorted(zip((g.value for g in gains.values()), said, strict=True))
    )
    return f"at best {best} and at worst {worst}, of {len(gains)} workloads"


def _from_to(least: float, most: float) -> str:
    if times(least) == times(most):
        return times(most)
    if AS_FAST in (times(least), times(most)):
        return f"up to {times(most if times(least) == AS_FAST else least)}"
    if least > 1:
        return f"{number(least)}× to {times(most)}"
    return f"{number(1 / most)}× to {times(least)}" if most < 1 else f"{times(least)} to {times(most)}"


def percentage(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def error(distance: float) -> str:
    """A relative error, such as "1 in 3 million"."""
    if distance < 1e-15:
        return "closer than 1 in 1,000 trillion" if distance else "none"
    parts = float(f"{1 / distance:.1g}")
    size, name = next((pair for pair in LARGE_NUMBERS if parts >= pair[0]), (1, ""))
    return f"1 in {number(parts / size, 1)} {name}".strip()


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {noun}s"


def share_of(part: int, whole: int, noun: str) -> str:
    """Such as "the only row", "both rows", "all 3 rows" or "2 of 3 rows"."""
    if part == whole:
        return {1: f"the only {noun}", 2: f"both {noun}s"}.get(whole, f"all {whole:,} {noun}s")
    return f"{part:,} of {whole:,} {noun}s"


def some_of(names: list[str]) -> str:
    """Like `listed`, but a long list ends in a count."""
    if len(names) <= MOST_NAMED + 1:
        return listed(names)
    return listed([*names[:MOST_NAMED], f"{len(names) - MOST_NAMED:,} others"])


def between(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def aside(remarks: Iterable[str]) -> str:
    """In parentheses, if there are any."""
    return f"({text})" if (text := ", ".join(filter(None, remarks))) else ""


def spoken(workload: str) -> str:
    """A workload's name inside a sentence, where a bare "and" or "or" would be misread."""
    return f"the {workload.upper()} gate" if workload in ("and", "or") else workload
