"""What one student is told: in the terminal, on a page, and through Gradescope. It names no one else."""

from pathlib import Path

from mlpbench.grading.grade import Timing
from mlpbench.grading.loaded_task import LoadedTask, Machine
from mlpbench.grading.marking import Mark
from mlpbench.record.estimates import Estimate
from mlpbench.record.schema import MARGIN
from mlpbench.reports.rendering import write_page
from mlpbench.reports.units import AS_FAST, Projected, duration, judged_ratio, times


def score(mark: Mark) -> str:
    return "No mark yet" if mark.points is None else f"{mark.points:g} of {mark.task.most_points:g} points"


def speedup(timing: Timing) -> Estimate:
    gain = timing.speedup
    return Projected(gain.value, gain.low, gain.high) if timing.projected else gain


def verdict(mark: Mark) -> list[str]:
    """In a few sentences."""
    timing, standing = mark.grade.timing, mark.standing
    if not timing or not standing:
        outcome = mark.grade.outcome
        return [f"{outcome[0].upper()}{outcome[1:].rstrip('.')}."]
    said = [
        f"It is right, and takes {duration(timing.seconds_per_sample)} per sample.",
        f"It is {judged_ratio(speedup(timing), MARGIN, f'the baseline {mark.task.baseline}')}.",
    ]
    if doubt := benefit_of_the_doubt(mark):
        said.append(f"Its level is {doubt}.")
    if (above := standing.next_level) and above.speedup:
        gap = times(above.speedup / timing.speedup.value)
        need = f"become {'a little faster' if gap == AS_FAST else gap} than it is now"
        if timing.projected:
            need = "first do the whole work in the time allowed"
        said.append(
            f"The next level gives {above.points:g} points for {above.speedup:g}× the baseline's speed. "
            f"For that, it must {need}."
        )
    else:
        said.append("That is the highest level.")
    return said


def benefit_of_the_doubt(mark: Mark) -> str:
    timing, standing = mark.grade.timing, mark.standing
    if not (timing and standing and standing.level and standing.is_undecided):
        return ""
    return (
        f"undecided at the threshold of {standing.level.speedup:g}× after {timing.rounds} rounds, "
        "so it gets the higher level"
    )


def as_text(mark: Mark) -> str:
    grade = mark.grade
    files = [f"Files used: {', '.join(mark.files)}"] if mark.files else []
    parts = [
        "\n".join(verdict(mark)),
        grade.details,
        "\n".join([*files, *(f"Note: {note}" for note in mark.notes), *grade.caveats]),
        *grade.advice.findings,
    ]
    return "\n\n".join(filter(None, parts))


def for_gradescope(mark: Mark) -> dict[str, object]:
    timing = mark.grade.timing
    test = {
        "name": mark.task.title,
        "score": mark.points or 0,
        "max_score": mark.task.most_points,
        "status": "passed" if timing else "failed",
        "output": as_text(mark),
        "output_format": "text",
    }
    return {
        "score": mark.points or 0,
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
        loaded=loaded,
        machine=machine,
    )
