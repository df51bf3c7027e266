"""Reports and comparisons, from records with invented times."""

import re
from pathlib import Path

import numpy as np
import pytest

from mlpbench.record import store
from mlpbench.record.estimates import Estimate
from mlpbench.reports import caveats, findings, table, units
from mlpbench.workloads import catalogue
from support import analysed, invented_run, readings, refused, saved, succeeds

SECONDS = {"python": 1e-2, "numpy": 1e-4, "c-O0": 1e-3, "c-O3": 2e-4, "c-asm": 2e-4, "c-tuned": 5e-6}


def same_code(run):
    run.builds["c-asm"].code_hashes = run.builds["c-O3"].code_hashes = {"float64": "same"}
    return run


def test_the_usual_questions_are_answered_whichever_way_they_fall(report):
    run = same_code(invented_run({"xor": SECONDS | {"numpy": 1e-3}, "mnist-online": SECONDS}))
    answers = dict(re.findall(r"### (.*\?)\n\n- (.*)", report(run)))
    assert re.match(
        r"Against numpy, c-O3 is faster on xor and slower on mnist-online.* "
        r"(1.99|2.0.)× slower on mnist-online to 5.0.× faster",
        answers["How much faster is C than NumPy?"],
    )
    assert re.search(
        r"No\. .* same machine code.* differ by up to [01]\.\d%",
        answers["Does going through assembly buy anything?"],
    )
    assert "Does C's lead grow with the network?" not in answers


@pytest.mark.parametrize(
    ("wide", "trend", "crossing"),
    [(4, "shrinks", "from hidden width 64 on"), (0.1, "grows", "not clearly ahead")],
)
def test_the_sweeps_show_the_trend(report, wide, trend, crossing):
    times = {"width-sweep-16": {"numpy": 1, "c-O3": 0.5}, "width-sweep-64": {"numpy": 1, "c-O3": wide}}
    text = report(invented_run(times))
    assert f"For c-O3, it {trend}" in text and crossing in text
    assert Path("run/figures/width-sweep.svg").exists()


def test_warnings():
    def warned(run):
        return " ".join(caveats.doubts(analysed(run)))

    run = same_code(invented_run({"xor": SECONDS}))
    run.environment.blas_variables = {}
    run.environment.mlpbench_git = run.environment.working_directory_git = None
    assert warned(run) == ""
    run.environment.blas_variables = {"OPENBLAS_CORETYPE": "Haswell"}
    assert "OPENBLAS_CORETYPE=Haswell" in warned(run)
    assert "noise control failed" in warned(same_code(invented_run({"xor": SECONDS | {"c-asm": 3e-4}})))
    few = invented_run({"xor": SECONDS}, rounds=3)
    assert "too few rounds" in warned(few)
    assert table.results(analysed(few))["speedup_low"].isna().all()


@pytest.mark.parametrize(
    ("reading", "warning"),
    [
        ({"shared": 0.1, "waited": 0.01, "includes_waiting": True}, None),
        ({"shared": 0.5}, units.NEIGHBOUR),
        ({"waited": 0.5}, caveats.busy_sentence(0.5)),
        ({"waited": 0.5, "includes_waiting": True}, caveats.waiting_sentence("numpy")),
    ],
)
def test_what_other_programs_did_is_a_warning_only_if_it_could_move_a_figure(reading, warning):
    run = invented_run({"xor": {"numpy": 1e-5}})
    run.environment.blas_variables, run.load_before = {}, 50
    run.rows[0].rounds = [each.model_copy(update=reading) for each in run.rows[0].rounds]
    assert list(caveats.doubts(analysed(run)))[-1:] == ([warning] if warning else [])


def test_useful_operations_leave_out_the_zeros(report):
    run = invented_run({"mnist-batch": {"numpy": 1e-6}})
    run.rows[0].rounds = readings([1e-6] * 8)
    run.data["mnist-batch"].density, run.peak_flops = 0.25, {"float32": 150e9}
    (row,) = table.results(analysed(run)).itertuples()
    assert row.gflops_nominal == pytest.approx((4 * 784 * 128 + 6 * 1280) / 1000)
    assert row.gflops_useful == pytest.approx((784 * 128 + 6 * 1280) / 1000)
    text = report(run)
    assert "exceed the peak: numpy would reach" in text
    assert re.search(r"mnist-batch \|\n.*\n\| numpy \| 60 s", text)


@pytest.mark.usefixtures("blank_pictures")
def test_machines_stand_side_by_side_with_ratios_of_their_own():
    slow = invented_run({"xor": {"numpy": 8e-3, "c-O3": 4e-3}})
    fast = invented_run({"xor": {"numpy": 1e-3, "c-O3": 1e-4}})
    slow.environment.cpu, fast.environment.cpu = "Tortoise", "Hare"
    succeeds("report", saved(slow, "slow"), saved(fast, "fast"), "--out", "both")
    text = Path("both/report.md").read_text()
    assert "Tortoise" in text and "Hare" in text
    assert re.search(r"\| c-O3 \| 4.0. ms (1.99|2.00)× faster.* \| [\d.]+ µs (9.9.|10.0)× faster", text)
    assert all(Path(f"both/figures/run-{number}-overview.svg").exists() for number in (1, 2))


def test_a_wide_interval_is_undecided_and_never_a_tie(report):
    run = invented_run({"xor": {"numpy": 1, "c-O3": 1}})
    run.rows[1].rounds = readings([0.7, 1.4, 0.8, 1.3] * 2)
    text = report(run)
    assert (
        "numpy (undecided)" in text
        and "None is clearly the fastest" in text
        and not re.search(r"\btied?\b", text)
    )


def test_a_workload_named_like_a_sweep_is_an_ordinary_one():
    run = invented_run({"batch-sweep-64": SECONDS})
    run.plan.workloads = [run.plan.workloads[0].changed(network={"sizes": (16, 8, 4)})]
    run.plan.sweeps = catalogue.sweeps_among(run.plan.workloads)
    assert "c-tuned is the fastest on batch-sweep-64" in findings.answer(analysed(run))


def test_flags_that_the_baseline_lacks_are_named():
    run = invented_run({"xor": {"c-O3": 2, "mine.c": 1}})
    run.plan.baseline = "c-O3"
    for built, flags in zip(run.builds.values(), (["-O3"], ["-O3", "-march=native"]), strict=True):
        built.compiler, built.flags = "cc", flags
    assert "mine.c was built with -march=native" in " ".join(caveats.doubts(analysed(run)))


def test_the_noise_control_alarms_in_at_most_one_healthy_run_in_20():
    rng = np.random.default_rng(0)
    run = same_code(invented_run({name: {"c-O3": 1, "c-asm": 1} for name in catalogue.STANDARD}))

    def alarms():
        for row in run.rows:
            row.rounds = readings(rng.lognormal(0, 0.1, 15))
        return any("noise control" in warning for warning in caveats.doubts(analysed(run)))

    assert np.mean([alarms() for _ in range(300)]) <= 0.05


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 4', '"version": 5', "format version 5"),
        ('"rows": [', '"rows": [], "moved": [', "has no rows"),
        ('"plan"', '"plot"', "plan is missing"),
        ("{", "", "damaged"),
    ],
)
def test_a_damaged_record_is_named(old, new, message):
    file = saved(invented_run({"xor": SECONDS}), "run") / store.FILE_NAME
    file.write_text(file.read_text().replace(old, new, 1))
    assert message in refused("report", "run")


def test_the_record_hides_the_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    run = invented_run({"xor": {"numpy": 1}})
    run.builds["numpy"].flags = ["-I/home/someone/include", "/home/someone/a.c", "/home/someone-else"]
    assert store.load(saved(run, "run")).builds["numpy"].flags == [
        "-I~/include",
        "~/a.c",
        "/home/someone-else",
    ]


def test_durations_take_a_readable_unit():
    assert [units.duration(s) for s in (2.5e-7, 0.00099996, 100, 7200, 1e6)] == [
        *("250 ns", "1.00 ms", "100 s", "2.00 h", "11.6 days")
    ]


@pytest.mark.parametrize(
    ("gain", "words"),
    [
        (Estimate(0.00584, 0.0057, 0.006), "171× slower [167, 175]"),
        (Estimate(3, 2.9, 3.1), "3.00× faster [2.90, 3.10]"),
        (Estimate(1, 0.99, 1.01), "equal within 2%"),
        (Estimate(1.1, 0.8, 1.5), "1.10× faster (undecided) [1.25× slower, 1.50× faster]"),
        (Estimate(0.5, np.nan, np.nan), "2.00× slower (undecided)"),
        (Estimate(0.998, 0.9, 1.1), "about as fast (undecided) [1.11× slower, 1.10× faster]"),
        (Estimate(1.05, 0.999, 1.1), "1.05× faster (undecided) [1.00×, 1.10× faster]"),
        (units.Projected(3, 2.9, 3.1), "3.00× faster (projected)"),
    ],
)
def test_a_speed_is_given_in_words(gain, words):
    assert units.judged_ratio(gain) == words


def test_a_range_of_speeds_never_starts_at_one():
    even, ahead = Estimate(1.001, 0.9, 1.1), Estimate(3, 2.9, 3.1)
    assert units.span([even, ahead], 0.02, "numpy") == "up to 3.00× faster than numpy"
    assert units.span([even], 0.02, "numpy") == "about as fast as numpy (undecided)"


def test_a_rate_above_the_peak_and_a_shared_core_are_caveats():
    run = invented_run({"mnist-batch": {"numpy": 1e-4, "c-O3": 1e-9}})
    run.peak_flops, run.plan.threads = {"float32": 100e9}, 2
    for row in run.rows:
        row.cores = 1
    doubts = " ".join(caveats.doubts(analysed(run)))
    assert "c-O3 on mnist-batch ran faster" in doubts
    assert "only one physical core" in doubts


def test_a_range_of_speeds_says_if_only_some_are_projected():
    gains = [Estimate(2, 1.9, 2.1), units.Projected(3, 2.9, 3.1)]
    assert units.span(gains, 0.02) == "2.00× to 3.00× faster (partly projected)"
