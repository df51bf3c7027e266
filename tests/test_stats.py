"""The statistics, on a fake clock whose truth is known."""

import numpy as np
import pytest

from mlpbench.harness import stats
from mlpbench.harness.profiles import PROFILES
from mlpbench.harness.suite import CALLS_PER_ROUND

TRUE_SECONDS = (3.0, 1.0, 1.0, 7.0)


class FakeClock:
    """A machine that wanders, warms up, gives each process its own luck, and now and then stalls."""

    def __init__(self, seed):
        self.rng, self.slowness = np.random.default_rng(seed), 1.0

    def process(self, seconds):
        self.slowness *= self.rng.lognormal(0.005, 0.02)
        luck = self.rng.lognormal(0, 0.03) * (3 if self.rng.random() < 0.05 else 1)
        stalls = 1 + self.rng.exponential(2, CALLS_PER_ROUND) * (self.rng.random(CALLS_PER_ROUND) < 0.15)
        return list(seconds * self.slowness * luck * stalls)


def simulated(seed, rounds):
    clock, measured = FakeClock(seed), [[] for _ in TRUE_SECONDS]
    for number in range(rounds):
        for impl in stats.round_order(len(TRUE_SECONDS), seed, number):
            measured[impl].append(clock.process(TRUE_SECONDS[impl]))
    return measured


@pytest.mark.parametrize("profile", PROFILES)
def test_intervals_cover_the_truth_95_times_in_100(profile):
    runs = [simulated(seed, PROFILES[profile].rounds) for seed in range(800)]
    gains = [stats.speedup(run[1], run[0]) for run in runs]
    assert 0.94 <= np.mean([gain.low <= 3 <= gain.high for gain in gains]) <= 0.985
    assert 0.94 <= np.mean([stats.speedup(run[1], run[2]).is_tie for run in runs]) <= 0.985
    assert np.median([gain.value for gain in gains]) == pytest.approx(3, rel=0.01)


def test_pairing_cancels_drift():
    drift = np.geomspace(1, 4, 10)
    assert stats.speedup([[t] for t in drift], [[2 * t] for t in drift]) == stats.Estimate(2, 2, 2)


def test_too_few_rounds_give_no_interval_and_no_verdict():
    assert stats.median_of([1, 2, 3, 4, 5, 6]) == stats.Estimate(3.5, 1, 6)
    estimate = stats.speedup([[1]] * 5, [[9]] * 5)
    assert (estimate.value, estimate.has_interval, estimate.is_tie) == (9, False, False)
    assert stats.ranks({"slow": [[9]] * 5, "fast": [[1]] * 5}) == {"fast": 1, "slow": 1}


def test_ties_share_a_rank():
    times = {"slow": [[5]] * 6, "a": [[1], [1.1]] * 3, "b": [[1.1], [1.02]] * 3}
    assert stats.ranks(times) == {"a": 1, "b": 1, "slow": 3}


def test_a_class_of_equal_programs_shares_one_rank():
    def ranks(seed):
        clock, seconds = FakeClock(seed), dict.fromkeys(range(50), 1.0) | {"slower": 1.3}
        measured, names = {name: [] for name in seconds}, list(seconds)
        for number in range(PROFILES["standard"].rounds):
            for place in stats.round_order(len(names), seed, number):
                clock.slowness = 1.1**number
                measured[names[place]].append(clock.process(seconds[names[place]]))
        return stats.ranks(measured)

    right = dict.fromkeys(range(50), 1) | {"slower": 51}
    assert np.mean([ranks(seed) == right for seed in range(30)]) > 0.9


def test_the_order_varies_between_rounds():
    orders = [stats.round_order(6, 0, number) for number in range(12)]
    assert all(sorted(order) == list(range(6)) for order in orders)
    assert len({order[0] for order in orders}) > 3
