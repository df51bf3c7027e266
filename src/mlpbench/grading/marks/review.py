"""What the teacher should know before the marks go out."""

from collections.abc import Iterator

from mlpbench.grading.marks.feedback import SHARED_CORE, busy_machine
from mlpbench.grading.marks.gradebook import Basis, Gradebook
from mlpbench.grading.marks.marking import Mark, new_watches
from mlpbench.reports.units import counted, some_of

CROWD, CROWDED_WITHIN = 3, 0.05
NOTICEABLE_SECONDS = 10
# For each part of a mark's basis, what it means that it changed. The first that did is the cause.
CAUSES = {
    "by_hand": "you set, changed or took back a mark by hand",
    "files": "other files were handed in",
    "setting": "it was measured again, since the task's build or work, the machine or mlpbench changed",
    "levels": "the levels or their points changed",
    "measurement": "it was measured again",
}


def changes(marks: list[Mark], earlier: dict[str, Basis]) -> Iterator[str]:
    """The marks that changed since the last grading, and why."""
    lines = []
    for mark in marks if earlier else ():
        if not (then := earlier.get(mark.stem)):
            lines.append(f"  {mark.student.name}: {_shown(mark.points)}, new in this class.")
        elif then.points != mark.points:
            parts = (part for part in CAUSES if getattr(then, part) != getattr(mark.basis, part))
            cause = CAUSES[next(parts, "measurement")]
            if not then.setting and not mark.by_hand:
                cause = "the earlier mark is from release 0.2, which timed by the older method"
            lines.append(
                f"  {mark.student.name}: from {_shown(then.points)} to {_shown(mark.points)}: {cause}."
            )
    if earlier:
        yield (
            "Marks that changed since the last grading:"
            if lines
            else "No mark changed since the last grading."
        )
    yield from lines


def warnings(marks: list[Mark], book: Gradebook) -> Iterator[str]:
    if older := sum(grade.version == 1 for grade in book.grades.values()):
        yield (
            f"Release 0.2 left {counted(older, 'grade')} in this folder, timed by the older method. "
            "The two methods are never mixed, so no mark here rests on that."
        )
    for mark in marks:
        if mark.by_hand and mark.by_hand.files != mark.fingerprint:
            yield f"{mark.student.name} handed in other files after you set their mark. It still holds."
    for stem in sorted(book.state.by_hand.keys() - {mark.stem for mark in marks}):
        yield (
            f"You set {book.state.by_hand[stem].points:g} points by hand for {stem}, "
            "who is not in this class. "
            "The mark is kept, and holds again if they come back with the same id."
        )
    if (waited := sum(watch.seconds_waited for watch in new_watches(marks))) > NOTICEABLE_SECONDS:
        yield (
            f"mlpbench waited {waited:,.0f} s in all for a core that no other program was sharing. "
            "`patience` in the task file sets how long it may wait for each student."
        )
    if len(marks) == 1:
        return  # its own feedback says the rest
    if busy := busy_machine([mark.grade.timing for mark in marks if mark.grade.timing]):
        yield busy
    if near := [mark.student.name for mark in marks if mark.near_level]:
        yield (
            f"So near a level that another measurement might give other points: {some_of(near)}. "
            "See the column near_level in marks.csv."
        )
    if disturbed := [mark.student.name for mark in marks if mark.had_a_neighbour]:
        yield (
            f"These were timed {SHARED_CORE}, which can change a mark: {some_of(disturbed)}. "
            "See the column shared_core in marks.csv, and use --again when the machine is quiet."
        )
    if untouched := [mark.student.name for mark in marks if mark.is_starter]:
        yield (
            f"{some_of(untouched)} handed in the starter file unchanged. "
            "See the column untouched_starter in marks.csv."
        )
    gains = [mark.grade.timing.speedup.value for mark in marks if mark.grade.timing]
    for speedup in filter(None, (level.speedup for level in marks[0].task.levels)):
        if (count := sum(abs(gain / speedup - 1) <= CROWDED_WITHIN for gain in gains)) >= CROWD:
            yield (
                f"{count:,} students crowd the level of {speedup:g}×: they lie within {CROWDED_WITHIN:.0%} "
                "of it, so small differences decide their points. Consider moving it, and grading again."
            )


def _shown(points: float | None) -> str:
    return "no mark" if points is None else f"{points:g} points"
