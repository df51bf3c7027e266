"""From the course system's sheet to the one that is uploaded."""

import csv
import io
import re
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from mlpbench.errors import InputError
from mlpbench.grading.courses import exports
from mlpbench.grading.courses.roster import Roster
from mlpbench.grading.courses.sheets import Sheet
from support import marks, refused, starter, succeeds, task

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz (7),Speed (8),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,5.00,10.00,(read only)
"A, Student",11,0071,a@example.org,One,4.50,,90.00
"B, Stüdent",12,0072,b@example.org,One,,,
"C, Student",13,0073,c@example.org,One,,,
"D, Student",14,0074,d@example.org,One,,EX,
"""
MOODLE = """\
Identifier,Full name,Email address,Status,Group,Grade,Maximum Grade,Last modified (grade),Feedback comments
Participant 11,Student A,a@example.org,Submitted for grading,,,10.00,-,"- good,\nbut slow"
Participant 12,Stüdent O'B,b@example.org,Submitted for grading,,,10.00,-,
Participant 13,Student C,c@example.org,No submission,,,10.00,-,
Participant 14,Student D,d@example.org,Submitted for grading,,,10.00,-,
"""
BLACKBOARD = """\
"Last Name","First Name","Username","Total [Total Pts: up to 10 Score] |5","Lab [Total Pts: 10 Score] |6"
"A","Student","011","","Needs Grading"
"B","Stüdent","b_12","","Needs Grading"
"C","Student","c13","",""
"D","Student","d14","","Needs Grading"
"""
ON_CANVAS = ["astudent_11_500_net.c", "bstüdent_LATE_12_501_net.c"]
ON_MOODLE = ["Student A_11_assignsubmission_file/net.c", "Stüdent OB_12_assignsubmission_file/net.c"]
ON_BLACKBOARD = [f"Lab_{name}_attempt_2026-01-01-10-00-00_net.c" for name in ("011", "b_12")]
SYSTEMS = {
    "Canvas": (CANVAS, ON_CANVAS, "Speed (8)", ["Manual Posting", "10.00", "7.5", "4", "0"]),
    "Moodle": (MOODLE, ON_MOODLE, "Grade", ["7.5", "4", "0"]),
    "Blackboard": (BLACKBOARD, ON_BLACKBOARD, "Lab [Total Pts: 10 Score] |6", ["7.5", "4", "0"]),
}
UPLOADED = {
    "Canvas": ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Speed (8)"],
    "Moodle": ["Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)"],
    "Blackboard": ["Last Name", "First Name", "Username", "Lab [Total Pts: 10 Score] |6"],
}


def table(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def uploaded(sheet, files, points=(7.5, 4), column=None, most=10, encoding="utf-8"):
    """The upload's rows and the warnings, if the submissions get these points in the order of their names."""
    Path("sheet.csv").write_bytes(sheet.encode(encoding))
    for file in files:
        starter(Path("class", file))
    with exports.opened(Path("class"), Path("out"), False) as export:
        roster = Roster(Sheet(Path("sheet.csv"), column, "Speed"), export, sorted(Path().glob("upload*.csv")))
    earned = {each.name: mark for each, mark in zip(export.students, points, strict=False)}
    rules = SimpleNamespace(most_points=most)
    given = [
        SimpleNamespace(student=each, task=rules, points=earned.get(each.name, 0)) for each in roster.students
    ]
    Path("new-upload").write_bytes(upload := roster.upload(given))
    return table(upload.decode()), " ".join(roster.warnings(given))


def cells(rows, heading="Speed (8)"):
    """Of the four students. One who is not in the upload has None."""
    found = {row.get("ID", row.get("Identifier", "")).removesuffix(".0")[-2:]: row[heading] for row in rows}
    return [found.get(number) for number in ("11", "12", "13", "14")]


def saved_again(text, **dialect):
    csv.writer(output := io.StringIO(), **dialect).writerows(csv.reader(io.StringIO(text)))
    return output.getvalue()


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + saved_again(text, delimiter=";") + ";;;\r\n",
        lambda text: (
            "Week 3\r\r" + saved_again(text, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\r")
        ),
    ],
)
def test_the_upload_has_the_new_marks_and_no_cell_that_could_undo_another(system, save):
    sheet, files, heading, expected = SYSTEMS[system]
    rows, warnings = uploaded(save(sheet), files)
    filled = [row | {heading: mark} for row, mark in zip(table(sheet)[:-1], expected, strict=True)]
    assert [list(row.items()) for row in rows] == [
        [(key, row[key]) for key in UPLOADED[system]] for row in filled
    ]
    assert "no zero" in warnings


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_column_with_another_maximum_is_mentioned(system):
    assert "out of 10, and the task out of 20" in uploaded(*SYSTEMS[system][:2], most=20)[1]


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(("encoding", "separator"), [("utf-16", "\t"), ("cp1252", ","), ("cp1252", ";")])
def test_a_sheet_in_another_encoding_gives_the_same_upload(system, encoding, separator):
    sheet, files, *_ = SYSTEMS[system]
    assert uploaded(saved_again(sheet, delimiter=separator), files, encoding=encoding) == uploaded(
        sheet, files
    )


def test_a_corrected_mark_is_dated_so_that_moodle_takes_it():
    uploaded(MOODLE, ON_MOODLE)
    Path("new-upload").rename("upload.csv")
    (corrected, same, _), warnings = uploaded(MOODLE, ON_MOODLE, (9, 4))
    assert datetime.fromisoformat(corrected["Last modified (grade)"]) > datetime.now()
    assert same["Last modified (grade)"] == "-"
    assert "other marks to: Student A." in warnings


@pytest.mark.parametrize(("ending", "mark"), [("", None), (" - Assignment is overdue by: 2 days", "0")])
def test_an_extension_that_is_still_running_is_no_zero(ending, mark):
    sheet = MOODLE.replace("No submission", f"No submission{ending} - Extension granted until: 9 May")
    assert cells(uploaded(sheet, ON_MOODLE)[0], "Grade")[2] == mark


def test_a_broken_draft_is_no_zero_while_the_extension_runs():
    sheet = MOODLE.replace("b@example.org,Submitted for grading", "b@example.org,Draft - Extension granted")
    rows, warnings = uploaded(sheet, ON_MOODLE, (7.5, 0))
    assert cells(rows, "Grade")[:2] == ["7.5", None] and "Stüdent O'B" in warnings


def test_a_mark_that_the_teacher_typed_is_never_replaced():
    rows, warnings = uploaded(CANVAS.replace(",11,", ",11.0,"), ON_CANVAS, column="Quiz")
    assert cells(rows, "Quiz (7)") == [None, "4", "0", "0"]
    assert "A, Student (4.50 in the sheet, 7.5 here)" in warnings


@pytest.mark.parametrize(("in_the_sheet", "mark"), [("7.50", "9"), ("8", None)])
def test_only_a_mark_from_an_earlier_upload_is_replaced(in_the_sheet, mark):
    uploaded(CANVAS, ON_CANVAS)
    Path("new-upload").rename("upload.csv")
    sheet = CANVAS.replace("4.50,,", f"4.50,{in_the_sheet},")
    assert cells(uploaded(sheet, ON_CANVAS, (9, 4))[0])[0] == mark


def test_an_excuse_stays_even_for_a_student_who_handed_something_in():
    rows, warnings = uploaded(CANVAS, [*ON_CANVAS, "dstudent_14_502_net.c"], (7.5, 4, 9))
    assert cells(rows) == ["7.5", "4", "0", None]
    assert re.fullmatch(".*excused.*: D, Student.", warnings)


def test_a_mark_stays_for_a_student_who_handed_nothing_in():
    rows, warnings = uploaded(CANVAS.replace("c@example.org,One,,", "c@example.org,One,,6"), ON_CANVAS)
    assert cells(rows) == ["7.5", "4", None, None]
    assert ": C, Student; D, Student." in warnings


def test_a_sheet_that_has_these_marks_already_changes_nothing():
    sheet = CANVAS.replace("4.50,,", '4.50,"7,50",').replace("c@example.org,One,,", "c@example.org,One,,0.00")
    assert uploaded(sheet, ON_CANVAS) == uploaded(CANVAS, ON_CANVAS)


def test_a_fault_of_the_machine_leaves_the_cell_alone():
    assert cells(uploaded(CANVAS, ON_CANVAS, (None, 4))[0]) == [None, "4", "0", None]


def test_a_student_who_has_left_is_named():
    rows, warnings = uploaded(CANVAS, [*ON_CANVAS, "estudent_15_502_net.c"], (7.5, 4, 9))
    assert cells(rows) == ["7.5", "4", "0", None]
    assert "clearly theirs: estudent (15)." in warnings


def test_a_name_does_not_make_up_for_another_id():
    rows, warnings = uploaded(CANVAS, [*ON_CANVAS, "cstudent_99_502_net.c"], (7.5, 4, 9))
    assert cells(rows) == ["7.5", "4", None, None]
    assert "cstudent (99)" in warnings


def test_the_other_members_of_a_canvas_group_get_no_zero():
    rows, warnings = uploaded(CANVAS, ["team_1_11_500_net.c"])
    assert cells(rows) == ["7.5", None, None, None]
    assert "team_1: B, Stüdent; C, Student" in warnings
    assert re.search("all its members, .*: team_1.", warnings)


def test_a_moodle_group_is_marked_by_its_name_and_never_by_its_number():
    files = ["Red team_13_assignsubmission_file/net.c", "Unknown_14_assignsubmission_file/net.c"]
    rows, warnings = uploaded(MOODLE.replace("grading,,", "grading,Red_team,", 2), files)
    assert cells(rows, "Grade") == ["7.5", "7.5", None, None]
    assert "Unknown (14)" in warnings


def test_blind_marking_in_moodle():
    rows, _ = uploaded(MOODLE, ["Participant_12_assignsubmission_file/net.c"])
    assert cells(rows, "Grade") == [None, "7.5", "0", None]


def test_plain_folders_are_matched_by_an_id_or_by_the_whole_name():
    rows, warnings = uploaded(CANVAS, ["0071/net.c", "Stud/net.c", "Stüdent B/net.c"], (1, 2, 3))
    assert cells(rows) == ["1", "3", None, None]
    assert "clearly theirs: Stud." in warnings


def test_namesakes_and_two_submissions_for_one_row_are_not_guessed():
    files = ["0071/net.c", "0072/net.c", "B@example.org/net.c", "Student C/net.c"]
    rows, warnings = uploaded(CANVAS.replace("D, Student", "C, Student"), files, (1, 2, 3, 4))
    assert cells(rows) == ["1", None, None, None]
    assert "clearly theirs: 0072; B@example.org; Student C." in warnings


def test_a_name_never_becomes_a_formula():
    assert uploaded(CANVAS.replace("C, Student", "=1+1"), ON_CANVAS)[0][-1]["Student"] == "'=1+1"


def test_one_of_several_columns_must_be_chosen():
    sheet = CANVAS.replace("Speed", "Lab")
    with pytest.raises(InputError, match=r"--column .*\n  Quiz \(7\)\n  Lab \(8\)$"):
        uploaded(sheet, ON_CANVAS)
    assert cells(uploaded(sheet, ON_CANVAS, column="lab")[0], "Lab (8)") == ["7.5", "4", "0", None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "neither the headings"),
        (b"Student,ID,Section\nA,11,One\n", "no assignment's column"),
        (CANVAS.replace('"A, Student"', "A, Student").encode(), "more cells than"),
        (CANVAS.replace(",11,", ",21,").encode(), "no submission matches"),
        (CANVAS.partition("\n")[0].encode(), "no submission matches"),
    ],
)
def test_a_wrong_sheet_is_refused_before_any_grading(content, message):
    Path("sheet.csv").write_bytes(content)
    starter(Path("class", ON_CANVAS[0]))
    arguments = task("version = 1", 'title = "Speed"'), "class", "--no-sandbox", "--roster", "sheet.csv"
    assert message in refused("grade", *arguments)
    assert not Path("results").exists()


@pytest.mark.slow
def test_from_the_export_to_the_upload(sandbox):
    Path("sheet.csv").write_text(MOODLE, "utf-8")
    starter(Path("class", ON_MOODLE[0]))
    arguments = "grade", task(), "class", "--out", "out", "--roster", "sheet.csv"
    assert "Handed in nothing: Student C." in succeeds(*arguments)
    assert marks("out").points.to_dict() == {"Student A": "7", "Student C": "0"}
    upload = Path("out/upload.csv")
    assert cells(table(upload.read_text("utf-8")), "Grade") == ["7", None, "0", None]
    upload.write_text("edited")
    assert "kept as out/upload-earlier-1.csv" in succeeds(*arguments)
    assert Path("out/upload-earlier-1.csv").read_text() == "edited"
