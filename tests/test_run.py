"""`mlpbench run`, from its options to its record."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from mlpbench.harness import catalogue, contenders, planning, record
from mlpbench.harness.isolation import Limits, Pool
from mlpbench.harness.profiles import CORE
from mlpbench.harness.trial import longest_prefix, run_job
from mlpbench.harness.verify import Verifier
from mlpbench.impls import registry
from support import ROOT, needs, refused, results, starter, succeeds, tiny

pytestmark = needs("cc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All six on one workload, in an environment that asks for four threads."""
    home = tmp_path_factory.mktemp("home")
    workload = tiny(home, 'loss = "cross_entropy"', 'loss = "cross_entropy"\ndtype = "float32"')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("OPENBLAS_NUM_THREADS", "4")
        text = succeeds("run", "--profile", "quick", "--workload", workload, "--out", home / "run")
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
    assert table["distance"].between(0, 1e-4, inclusive="neither").all()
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
    assert sorted(stored["peak_flops"]) == ["float32", "float64"]
    assert len({tuple(each["order"]) for each in stored["rounds"]}) > 1
    for row in stored["rows"]:
        assert len(row["rounds"]) == 6
        assert set(row["thread_pools"].values()) <= {1}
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
    succeeds("report", "run.json", "--out", "again")
    for name in ("results.csv", "report.md", "report.html"):
        assert Path("again", name).read_bytes() == (folder / name).read_bytes()


def test_a_run_is_reproduced_from_its_own_copy_of_a_file():
    mine = starter("mine.py")
    succeeds("run", "--impl", mine, "--impl", "numpy", "--workload", tiny(), "--rounds", 1, "--out", "first")
    mine.unlink()
    tiny().unlink()
    run = record.load(Path("first"))
    run.environment.cpu = "An older CPU"
    run.rows[0].result_hash = "other bits"
    record.save(run, Path("first"))

    against = succeeds("reproduce", "first", "--out", "second").partition("Against the original run")[2]
    assert re.search(r"cpu +An older CPU", against)
    assert re.findall(r"(?m)^tiny +(\S+)", against) == [run.rows[0].impl]
    assert [row.samples for row in record.load(Path("second")).rows] == [row.samples for row in run.rows]


def test_without_a_compiler_the_rest_runs(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    succeeds("run", "--impl", "c-tuned", "--workload", tiny(), "--rounds", 1, "--out", "run")
    table = results("run")
    assert dict(table["status"]) == {"numpy": "ok", "c-tuned": "unavailable"}
    assert "Install gcc or clang" in table.loc["c-tuned", "reason"]
    assert table["seconds_per_sample"].isna().tolist() == [False, True]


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
    assert choices[-1].entry().code.compiler == ("clang",)


def test_time_to_accuracy_says_who_got_there():
    stuck = tiny(".", "0.1", "1e-9").rename("stuck.toml")
    workloads = "--workload", tiny(".", "300", "6000"), "--workload", stuck
    options = "--profile", "quick", "--rounds", 1, "--budget", 0.5, "--out", "run"
    text = succeeds(
        "run", "--impl", "c-O3", "--baseline", "c-O3", "--target-accuracy", 0.8, *workloads, *options
    )
    learned, missed = record.load(Path("run")).rows
    for attempt in learned.attempts:
        assert attempt.reached and attempt.curve[-2][1] < 0.8 <= attempt.curve[-1][1]
    assert len({attempt.curve[-1][1] for attempt in learned.attempts}) > 1
    assert [attempt.reached for attempt in missed.attempts] == [False] * 3
    assert "3 of 3" in text and "missed within" in text
    assert Path("run/figures/accuracy-tiny.png").exists()


@pytest.mark.parametrize(
    ("workload", "old", "new"),
    [
        ("mnist-batch", "range(0, len(x), batch_size)", "range(0, min(len(x), 4950), batch_size)"),
        ("mnist-online", "range(0, len(x), batch_size)", "range(0, min(len(x), 4999), batch_size)"),
        ("mnist-predict", "out[:] = self.forward(x)[-1]", "out[:] = self.forward(x)[-1]; out[999:] = out[0]"),
        ("dense-batch", "range(0, len(x), batch_size)", "range(0, min(len(x), 4992), batch_size)"),
    ],
)
def test_skipping_the_last_rows_of_the_real_work_is_wrong(workload, old, new):
    work = catalogue.work_of(catalogue.on_sample(catalogue.find_one(workload)))
    verifier, job = Verifier(work, 1), work.job(work.samples)
    with Pool(Limits(seconds=120)) as pool:
        right, lazy = (
            verifier.verify(entry, work.samples, next(run_job(entry, job, 1)), pool)
            for entry in (registry.find("c-tuned"), registry.find(starter("lazy.py", old, new)))
        )
    assert isinstance(right, float)
    assert (lazy.status, lazy.reason[:20]) == ("wrong", "right on small cases")


def test_threads_that_start_slowly_do_not_shorten_the_timed_work(monkeypatch):
    now = 0.0

    class SlowAtFirst(registry.load(registry.find("numpy"), "float32")):
        def prepare_predict(self, x, out):
            began = now

            def predict():
                nonlocal now
                now += 0.05 if now - began < 0.2 else 0.001

            return predict

    monkeypatch.setattr("time.perf_counter", lambda: now)
    work = catalogue.work_of(catalogue.on_sample(catalogue.find_one("mnist-predict")))
    *_, timed = longest_prefix(SlowAtFirst, work, threads=2, seconds=0.025)
    assert (timed.job.samples, timed.seconds) == (work.samples, pytest.approx(0.001))


@pytest.mark.parametrize(("profile", "rows"), [("quick", 5000), ("standard", 5000), ("full", 60_000)])
def test_only_the_full_profile_uses_the_whole_data(profile, rows, whole_mnist):
    request = planning.Request(workloads=["mnist-batch"], profile=profile)
    assert record.load(planning.plan_run(request, None, print)).data["mnist-batch"].train_rows == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--impl c-03", "Did you mean 'c-O3'"),
        ("--impl missing.c", "no such file"),
        ("--workload mnist-bach", "Did you mean 'mnist-batch'"),
        ("--workload missing.toml", "No such file"),
        ("--profile fast", "unknown profile"),
        ("--baseline nunpy", "unknown baseline"),
        ("--threads 0", "--threads"),
        ("--target-accuracy 97", "--target-accuracy"),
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
