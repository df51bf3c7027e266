"""The check on small, awkward cases. A worker runs them, and this process judges what came back."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mlpbench.correctness import diagnosis
from mlpbench.correctness.cases import Case
from mlpbench.correctness.causes import Fault
from mlpbench.correctness.fresh_memory import NAN_BYTE
from mlpbench.correctness.narrowing import Narrowing, Outcome, Seen
from mlpbench.correctness.observer import General, Observation, Observer, returns_its_weights
from mlpbench.correctness.tolerance import Expectation
from mlpbench.failures import Cause, Failure
from mlpbench.network.params import Params, unflatten
from mlpbench.network.spec import Array
from mlpbench.programs.program import Program
from mlpbench.programs.session import decoy
from mlpbench.workers.pool import Pool


@dataclass(frozen=True)
class Passed:
    cases: int
    declined: list[str]  # the reasons that it gave for not running others


class Checker:
    """It keeps each case's right answer, for the next implementation."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.expectations: dict[Case, Expectation] = {}

    def check(self, program: Program, cases: list[Case] | General) -> Passed:
        """Raises `Failure` unless every case is right or declined."""
        if not cases:
            return Passed(0, [])
        passed = 0
        with self.pool.worker(program) as worker:
            observer = worker.create(Observer, program, self.pool.threads, cases, NAN_BYTE)
            while seen := observer.call(Observer.next):
                if not seen.inputs_intact:
                    raise Failure(Cause.CHANGED_ITS_INPUTS, during=seen.case.when_running)
                if not program.differs and (fault := self._fault(seen)):
                    break
                passed += 1
            else:
                return Passed(passed, observer.call(Observer.declined))
        raise self.diagnosed(program, seen.case, fault, not isinstance(cases, General))

    def outcome(self, program: Program, case: Case, fresh_byte: int = NAN_BYTE) -> Outcome:
        """One experiment. It gets a new worker, so that nothing is left from an earlier one."""
        with suppress(Failure), self.pool.worker(program) as worker:
            observer = worker.create(Observer, program, self.pool.threads, [case], fresh_byte)
            if (seen := observer.call(Observer.next)) and seen.inputs_intact:
                return self._fault(seen) or Seen.RIGHT
        return Seen.NOTHING

    def _expectation(self, case: Case) -> Expectation:
        if case not in self.expectations:
            self.expectations[case] = Expectation(case.job())
        return self.expectations[case]

    def _fault(self, seen: Observation) -> Fault | None:
        for calls, right, result, earlier in self._calls(seen):
            if differences := right.agreement(result).faults:
                return Fault(right, result, differences, calls, earlier)
        return None

    def _calls(self, seen: Observation) -> Iterator[tuple[str, Expectation, Array, Params | None]]:
        """Each call that the observer made: the calls up to it, what is right, what it gave, and the
        weights before.
        """
        case = seen.case
        prediction = self._expectation(replace(case, trains=False))
        start, prepared = prediction.job.start, unflatten(case.net, decoy(prediction.job))

        def predicting(weights: Params) -> Expectation:
            return Expectation(replace(prediction.job, start=weights))

        yield "", prediction, seen.outputs[0], prepared
        yield "predict, set_params, predict", predicting(prepared), seen.outputs[1], start
        if not case.trains:
            return
        training, trained = self._expectation(case), unflatten(case.net, seen.params[0])
        yield "", training, seen.params[0], prepared
        yield "train, predict", predicting(trained), seen.outputs[2], start
        if not case.trains_again:
            return
        second = replace(training.job, start=trained, calls=(case.second_call(training.job),))
        further = unflatten(case.net, seen.params[1])
        yield "train, predict, train", Expectation(second), seen.params[1], start
        yield "predict, train, predict", predicting(further), seen.outputs[3], trained
        yield "train, set_params, predict", prediction, seen.outputs[4], further
        yield "train, set_params, train", training, seen.params[2], further

    def diagnosed(
        self, program: Program, case: Case, fault: Fault, is_for_one_network: bool = True
    ) -> Failure:
        if cause := self._plain_cause(program, case, fault):
            return Failure(Cause.WRONG_RESULT, cause, f"The case has {case}.\n{fault.differences[0]}")
        narrowing = Narrowing(partial(self.outcome, program), case, fault)
        found = narrowing.narrowed()
        finding, example = diagnosis.finding(found), diagnosis.smallest_case(found)
        if cause := narrowing.cause(is_for_one_network):
            return Failure(Cause.WRONG_RESULT, cause, f"{diagnosis.TESTED}\n{finding}\n{example}")
        return Failure(Cause.WRONG_RESULT, finding, example)

    def _plain_cause(self, program: Program, case: Case, fault: Fault) -> str | None:
        """Causes after which there is nothing to narrow down."""
        again = self.outcome(program, case)
        if again is Seen.RIGHT:
            return diagnosis.RIGHT_ALONE
        if isinstance(again, Fault) and not np.array_equal(again.result, fault.result, equal_nan=True):
            twice = self.outcome(program, case)
            if not (isinstance(twice, Fault) and np.array_equal(twice.result, again.result, equal_nan=True)):
                return diagnosis.UNSTEADY  # it could pass any experiment by luck
        if self.outcome(program, case, fresh_byte=0) is Seen.RIGHT:
            return diagnosis.UNINITIALISED
        with suppress(Failure), self.pool.worker(program) as worker:
            if case.trains and not worker.call(returns_its_weights, program, case.job(), self.pool.threads):
                return diagnosis.NOT_RETURNED
        return None
