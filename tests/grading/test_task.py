from pathlib import Path

import pytest

from mlpbench.grading.loaded_task import Machine, load_task
from mlpbench.grading.task import read_task
from mlpbench.record.estimates import Estimate
from support import refused, starter, succeeds, task


def test_the_commented_task_is_valid():
    succeeds("new", "task.toml")
    loaded = load_task(Path("task.toml"))
    assert loaded.work.workload.name == "mnist-batch"
    assert [(level.speedup, level.points) for level in loaded.task.levels] == [(None, 4), (2, 7), (5.5, 10)]


@pytest.mark.parametrize(
    ("low", "high", "points", "near"),
    [
        (0.01, 0.02, 4, None),
        (90, 97, 7, None),
        (90, 99, 7, 100),  # not slower by the margin of 2%
        (60, 130, 7, 100),  # noise earns nothing
        (99, 101, 10, 100),
        (101, 103, 10, 100),
        (103, 105, 10, None),
    ],
)
def test_the_measured_value_decides_and_doubt_is_flagged(low, high, points, near):
    standing = read_task(task()).standing(Estimate((low + high) / 2, low, high))
    assert (standing.level.points, standing.near and standing.near.speedup) == (points, near)


def test_below_the_lowest_level_there_is_none():
    standing = read_task(task("[[levels]]\npoints = 4\n", "")).standing(Estimate(0.01, 0.01, 0.01))
    assert (standing.level, standing.next_level.points) == (None, 7)


def test_spelling_and_order_do_not_matter():
    plain = read_task(task('"-O2"', '"-O2 -g"\nlanguages = ["C", "C++"]'))
    typed = task(
        *('flags = "-O2"', 'Flags = ["-O2", "-g"]\nLANGUAGES = "c, c++"'),
        *("[[levels]]\npoints = 4\n", "", "points = 10\n", "points = 10\n[[levels]]\nPoints = 4.0\n"),
    )
    assert read_task(typed) == plain


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "reads version 1"),
        ("compiler", "compilr", "Did you mean 'compiler'"),
        ('"cc"', '""', "compiler: it is empty"),
        ('"-O2"', '"-Iinclude"', "Give a full path"),
        ("speedup = 100", "speedup = 0.05", "the same speedup"),
        ("points = 10", "points = 5", "fewer points"),
        ("points = 10", "points = true", "points: should be a number, not true"),
        ("patience = 0", "patience = true", "patience: should be a number"),
        ("patience = 0", "timeout = true", "timeout: should be a number"),
        ("points = 10", "", "levels, entry 3, points is missing"),
        ("speedup = 100", "speedup = -1", "greater than 0"),
        ('"tiny.toml"', '"mnist-bach"', "Did you mean 'mnist-batch'"),
        ('"c-O3"', '"teacher.c"', "no such file"),
        ('"cc"', '"cc"\nlanguages = ["Fortran"]', "unknown language"),
        ('"cc"', '"cc"\nthreads = 9999', "this machine has"),
    ],
)
def test_a_faulty_task_is_refused_with_its_cause(old, new, message):
    assert message in refused("grade", task(old, new), starter("net.c"), "--no-sandbox")
    assert not list(Path().glob("results/graded/*"))


def test_swapped_arguments_are_noticed():
    assert "the task comes first" in refused("grade", starter("net.c"), task())


def test_only_what_changes_a_measurement_calls_for_a_new_one():
    def fingerprint(*changes, cpu="A"):
        return load_task(task(*changes)).fingerprint(Machine(cpu, "cc 1", "1"))

    assert fingerprint() == fingerprint("points = 10", "points = 12", "version = 1", 'title = "Week 3"')
    assert fingerprint() == fingerprint("100", "50")
    changed = [fingerprint('"-O2"', '"-O3"'), fingerprint(cpu="B")]
    for change in ("", "/* another */"):
        starter("teacher.c", '#include "mlp.h"', f'#include "mlp.h" {change}')
        changed.append(fingerprint('"c-O3"', '"teacher.c"'))
    assert len({fingerprint(), *changed}) == 5
