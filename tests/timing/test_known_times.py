"""The check's trials, asv's runner, rounds and estimates together, on a fake clock whose times are known."""

import signal
from types import SimpleNamespace

import numpy as np
import pytest

from mlpbench.bench.bench import Bench
from mlpbench.bench.building import Built
from mlpbench.bench.effort import Effort
from mlpbench.correctness.checker import Checker
from mlpbench.failures import Cause
from mlpbench.impls.numpy import Vectorised
from mlpbench.languages.python import PythonFile
from mlpbench.programs.program import Program
from mlpbench.record.estimates import MIN_ROUNDS, TRUSTED_ROUNDS, estimate, had_a_neighbour
from mlpbench.record.schema import Build, Reading
from mlpbench.timing import clock
from mlpbench.timing.measure import GROUP, Measurement, Until
from mlpbench.timing.neighbours import Lookout
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import read_workload
from support import tiny

ROWS = 3000
ONE_CALL = "shuffle = true", "", "epochs = 2", "epochs = 1", "= 16", "= 125"
PREDICTS = "[training]\nepochs = 2\nbatch_size = 16\nlearning_rate = 0.1\nshuffle = true", ""


class Time:
    now = 0.0


class InThisProcess:
    """Stands for a pool and its workers."""

    threads, limits, alive, most_alive, rounds = 1, Limits(), 0, 0, 0
    map, stop_if_closed, begin_round = staticmethod(map), staticmethod(list), staticmethod(lambda *_: None)

    def choices_of_cores(self):
        self.rounds += 1
        return [()]

    def worker(self, *_):
        return Worker(self)


class Worker:
    pause = resume = close = staticmethod(list)
    pauser = SimpleNamespace(find_housekeepers=list, ran_beside_a_timer=False)

    def __init__(self, pool):
        self.pool = pool

    def __enter__(self):
        self.pool.alive += 1
        self.pool.most_alive = max(self.pool.most_alive, self.pool.alive)
        return self

    def __exit__(self, *_):
        self.pool.alive -= 1

    def call(self, function, *arguments):
        return function(*arguments)

    def create(self, factory, *arguments):
        held = factory(*arguments)

        def call(method, *arguments):
            return method(held, *arguments)

        def send(*request):
            self.receive = lambda: call(*request)

        return SimpleNamespace(worker=self, call=call, send=send)

    def runs_for(self, _):
        return True


@pytest.fixture(autouse=True)
def fake_clock(monkeypatch):
    for name in ("timing.rounds", "timing.measure", "programs.session"):
        monkeypatch.setattr(f"mlpbench.{name}.perf_counter", lambda: Time.now)
    monkeypatch.setattr(clock.Clock, "wall", staticmethod(lambda: Time.now))
    monkeypatch.setattr(clock.Clock, "_tick", lambda _: 0)
    monkeypatch.setattr(clock, "own_seconds", lambda usage, _: usage.passed)


def taking(seconds, on_reading=0.0, on_setting=0.0):
    """Right code, whose call on so many samples takes `seconds(samples, earlier calls)`."""

    class Known(Vectorised):
        samples = 0

        def timed(self, function, samples):
            self.samples, self.calls = samples, 0

            def call(*arguments):
                function(*arguments)
                Time.now += seconds(samples, self.calls)
                self.calls += 1

            return call

        def prepare_train(self, x, y, epochs, batch_size):
            return self.timed(super().prepare_train(x, y, epochs, batch_size), len(x) * epochs)

        def prepare_predict(self, x, out):
            return self.timed(super().prepare_predict(x, out), len(x))

        def get_params(self):
            Time.now += on_reading * self.samples
            return super().get_params()

        def set_params(self, params):
            Time.now += on_setting * self.samples
            super().set_params(params)

    return Known


def measured(factories, *changes, rounds=2, pool=None, until=None, lookout=None):
    """The rows, and their estimates. The first is the baseline."""
    pool, work = (
        pool or InThisProcess(),
        catalogue.work_of(read_workload(tiny(".", "300", str(ROWS), *changes))),
    )
    builds = {
        name: Built(
            PythonFile(name, name),
            Build(),
            {"float64": Program(lambda factory=factory: factory, name, warm_up_seconds=0.1)},
        )
        for name, factory in factories.items()
    }
    bench, baseline = Bench(Limits()), next(iter(factories))
    bench.pool, bench.checker, bench.builds, bench.lookout = (
        pool,
        Checker(pool),
        builds,
        lookout or Lookout(0),
    )
    rows = list(bench.check(list(factories), work, Effort(3.75, 1)))
    taken = bench.measure(rows, baseline, until or Until(rounds=rounds))
    return {row.impl: taken.row_after(row) for row in rows}, estimate(taken.readings, baseline)


UNEVEN = {
    "even": lambda n: 5e-6 * n,
    "reports now and then": lambda n: 5e-6 * n + 0.02 * (n // 1000),
    "searches a list that grows": lambda n: 5e-6 * n + 1e-8 * n**2,
    "slows down at the very end": lambda n: 5e-6 * n + 0.5 * (n > 2900),
    "collects garbage once": lambda n: 5e-6 * n + 0.1 * (n > 1700),
    "pays mostly for the call": lambda n: 1 + 1e-6 * n,
    "gets faster as it goes": lambda n: 0.01 * n**0.5,
}


@pytest.mark.parametrize("changes", [ONE_CALL[4:], ONE_CALL], ids=["two calls", "one"])
def test_an_uneven_cost_is_reported_as_what_the_whole_work_takes(changes):
    rows, found = measured(
        {name: taking(lambda n, _, cost=cost: cost(n)) for name, cost in UNEVEN.items()}, *changes
    )
    assert {name: found.time(name).value for name in rows} == pytest.approx(
        {name: cost(ROWS) / ROWS for name, cost in UNEVEN.items()}, rel=1e-6
    )
    assert not any(row.projected for row in rows.values())


def test_compiling_at_the_first_calls_is_preparation():
    rows, found = measured(
        {
            "at once": taking(lambda n, calls: 5e-6 * n + 5 * (calls == 0)),
            "in tiers": taking(lambda n, calls: 5e-6 * n + 0.01 * (calls < 3)),
        },
        *ONE_CALL,
    )
    assert [found.time(name).value for name in rows] == pytest.approx([5e-6, 5e-6])
    assert rows["at once"].prepare_seconds == pytest.approx(5)


def test_a_cost_that_comes_in_only_some_passes_counts():
    factories = {
        "stalls": taking(lambda n, calls: 1e-6 * n * (1 + 2 * (calls % 2))),
        "slow": taking(lambda *_: 1),
    }
    assert measured(factories, *PREDICTS)[1].time("stalls").value == pytest.approx(2e-6, rel=0.02)


def test_work_that_takes_too_long_is_projected_from_its_start():
    rows, found = measured({"slow": taking(lambda n, _: 2e-3 * n)}, *ONE_CALL)
    assert rows["slow"].projected and rows["slow"].samples < rows["slow"].checked_samples == ROWS
    assert found.time("slow").value == pytest.approx(2e-3)


def test_work_that_is_put_off_until_the_result_is_read_is_timed():
    _, found = measured({"late": taking(lambda n, _: 1e-9, on_reading=5e-6)}, *ONE_CALL)
    assert found.time("late").value == pytest.approx(5e-6, rel=1e-4)


def test_work_that_is_done_in_set_params_is_timed_and_is_not_wrong():
    rows, found = measured({"early": taking(lambda n, _: 1e-6 * n, on_setting=20e-6)}, *PREDICTS)
    assert rows["early"].status == "ok" and "set_params" in rows["early"].note
    assert found.time("early").value == pytest.approx(21e-6)


def test_slow_loading_of_the_weights_is_not_work():
    class Loads(taking(lambda n, _: 1e-5 * n)):
        def set_params(self, params):
            Time.now += 0.1
            super().set_params(params)

    assert measured({"honest": Loads}, *PREDICTS)[1].time("honest").value == pytest.approx(1e-5)


def test_an_answer_cannot_be_remembered():
    class Remembers(Vectorised):
        def prepare_predict(self, x, out):
            predict, seen = super().prepare_predict(x, out), set()

            def from_memory():
                predict()
                key = self.params.weights[-1].tobytes()
                Time.now += 1e-9 if key in seen else 20e-6 * len(x)
                seen.add(key)

            return from_memory

    assert measured({"mine": Remembers}, *PREDICTS)[1].time("mine").value == pytest.approx(20e-6)


def test_a_timed_pass_that_skips_its_work_is_wrong():
    class Lazy(taking(lambda n, _: 5e-6 * n)):
        def step(self, *arguments):
            if self.calls != 9:
                super().step(*arguments)

    failure = measured({"lazy": Lazy}, *ONE_CALL)[0]["lazy"].failure
    assert (failure.cause, failure.round) == (Cause.WRONG_RESULT, 1)


def test_many_contenders_share_rounds_in_bounded_groups_and_drift_between_them_cancels():
    def drifting(per_sample):
        return taking(lambda n, _: per_sample * n * (1 + pool.rounds))

    pool, true = InThisProcess(), {f"c{n}": (20 + n) * 1e-6 for n in range(2 * GROUP)}
    rows, found = measured({name: drifting(seconds) for name, seconds in true.items()}, *PREDICTS, pool=pool)
    assert pool.most_alive <= GROUP and pool.rounds == len(rows["c0"].rounds) == 6
    for name, seconds in true.items():
        assert found.speedup(name, "c1").value == pytest.approx(true["c1"] / seconds)
        assert found.speedup(name, "c1").value == pytest.approx(
            found.time("c1").value / found.time(name).value
        )


def test_intervals_hold_the_truth_under_the_real_stopping_rule():
    rng, until = np.random.default_rng(0), Until(40, lambda found: found.are_precise(0.02))

    def measurement(noise):
        readings = {"a": (), "b": ()}
        while not until.reason_to_stop(Measurement(readings), "a"):
            for name, seconds in (("a", 1), ("b", rng.lognormal(0, noise))):
                readings[name] += (Reading(round=len(readings[name]), seconds=seconds, spent_seconds=0.5),)
        return readings

    taken = [measurement(noise) for noise in np.linspace(0.005, 0.05, 1000)]
    assert (
        0.925 <= np.mean([estimate(readings, "a").speedup("b", "a").holds(1) for readings in taken]) <= 0.97
    )
    assert all(TRUSTED_ROUNDS <= len(readings["a"]) <= 40 for readings in taken)


def test_every_entry_gets_the_fewest_rounds_however_slow_it_is():
    slow = [Reading(round=number, seconds=1, spent_seconds=99) for number in range(MIN_ROUNDS)]
    assert Until(1).reason_to_stop(Measurement({"a": slow[:-1]}), "a") is None
    assert Until(1).reason_to_stop(Measurement({"a": slow}), "a") == "time"


@pytest.mark.parametrize(
    ("until", "reason", "rounds"),
    [
        (Until(rounds=3), "rounds", 3),
        (Until(100, lambda found: found.are_precise(0.02)), "precision", TRUSTED_ROUNDS),
        (Until(0, lambda found: found.are_precise(0.02)), "time", MIN_ROUNDS),  # though it is precise
    ],
)
def test_why_the_rounds_ended_is_recorded(until, reason, rounds):
    row = measured({"even": taking(lambda *_: 0.2)}, *PREDICTS, until=until)[0]["even"]
    assert (row.stopped_by, len(row.rounds)) == (reason, rounds)


def rounds_in_three_seconds(impl, lookout=None):
    return measured({"mine": impl}, *PREDICTS, until=Until(3), lookout=lookout)[0]["mine"].rounds


def test_waiting_for_a_neighbour_uses_up_no_time_for_measuring():
    class Waits(Lookout):
        def slice(self, cores):
            Time.now, self.waited = Time.now + 50, self.waited + 50
            return super().slice(cores)

    even = taking(lambda *_: 0.2)
    assert len(rounds_in_three_seconds(even, Waits(0))) == len(rounds_in_three_seconds(even)) > MIN_ROUNDS


def test_a_round_under_ctrl_z_is_repeated_and_uses_up_no_time():
    class Suspended(Lookout):
        def slice(self, cores):
            if len(self.sightings) == 2:
                Time.now += 3600
                signal.raise_signal(signal.SIGCONT)
            return super().slice(cores)

    even = taking(lambda *_: 0.2)
    assert len(rounds_in_three_seconds(even, Suspended(0))) == len(rounds_in_three_seconds(even)) > MIN_ROUNDS


def beside_a_neighbour(shared_rounds, until):
    """The row of code that takes 0.2 s alone and 0.3 s in those rounds, and the time that it is given."""
    pool = InThisProcess()

    def is_shared(*_):
        return pool.rounds - 1 in shared_rounds

    lookout = Lookout(0)
    lookout._sees_one = is_shared
    mine = taking(lambda *_: 0.3 if is_shared() else 0.2)
    rows, found = measured({"mine": mine}, *PREDICTS, pool=pool, until=until, lookout=lookout)
    return rows["mine"], found.time("mine").value * rows["mine"].samples


def numbers(readings):
    return [reading.round for reading in readings]


def test_rounds_beside_a_neighbour_are_set_aside_and_others_are_taken_in_their_place():
    row, seconds = beside_a_neighbour({1, 2, 4}, Until(100, lambda _: True))
    assert (numbers(row.rounds), numbers(row.set_aside)) == ([0, 3, 5, 6], [1, 2, 4])
    assert seconds == pytest.approx(0.2)


def test_a_neighbour_that_never_leaves_costs_no_more_rounds():
    row, seconds = beside_a_neighbour(range(1000), Until(100, lambda _: True))
    assert (len(row.rounds), row.set_aside) == (MIN_ROUNDS, [])
    assert seconds == pytest.approx(0.3) and had_a_neighbour(row.rounds)


def test_no_round_is_set_aside_if_that_would_leave_fewer_than_the_question_needs():
    row, _ = beside_a_neighbour(range(5, 1000), Until(0, fewest=16))
    assert (len(row.rounds), row.set_aside, row.stopped_by) == (16, [], "time")
    assert had_a_neighbour(row.rounds)


def test_a_number_of_rounds_that_was_asked_for_includes_those_set_aside():
    row, _ = beside_a_neighbour({0, 5}, Until(rounds=7))
    assert (numbers(row.rounds), numbers(row.set_aside)) == ([1, 2, 3, 4, 6], [0, 5])


def test_the_time_is_not_up_while_a_brief_visit_has_left_too_few_undisturbed_rounds():
    row, seconds = beside_a_neighbour({3}, Until(1))
    assert (numbers(row.rounds), numbers(row.set_aside), row.stopped_by) == ([0, 1, 2, 4], [3], "time")
    assert seconds == pytest.approx(0.2)


def test_a_figure_that_rests_on_even_one_round_beside_a_neighbour_is_flagged():
    row, _ = beside_a_neighbour({3}, Until(rounds=4))
    assert not row.set_aside and had_a_neighbour(row.rounds)


def test_a_timer_that_only_one_round_saw_keeps_the_waiting_in_every_round(monkeypatch):
    class SeenOnce(InThisProcess):
        def worker(self, *_):
            worker = Worker(self)
            worker.pauser = SimpleNamespace(find_housekeepers=list, ran_beside_a_timer=self.rounds == 2)
            return worker

    monkeypatch.setattr(clock, "own_seconds", lambda usage, _: usage.passed / 2)  # a busy core
    rows, _ = measured({"polls": taking(lambda n, _: 5e-6 * n)}, *ONE_CALL, rounds=3, pool=SeenOnce())
    assert rows["polls"].times == pytest.approx([5e-6] * 3)
    assert all(reading.includes_waiting for reading in rows["polls"].rounds)
