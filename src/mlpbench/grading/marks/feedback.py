"""What one student is told: in the terminal, on a page, and through Gradescope. It names no one else."""

import shlex
import statistics
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import NamedTuple

from mlpbench.failures import BUILD_CAUSES, Cause
from mlpbench.grading.grade import SUBMISSION, Timing
from mlpbench.grading.loaded_task import LoadedTask, Machine
from mlpbench.grading.marks.marking import Mark
from mlpbench.languages import lookup
from mlpbench.record.estimates import Estimate, Projected
from mlpbench.record.schema import MARGIN
from mlpbench.reports.caveats import (
    BUSY,
    WIDE_INTERVAL,
    busy_sentence,
    includes_much_waiting,
    waiting_sentence,
)
from mlpbench.reports.rendering import write_page
from mlpbench.reports.units import duration, judged_ratio, times

SHARED_CORE = "while a program from outside the grading ran on the other hardware thread of the same core"


def score(mark: Mark) -> str:
    return "No mark yet" if mark.points is None else f"{mark.points:g} of {mark.task.most_points:g} points"


def speedup(timing: Timing) -> Estimate:
    gain = timing.speedup
    return Projected(gain.value, gain.low, gain.high) if timing.projected else gain


def verdict(mark: Mark) -> list[str]:
    """In a few sentences."""
    timing, standing = mark.grade.timing, mark.standing
    if not timing or not standing:
        outcome = mark.outcome
        return [f"{outcome[0].upper()}{outcome[1:].rstrip('.')}."]
    said = [
        f"Your code is right, and takes {duration(timing.seconds_per_sample)} per sample.",
        f"It is {judged_ratio(speedup(timing), MARGIN, f'the baseline {mark.task.baseline}')}.",
    ]
    if (above := standing.next_level) and above.speedup:
        seconds = timing.seconds_per_sample * timing.speedup.value / above.speedup
        need = f"take at most {duration(seconds)} per sample on this machine"
        if timing.projected:
            need = "first do the whole work in the time allowed"
        said.append(
            f"The next level gives {above.points:g} points for {above.speedup:g}× the baseline's speed. "
            f"For that, your code must {need}."
        )
    else:
        said.append("That is the highest level.")
    return said


def nearness(mark: Mark) -> str:
    if not (mark.near_level and mark.grade.timing):
        return ""
    return f"near the level of {mark.near_level.speedup:g}× even after {mark.grade.timing.rounds} rounds"


def by_hand(mark: Mark) -> str:
    if not mark.by_hand:
        return ""
    measured = "no mark" if mark.measured_points is None else f"{mark.measured_points:g} points"
    return f"Your teacher set this mark by hand, in place of {measured}: {mark.by_hand.comment}"


def busy_machine(timings: list[Timing]) -> str:
    waited = statistics.fmean(timing.waited for timing in timings) if timings else 0
    return busy_sentence(waited) if waited > BUSY else ""


def caveats(mark: Mark) -> Iterator[str]:
    if mark.is_starter:
        yield "This is the starter, untouched."
    yield from mark.grade.caveats
    if not (timing := mark.grade.timing):
        return
    if near := nearness(mark):
        yield f"It is {near}. The measured speed-up decides, and another measurement might decide otherwise."
    if timing.projected:
        yield (
            f"The whole work would take it over {mark.task.timeout:g} s. Its time is projected from the "
            "start of the work, and such a time earns no level for speed."
        )
    if (gain := timing.speedup).width > WIDE_INTERVAL:
        yield (
            "The timing was noisy. The true speed may be anything from "
            f"{times(gain.low)} to {times(gain.high)}."
        )
    if timing.had_a_neighbour:
        yield (
            f"It was timed {SHARED_CORE}. That slows programs unequally, "
            "so a quiet machine might give another speed."
        )
    if busy := busy_machine([timing]):
        yield busy
    if includes_much_waiting(timing.readings.get(SUBMISSION, ())):
        yield waiting_sentence("this code")


class NextStep(NamedTuple):
    advice: str
    command: str = ""


def next_step(mark: Mark) -> NextStep | None:
    """What a student should do next, if their code failed."""
    grade, check = mark.grade, shlex.join(["mlpbench", "check", *mark.files[:1]])
    if grade.cause in BUILD_CAUSES:
        return NextStep("Fix the error that is named above. If there are several, start with the first.")
    if grade.cause is Cause.TOO_SLOW_TO_CHECK:
        return NextStep("Make it faster. Start with the innermost loop, where nearly all of the time goes.")
    if mark.has_no_code:
        *others, last = mark.task.languages
        languages = f"{', '.join(others)} or {last}" if others else last
        return NextStep(
            f"Hand in the source code of your network, in {languages}. A report or a "
            "compiled program cannot be graded. This command writes a correct network to start from:",
            f"mlpbench new net{suffix_of(mark.task.languages[0])}",
        )
    match grade.status:
        case "crashed" if mark.files and mark.files[0].lower().endswith((".c", ".cpp", ".cc", ".cxx")):
            advice = "Look for an index or a pointer that leaves its array. This command finds most:"
            return NextStep(advice, f"{check} --sanitize")
        case "crashed":
            return NextStep("Start from the last of your own lines that the message names.")
        case "timeout":
            return NextStep("Look for a loop that never ends, or for code that waits for input.")
        case "wrong":
            return NextStep(
                "Fix the mistake that is described above. If you cannot find it, take the small failing "
                "case that is given there, and work it out by hand with the formulas in docs/network.md of "
                "mlpbench's manual. Then follow your code through it, and look for the first value that "
                "differs. After each change, check your code again:",
                check,
            )
        case "unavailable":
            return NextStep("That is the grading machine's fault, and it is not a zero. Tell your teacher.")
    return None


def suffix_of(language: str) -> str:
    return next(suffix for suffix, kind in lookup.BY_SUFFIX.items() if kind.language == language)


def as_text(mark: Mark, wrapped: Callable[[str], str] = str) -> str:
    """`wrapped` may break each line of prose. A compiler's output stays as it is."""
    grade, details = mark.grade, mark.grade.details
    files = [f"Files used: {', '.join(mark.files)}"] if mark.files else []
    parts = [
        by_hand(mark),
        "\n".join(verdict(mark)),
        details,
        "\n".join(filter(None, next_step(mark) or ())),
        "\n".join([*files, *(f"Note: {note}" for note in mark.notes), *caveats(mark)]),
        *grade.advice.findings,
    ]
    shown = (part if part is details else "\n".join(map(wrapped, part.split("\n"))) for part in parts)
    return "\n\n".join(filter(None, shown))


def for_gradescope(mark: Mark) -> dict[str, object]:
    if mark.points is None:  # any score here would go into the gradebook
        return {"output": f"{score(mark)}.\n\n{as_text(mark)}", "output_format": "text"}
    timing = mark.grade.timing
    test = {
        "name": mark.task.title,
        "score": mark.points,
        "max_score": mark.task.most_points,
        "status": "passed" if timing else "failed",
        "output": as_text(mark),
        "output_format": "text",
    }
    return {
        "score": mark.points,
        "output": f"{score(mark)}.",
        "output_format": "text",
        "tests": [test],
        "leaderboard": [{"name": "Speed-up", "value": round(timing.speedup.value, 3) if timing else 0}],
    }


def write_feedback(path: Path, mark: Mark, loaded: LoadedTask, machine: Machine) -> None:
    write_page(
        path,
        "student.html",
        mark=mark,
        score=score(mark),
        verdict=verdict(mark),
        by_hand=by_hand(mark),
        caveats=list(caveats(mark)),
        next_step=next_step(mark),
        loaded=loaded,
        machine=machine,
        today=date.today(),
    )
