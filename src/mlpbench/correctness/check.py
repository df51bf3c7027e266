"""The check on small, awkward cases. A worker runs them, and this process judges what came back."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mlpbench.correctness import reference
from mlpbench.correctness.cases import Case, Kind
from mlpbench.correctness.observer import General, Observation, Observer
from mlpbench.correctness.reference import Mistake
from mlpbench.correctness.tolerance import Expectation
from mlpbench.errors import Failure
from mlpbench.network.params import copied, flatten, unflatten
from mlpbench.network.spec import Array
from mlpbench.toolchains.recipe import Program
from mlpbench.workers.pool import Pool
from mlpbench.workloads.job import Job
from mlpbench.workloads.session import decoy

MOST_FAILURES = 8  # enough to tell the classic mistakes apart
CHANGED_INPUTS = "it changed its inputs, which must come back as they were"
TAIL_DROPPED = "vector tail dropped: it is right when every width is a multiple of 16, and wrong here"
STALE = (
    "its result comes from the weights that it had before the last set_params. "
    "So it does the work while preparing, or remembers it from an earlier call"
)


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
        passed, faults = 0, list[tuple[Observation, str]]()
        try:
            with self.pool.worker(program) as worker:
                observer = worker.create(Observer, program, self.pool.threads, cases)
                while len(faults) < MOST_FAILURES and (seen := observer.call(Observer.next)):
                    if fault := self._fault(seen):
                        faults.append((seen, fault))
                    else:
                        passed += 1
                declined = observer.call(Observer.declined)
        except Failure:
            if not faults:  # a wrong result that came before the crash is the better clue
                raise
        if faults:
            raise self._diagnosis(program, faults)
        return Passed(passed, declined)

    def _expectation(self, case: Case) -> Expectation:
        if case not in self.expectations:
            self.expectations[case] = Expectation(case.job())
        return self.expectations[case]

    def _fault(self, seen: Observation) -> str | None:
        if not seen.inputs_intact:
            return CHANGED_INPUTS
        prediction = self._expectation(replace(seen.case, trains=False))
        if fault := prediction.judge(seen.outputs).fault:
            return STALE if is_stale(prediction.job, seen.outputs) else str(fault)
        if seen.trained is None or seen.outputs_after is None:
            return None
        training = self._expectation(seen.case)
        if fault := training.judge(seen.trained).fault:
            return STALE if is_stale(training.job, seen.trained) else str(fault)
        net = seen.case.net
        after = Expectation(replace(prediction.job, start=copied(net, unflatten(net, seen.trained))))
        return f"after training, {fault}" if (fault := after.judge(seen.outputs_after).fault) else None

    def _diagnosis(self, program: Program, faults: list[tuple[Observation, str]]) -> Failure:
        (first, fault), failed = faults[0], [seen for seen, _ in faults]
        mistake = (
            None
            if fault in (STALE, CHANGED_INPUTS)
            else self._classic_mistake(failed) or self._dropped_tail(program, failed)
        )
        hint = f". This looks like a classic mistake, {mistake}" if mistake else ""
        others = [f"Also in the case {seen.case}:\n    {fault}" for seen, fault in faults[1:4]]
        return Failure("wrong", f"{fault}, in the case {first.case}{hint}", "\n".join(others))

    def _classic_mistake(self, failed: list[Observation]) -> str | None:
        """The one that reproduces the most wrong results, since on one case two may give the same."""
        suspects = [
            (self._expectation(seen.case).job, trained)
            for seen in failed
            if (trained := seen.trained) is not None
            and np.isfinite(trained).all()
            and self._expectation(seen.case).judge(trained).fault
        ]
        votes = {mistake: sum(_reproduces(mistake, *suspect) for suspect in suspects) for mistake in Mistake}
        best = max(votes, key=lambda mistake: votes[mistake])
        return best.value if votes[best] > len(suspects) / 2 else None

    def _dropped_tail(self, program: Program, failed: list[Observation]) -> str | None:
        # A fault that needs unusual values could pass the wider case by luck.
        plain = [seen.case for seen in failed if seen.case.kind is Kind.DENSE]
        if not plain or all(size % 16 == 0 for size in plain[0].net.sizes):
            return None
        with suppress(Failure), self.pool.worker(program) as worker:
            seen = worker.create(Observer, program, self.pool.threads, [plain[0].widened()]).call(
                Observer.next
            )
            if seen and not self._fault(seen):
                return TAIL_DROPPED
        return None


def is_stale(job: Job, result: Array) -> bool:
    return _is_close(Expectation(replace(job, start=unflatten(job.net, decoy(job)))), result)


def _reproduces(mistake: Mistake, job: Job, trained: Array) -> bool:
    if mistake is Mistake.NO_UPDATE:
        return np.array_equal(trained, flatten(job.start))
    return _is_close(Expectation(job, partial(reference.expected, mistake=mistake)), trained)


def _is_close(expectation: Expectation, result: Array) -> bool:
    # Without nudges, which would cost more runs of the reference than a hint is worth.
    return expectation.distance(result) < 1e-3
