"""An implementation's first meeting with a workload: how much of it to time, and a result to check."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from mlpbench.harness.job import Job, Session, Work
from mlpbench.impls import registry
from mlpbench.impls.protocol import Factory
from mlpbench.impls.registry import Entry
from mlpbench.network import formulas
from mlpbench.network.params import unflatten
from mlpbench.network.spec import Array

MAX_GROWTH = 256  # from one attempt to the next, in case a small job says little about a large one


@dataclass(frozen=True)
class Trial:
    samples: int  # that a timed call will do
    seconds: float  # that this takes
    prepare_seconds: float
    checked_samples: int  # the whole work if that is quick enough, or else `samples`
    result: Array  # after `checked_samples`
    inputs_intact: bool


def settling_seconds(threads: int) -> float:
    """A library's new threads may share one core, and crawl, until the scheduler parts them."""
    return 0.3 if threads > 1 else 0.0


def longest_prefix(factory: Factory, work: Work, threads: int, seconds: float) -> Iterator[Session]:
    """Ever longer jobs, each already run. The last is the longest that should fit in `seconds`."""
    prefixes = work.prefixes()
    session = Session(factory, work.job(prefixes[0]), threads).prepare()
    session.once()  # a first call may compile
    while True:
        settled = time.perf_counter() + settling_seconds(threads)
        session.once()
        while time.perf_counter() < settled:
            session.once()
        yield session
        affordable = session.job.samples * min(seconds / max(session.seconds, 1e-9), MAX_GROWTH)
        longer = [samples for samples in prefixes if session.job.samples < samples <= affordable]
        if not longer:
            return
        session = Session(factory, work.job(longer[-1]), threads).prepare()


def run_trial(
    entry: Entry,
    work: Work,
    threads: int,
    call_seconds: float,
    whole_seconds: float,
    fixed: tuple[int, int] | None,
) -> Iterator[Trial | None]:
    """In a child. `fixed` repeats an earlier run's (samples, checked samples)."""
    factory = registry.load(entry, work.workload.network.dtype)
    if fixed:
        timed = Session(factory, work.job(fixed[0]), threads).prepare()
        timed.once()
        timed.once()
        checked_samples = fixed[1]
    else:
        for timed in longest_prefix(factory, work, threads, call_seconds):  # noqa: B007
            yield None  # a sign of life
        fits = timed.seconds * work.samples / timed.job.samples <= whole_seconds
        checked_samples = work.samples if fits else timed.job.samples
    checked = timed
    if checked_samples != timed.job.samples:
        checked = Session(factory, work.job(checked_samples), threads).prepare()
        checked.once()
    yield Trial(
        timed.job.samples,
        timed.seconds,
        timed.prepare_seconds,
        checked_samples,
        checked.result(),
        checked.inputs_intact(),
    )


def run_job(entry: Entry, job: Job, threads: int) -> Iterator[Array]:
    """In a child."""
    yield Session(registry.load(entry, job.net.dtype), job, threads).prepare().once()


def score(work: Work, job: Job, result: Array) -> tuple[float, float]:
    """The loss and the accuracy on test rows."""
    net, test = job.net, work.dataset.test if job.calls else job.rows
    outputs = formulas.outputs(net, unflatten(net, result), test.inputs(net.dtype)) if job.calls else result
    accuracy = float((formulas.classes(outputs) == test.labels).mean())
    return formulas.mean_loss(net, outputs, test.targets(net)), accuracy
