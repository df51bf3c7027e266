"""All that `grade` writes for the teacher: the marks, the leaderboards, and each student's feedback."""

import codecs
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from mlpbench.files import write_atomically
from mlpbench.grading.grade import Timing
from mlpbench.grading.loaded_task import LoadedTask, Machine
from mlpbench.grading.marks import feedback
from mlpbench.grading.marks.gradebook import Gradebook
from mlpbench.grading.marks.marking import Mark
from mlpbench.record.estimates import Estimate, judge, shared_ranks
from mlpbench.record.schema import MARGIN
from mlpbench.reports.columns import speed
from mlpbench.reports.rendering import write_page
from mlpbench.reports.table import as_csv

LEADERBOARD, PSEUDONYMOUS = "leaderboard.html", "leaderboard-pseudonyms.html"
MOST_NAMED = 10


def page_of(mark: Mark) -> str:
    return f"feedback/{mark.stem}.html"


def write_all(book: Gradebook, marks: list[Mark], loaded: LoadedTask, machine: Machine) -> Path | None:
    """Returns where the earlier marks were kept, if they had to be."""
    # The mark at the start makes a spreadsheet read the names as UTF-8.
    table = codecs.BOM_UTF8 + as_csv(pd.DataFrame(map(_row, marks), dtype=object))
    kept = book.write_marks(table, [mark.stem for mark in marks])
    for mark in marks:
        feedback.write_feedback(book.folder / page_of(mark), mark, loaded, machine)
        results = book.folder / ("gradescope/" + mark.stem if len(marks) > 1 else "") / "results.json"
        results.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(results, json.dumps(feedback.for_gradescope(mark), indent=1).encode())
    names: dict[str, Callable[[Mark], str]] = {
        LEADERBOARD: lambda mark: mark.student.name,
        PSEUDONYMOUS: lambda mark: mark.pseudonym,
    }
    for file, name_of in names.items():
        rows = [
            (name_of(mark), rank, speed(feedback.speedup(timing), MARGIN), mark.points)
            for rank, mark, timing in ranked(marks)
        ]
        write_page(
            book.folder / file,
            "leaderboard.html",
            rows=rows,
            copy_for_the_class=PSEUDONYMOUS if file == LEADERBOARD else None,
            has_projections=any(timing.projected for _, _, timing in ranked(marks)),
            submissions=len(marks),
            loaded=loaded,
            machine=machine,
        )
    return kept


def _row(mark: Mark) -> dict[str, object]:
    student, grade = mark.student, mark.grade
    gain = grade.timing.speedup if grade.timing else None
    return {
        "student": student.name,
        "id": student.id,
        "status": grade.label,
        "reason": grade.reason or feedback.nearness(mark),
        "speedup": gain and float(f"{gain.value:.4g}"),
        "speedup_low": gain and float(f"{gain.low:.4g}"),
        "speedup_high": gain and float(f"{gain.high:.4g}"),
        "points": None if mark.points is None else f"{mark.points:g}",
        "late": student.is_late,
        "files": "; ".join(mark.files),
        "feedback": page_of(mark),
        "identical_to": _twins(mark),
        "note": "; ".join(mark.notes),
        "rounds": grade.timing and str(grade.timing.rounds),
        "pseudonym": mark.pseudonym,
        "email": student.email,
        "near_level": mark.near_level and f"{mark.near_level.speedup:g}",
        "untouched_starter": mark.is_starter,
        "set_by_hand": mark.by_hand and mark.by_hand.comment,
        "shared_core": mark.had_a_neighbour,
    }


def _twins(mark: Mark) -> str:
    others = (other.student.name for other in mark.identical_to if other is not mark)
    named = list(islice(others, MOST_NAMED))
    more = len(mark.identical_to) - 1 - len(named)
    return "; ".join([*named, f"{more:,} more"] if more > 0 else named)


def ranked(marks: list[Mark]) -> Iterator[tuple[int, Mark, Timing]]:
    """Fastest first."""
    timed = [(mark, mark.grade.timing) for mark in marks if mark.grade.timing]
    timed.sort(key=lambda pair: (-pair[1].speedup.value, pair[0].pseudonym))  # the order gives no name away
    ranks = shared_ranks([timing.speedup for _, timing in timed], _is_slower)
    return ((rank, mark, timing) for rank, (mark, timing) in zip(ranks, timed, strict=True))


def _is_slower(gain: Estimate, other: Estimate) -> bool:
    """Two students were not timed side by side, so this goes by the extremes of both intervals."""
    quotient = Estimate(gain.value / other.value, gain.low / other.high, gain.high / other.low)
    return judge(quotient, MARGIN) == "slower"
