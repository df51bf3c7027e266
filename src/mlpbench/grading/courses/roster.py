"""Finds each submission's rows in the course's sheet. Whoever cannot be found for certain is named."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mlpbench.errors import InputError
from mlpbench.grading.courses.exports import Export, Student
from mlpbench.grading.courses.sheets import Sheet, SheetRow, number_in
from mlpbench.grading.marks.marking import Mark


class Roster:
    def __init__(self, sheet: Sheet, export: Export, uploads: Iterable[Path] = ()) -> None:
        """`uploads` are the files that earlier gradings wrote. Any of them may have been uploaded."""
        self.sheet = sheet
        self.uploaded: dict[str, list[SheetRow]] = defaultdict(list)  # by id
        for upload in uploads:
            with suppress(InputError):  # it is for another course system, or another assignment
                for row in Sheet(upload, sheet.heading, "").rows:
                    self.uploaded[row.id].append(row)
        found = [(student, self._rows_of(student)) for student in export.students]
        claims = Counter(row for _, rows in found for row in rows)
        self.matched = [(each, rows) for each, rows in found if rows and all(claims[r] == 1 for r in rows)]
        self.unmatched = [each for each, rows in found if not rows or any(claims[r] > 1 for r in rows)]
        if not self.matched:
            raise InputError(
                f"no submission matches a row of {sheet.path}, not even {_named(self.unmatched[0])}. "
                "Is it the sheet of this course and assignment?"
            )
        taken = {row for _, rows in self.matched for row in rows}
        self.extended = [row for row in sheet.rows if row.has_an_extension]
        rest = [row for row in sheet.rows if row not in taken and row not in self.extended]
        # A zero needs the certainty that nothing was handed in.
        self.doubt = "only one submission was graded" if export.is_single else self._doubt()
        unmarked = [row for row in rest if not row.cell or number_in(row.cell) == 0]
        self.absent = [row for row in unmarked if not (self.doubt or row.has_submitted)]
        self.untouched = [row for row in rest if row not in self.absent]
        self.matched += [(Student(row.name, row.id), [row]) for row in self.absent]
        self.matched = [
            (replace(each, team=rows[0].group) if each.system == "Moodle" and rows[0].group else each, rows)
            for each, rows in self.matched
        ]
        self.students = [*(each for each, _ in self.matched), *self.unmatched]

    def upload(self, marks: list[Mark]) -> bytes:
        return self.sheet.filled(self._points(marks), self._corrected(marks))

    def warnings(self, marks: list[Mark]) -> Iterator[str]:
        most_points = marks[0].task.most_points
        if (most := self.sheet.most_points) and most != most_points:
            yield f"The column is out of {most:g}, and the task out of {most_points:g}. Nothing is scaled."
        if typed := [
            f"{row.name} ({row.cell} in the sheet, {points:g} here)"
            for row, points in self._earned(marks).items()
            if self._has_a_mark_from_elsewhere(row, points)
        ]:
            yield (
                "Left out of the upload, because the sheet has a mark for them that is not from mlpbench: "
                f"{'; '.join(typed)}. To replace such a mark, empty its cell in the sheet, and grade again."
            )
        if corrected := [row.name for row in self._corrected(marks)]:
            yield (
                f"An earlier upload.csv gave other marks to: {'; '.join(corrected)}. So that Moodle does not "
                'skip them, their "Last modified" is moved forward. '
                "That also replaces any mark that was typed "
                "into Moodle for them since you downloaded the worksheet."
            )
        if self.extended:
            names = "; ".join(row.name for row in self.extended)
            yield f"Left out of the upload, because their extension is still running: {names}."
        if excused := [row.name for _, rows in self.matched for row in rows if row.is_excused]:
            yield f"Left out of the upload, because the sheet marks them as excused: {'; '.join(excused)}."
        if self.unmatched:
            names = "; ".join(map(_named, self.unmatched))
            yield f"Left out of the upload, because the sheet has no row that is clearly theirs: {names}."
        if groups := self._canvas_groups():
            yield (
                "If these are groups, Canvas gives each one's mark to all its members, unless the "
                f"assignment is set to grade them individually: {'; '.join(groups)}."
            )
        if self.untouched:
            why = self.doubt or "the sheet shows a mark or a submission"
            names = "; ".join(row.name for row in self.untouched)
            yield f"No submission was found for these, but they get no zero, since {why}: {names}."

    def _points(self, marks: list[Mark]) -> dict[SheetRow, float]:
        """What is uploaded."""
        earned = self._earned(marks).items()
        return {row: points for row, points in earned if not self._has_a_mark_from_elsewhere(row, points)}

    def _has_a_mark_from_elsewhere(self, row: SheetRow, points: float) -> bool:
        """The teacher may have typed it into the course system, as after an appeal."""
        ours = (points, *(number_in(earlier.cell) for earlier in self.uploaded[row.id]))
        return number_in(row.cell) not in (None, *ours)

    def _earned(self, marks: list[Mark]) -> dict[SheetRow, float]:
        """Without those whom the machine could not grade, who are excused, or who still have time."""
        rows_of = {id(student): rows for student, rows in self.matched}
        marked = [(rows_of.get(id(mark.student), []), mark.points) for mark in marks]
        return {
            row: points
            for rows, points in marked
            for row in rows
            if points is not None and not (row.is_excused or row.has_an_extension)
        }

    def _corrected(self, marks: list[Mark]) -> list[SheetRow]:
        """The rows whose mark differs from an earlier upload which was made from this same worksheet."""
        return [
            row
            for row, points in self._points(marks).items()
            if row.modified
            and any(earlier.modified == row.modified for earlier in self.uploaded[row.id])
            and any(number_in(earlier.cell) != points for earlier in self.uploaded[row.id])
        ]

    def _rows_of(self, student: Student) -> list[SheetRow]:
        """One, or all the members of a group, or none."""
        rows = self.sheet.rows
        if student.system != self.sheet.form.system:
            rows = _by_any_id(student, rows)
        elif members := [row for row in rows if row.group and _plain(row.group) == _plain(student.name)]:
            return members if len({row.group for row in members}) == 1 else []
        else:
            rows = [row for row in rows if row.id.lower() == student.id.lower()]
            if student.system == "Moodle" and student.name != "Participant":
                # A group's number may be some student's as well.
                rows = [row for row in rows if _has_name(student, row)]
        return rows if len(rows) == 1 else []

    def _doubt(self) -> str:
        """Why a student whose row has no submission may have handed one in even so."""
        for student in self.unmatched:
            is_known_by_id = student.id and student.system == self.sheet.form.system
            has_left = is_known_by_id and not any(
                row.group or row.id.lower() == student.id.lower() or _is_like(student.name, row.name)
                for row in self.sheet.rows
            )
            if not has_left:
                return "a submission without a row may be theirs"
        groups = self._canvas_groups()
        return f"they may belong to a group, such as {groups[0]}" if groups else ""

    def _canvas_groups(self) -> list[str]:
        """Canvas puts a group's work under the group's name and one member's id."""
        return [
            student.name
            for student, (row, *_) in self.matched
            if student.system == "Canvas" and not _is_like(student.name, row.name)
        ]


def _by_any_id(student: Student, rows: list[SheetRow]) -> list[SheetRow]:
    """Matches a submission from outside the course system by a student number, login or email address."""
    ids = [student.email] if student.system in ("Moodle", "Canvas") else [student.id, student.email]
    if not any(ids):
        name = student.name.lower()
        by_id = [row for row in rows if name in (row.id.lower(), *row.other_ids)]
        return by_id or [row for row in rows if _words(row.name) == _words(name)]
    return [row for row in rows if row.other_ids & {each.lower() for each in ids}]


def _words(name: str) -> list[str]:
    """In any order, since "A, Student" is "Student A"."""
    return sorted(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name).casefold()))


def _plain(name: str) -> str:
    """What is left of a name, whichever characters a course system drops to make a file's name of it."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())


def _has_name(student: Student, row: SheetRow) -> bool:
    return _plain(row.name) in _plain(student.name) or row.name.startswith("Participant")


def _is_like(one: str, other: str) -> bool:
    """Whether a submission might be this student's, given that Canvas runs a name's parts together.

    This only keeps a student from getting a zero. It never gives anyone a mark.
    """
    return sorted(_plain(one)) == sorted(_plain(other))


def _named(student: Student) -> str:
    return f"{student.name} ({student.id})" if student.id not in ("", student.name) else student.name
