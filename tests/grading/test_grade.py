"""`mlpbench grade`, from the files to the marks."""

import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from mlpbench.grading.loaded_task import load_task
from mlpbench.grading.measuring.grader import Grader, Pending
from mlpbench.grading.submissions.sources import Sources
from mlpbench.languages import lookup
from mlpbench.record.estimates import MIN_ROUNDS
from mlpbench.timing import neighbours
from support import ROOT, command, marks, refused, shell, spawn, starter, succeeds, task, tiny, wait_until

WRONG = "rate / length", "rate / batch"
A, B, C, D, E, F = (f"Student {letter}" for letter in "ABCDEF")
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
MARKUP = "=1+<b>Zoë"


def handed_in(name, number, file="net.c", *changes):
    return starter(f"class/{name}_{number}_assignsubmission_file/{file}", *changes)


@pytest.fixture(scope="module")
def graded(sandbox, tmp_path_factory):
    os.chdir(folder := tmp_path_factory.mktemp("graded"))
    main = handed_in(
        A,
        1,
        "net.c",
        "static mlp_real derivative",
        "mlp_real one(void);\nstatic mlp_real derivative",
        "(1 - a)",
        "(one() - a)",
    )
    main.with_name("one.c").write_text('#include "../include/one.h"\nmlp_real one(void) { return 1; }\n')
    main.with_name("one.h").write_text('#include "mlp.h"\n')
    main.with_name("plot.py").write_text(f"open({str(folder / 'was-run')!r}, 'w')")
    main.with_name("impl.toml").write_text('flags = "-Done=two"')
    handed_in(B, 2, "net.c", *WRONG)
    handed_in(C, 3, "mine.c", *WRONG)
    handed_in(D, 4, "net.c", "#include <string.h>", "#include <string.h>\noops")
    handed_in(E, 5).rename(f"class/{E}_5_assignsubmission_file/net.pdf")
    handed_in(MARKUP, 6, "net.c", *WRONG)
    return folder, command("grade", task(), "class", "--out", "out")


def test_each_student_gets_one_row(graded):
    folder, (status, text) = graded
    table = marks(folder / "out")
    assert table[["id", "status", "points", "files"]].T.to_dict("list") == {
        A: ["1", "ok", "7", "net.c; one.c; ../include/one.h"],
        B: ["2", "wrong", "0", "net.c"],
        C: ["3", "wrong", "0", "mine.c"],
        D: ["4", "does not compile", "0", "net.c"],
        E: ["5", "unsupported", "0", ""],
        f"'{MARKUP}": ["6", "wrong", "0", "net.c"],
    }, text
    assert float(table.speedup_low[A]) <= float(table.speedup[A]) <= float(table.speedup_high[A])
    assert table.reason[D].startswith("does not compile: net.c:")
    assert (table.identical_to[A], table.identical_to[B]) == ("", f"'{MARKUP}; {C}")
    assert status == 1
    assert not (folder / "was-run").exists()
    assert (
        (folder / "out/marks.csv").read_bytes().startswith(b"\xef\xbb\xbfstudent,id,status,reason,speedup,")
    )


def test_a_page_stands_alone_and_names_no_one_else(graded):
    out = graded[0] / "out"
    pages = {name: (out / page).read_text() for name, page in marks(out).feedback.items()}
    for name, page in pages.items():
        assert [other for other in (A, B, C, D, E) if other in page] == ([] if MARKUP in name else [name])
        assert "<b>Zo" not in page
    for expected in (
        "7 of 10 points",
        "The next level gives 10 points",
        "How to make it faster",
        "net.c:",
        "-O2",
    ):
        assert expected in pages[A]


def test_the_leaderboard_comes_with_names_and_without(graded):
    out = graded[0] / "out"
    hidden = (out / "leaderboard-pseudonyms.html").read_text()
    assert A in (out / "leaderboard.html").read_text()
    assert A not in hidden
    assert marks(out).pseudonym[A] in hidden
    assert marks(out).pseudonym.is_unique
    assert json.loads((out / "gradescope/Student-A-1/results.json").read_text())["score"] == 7


def test_only_those_on_the_leaderboard_are_told_their_name_on_it(graded):
    out = graded[0] / "out"
    board = (out / "leaderboard-pseudonyms.html").read_text()
    students = list(marks(out).itertuples())
    assert {student.pseudonym in board for student in students} == {True, False}
    for student in students:
        assert (student.pseudonym in (out / student.feedback).read_text()) == (student.pseudonym in board)


@pytest.mark.slow
def test_grading_again_measures_only_what_changed_and_loses_no_edit(graded):
    shutil.copytree(graded[0], ".", dirs_exist_ok=True)
    before = marks("out")
    edited = Path("out/marks.csv").read_text().replace("net.pdf", "net.pdf (excused)")
    Path("out/marks.csv").write_text(edited)
    handed_in(F, 7, "late.c", *WRONG)
    (symbols,) = Path("out/grades/symbols").iterdir()  # only one student left a choice
    written = symbols.stat().st_mtime_ns
    text = command("grade", task("points = 7", "points = 8"), "class", "--out", "out").text
    after = marks("out")
    assert "not measured again: 5." in text
    assert symbols.stat().st_mtime_ns == written
    assert (after.status[F], after.points[A]) == ("wrong", "8")
    assert after.loc[before.index, ["speedup", "pseudonym"]].equals(before[["speedup", "pseudonym"]])
    assert Path("out/marks-earlier-1.csv").read_text() == edited


def test_a_folder_with_other_marks_is_left_alone(sandbox):
    Path("marks.csv").write_text("mine")
    assert "Choose another --out" in refused("grade", task(), starter("net.c"), "--out", ".")
    assert Path("marks.csv").read_text() == "mine"


def test_a_flag_that_fails_every_build_is_blamed_on_no_student(sandbox):
    text = refused("grade", task('"c-O3"', '"numpy"', '"-O2"', '"-fno-such-flag"'), starter("net.c"))
    assert "even a faultless C file fails" in text
    assert "-fno-such-flag" in text


@pytest.mark.slow
def test_a_baseline_that_fails_is_blamed_on_no_student(sandbox):
    starter("teacher.c", *WRONG)
    text = refused("grade", task('"c-O3"', '"teacher.c"'), starter("net.c"), "--out", "out")
    assert "the baseline teacher.c has no time: wrong" in text
    assert not Path("out").exists()


@pytest.mark.slow
def test_near_a_threshold_more_is_measured_and_the_row_says_so(sandbox):
    starter("teacher.c")
    levels = "".join(
        f"[[levels]]\nspeedup = {1.01**step}\npoints = {100 + step}\n" for step in range(-70, 70)
    )
    task('"c-O3"', '"teacher.c"', "[[levels]]\nspeedup = 100\npoints = 10\n", levels)
    succeeds("grade", "task.toml", starter("net.c"), "--out", "out")
    row = marks("out").loc["net.c"]
    assert int(row.rounds) > MIN_ROUNDS
    assert f"near the level of {row.near_level}×" in row.reason
    assert 1.01 ** (float(row.points) - 100) == pytest.approx(float(row.speedup), rel=0.011)


@pytest.mark.slow
def test_gradescopes_autograder_gives_a_score():
    source, submission = Path("source"), Path("submission")
    shutil.copytree(ROOT / "examples/gradescope", source)
    for file in (task(), Path("tiny.toml")):
        shutil.copy(file, source)
    starter(submission / "net.c")
    shell(source / "run_autograder", env=os.environ | {"AUTOGRADER": str(Path.cwd()), "PATH": PATH})
    results = json.loads(Path("results/results.json").read_text())
    assert (results["score"], results["tests"][0]["max_score"]) == (7, 10)
    assert "Your code is right" in results["tests"][0]["output"]
    assert results["leaderboard"][0]["value"] > 0


@pytest.mark.slow
def test_an_interruption_loses_no_finished_student(sandbox):
    for number in range(4):
        handed_in(f"Student {number}", number, f"net{number}.c")
    with spawn("grade", task(), "class", "--out", "out") as process:
        wait_until(lambda: list(Path("out/grades").glob("*.json")))
        process.send_signal(signal.SIGINT)
        assert "the same command does the rest" in process.communicate()[0]
    finished = {file: file.read_bytes() for file in Path("out/grades").glob("*.json")}
    assert f"not measured again: {len(finished)}." in succeeds("grade", "task.toml", "class", "--out", "out")
    assert list(marks("out").points) == ["7"] * 4
    assert all(file.read_bytes() == content for file, content in finished.items())


SUFFIXES = ("cpp", "py", "rs", "go", "java", "js")


@pytest.fixture(scope="module")
def in_every_language(sandbox, tmp_path_factory):
    os.chdir(tmp_path_factory.mktemp("languages"))
    for number, suffix in enumerate(SUFFIXES):
        handed_in(suffix, number, f"net.{suffix}")
    # With no level within reach, no one needs more than the fewest rounds.
    command("grade", task("[[levels]]\nspeedup = 0.05\npoints = 7\n", ""), "class", "--out", "out")
    return marks("out")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_language_is_graded_in_the_sandbox(suffix, in_every_language):
    if reason := lookup.find(starter(f"net.{suffix}")).why_unavailable():
        pytest.skip(reason)
    assert in_every_language.loc[suffix, ["status", "files"]].tolist() == ["ok", f"net.{suffix}"]


def with_a_slow_baseline(rows, timeout):
    """Pure Python takes about a millisecond for each sample of this network."""
    rules = task('baseline = "c-O3"', f'baseline = "python"\ntimeout = {timeout}')
    tiny(".", "[20, 7, 3]", "[100, 50, 3]", "rows = 300", f"rows = {rows}")
    return rules


@pytest.mark.slow
def test_a_built_in_baseline_is_timed_on_the_whole_work():
    loaded = replace(load_task(with_a_slow_baseline(rows=1000, timeout=60)), is_sandboxed=False)
    grader = Grader(loaded)
    with ExitStack() as stack:
        stack.push(grader.pool)
        assert grader.baseline.samples == loaded.work.samples


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process choose its cores")
@pytest.mark.slow
def test_the_grader_waits_for_a_neighbour_as_long_as_the_task_says(monkeypatch, tmp_path):
    monkeypatch.setattr(neighbours, "_file", lambda: tmp_path / "best.json")
    (tmp_path / "best.json").write_text('{"counting": 1, "dividing": 1}')
    monkeypatch.setattr(neighbours, "probe", lambda _: neighbours.Probe(counting=2, dividing=1))
    grader = Grader(replace(load_task(task("patience = 0", "patience = 0.5")), is_sandboxed=False))
    with ExitStack() as stack:
        stack.push(grader.pool)
        sources = Sources(("net.c",), {"net.c": starter("net.c").read_bytes()})
        timing = grader.grade(Pending(sources, {})).timing
    assert timing.had_a_neighbour
    assert timing.watch.seconds_waited >= 0.5


@pytest.mark.slow
def test_a_baseline_that_could_only_be_projected_stops_the_grading():
    text = refused("grade", with_a_slow_baseline(rows=50_000, timeout=3), starter("net.c"), "--no-sandbox")
    assert "timeout of 3 s" in text
