"""The correctness check. A child process runs the cases, and this process judges what came back."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from mlpbench.errors import Unavailable, Unsupported
from mlpbench.harness import reference
from mlpbench.harness.cases import Case, candidates, shaped_like
from mlpbench.harness.isolation import Failure, Pool, Task
from mlpbench.harness.job import Job, Session
from mlpbench.harness.reference import Mistake
from mlpbench.harness.tolerance import Expectation
from mlpbench.harness.workload import Workload
from mlpbench.impls import registry
from mlpbench.impls.c import driver
from mlpbench.impls.c.build import Recipe
from mlpbench.impls.protocol import Factory
from mlpbench.impls.registry import Entry
from mlpbench.network.params import copied, flatten, unflatten
from mlpbench.network.spec import DTYPES, Array

TAIL_DROPPED = "vector tail dropped: it is right when every width is a multiple of 16, and wrong here"


@dataclass(frozen=True)
class Verdict:
    cases: int  # that passed
    failure: Failure | None
    declined: tuple[str, ...] = ()  # the reasons that it gave for not running other cases
    load_seconds: float = 0.0  # compiling or importing


@dataclass(frozen=True)
class Observation:
    case: Case
    outputs_before: Array
    trained: Array
    outputs_after: Array
    inputs_intact: bool


@dataclass(frozen=True)
class Check:
    seed: int
    workloads: tuple[Workload, ...]  # their networks are the last resort, if every other case is declined
    threads: int = 1
    sanitize: bool = False

    def run(
        self, entries: list[Entry], pool: Pool, on_done: Callable[[int], object] = lambda done: None
    ) -> Iterator[tuple[Entry, Verdict]]:
        tasks = [Task(self._observe_all, (entry,), registry.framework(entry)) for entry in entries]
        for entry, outcome in zip(entries, pool.run_all(tasks, on_done), strict=True):
            seen = [message for message in outcome.messages if isinstance(message, Observation)]
            declined = tuple(
                dict.fromkeys(message for message in outcome.messages if isinstance(message, str))
            )
            passed = next((n for n, observation in enumerate(seen) if _fault(observation)), len(seen))
            failure = outcome.failure
            if passed < len(seen):
                failure = self._explain(entry, seen[passed:], pool)
            elif failure and outcome.messages and isinstance(outcome.messages[-1], Case):
                failure = replace(failure, reason=f"{failure.reason}, in the case {outcome.messages[-1]}")
            elif not failure and not seen:
                failure = Failure(
                    "wrong", f"claims to support nothing, so nothing could be checked: {declined[0]}"
                )
            load_seconds = sum(message for message in outcome.messages if isinstance(message, float))
            yield entry, Verdict(passed, failure, declined, load_seconds)

    def _load(self, entry: Entry, dtype: str) -> Factory:
        if self.sanitize and isinstance(entry.code, Recipe):
            return driver.sanitized(entry.code, dtype)
        return registry.load(entry, dtype)

    def _observe_all(self, entry: Entry) -> Iterator[float | str | Case | Observation]:
        """In the child. Each case is announced first, so that a crash can be blamed on it."""
        factories = {}
        for dtype in DTYPES:
            began = time.perf_counter()
            factories[dtype] = self._load(entry, dtype)
            yield time.perf_counter() - began
        covered: set[tuple[object, ...]] = set()
        declined: set[str] = set()

        def attempt(cases: Iterable[Case], only_if_new: bool) -> Iterator[str | Case | Observation]:
            for case in cases:
                if only_if_new and case.features() <= covered:
                    continue
                yield case
                try:
                    factory = factories[case.net.dtype]
                    factory(case.net, self.threads)  # quicker than drawing data to be declined
                    yield _observe(factory, case, self.threads)
                    covered.update(case.features())
                except Unavailable:
                    raise
                except Unsupported as reason:
                    if str(reason) not in declined:
                        declined.add(str(reason))
                        yield str(reason)

        yield from attempt(candidates(self.seed), only_if_new=True)
        if not covered:
            shapes = {(w.network, w.training.batch_size if w.training else 1) for w in self.workloads}
            for net, batch_size in sorted(shapes, key=str):
                yield from attempt(shaped_like(net, batch_size, self.seed), only_if_new=False)

    def _observe_one(self, entry: Entry, case: Case) -> Iterator[Observation]:
        yield _observe(self._load(entry, case.net.dtype), case, self.threads)

    def _explain(self, entry: Entry, seen: list[Observation], pool: Pool) -> Failure:
        failed = [observation for observation in seen if _fault(observation)]
        first = failed[0]
        mistake = _classic_mistake(failed)
        if mistake is None and first.inputs_intact:
            twin = pool.run(Task(self._observe_one, (entry, first.case.widened()), registry.framework(entry)))
            if not twin.failure and not _fault(twin.messages[0]) and _fails_whatever_the_values(failed):
                mistake = TAIL_DROPPED
        hint = f". This looks like a classic mistake, {mistake}" if mistake else ""
        details = [f"{observation.case}\n    {_fault(observation)}" for observation in failed[:5]]
        return Failure(
            "wrong",
            f"{_fault(first)}, in the case {first.case}{hint}",
            "\n".join([f"{len(failed)} cases failed with seed {self.seed}. The first of them:", *details]),
        )


def _observe(factory: Factory, case: Case, threads: int) -> Observation:
    job = case.job()
    training = Session(factory, job, threads).prepare()
    prediction = Session(factory, replace(job, calls=()), threads).prepare()
    outputs_before, trained = prediction.once(), training.once()
    outputs_after = np.full_like(outputs_before, np.nan)
    training.impl.prepare_predict(training.x, outputs_after)()
    intact = training.inputs_intact() and prediction.inputs_intact()
    return Observation(case, outputs_before, trained, outputs_after, intact)


@lru_cache(maxsize=512)
def _expectations(case: Case) -> tuple[Expectation, Expectation]:
    job = case.job()
    return Expectation(replace(job, calls=())), Expectation(job)


def _fault(seen: Observation) -> str | None:
    prediction, training = _expectations(seen.case)
    if not seen.inputs_intact:
        return "it changed its inputs, which must come back as they were"
    if fault := prediction.judge(seen.outputs_before).fault or training.judge(seen.trained).fault:
        return str(fault)
    net = seen.case.net
    after = Expectation(replace(prediction.job, start=copied(net, unflatten(net, seen.trained))))
    return f"after training, {fault}" if (fault := after.judge(seen.outputs_after).fault) else None


def _classic_mistake(failed: list[Observation]) -> str | None:
    """The one that reproduces the most wrong results. On a single case, two mistakes may give the same."""
    suspects = [
        seen
        for seen in failed[:8]
        if np.isfinite(seen.trained).all() and _expectations(seen.case)[1].judge(seen.trained).fault
    ]

    def reproduces(mistake: Mistake, seen: Observation) -> bool:
        job: Job = _expectations(seen.case)[1].job
        if mistake is Mistake.NO_UPDATE:
            return np.array_equal(seen.trained, flatten(job.start))
        mistaken = Expectation(job, partial(reference.expected, mistake=mistake))
        agreement = mistaken.judge(seen.trained)
        return agreement.fault is None and agreement.distance < 0.01

    votes = {mistake: sum(reproduces(mistake, seen) for seen in suspects) for mistake in Mistake}
    best = max(votes, key=lambda mistake: votes[mistake])
    return best.value if votes[best] > len(suspects) / 2 else None


def _fails_whatever_the_values(failed: list[Observation]) -> bool:
    """Faults that need saturating inputs, say, would also pass a twin by luck."""
    return any(seen.case.kind == "dense inputs" for seen in failed)
