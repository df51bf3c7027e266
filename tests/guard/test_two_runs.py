"""`mlpbench compare RUN RUN`, and with it the gate's rules, on made-up times."""

import json
import random
import re

import pytest

from mlpbench.guard.gate import PASSES, Gate, Pair
from mlpbench.guard.two_revisions import FEWEST_ROUNDS
from mlpbench.record.differences import Change
from mlpbench.record.estimates import MIN_ROUNDS, mean_of
from mlpbench.record.schema import Row
from mlpbench.timing.measure import LOOK_CONFIDENCE
from support import command, invented_run, readings, refused, saved, with_status

SECONDS = {"numpy": 1e-4, "c-O3": 2e-4}


def run_of(times=SECONDS, rounds=12):
    return invented_run({"xor": times}, rounds)


def compared(before, after, *options):
    """The exit status, and the ground for the last row's answer."""
    status, text = command("compare", saved(before, "a"), saved(after, "b"), "--json", *options)
    return status, json.loads(text)["rows"][-1]["ground"]


@pytest.mark.parametrize(
    ("factor", "options", "status", "shown"),
    [
        (1.02, [], 0, []),
        (0.5, [], 0, ["faster"]),
        (1.08, [], 0, ["slower"]),
        (1.3, [], 1, ["regression"]),
        (1.3, ["--threshold", 0.5], 0, ["slower"]),
    ],
)
def test_only_real_changes_are_shown(factor, options, status, shown):
    after = run_of(SECONDS | {"c-O3": factor * SECONDS["c-O3"]})
    finished = command("compare", saved(run_of(), "a"), saved(after, "b"), *options)
    assert finished.status == status
    assert re.findall(r"(?m)^xor .*% +([a-z]+)", finished.text) == shown


@pytest.mark.parametrize(
    ("factors", "answer"),
    [
        ([0.7, 1.5, 1.6, 0.9] * 3, (2, "too_uncertain")),
        ([0.9, 1.1] * 6, (0, "within_the_threshold")),  # it is undecided, but cannot be twice the threshold
        ([1.05, 1.3] * 6, (1, "slower")),  # surely slower, and measured past the threshold
        ([1.02, 1.2] * 6, (2, "too_uncertain")),  # measured past the threshold, but not surely slower
        ([1] * 6, (2, "too_few_rounds")),
        ([2] * 6, (1, "slower")),
    ],
)
def test_a_pass_is_earned(factors, answer):
    after = run_of()
    after.rows[-1].rounds = readings([factor * SECONDS["c-O3"] for factor in factors])
    assert compared(run_of(), after) == answer


@pytest.mark.parametrize(
    ("source", "answer"), [("same", (0, "within_the_threshold")), ("new", (2, "projected"))]
)
def test_a_projected_time_passes_only_if_the_code_is_the_same(source, answer):
    before, after = run_of(), run_of()
    after.rows[-1].projected = True
    before.builds["c-O3"].source_hash, after.builds["c-O3"].source_hash = "same", source
    assert compared(before, after) == answer


@pytest.mark.parametrize(
    ("was", "now", "answer"),
    [
        *(
            (was, now, (1, "broken"))
            for was in ("ok", None, "crashed")
            for now in ("wrong", "crashed", "timeout")
        ),
        *((was, "ok", (0, "nothing_earlier")) for was in (None, "wrong", "crashed", "unsupported")),
        ("ok", "unsupported", (1, "no_longer_runs")),
        ("differs", "unavailable", (1, "no_longer_runs")),
        ("ok", "differs", (1, "now_differs")),
        ("differs", "differs", (0, "within_the_threshold")),
        ("differs", "ok", (0, "within_the_threshold")),
        (None, "differs", (2, "never_checked")),
        ("unavailable", "ok", (2, "not_run")),
        ("unavailable", "unavailable", (2, "not_run")),
        ("ok", None, (2, "not_run")),
        ("unsupported", "unsupported", (2, "declined")),  # it declined every workload
    ],
)
def test_each_change_of_status_has_its_answer(was, now, answer):
    before, after = run_of(), run_of()
    for run, status in ((before, was), (after, now)):
        with_status(run.rows[-1], status) if status else run.rows.pop()
    assert compared(before, after) == answer
    assert command("compare", "a", "b", "--markdown", "summary.md").status == answer[0]


@pytest.mark.parametrize("factor", [1, 2])
def test_runs_from_two_processors_say_nothing_about_the_code(factor):
    after = run_of({impl: factor * seconds for impl, seconds in SECONDS.items()})
    after.environment.cpu = "another processor"
    assert compared(run_of(), after) == (2, "timed_unalike")


def test_code_that_differs_is_gated_on_its_score():
    before, after = run_of(), run_of()
    for run, accuracy in ((before, 0.9), (after, 0.8)):
        run.rows[-1].differs, run.rows[-1].accuracy = "a table", accuracy
    assert compared(before, after) == (1, "scores_lower")


def test_a_slowdown_in_one_process_of_four_rarely_passes():
    chance, gate, passes = random.Random(0), Gate(0.05, FEWEST_ROUNDS), 0
    for _ in range(300):
        ratios = []
        while len(ratios) < 40 and not (
            len(ratios) >= MIN_ROUNDS and gate.is_settled(mean_of(ratios, LOOK_CONFIDENCE), len(ratios))
        ):
            ratios.append(chance.gauss(1, 0.01) / chance.choice([1, 1, 1, 2]))
        row, gain = Row(workload="xor", impl="net.c", rounds=readings(ratios)), mean_of(ratios)
        passes += (
            gate.ground(Pair("xor", "net.c", row, row, Change("xor", "net.c", gain, gain, gain))) in PASSES
        )
    assert 0 < passes <= 9


def test_unlike_work_is_refused():
    threads, data, batch = (run_of() for _ in range(3))
    threads.plan.threads = 2
    data.data["xor"].checksum = "other"
    batch.plan.workloads = [batch.plan.workloads[0].changed(training={"batch_size": 2})]
    unlike = {
        "threads": threads,
        "data differs": data,
        "batch_size": batch,
        "in common": invented_run({"or": SECONDS}),
    }
    saved(run_of(), "first")
    for number, (reason, run) in enumerate(unlike.items()):
        assert reason in refused("compare", "first", saved(run, str(number)))
