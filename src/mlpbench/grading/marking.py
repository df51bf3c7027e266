"""Takes a class through its grading: each student's files are chosen, and only what is new is measured."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from mlpbench.errors import Failure
from mlpbench.grading.choice import choose
from mlpbench.grading.desks import Staff
from mlpbench.grading.exports import Student
from mlpbench.grading.grade import Grade
from mlpbench.grading.gradebook import Gradebook
from mlpbench.grading.sources import Sources
from mlpbench.grading.task import Standing, Task
from mlpbench.grading.terms import Terms
from mlpbench.runs.building import Progress

LONGEST_STEM = 60  # characters, of up to four bytes each


@dataclass
class Mark:
    """One student's row."""

    student: Student
    task: Task
    stem: str  # of the student's files among the outputs
    pseudonym: str
    grade: Grade = field(default_factory=Grade)
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on the choice of those files
    is_new: bool = False  # it was measured now, and not recalled
    likeness: str = ""
    identical_to: list["Mark"] = field(default_factory=list)  # this one among them

    @property
    def standing(self) -> Standing | None:
        timing = self.grade.timing
        return self.task.standing(timing.speedup, timing.projected) if timing else None

    @property
    def points(self) -> float | None:
        """None where the machine could not grade it, which must not look like a zero."""
        if self.grade.status == "unavailable":
            return None
        return self.standing.level.points if self.standing and self.standing.level else 0


def marks_of(
    students: list[Student], terms: Terms, staff: Staff, book: Gradebook, progress: Progress
) -> list[Mark]:
    marks = _unmarked(students, terms.task, book)
    setting = terms.fingerprint(staff.machine)
    waiting: dict[str, list[Mark]] = defaultdict(list)  # the very same files are measured once
    unsettled = len(marks)

    def key_of(sources: Sources) -> str:
        return hashlib.sha256(f"{setting} {sources.fingerprint}".encode()).hexdigest()

    def settle(mark: Mark, grade: Grade) -> None:
        nonlocal unsettled
        mark.grade, unsettled = grade, unsettled - 1
        progress("Grading", len(marks) - unsettled, len(marks))

    def due() -> Iterator[Sources]:
        for mark in marks:
            try:
                student = mark.student
                choice = choose(student.entries, terms.task.languages, student.from_canvas, student.main)
            except Failure as failure:
                settle(mark, Grade().failed(failure))
                continue
            mark.files, mark.notes, mark.likeness = (
                list(choice.sources.files),
                choice.notes,
                choice.sources.likeness,
            )
            if grade := book.recalled(key := key_of(choice.sources)):
                settle(mark, grade)
                continue
            waiting[key].append(mark)
            if len(waiting[key]) == 1:
                yield choice.sources

    progress("Grading", 0, len(marks))
    for sources, grade in staff.graded(due()):
        book.keep(key := key_of(sources), grade)
        for mark in waiting.pop(key):
            mark.is_new = True
            settle(mark, grade)
    _flag_identical(marks)
    return marks


def _unmarked(students: list[Student], task: Task, book: Gradebook) -> list[Mark]:
    marks, taken = [], set()
    for student in sorted(students, key=lambda student: (student.name.casefold(), student.id, student.email)):
        parts = [student.name[:LONGEST_STEM], student.id[:12]]
        plain = stem = "-".join(re.findall(r"[^\W_]+", " ".join(dict.fromkeys(parts)))) or "student"
        number = 1
        while stem.casefold() in taken:  # some file systems do not tell the cases apart
            number += 1
            stem = f"{plain}-{number}"
        taken.add(stem.casefold())
        marks.append(Mark(student, task, stem, book.pseudonym(stem)))
    return marks


def _flag_identical(marks: list[Mark]) -> None:
    alike = defaultdict(list)
    for mark in marks:
        if mark.likeness:
            alike[mark.likeness].append(mark)
    for group in alike.values():
        if len({mark.student.team or mark.stem for mark in group}) > 1:
            for mark in group:
                mark.identical_to = group
