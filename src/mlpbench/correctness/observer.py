"""The worker's side of the check: it runs cases, and sends back what it saw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mlpbench.correctness.cases import FIXED_SEED, Case, candidates
from mlpbench.correctness.fresh_memory import FreshMemory
from mlpbench.errors import Unavailable, Unsupported
from mlpbench.impls.protocol import Implementation
from mlpbench.network.spec import Array, Network
from mlpbench.programs.program import Program
from mlpbench.programs.session import Session, calls_the_implementation, decoy
from mlpbench.workers.child import announce
from mlpbench.workloads.job import Job

SEEDED_CASES = 8  # beyond the fixed ones, for each type


@dataclass(frozen=True)
class Observation:
    case: Case
    outputs: list[Array]  # of each prediction, in the order of the calls
    params: list[Array]  # after each call to train
    inputs_intact: bool


@dataclass(frozen=True)
class General:
    """Stands for enough cases to cover every network of one type that an implementation supports."""

    dtype: str
    seed: int


class Observer:
    def __init__(
        self, program: Program, threads: int, cases: list[Case] | General, fresh_byte: int | None = None
    ) -> None:
        self.memory = FreshMemory(fresh_byte)
        self.factory, self.threads, self.accepts = program.load(), threads, program.accepts
        self.reasons: dict[str, None] = {}
        self.observations = (
            self._general(cases) if isinstance(cases, General) else filter(None, map(self._attempt, cases))
        )

    def next(self) -> Observation | None:
        return next(self.observations, None)

    def declined(self) -> list[str]:
        """The reasons that the implementation gave for not running a case."""
        return list(self.reasons)

    def _general(self, general: General) -> Iterator[Observation]:
        yield from self._covering(FIXED_SEED, general.dtype)
        yield from islice(self._covering(general.seed, general.dtype), SEEDED_CASES)

    def _covering(self, seed: int, dtype: str) -> Iterator[Observation]:
        covered: set[tuple[object, ...]] = set()
        for candidate in candidates(seed, dtype):
            case = candidate.within(self.accepts)
            if not case.features() <= covered and (observation := self._attempt(case)):
                covered |= case.features()
                yield observation

    def _attempt(self, case: Case) -> Observation | None:
        try:
            if self.reasons:  # it may decline thousands, so it is asked before anything is spent on the case
                calls_the_implementation(self.factory)(case.net, self.threads)
            announce(case.when_running)
            observation = self._observe(case, case.job())
            announce("while it was being created for another network")
            return observation
        except Unavailable:
            raise
        except Unsupported as reason:
            self.reasons[str(reason)] = None
            return None

    def _create(self, net: Network, threads: int) -> Implementation:
        self.memory.fill_small_blocks()
        return self.factory(net, threads)

    def _observe(self, case: Case, job: Job) -> Observation:
        """One network begins by predicting, and another by training. `Checker._calls` judges every call."""
        with Session(self._create, replace(job, calls=()), self.threads) as session:
            outputs = [self._once(session), self._once(session, decoy(job))]
            is_intact = session.inputs_intact()
        if not job.calls:
            return Observation(case, outputs, [], is_intact)
        with Session(self._create, job, self.threads) as session:
            params = [self._once(session)]
            outputs.append(session.outputs_now())
            if case.trains_again:
                session.train_further(*case.second_call(job))
                outputs.append(session.outputs_now())  # before get_params, which might bring it up to date
                session.read_params()
                params.append(session.result())
                session.reset()
                outputs.append(session.outputs_now())
                session.run()
                params.append(session.result())
            return Observation(case, outputs, params, is_intact and session.inputs_intact())

    def _once(self, session: Session, start: Array | None = None) -> Array:
        session.reset(start)
        self.memory.fill_stack()
        session.run()
        return session.result()


def result_of(program: Program, job: Job, threads: int) -> Array:
    with Session(program.load(), job, threads) as session:
        return session.once()


def returns_its_weights(program: Program, job: Job, threads: int) -> bool:
    """Whether get_params gives back what set_params was given, apart from rounding."""
    with Session(program.load(), job, threads) as session:
        session.reset()
        session.read_params()
        return bool(np.allclose(session.result(), session.start, rtol=0.01, atol=1e-3))
