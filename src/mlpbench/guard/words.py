"""A comparison of two runs or two revisions, for the terminal, a script, or a pull request."""

from typing import Any

import pandas as pd

from mlpbench.guard.gate import Answer, Comparison, Ground, Pair
from mlpbench.record.differences import Change
from mlpbench.record.estimates import MIN_ROUNDS
from mlpbench.reports import caveats, units
from mlpbench.reports.markdown import as_markdown
from mlpbench.reports.rendering import render
from mlpbench.reports.units import counted, duration

NUMBERS = ["Before", "After", "Change"]
ANSWERS = {Answer.PASS: "pass", Answer.FAIL: "fail", Answer.COULD_NOT_TELL: "could not tell"}
OPENINGS = {Answer.PASS: "No regression", Answer.FAIL: "Regression", Answer.COULD_NOT_TELL: "Could not tell"}
# For a row that has a time on both sides, where its speed is not all that matters.
VERDICTS = {
    Ground.SLOWER: "regression",
    Ground.NOW_DIFFERS: "no longer checked",
    Ground.SCORES_LOWER: "scores lower",
    Ground.TOO_UNCERTAIN: "could not tell",
    Ground.TIMED_UNALIKE: "could not tell",
    Ground.TOO_FEW_ROUNDS: "could not tell",
    Ground.PROJECTED: "could not tell",
}


def headline(comparison: Comparison) -> str:
    """The answer, the row that decided it, and the two sides."""
    answer = comparison.answer
    deciding = [pair for pair in _gravest_first(comparison) if comparison.answer_for(pair) is answer]
    said = sentence(comparison, deciding[0]) if deciding else ""
    if not deciding:
        said = f"{units.some_of(comparison.never_ran)} declined every workload."
    elif len(deciding) > 1 and answer is Answer.PASS:
        said += f" That is the closest of {counted(len(deciding), 'row')} to the limit."
    elif len(deciding) > 1:
        said += f" The same answer holds for {counted(len(deciding) - 1, 'more row')}."
    return f"{OPENINGS[answer]}: {said} “Before” is {comparison.before}, and “after” is {comparison.after}."


def _gravest_first(comparison: Comparison) -> list[Pair]:
    def gravity(pair: Pair) -> tuple[bool, bool, float]:
        ground = comparison.gate.ground(pair)
        return (
            ground is Ground.BROKEN,
            ground is not Ground.DECLINED,
            1 / pair.change.speedup.value if pair.change else 0,
        )

    return sorted(comparison.pairs, key=gravity, reverse=True)


def sentence(comparison: Comparison, pair: Pair) -> str:
    before, after, gate = pair.before, pair.after, comparison.gate
    row, limit = f"{pair.impl} on {units.spoken(pair.workload)}", f"{gate.threshold * 100:g}%"
    then, now = (side.outcome.rstrip(".") if side else "it is not there" for side in (before, after))
    match gate.ground(pair), pair.change:
        case Ground.WITHIN_THE_THRESHOLD | Ground.SLOWER, Change() as change:
            return f"{row} is {_by_how_much(change.speedup.value)}, and the limit is {limit} slower."
        case Ground.TOO_UNCERTAIN, Change(speedup=gain):
            return (
                f"{row} is between {_by_how_much(gain.high)} and {_by_how_much(gain.low)}, "
                f"and the limit is {limit} slower."
            )
        case Ground.TIMED_UNALIKE, _:
            return f"the two runs had different {gate.unalike}. Measure the earlier code again."
        case Ground.TOO_FEW_ROUNDS, _:
            needed = MIN_ROUNDS if pair.is_same_code else gate.fewest_rounds
            return (
                f"{row} has too few rounds. A pass needs {needed} on each side, not counting any that were "
                "set aside because another program shared the core. Ask for more with --rounds."
            )
        case Ground.PROJECTED, _:
            return (
                f"{row} was timed on only the first part of the work. "
                "Two revisions are compared on all of it."
            )
        case Ground.NOTHING_EARLIER, _:
            return f"{row} is right, and " + (f"had no time before ({then})." if before else "is new.")
        case Ground.DECLINED, _:
            return f"{row} was not compared ({now})."
        case Ground.NOW_DIFFERS, _:
            return f"{row} agreed with the reference before, and is no longer checked ({now})."
        case Ground.SCORES_LOWER, _ if before and after:
            return (
                f"{row} labels {after.accuracy:.1%} of the test rows rightly, "
                f"down from {before.accuracy:.1%}."
            )
        case Ground.NEVER_CHECKED, _:
            return f"{row} is not held to the reference ({now}), and has no earlier score to be held against."
        case Ground.NOT_RUN, _ if after and not after.failure:
            return f"{row} has no time before the change ({then})."
        case Ground.NOT_RUN, _:
            return f"{row} has no time ({now})."
    return f"{row} does not work ({now})."


def _by_how_much(speedup: float) -> str:
    return f"{1 / speedup - 1:.1%} slower" if speedup < 1 else f"{speedup - 1:.1%} faster"


def table(comparison: Comparison, only_notable: bool = False) -> pd.DataFrame:
    """Of the rows that have a time on both sides. Rows that pass as equal are not notable."""
    lines = []
    for pair in comparison.pairs:
        if (change := pair.change) and pair.before and pair.after:
            ground, gain = comparison.gate.ground(pair), change.speedup
            if only_notable and ground not in VERDICTS and change.verdict == "equal":
                continue
            interval = (
                f"{_change(gain.high)} to {_change(gain.low)}" if gain.has_interval else "too few rounds"
            )
            verdict = VERDICTS.get(ground) or (
                "no regression" if change.verdict == "undecided" else change.verdict
            )
            marks = ["projected" * _is_projected(pair), "differs" * bool(pair.after.differs)]
            times = duration(change.before.value), duration(change.after.value)
            lines.append(
                [
                    pair.workload,
                    pair.impl,
                    *times,
                    _change(gain.value),
                    interval,
                    f"{verdict} {units.aside(marks)}".strip(),
                ]
            )
    return pd.DataFrame(lines, columns=["Workload", "Implementation", *NUMBERS, "95% interval", "Verdict"])


def _change(speedup: float) -> str:
    return f"{1 / speedup - 1:+.1%}"


def _is_projected(pair: Pair) -> bool:
    return any(side.projected for side in (pair.before, pair.after) if side)


def remarks(comparison: Comparison) -> list[str]:
    """What the table does not show, and the headline has not said."""
    pairs, ground = _gravest_first(comparison), comparison.gate.ground
    headlined = next((pair for pair in pairs if comparison.answer_for(pair) is comparison.answer), None)
    in_the_table = (Ground.WITHIN_THE_THRESHOLD, Ground.SLOWER, Ground.TOO_UNCERTAIN)
    said = [
        sentence(comparison, pair)
        for pair in pairs
        if pair is not headlined and ground(pair) not in in_the_table
    ]
    for pair in pairs:
        if pair.before and pair.after and pair.after.differs and ground(pair) is Ground.WITHIN_THE_THRESHOLD:
            said.append(
                f"{pair.impl} on {units.spoken(pair.workload)} differs on purpose, "
                "so it is scored and not checked. "
                f"It labels {pair.after.accuracy:.1%} of the test rows rightly, "
                f"and {pair.before.accuracy:.1%} before."
            )
    if any(pair.change and pair.change.had_a_neighbour for pair in pairs):
        said.append(units.NEIGHBOUR)
    sides = [(pair.impl, side) for pair in pairs for side in (pair.before, pair.after) if side]
    if slowed := list(
        dict.fromkeys(impl for impl, side in sides if caveats.includes_much_waiting(side.rounds))
    ):
        said.append(caveats.waiting_sentence(units.some_of(slowed)))
    return said


def as_json(comparison: Comparison) -> dict[str, Any]:
    def row(pair: Pair) -> dict[str, Any]:
        answer, change, after = comparison.answer_for(pair), pair.change, pair.after
        verdict: str = after.status if after else "unavailable"
        if change or verdict == "ok":
            verdict = change.verdict if change else "new" if answer is Answer.PASS else "undecided"
        return {
            "workload": pair.workload,
            "impl": pair.impl,
            "verdict": verdict,
            **units.as_json(change.speedup if change else None),
            "regression": answer is Answer.FAIL,
            "answer": ANSWERS[answer],
            "ground": comparison.gate.ground(pair).name.lower(),
            "reason": sentence(comparison, pair),
            "projected": _is_projected(pair),
            "shared_core": bool(change and change.had_a_neighbour),
        }

    return {"answer": ANSWERS[comparison.answer], "rows": list(map(row, comparison.pairs))}


def markdown(comparison: Comparison) -> str:
    parts = {"table": table(comparison).set_index("Workload"), "remarks": remarks(comparison)}
    return as_markdown(render("comparison.html", headline=headline(comparison), numbers=NUMBERS, **parts))
