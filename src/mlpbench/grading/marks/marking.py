"""Takes a class through its grading: each student's files are chosen, and only what is new is measured."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from mlpbench.bench.building import Progress
from mlpbench.errors import InputError, unknown
from mlpbench.failures import Failure
from mlpbench.grading.courses.exports import Student
from mlpbench.grading.grade import Grade, may_be_from_load
from mlpbench.grading.loaded_task import LoadedTask
from mlpbench.grading.marks.grade_cache import KeptGrades
from mlpbench.grading.marks.gradebook import Basis, Gradebook, HandMark
from mlpbench.grading.measuring.grader import Grader, Pending
from mlpbench.grading.measuring.local import Graders, Step
from mlpbench.grading.submissions import likeness
from mlpbench.grading.submissions.choice import choose, in_question
from mlpbench.grading.submissions.rules import IGNORED
from mlpbench.grading.submissions.sources import Sources
from mlpbench.grading.submissions.symbols import SymbolTable
from mlpbench.grading.task import Level, Standing, Task
from mlpbench.timing.neighbours import BESIDE_A_NEIGHBOUR, Watch

LONGEST_STEM = 60  # characters, of up to four bytes each

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Requests:
    """What the teacher asks for single students. Each goes by a name, an id or an email address."""

    again: Collection[str] = ()
    set_marks: Collection[str] = ()  # each is written STUDENT=POINTS
    comment: str = ""
    unset_marks: Collection[str] = ()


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
    fingerprint: str = ""  # of the files that are used
    likeness: str = ""
    is_starter: bool = False
    by_hand: HandMark | None = None
    identical_to: list["Mark"] = field(default_factory=list)  # this one among them

    @cached_property
    def standing(self) -> Standing | None:
        return self.grade.timing.standing(self.task) if self.grade.timing else None

    @property
    def near_level(self) -> Level | None:
        return self.standing.near if self.standing else None

    @property
    def has_no_code(self) -> bool:
        return self.grade.status == "unsupported" and not self.files

    @property
    def label(self) -> str:
        """The grade's, in plainer words for a student who handed in no code."""
        return "nothing to grade" if self.has_no_code else self.grade.label

    @property
    def outcome(self) -> str:
        return ": ".join(filter(None, [self.label, self.grade.explanation]))

    @property
    def watch(self) -> Watch | None:
        return self.grade.timing.watch if self.grade.timing else None

    @property
    def had_a_neighbour(self) -> bool:
        return self.grade.timing is not None and self.grade.timing.had_a_neighbour

    @property
    def basis(self) -> Basis:
        timing = self.grade.timing
        return Basis(
            points=self.points,
            by_hand=self.by_hand,
            files=self.fingerprint,
            setting=self.grade.setting,
            levels=self.task.levels,
            measurement=repr(timing.speedup.value) if timing else self.grade.status,
        )

    @property
    def points(self) -> float | None:
        return self.by_hand.points if self.by_hand else self.measured_points

    @property
    def measured_points(self) -> float | None:
        """None where the machine could not grade it, which must not look like a zero."""
        if self.grade.status == "unavailable":
            return None
        return self.standing.level.points if self.standing and self.standing.level else 0


def marks_of(
    students: list[Student],
    loaded: LoadedTask,
    graders: Graders,
    book: Gradebook,
    progress: Progress,
    requests: Requests,
) -> list[Mark]:
    marks = _unmarked(students, loaded.task, book)
    # A mistake in a request is refused before anything is measured.
    again = [_named(name, marks) for name in requests.again]
    unset = [_named(name, marks) for name in requests.unset_marks]
    by_hand = [_with_points(text, requests.comment, marks) for text in requests.set_marks]

    kept = KeptGrades(book, loaded.fingerprint(graders.machine))
    _grade(marks, again, kept, graders, progress)
    if misled := _misled(marks):
        _grade(misled, misled, kept, graders, progress)
    _flag_identical(marks)
    for mark in unset:
        book.state.by_hand.pop(mark.stem, None)
    for mark, points in by_hand:
        book.state.by_hand[mark.stem] = HandMark(
            points=points, comment=requests.comment, files=mark.fingerprint
        )
    starters = likeness.of_starters() | ({loaded.baseline.likeness} if loaded.baseline else set())
    for mark in marks:
        mark.by_hand, mark.is_starter = book.state.by_hand.get(mark.stem), mark.likeness in starters
        mark.notes += [IGNORED] if mark.grade.ignored_settings else []
    book.state.bases |= {mark.stem: mark.basis for mark in marks}
    return marks


def _grade(
    marks: list[Mark], again: list[Mark], kept: KeptGrades, graders: Graders, progress: Progress
) -> None:
    tables = _symbol_tables(marks, kept, graders, progress)
    by_key: dict[str, list[Mark]] = defaultdict(list)  # the very same files are graded once
    new: set[str] = set()
    done = 0

    def chosen(mark: Mark) -> Sources | None:
        try:
            if isinstance(table := tables.get(mark.stem, {}), Failure):
                raise table
            choice = choose(mark.student.submission(mark.task.languages), table)
        except Failure as failure:
            mark.grade = Grade(setting=kept.setting).failed(failure)
            return None
        mark.files, mark.notes = list(choice.sources.files), choice.notes
        mark.fingerprint, mark.likeness = choice.sources.fingerprint, choice.sources.likeness
        return choice.sources

    def due() -> Iterator[Pending]:
        nonlocal done
        for mark in marks:
            progress("Grading", done, len(marks))
            if sources := chosen(mark):
                by_key[key := kept.key(sources)].append(mark)
                grade = kept.grades.get(key)
                if key not in new and (
                    not grade or (grade.timing and not grade.timing.is_enough_for(mark.task))
                ):
                    new.add(key)
                    yield Pending(sources, kept.timings)
                    continue
            done += 1

    def is_in_doubt(result: Grade | Failure) -> bool:
        return may_be_from_load(result if isinstance(result, Failure) else result.failure)

    for sources in filter(None, map(chosen, again)):
        kept.forget(sources)
    for pending, result in _confirmed(graders, Grader.grade, Grader.grade_again, due(), is_in_doubt):
        kept.add(kept.key(pending.sources), Grade().failed(result) if isinstance(result, Failure) else result)
        progress("Grading", done := done + 1, len(marks))
    # Only now, since a later student with the same code may have added rounds to an earlier one's timing.
    for key, group in by_key.items():
        for mark in group:
            mark.grade, mark.is_new = kept.grades[key], key in new


def new_watches(marks: list[Mark]) -> set[Watch]:
    """What this grading saw of neighbours. Students with the same code share one watch."""
    return {mark.watch for mark in marks if mark.watch and mark.is_new}


def _misled(marks: list[Mark]) -> list[Mark]:
    """The students who were timed beside a neighbour that went unnoticed.

    That happens before this machine has ever been seen without one.
    """
    new = new_watches(marks)
    lowest = min((watch.strain_known for watch in new), default=0)
    mistaken = {watch for watch in new if watch.strain_assumed > BESIDE_A_NEIGHBOUR * lowest}
    return [mark for mark in marks if mark.watch in mistaken]


def _confirmed(
    graders: Graders,
    step: Step[T, R],
    second_try: Step[T, R],
    due: Iterator[T],
    is_in_doubt: Callable[[R | Failure], bool],
) -> Iterator[tuple[T, R | Failure]]:
    """A failure that load may have caused does not count. It is tried again at the end, alone."""
    in_doubt = []
    for submission, result in graders.map(step, due):
        if is_in_doubt(result):
            in_doubt.append(submission)
        else:
            yield submission, result
    for submission in in_doubt:
        yield from graders.map(second_try, iter([submission]))


def _symbol_tables(
    marks: list[Mark], kept: KeptGrades, graders: Graders, progress: Progress
) -> dict[str, SymbolTable | Failure]:
    """By the student's stem, for the submissions whose files cannot be chosen without the compiler."""
    keys: dict[str, str] = {}
    tables: dict[str, SymbolTable | Failure] = {}

    def due() -> Iterator[Sources]:
        for done, mark in enumerate(marks):
            with suppress(Failure):  # it is raised again when the files are chosen
                if sources := in_question(mark.student.submission(mark.task.languages)):
                    keys[mark.stem] = key = kept.key(sources)
                    if key not in tables:
                        tables[key] = kept.book.recalled_symbols(key) or {}
                        if not tables[key]:
                            progress("Choosing files", done, len(marks))
                            yield sources

    def is_in_doubt(table: SymbolTable | Failure) -> bool:
        if isinstance(table, Failure):
            return may_be_from_load(table)
        return any(symbols.passed_a_cap for symbols in table.values())

    for sources, table in _confirmed(graders, Grader.symbols, Grader.symbols, due(), is_in_doubt):
        tables[key := kept.key(sources)] = table
        if not isinstance(table, Failure):
            kept.book.keep_symbols(key, table)
    return {stem: tables[key] for stem, key in keys.items()}


def _named(name: str, marks: list[Mark]) -> Mark:
    def names_of(mark: Mark) -> set[str]:
        student = mark.student
        return {each.casefold() for each in (student.name, student.id, student.email, mark.stem) if each}

    found = [mark for mark in marks if name.strip().casefold() in names_of(mark)]
    if not found:
        raise unknown("student", name, [mark.student.name for mark in marks], lists_them=False)
    if len(found) > 1:
        raise InputError(
            f"{name!r} fits several students. Give one of: {', '.join(mark.stem for mark in found)}."
        )
    return found[0]


def _with_points(text: str, comment: str, marks: list[Mark]) -> tuple[Mark, float]:
    name, _, points = text.rpartition("=")
    most = marks[0].task.most_points
    if not (name and re.fullmatch(r"\s*\d*\.?\d+\s*", points) and float(points) <= most):
        raise InputError(f"--set-mark takes STUDENT=POINTS, with from 0 to {most:g} points, not {text!r}")
    if not comment.strip():
        raise InputError("--set-mark needs a --comment, which tells the student why")
    return _named(name, marks), float(points)


def _unmarked(students: list[Student], task: Task, book: Gradebook) -> list[Mark]:
    students = sorted(students, key=lambda student: (student.name.casefold(), student.id, student.email))
    stems, taken = [], set()
    for student in students:
        parts = [student.name[:LONGEST_STEM], student.id[:12]]
        plain = stem = "-".join(re.findall(r"[^\W_]+", " ".join(dict.fromkeys(parts)))) or "student"
        number = 1
        while stem.casefold() in taken:  # some file systems do not tell the cases apart
            number += 1
            stem = f"{plain}-{number}"
        taken.add(stem.casefold())
        stems.append(stem)
    identities = [(student.id or student.email).casefold() for student in students]
    counts = Counter(identities)
    book.follow({key: stem for key, stem in zip(identities, stems, strict=True) if key and counts[key] == 1})
    return [Mark(each, task, stem, book.pseudonym(stem)) for each, stem in zip(students, stems, strict=True)]


def _flag_identical(marks: list[Mark]) -> None:
    alike = defaultdict(list)
    for mark in marks:
        if mark.likeness:
            alike[mark.likeness].append(mark)
    for group in alike.values():
        if len({mark.student.team or mark.stem for mark in group}) > 1:
            for mark in group:
                mark.identical_to = group
