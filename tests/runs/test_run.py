"""`mlpbench run`, from its options to its record."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from mlpbench.bench import contenders
from mlpbench.bench.options import Options
from mlpbench.failures import Cause
from mlpbench.impls.registry import CORE
from mlpbench.record import store
from mlpbench.runs import planning
from mlpbench.workers.cores import usable_cores
from support import ROOT, command, needs, refused, results, starter, succeeds, tiny

pytestmark = needs("cc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All six on one workload, in an environment that asks for four threads."""
    home = tmp_path_factory.mktemp("home")
    workload = tiny(home, 'loss = "cross_entropy"', 'loss = "cross_entropy"\ndtype = "float32"')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("OPENBLAS_NUM_THREADS", "4")
        text = succeeds(
            "run", "--profile", "quick", "--rounds", 4, "--workload", workload, "--out", home / "run"
        )
    (home / "run" / "terminal.txt").write_text(text)
    return home / "run"


def test_every_implementation_is_timed_and_reported(folder):
    table = results(folder)
    assert sorted(table.index) == sorted(CORE)
    assert list(table.columns[:7]) == [
        *("workload", "status", "reason", "seconds_per_sample", "speedup", "speedup_low", "speedup_high")
    ]
    assert (table["status"] == "ok").all() and (table["seconds_per_sample"] > 0).all()
    assert (table["speedup_low"] <= table["speedup"]).all() and (
        table["speedup"] <= table["speedup_high"]
    ).all()
    assert table.loc["numpy", "speedup"] == 1
    assert (table["seconds_per_sample"] * table["speedup"]).tolist() == pytest.approx(
        [table.loc["numpy", "seconds_per_sample"]] * 6
    )
    assert set(table["stopped_by"]) == {"rounds"} and set(table["reference"]) == {"the equations in float64"}
    assert table["distance"].between(0, 1e-4, inclusive="neither").all()
    assert table["projected"].tolist() == [False] * 6
    assert "Python floats" in table.loc["python", "note"]
    assert (folder / "terminal.txt").read_text().endswith(f"Report: {folder / 'report.html'}\n")
    for name in ("report.md", "figures/time-tiny.svg", "figures/time-tiny.png", "asm/c-asm-float32.s"):
        assert (folder / name).stat().st_size


def test_the_record_is_strict_json_with_all_that_a_sceptic_needs(folder):
    text = (folder / "run.json").read_text()
    stored = json.loads(text, parse_constant=pytest.fail)
    assert stored["plan"]["workloads"][0]["network"]["sizes"] == [20, 7, 3]
    assert re.fullmatch("[0-9a-f]{64}", stored["data"]["tiny"]["checksum"])
    assert "-O3" in stored["builds"]["c-O3"]["flags"]
    assert stored["builds"]["c-asm"]["code_hashes"] == stored["builds"]["c-O3"]["code_hashes"]
    assert stored["environment"]["packages"]["numpy"] == np.__version__
    assert sorted(stored["peak_flops"]) == ["float32"]
    assert stored["version"] == 4 and len(stored["rows"]) == len(CORE)
    for row in stored["rows"]:
        assert [reading["round"] for reading in row["rounds"]] == [0, 1, 2, 3]
        assert set(row["thread_pools"].values()) == {1}
    assert str(folder.parent) not in text and str(ROOT) not in text


def test_nothing_is_written_in_the_home(folder):
    assert sorted(os.listdir(folder.parent)) == ["run", "tiny.toml"]


def test_a_finished_run_is_never_overwritten(folder):
    before = (folder / "run.json").read_bytes()
    assert "never overwritten" in refused("run", "--out", folder)
    succeeds("run", "--resume", folder)
    assert (folder / "run.json").read_bytes() == before


def test_the_report_is_rebuilt_from_the_record_alone(folder):
    shutil.copy(folder / "run.json", ".")
    succeeds("report", "run.json")
    for name in ("results.csv", "report.md", "report.html"):
        assert Path(name).read_bytes() == (folder / name).read_bytes()


def test_a_report_apart_from_its_run_links_only_to_files_beside_it(folder):
    succeeds("report", folder, "--out", "apart")
    links = re.findall(r'<a href="([^"#]+)"', Path("apart/report.html").read_text())
    assert "results.csv" in links
    assert [link for link in links if not Path("apart", link).exists()] == []


@pytest.mark.slow
def test_a_run_is_reproduced_from_its_own_copy_of_a_file():
    mine = starter("mine.py")
    succeeds("run", "--impl", mine, "--impl", "numpy", "--workload", tiny(), "--rounds", 1, "--out", "first")
    mine.unlink()
    tiny().unlink()
    run = store.load(Path("first"))
    run.environment.cpu = "An older CPU"
    run.rows[0].result_hash = "other bits"
    store.save(run, Path("first"))

    against = succeeds("reproduce", "first", "--out", "second").partition("Against the original run")[2]
    assert re.search(r"cpu +An older CPU", against)
    assert re.findall(r"(?m)^tiny +(\S+)", against) == [run.rows[0].impl]
    assert [row.checked_samples for row in store.load(Path("second")).rows] == [600, 600]


def test_without_a_compiler_the_rest_runs(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    succeeds("run", "--impl", "c-tuned", "--workload", tiny(), "--rounds", 1, "--out", "run")
    table = results("run")
    assert dict(table["status"]) == {"numpy": "ok", "c-tuned": "unavailable"}
    assert "Install gcc or clang" in table.loc["c-tuned", "reason"]
    assert table["seconds_per_sample"].isna().tolist() == [False, True]


def test_a_file_that_could_not_be_run_is_no_pass(monkeypatch):
    options = "--no-built-ins", "--workload", tiny(), "--rounds", 1
    declines = starter("declines.py", "self.net = net", "raise mlpbench.Unsupported('none')")
    assert "declines.py could not be run" in refused("run", "--impl", declines, *options)
    assert "unavailable" in refused("run", "--impl", "c-O3", "--cc", "no-such-compiler", *options[1:])
    succeeds("run", "--impl", starter("net.c"), *options, "--out", "run")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "net.c could not be run" in refused("run", "--impl", "net.c", *options)
    assert "went from ok to unavailable" in refused("reproduce", "run", "--no-sandbox")


@pytest.mark.slow
def test_a_matrix_of_flags_marks_twins_and_keeps_fast_math_to_itself():
    # Wrong wherever subnormals are flushed, as they are in a process that has loaded such a library.
    canary = starter("canary.py", "delta = (values", "delta = (np.float64(1e-310) * 0.5 > 0) * (values")
    flags = ["-O1", "-O1 '-DX=$(touch injected)'", "-O1 -ffast-math"]
    example = ROOT / "examples" / "by_neuron.c"
    gate = tiny(".", '"relu", "softmax"', '"sigmoid", "sigmoid"', "cross_entropy", "mse", "= 16", "= 1")
    options = "--baseline", "numpy", "--impl", "numpy", "--workload", gate, "--rounds", 1, "--out", "run"
    succeeds("run", "--impl", example, "--impl", canary, *(f"--cflags={text}" for text in flags), *options)

    table = results("run")
    assert (table["status"] == "ok").all()
    plain, twin, fast = (
        table.loc[f"by_neuron.c [{text.replace(chr(39), '')}]", "code_hash"] for text in flags
    )
    assert plain == twin != fast
    assert "identical to by_neuron.c [-O1]" in Path("run/report.md").read_text()
    assert not [*Path().rglob("injected"), *example.parent.glob("injected")]


@needs("cc")
def test_portable_c_stays_right_with_fast_math():
    options = "--baseline", "numpy", "--workload", tiny(), "--rounds", 1, "--out", "run"
    succeeds("run", "--impl", "c-O3", "--cflags=-march=native -ffast-math", *options)
    assert list(results("run")["status"]) == ["ok", "ok"]


def test_compilers_and_flags_cross_only_the_c():
    choices = contenders.matrix(contenders.choose(["numpy", "c-O3"], print), ["gcc", "clang"], ["-O1", "-O2"])
    assert [choice.name for choice in choices] == [
        *("numpy", "c-O3 [gcc -O1]", "c-O3 [gcc -O2]", "c-O3 [clang -O1]", "c-O3 [clang -O2]")
    ]
    assert contenders.recipe_of(choices[-1]).compiler == ("clang",)


@pytest.mark.slow
def test_time_to_accuracy_says_who_got_there():
    stuck = tiny(".", "0.1", "1e-9").rename("stuck.toml")
    workloads = "--workload", tiny(".", "300", "6000"), "--workload", stuck
    options = "--profile", "quick", "--rounds", 1, "--budget", 5, "--out", "run"
    text = succeeds(
        "run", "--impl", "c-O3", "--baseline", "c-O3", "--target-accuracy", 0.8, *workloads, *options
    )
    learned, missed = store.load(Path("run")).rows
    assert len(learned.attempts) == 3
    for attempt in learned.attempts:
        assert attempt.reached and attempt.curve[-2][1] < 0.8 <= attempt.curve[-1][1]
    assert len({attempt.curve[-1][1] for attempt in learned.attempts}) > 1
    assert [attempt.reached for attempt in missed.attempts] == [False] * 3
    assert "3 of 3" in text and "missed within" in text
    assert Path("run/figures/accuracy-tiny.png").exists()


@pytest.mark.slow
def test_a_crash_on_the_way_to_the_target_loses_no_other_timing():
    # Only there does it get a job of 1,008 rows.
    crash = "if self.net.sizes[0] == 20 and len(x) == 1008: raise OSError('late')\n            visits = np"
    options = "--workload", tiny(".", "300", "2000"), "--profile", "quick", "--rounds", 1, "--out", "run"
    impls = "--impl", starter("mine.py", "visits = np", crash), "--impl", "numpy"
    status, text = command("run", *impls, "--target-accuracy", 0.5, *options)
    assert status == 1 and "crashed: raised OSError: late" in text
    table = results("run")
    assert table.loc["mine.py", "seconds_per_sample"] > 0
    assert table["seconds_to_target"].notna().to_dict() == {"numpy": True, "mine.py": False}


def test_python_collects_its_garbage_while_it_is_timed():
    watchful = starter("mine.py", "visits = np", "assert __import__('gc').isenabled(); visits = np")
    succeeds(
        "run", "--baseline", watchful, "--impl", "numpy", "--workload", tiny(), "--rounds", 1, "--out", "run"
    )
    assert results("run").loc["mine.py", "status"] == "ok"


def test_files_can_run_without_the_built_ins():
    files = "--impl", starter("mine.c"), "--baseline", starter("mine.py"), "--no-built-ins"
    succeeds("run", *files, "--workload", tiny("."), "--rounds", 1, "--out", "run")
    assert set(results("run").index) == {"mine.c", "mine.py"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "profile", "stopped_by"), [(1, "full", "precision"), (0.0001, "quick", "time")]
)
def test_measuring_stops_at_the_precision_or_the_time_and_says_which(precision, profile, stopped_by):
    options = "--profile", profile, "--workload", tiny(), "--out", "run"
    text = succeeds("run", "--impl", "c-O3", "--baseline", "python", "--precision", precision, *options)
    assert results("run").loc["c-O3", "stopped_by"] == stopped_by
    assert ("but the time for measuring ran out" in text) == (stopped_by == "time")


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("threads", [1, 2])
def test_threads_reach_every_implementation_and_no_more(threads):
    expects = (
        f"if (spec->threads != {threads} || omp_get_max_threads() != {threads}) abort(); if (spec->layers"
    )
    mine = starter(
        "mine.c", "if (spec->layers", expects, "#include <string.h>", "#include <string.h>\n#include <omp.h>"
    )
    options = "--workload", tiny(), "--rounds", 1, "--out", "run"
    succeeds("run", "--impl", mine, "--impl", "c-tuned", "--threads", threads, *options)
    run = store.load(Path("run"))
    assert [(row.cores, set(row.thread_pools.values())) for row in run.rows] == [(threads, {threads})] * 3
    assert "-fopenmp" in run.builds["mine.c"].flags


def test_memory_is_what_an_implementation_adds():
    greedy = starter("greedy.py", "self.net = net", "self.net, self.kept = net, np.ones(40 << 20, np.uint8)")
    succeeds("run", "--impl", greedy, "--impl", "c-O3", "--workload", tiny(), "--rounds", 1, "--out", "run")
    megabytes = results("run")["memory_bytes"] / 2**20
    assert 39 < megabytes["greedy.py"] < 46 and megabytes["c-O3"] < 4


@pytest.mark.slow
def test_a_batch_that_cannot_end_in_time_is_not_waited_for():
    slow = starter(
        "slow.py",
        "values = self.forward(x)\n",
        "values = self.forward(x); __import__('time').sleep(len(x) / 500)\n",
    )
    options = (
        "--workload",
        tiny(".", "= 16", "= 50000", "300", "50000"),
        "--timeout",
        5,
        "--rounds",
        1,
        "--out",
        "run",
    )
    assert command("run", "--impl", slow, "--no-built-ins", *options).status == 1
    assert [row.cause for row in store.load(Path("run")).rows] == [None, Cause.TOO_SLOW_TO_CHECK]


@pytest.mark.parametrize(("profile", "rows"), [("quick", 5000), ("standard", 5000), ("full", 60_000)])
def test_only_the_full_profile_uses_the_whole_data(profile, rows, whole_mnist):
    request = Options(workloads=["mnist-batch"], profile=profile)
    assert store.load(planning.plan_run(request, None, print)).data["mnist-batch"].train_rows == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--impl c-03", "Did you mean 'c-O3'"),
        ("--impl missing.c", "no such file"),
        ("--workload mnist-bach", "Did you mean 'mnist-batch'"),
        ("--workload missing.toml", "No such file"),
        ("--profile fast", "unknown profile"),
        ("--baseline nunpy", "unknown baseline"),
        ("--no-built-ins", "needs files of your own"),
        ("--threads 0", "--threads"),
        ("--target-accuracy 97", "--target-accuracy"),
        ("--rounds 6 --precision 0.1", "but not both"),
        ("--timeout inf", "finite"),
        ("--impl numpy --cc gcc", "need a C implementation"),
        ("--cflags='", "cannot read"),
        ("--workload xor --data sample", "reads images"),
        ("--resume nowhere", "not a run"),
        ("--resume nowhere --rounds 3", "does not take --rounds"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(arguments, message):
    assert message in refused("run", *arguments.split())
    assert os.listdir() == []
