"""The worker's side of the check: it runs cases, and sends back what it saw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from mlpbench.correctness.cases import FIXED_SEED, Case, candidates
from mlpbench.errors import Unavailable, Unsupported
from mlpbench.network.spec import Array
from mlpbench.toolchains.recipe import Program
from mlpbench.workers.child import announce
from mlpbench.workloads.job import Job
from mlpbench.workloads.session import Session, calls_the_implementation, decoy

SEEDED_CASES = 8  # beyond the fixed ones, for each type


@dataclass(frozen=True)
class Observation:
    case: Case
    outputs: Array
    inputs_intact: bool
    trained: Array | None = None
    outputs_after: Array | None = None


@dataclass(frozen=True)
class General:
    """Stands for enough cases to cover every network of one type that an implementation supports."""

    dtype: str
    seed: int


class Observer:
    def __init__(self, program: Program, threads: int, cases: list[Case] | General) -> None:
        self.factory, self.threads = program.load(), threads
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
        for case in candidates(seed, dtype):
            if not case.features() <= covered and (observation := self._attempt(case)):
                covered |= case.features()
                yield observation

    def _attempt(self, case: Case) -> Observation | None:
        try:
            if self.reasons:  # it may decline thousands, so it is asked before anything is spent on the case
                calls_the_implementation(self.factory)(case.net, self.threads)
            announce(f"in the case {case}")
            observation = self._observe(case, case.job())
            announce("while it was being created for another network")
            return observation
        except Unavailable:
            raise
        except Unsupported as reason:
            self.reasons[str(reason)] = None
            return None

    def _observe(self, case: Case, job: Job) -> Observation:
        with Session(self.factory, replace(job, calls=()), self.threads) as session:
            seen = Observation(case, _second_result(session), session.inputs_intact())
        if not job.calls:
            return seen
        with Session(self.factory, job, self.threads) as session:
            trained, outputs_after = _second_result(session), session.outputs_now()
            return Observation(
                case, seen.outputs, seen.inputs_intact and session.inputs_intact(), trained, outputs_after
            )


def _second_result(session: Session) -> Array:
    """The first call is from other weights, so whatever is wrongly kept from it shows."""
    session.once(decoy(session.job))
    return session.once()
