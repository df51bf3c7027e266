"""Marks that a teacher can defend. Most of these tests grade with times that they make up."""

import json
import math
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from mlpbench.cli import grading as cli
from mlpbench.failures import Cause, Failure
from mlpbench.grading.grade import SUBMISSION, Grade, Timing, until_settled
from mlpbench.grading.loaded_task import BASELINE, Machine
from mlpbench.grading.marks.gradebook import Gradebook
from mlpbench.grading.measuring.grader import Grader
from mlpbench.grading.submissions.likeness import likeness_of
from mlpbench.grading.task import read_task
from mlpbench.record.estimates import MIN_ROUNDS
from mlpbench.record.schema import Reading
from mlpbench.timing.measure import Measurement
from mlpbench.timing.neighbours import Watch
from support import STORED, command, kept, marks, refused, starter, succeeds, task

A, B, C, D = (f"Student {letter}" for letter in "ABCD")
ALONE = Watch(shared=0.05, seconds_waited=0, strain_assumed=1.5, strain_known=1.5)


def timed(rules, speedup, scatter, chance, earlier=None, waited=0.0, round_seconds=0.6, shared=0.0):
    """Takes made-up rounds by the real rule."""
    taken = Measurement(earlier.readings if earlier else {BASELINE: (), SUBMISSION: ()})
    while not until_settled(rules, False).reason_to_stop(taken, BASELINE):
        seconds = {BASELINE: speedup, SUBMISSION: math.exp(chance.gauss(0, scatter))}
        common = {
            "round": taken.rounds,
            "waited": waited,
            "shared": shared,
            "spent_seconds": round_seconds / 2,
        }
        taken = Measurement(
            {name: (*own, Reading(seconds=seconds[name], **common)) for name, own in taken.readings.items()}
        )
    return Timing.of(taken, False)


class PretendGraders:
    """A source's last line gives its speed-up, which also stands for its machine code."""

    machine = Machine("a processor", "a compiler", "0")

    def __init__(self):
        self.chance, self.waited = random.Random(0), 0.0
        self.failures, self.watches, self.steps = [], [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def map(self, step, due):
        for order in list(due):  # as if each had a core, so none knows of another's timing
            self.steps.append(step)
            yield order, self.failures.pop(0) if self.failures else self.grade(order)

    def grade(self, order):
        speedup = order.sources.files[order.sources.compiled[0]].decode().rpartition("=")[2].strip(" ;\n")
        identities = [order.sources.likeness, speedup]
        earlier = next((order.timings[each] for each in identities if each in order.timings), None)
        rules, watch = read_task(Path("task.toml")), self.watches.pop(0) if self.watches else ALONE
        timing = timed(rules, float(speedup), 0.03, self.chance, earlier, self.waited, shared=watch.shared)
        timing.watch = watch
        return Grade(identities=identities, timing=timing)


@pytest.fixture
def graders(monkeypatch):
    pretend = PretendGraders()
    monkeypatch.setattr(cli, "_graders", lambda *_: pretend)
    task()
    return pretend


def hand_in(student, speedup, variable="speed"):
    file = starter(f"class/{student}/net.c")
    file.write_text(f"{file.read_text()}\nstatic double {variable} = {speedup};\n")


GRADE = "grade", "task.toml", "class", "--out", "out", "--no-sandbox"


@pytest.mark.parametrize(("scatter", "round_seconds"), [(0.03, 0.6), (0.1, 1.2)])
@pytest.mark.parametrize(("speedup", "points"), [(95, 7), (105, 10)])
def test_five_percent_from_a_level_the_mark_repeats(speedup, points, scatter, round_seconds):
    rules, chance = read_task(task()), random.Random(0)
    timings = [timed(rules, speedup, scatter, chance, round_seconds=round_seconds) for _ in range(20)]
    assert {timing.standing(rules).level.points for timing in timings} == {points}


def test_the_same_code_shares_one_mark_and_a_crowd_is_pointed_out(graders):
    for student, variable in zip((A, B, C), "abc", strict=True):
        hand_in(student, 100, variable)
    text = succeeds(*GRADE)
    assert "3 students crowd the level of 100×" in text
    assert f"other points: {A}, {B} and {C}." in text
    assert "since the last grading" not in text
    before = marks("out")
    hand_in(D, 100, "late")
    assert f"{D}: {before.points[A]} points, new in this class." in succeeds(*GRADE)
    after = marks("out")[["speedup", "points", "near_level"]].drop_duplicates()
    assert after.to_numpy().tolist() == [[before.speedup[A], before.points[A], "100"]]


def test_new_levels_add_rounds_only_where_the_kept_ones_do_not_decide(graders):
    hand_in(A, 10)
    hand_in(B, 50)
    succeeds(*GRADE)
    before, (kept,) = (
        marks("out"),
        (g for g in Gradebook(Path("out")).grades.values() if "10" in g.identities),
    )
    task("speedup = 100", "speedup = 10")
    text = succeeds(*GRADE)
    assert f"{B}: from 7 points to 10 points: the levels" in text
    assert len(graders.steps) == 3
    assert marks("out").speedup[B] == before.speedup[B]
    (longer,) = (g for g in Gradebook(Path("out")).grades.values() if "10" in g.identities)
    assert longer.timing.rounds > kept.timing.rounds
    assert longer.timing.readings[SUBMISSION][: kept.timing.rounds] == kept.timing.readings[SUBMISSION]
    assert "No mark changed since the last grading." in succeeds(*GRADE)
    assert len(graders.steps) == 3
    hand_in(B, 1)
    assert f"{B}: from 10 points to 7 points: other files" in succeeds(*GRADE)


def test_one_student_is_measured_again_with_those_who_share_the_code(graders):
    hand_in(A, 10)
    hand_in(B, 10, "another")
    hand_in(C, 50)
    succeeds(*GRADE)
    before = marks("out").speedup
    succeeds(*GRADE, "--again", A.lower())
    after = marks("out").speedup
    assert before[A] != after[A] == after[B]
    assert before[C] == after[C]


def test_a_mark_by_hand_lasts_until_it_is_taken_back(graders):
    hand_in(A, 10)
    hand_in(B, 50)
    succeeds(*GRADE)
    text = succeeds(*GRADE, "--set-mark", f"{A}=8.5", "--comment", "=Agreed <b>in class")
    assert f"{A}: from 7 points to 8.5 points" in text
    hand_in(A, 500)
    assert "handed in other files" in succeeds(*GRADE)
    assert marks("out").loc[A, ["points", "set_by_hand"]].tolist() == ["8.5", "'=Agreed <b>in class"]
    page = Path("out/feedback/Student-A.html").read_text()
    assert "8.5 of 10 points" in page
    assert "in place of 10 points: =Agreed &lt;b&gt;in class" in page
    assert json.loads(Path("out/gradescope/Student-A/results.json").read_text())["score"] == 8.5
    succeeds(*GRADE, "--unset-mark", A)
    assert marks("out").points[A] == "10"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--again", "Studnet B"], "Did you mean 'Student B'?"),
        (["--set-mark", f"{A}=5"], "needs a --comment"),
        (["--set-mark", f"{A}=70", "--comment", "why"], "from 0 to 10 points"),
        (["--set-mark", f"{A}=nan", "--comment", "why"], "STUDENT=POINTS"),
        (["--comment", "why"], "goes with --set-mark"),
    ],
)
def test_a_faulty_request_is_refused_before_any_measuring(options, message, graders):
    hand_in(A, 10)
    hand_in(B, 50)
    assert message in refused(*GRADE, *options)
    assert not graders.steps


@pytest.mark.parametrize(
    "failure",
    [
        Failure(Cause.OUT_OF_TIME, limit=20),
        Failure(Cause.SIGNAL, signal=9),
        Failure(Cause.DOES_NOT_COMPILE, "any words"),
    ],
)
def test_a_failure_that_load_may_cause_counts_only_if_it_repeats_alone(failure, graders):
    hand_in(A, 10)
    hand_in(B, 50)
    graders.failures = [failure] * 3
    command(*GRADE)
    assert graders.steps == [Grader.grade] * 2 + [Grader.grade_again] * 2
    assert marks("out").points.to_dict() == {A: "0", B: "7"}


def test_the_machines_fault_gives_no_score_and_is_not_remembered(graders):
    hand_in(A, 10)
    hand_in(B, 50)
    graders.failures, graders.waited = [Failure(Cause.UNAVAILABLE, "no compiler")], 0.5
    assert "The machine was busy" in command(*GRADE).text
    assert "score" not in Path("out/gradescope/Student-A/results.json").read_text()
    assert f"{A}: from no mark to 7 points: it was measured again." in succeeds(*GRADE)


def test_those_timed_before_a_neighbour_was_known_for_one_are_timed_again(graders):
    for student, speedup in ((A, 10), (B, 20), (C, 50)):
        hand_in(student, speedup)
    unaware, learning = (
        replace(ALONE, strain_assumed=2.6, strain_known=2.6),
        replace(ALONE, strain_assumed=2.6),
    )
    graders.watches = [unaware, learning, ALONE]
    succeeds(*GRADE)
    assert len(graders.steps) == 5
    timings = [grade.timing for grade in Gradebook(Path("out")).grades.values()]
    assert [(timing.watch, timing.rounds) for timing in timings] == [(ALONE, MIN_ROUNDS)] * 3


def test_a_neighbour_that_would_not_leave_is_flagged_and_the_mark_is_kept(graders):
    hand_in(A, 10)
    hand_in(B, 50)
    graders.watches = [replace(ALONE, shared=0.9, seconds_waited=180)]
    text = succeeds(*GRADE)
    assert f"can change a mark: {A}." in text
    assert "waited 180 s" in text
    assert marks("out").shared_core.to_dict() == {A: "True", B: "False"}
    pages = [Path("out", page).read_text() for page in marks("out").feedback]
    assert ["other hardware thread" in page for page in pages] == [True, False]
    task("patience = 0", "patience = 600")
    assert "waited" not in succeeds(*GRADE)
    assert len(graders.steps) == 2


def test_grades_of_release_0_2_are_named_and_never_used(graders):
    shutil.copytree(STORED / "graded-v1", "out")
    Path("out/marks.csv").write_text("student,points,feedback\nStudent A,10,feedback/Student-A.html\n")
    hand_in(A, 10)
    hand_in(B, 50)
    text = succeeds(*GRADE)
    assert "older method" in text
    assert f"{A}: from 10 points to 7 points: the earlier" in text
    assert len(graders.steps) == 2


@pytest.mark.parametrize("release", ["this one", "0.3"])
def test_a_mark_by_hand_follows_the_id_and_outlasts_an_absence(graders, release):
    old, new, other = (f"{name}_assignsubmission_file" for name in (f"{A}_11", "New Name_11", f"{B}_12"))
    hand_in(old, 10)
    hand_in(other, 50)
    succeeds(*GRADE, "--set-mark", "11=8.5", "--comment", "Agreed")
    pseudonym = marks("out").pseudonym[A]
    if release == "0.3":
        state = json.loads(Path("out/class.json").read_text()) | {"version": 2}
        del state["stems"]
        Path("out/class.json").write_text(json.dumps(state))
    Path("class", old).rename("away")
    assert "8.5 points by hand for Student-A-11" in succeeds(*GRADE)
    Path("away").rename(Path("class", new))
    succeeds(*GRADE)
    assert marks("out").loc["New Name", ["points", "pseudonym"]].tolist() == ["8.5", pseudonym]


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_gradebook_is_read_whole(version):
    book = Gradebook(folder := STORED / f"graded-v{version}")
    assert kept(json.loads((folder / "class.json").read_text()), book.state.model_dump(mode="json"))
    for key, grade in book.grades.items():
        assert kept(json.loads((folder / f"grades/{key}.json").read_text()), grade.model_dump(mode="json"))
    (grade,) = [each for each in book.grades.values() if each.timing]
    again = Timing.of(Measurement(grade.timing.readings), grade.timing.projected)
    assert vars(again.speedup) == pytest.approx(vars(grade.timing.speedup), rel=1e-12)


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ({"a.c": "int a; // mine"}, {"b.c": "/* yours\n */ int  a;"}, True),
        ({"a.c": '#include "x.h"', "x.h": "int x;"}, {"b.c": '#include "y.h"', "y.h": "int x;"}, True),
        ({"a.c": "int a;"}, {"a.c": "int a;", "mlp.h": "ours"}, True),
        ({"a.c": 'f("// one");'}, {"a.c": 'f("// two");'}, False),
        (
            {"a.py": "import x # mine", "x.py": "a = 1"},
            {"b.py": '"""Yours."""\nimport y', "y.py": "a=1"},
            True,
        ),
        ({"a.py": "for x in y:\n a()\n b()"}, {"a.py": "for x in y:\n a()\nb()"}, False),
        ({"a.py": "a = b // 2"}, {"a.py": "a = b // 3"}, False),
    ],
)
def test_likeness_overlooks_comments_and_names_of_files(first, second, is_same):
    found = {
        likeness_of({name: text.encode() for name, text in files.items()}, next(iter(files)))
        for files in (first, second)
    }
    assert (len(found) == 1) == is_same
