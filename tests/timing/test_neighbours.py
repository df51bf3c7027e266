"""Waiting for a core to itself, on a made-up machine whose neighbour comes and goes as each test says."""

import math

import pytest

from mlpbench.timing import neighbours
from mlpbench.timing.neighbours import Lookout, Probe

PATIENCE, SLICE = 20, 0.04


class Machine:
    def __init__(self):
        self.now, self.clock_rate = 0.0, 1.0
        self.choices, self.used = [(0,)], []
        self.visits = []  # the neighbour's: from, until, and on which core

    def is_shared(self, core=0):
        return any(start <= self.now < end and core == where for start, end, where in self.visits)

    def probe(self, core=0):
        self.now += 0.002
        slowing = 1.75 if self.is_shared(core) else 1
        return Probe(counting=12 * slowing / self.clock_rate, dividing=8 / self.clock_rate)

    def timing(self, lookout, slices=25):
        """When each slice began, and what the lookout made of it."""
        starts = []
        lookout.begin()
        for _ in range(slices):
            with lookout.slice(self.choices) as cores:
                self.used.append(cores)
                starts.append(self.now)
                self.now += SLICE
        lookout.remember()
        return starts, lookout.end()


@pytest.fixture
def machine(monkeypatch, tmp_path):
    made_up = Machine()
    monkeypatch.setenv("MLPBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(neighbours, "perf_counter", lambda: made_up.now)
    monkeypatch.setattr(neighbours, "probe", made_up.probe)
    monkeypatch.setattr(neighbours, "separate_cores", lambda: (0, 1))
    return made_up


@pytest.mark.parametrize("core", [0, 1])
def test_no_slice_begins_beside_a_neighbour_or_in_its_short_pauses(machine, core):
    lookout, machine.choices = Lookout(PATIENCE), [(0, 1)]
    machine.visits = [(start, start + 0.95, core) for start in range(3, 10)]
    starts, watch = machine.timing(lookout, 50)
    assert [start for start in starts if 3.01 < start < 9.95] == []
    assert watch.seconds_waited == pytest.approx(7, abs=0.2)
    assert 0 < watch.shared < 0.05


def test_a_free_core_is_taken_at_once_and_it_waits_only_while_all_are_shared(machine):
    lookout, machine.choices = Lookout(PATIENCE), [(0,), (1,)]
    machine.visits = [(0, 100, 0), (2.5, 5, 1)]
    starts, watch = machine.timing(lookout)
    assert set(machine.used) == {(1,)}
    assert starts[0] < 2.1 and [start for start in starts if 2.51 < start < 5] == []
    assert watch.seconds_waited == pytest.approx(2.6, abs=0.1)
    assert watch.shared < 0.05


def test_a_lower_clock_rate_is_no_neighbour(machine):
    lookout = Lookout(PATIENCE)
    machine.clock_rate = 0.5
    _, watch = machine.timing(lookout)
    assert (watch.shared, watch.seconds_waited) == (0, 0)


def test_one_that_never_leaves_is_waited_for_once(machine):
    lookout = Lookout(PATIENCE)
    machine.visits = [(0, 100, 0), (200, 210, 0)]
    first, second = (machine.timing(lookout)[1] for _ in range(2))
    assert (first.shared, round(first.seconds_waited)) == (1, PATIENCE)
    assert (second.shared, second.seconds_waited) == (1, 0)
    machine.now = 100
    machine.timing(lookout)
    machine.now = 200
    assert machine.timing(lookout)[0][0] > 210


def test_a_free_core_shows_what_a_shared_one_could_do(machine):
    machine.visits = [(0, 10, 0)]
    assert machine.timing(Lookout(PATIENCE))[0][0] > 10


def test_a_later_grading_knows_the_machine(machine):
    machine.timing(Lookout(PATIENCE))
    machine.visits = [(0, 10, 0), (0, 10, 1)]
    assert machine.timing(Lookout(PATIENCE))[0][0] > 10


def test_a_neighbour_that_was_there_from_the_start_shows_when_it_leaves(machine):
    machine.visits = [(0, 2.5, 0), (0, math.inf, 1)]
    _, watch = machine.timing(Lookout(PATIENCE))
    assert watch.strain_assumed == pytest.approx(1.75 * watch.strain_known)


def test_a_damaged_memory_of_the_machine_is_replaced(machine, tmp_path):
    machine.timing(Lookout(PATIENCE))
    (file,) = (tmp_path / "cache").iterdir()
    file.write_text("{")
    machine.timing(Lookout(PATIENCE))
    assert Probe.model_validate_json(file.read_text()) == Probe(counting=12, dividing=8)
