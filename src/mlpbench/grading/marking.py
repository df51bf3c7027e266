"""Takes a class through its grading: each student's files are chosen, and only what is new is measured."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from mlpbench.errors import Failure
from mlpbench.grading.choice import choose, in_question
from mlpbench.grading.exports import Student
from mlpbench.grading.grade import Grade
from mlpbench.grading.gradebook import Gradebook
from mlpbench.grading.grader import Grader
from mlpbench.grading.graders import Graders
from mlpbench.grading.loaded_task import LoadedTask
from mlpbench.grading.sources import Sources
from mlpbench.grading.symbols import SymbolTable
from mlpbench.grading.task import Standing, Task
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
    students: list[Student], loaded: LoadedTask, graders: Graders, book: Gradebook, progress: Progress
) -> list[Mark]:
    marks = _unmarked(students, loaded.task, book)
    setting = loaded.fingerprint(graders.machine)
    tables = _symbol_tables(marks, setting, graders, book, progress)
    waiting: dict[str, list[Mark]] = defaultdict(list)  # the very same files are measured once
    unsettled = len(marks)

    def settle(mark: Mark, grade: Grade) -> None:
        nonlocal unsettled
        mark.grade, unsettled = grade, unsettled - 1
        progress("Grading", len(marks) - unsettled, len(marks))

    def due() -> Iterator[Sources]:
        for mark in marks:
            try:
                if isinstance(table := tables.get(mark.stem, {}), Failure):
                    raise table
                choice = choose(mark.student.submission(mark.task.languages), table)
            except Failure as failure:
                settle(mark, Grade().failed(failure))
                continue
            sources = choice.sources
            mark.files, mark.notes, mark.likeness = list(sources.files), choice.notes, sources.likeness
            if grade := book.recalled(key := _key(setting, sources)):
                settle(mark, grade)
                continue
            waiting[key].append(mark)
            if len(waiting[key]) == 1:
                yield sources

    progress("Grading", 0, len(marks))
    for sources, result in graders.map(Grader.grade, due()):
        grade = Grade().failed(result) if isinstance(result, Failure) else result
        book.keep(key := _key(setting, sources), grade)
        for mark in waiting.pop(key):
            mark.is_new = True
            settle(mark, grade)
    _flag_identical(marks)
    return marks


def _symbol_tables(
    marks: list[Mark], setting: str, graders: Graders, book: Gradebook, progress: Progress
) -> dict[str, SymbolTable | Failure]:
    """By the student's stem, for the submissions whose files cannot be chosen without the compiler."""
    keys: dict[str, str] = {}
    tables: dict[str, SymbolTable | Failure] = {}

    def due() -> Iterator[Sources]:
        for done, mark in enumerate(marks):
            with suppress(Failure):  # it is raised again when the files are chosen
                if sources := in_question(mark.student.submission(mark.task.languages)):
                    keys[mark.stem] = key = _key(setting, sources)
                    if key not in tables:
                        tables[key] = book.recalled_symbols(key) or {}
                        if not tables[key]:
                            progress("Choosing files", done, len(marks))
                            yield sources

    for sources, table in graders.map(Grader.symbols, due()):
        tables[key := _key(setting, sources)] = table
        if not isinstance(table, Failure):
            book.keep_symbols(key, table)
    return {stem: tables[key] for stem, key in keys.items()}


def _key(setting: str, sources: Sources) -> str:
    return hashlib.sha256(f"{setting} {sources.fingerprint}".encode()).hexdigest()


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
