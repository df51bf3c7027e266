"""Checks the result of the timed work itself, at its real size."""

import zlib
from dataclasses import replace

import numpy as np

from mlpbench.data.dataset import Split
from mlpbench.errors import InputError
from mlpbench.harness import reference
from mlpbench.harness.isolation import Failure, Pool, Task
from mlpbench.harness.job import Job, Work
from mlpbench.harness.tolerance import Agreement, Expectation
from mlpbench.harness.trial import run_job
from mlpbench.impls import registry
from mlpbench.impls.registry import Entry
from mlpbench.network.spec import Array

# The equations in NumPy take some 60 µs a step, so for longer jobs two independent C sources stand in.
MAX_NUMPY_STEPS = 4000
WITNESSES = ("c-O3", "c-tuned")
# A tolerance looser than this could hide skipped rows. The job is then repeated at a rate so gentle that
# all of it moves the weights as far as this many steps would, which leaves no room for chaos.
LOOSE = 0.02
GENTLE_STEPS = 16


class Verifier:
    """For one workload. It remembers references and verdicts, since rounds mostly repeat their bits."""

    def __init__(self, work: Work, threads: int) -> None:
        self.work, self.threads = work, threads
        self.expectations: dict[tuple[int, bool], Expectation] = {}
        self.accepted: dict[tuple[str, int, int], float] = {}

    def verify(self, entry: Entry, samples: int, result: Array, pool: Pool) -> float | Failure:
        """The distance from the reference, or why the result is wrong."""
        self.pool = pool
        key = entry.name, samples, zlib.crc32(result.data)
        if key in self.accepted:
            return self.accepted[key]
        agreement = self._expectation(samples, gentle=False).judge(result)
        if agreement.fault:
            return _wrong(agreement, f"{samples:,} samples")
        if agreement.allowed > LOOSE and self.work.workload.training:
            gentle = self._expectation(samples, gentle=True)
            outcome = pool.run(Task(run_job, (entry, gentle.job, self.threads), registry.framework(entry)))
            if outcome.failure:
                return outcome.failure
            if (second := gentle.judge(outcome.messages[0])).fault:
                return _wrong(second, f"{samples:,} samples at a lower rate")
        self.accepted[key] = agreement.distance
        return agreement.distance

    def _expectation(self, samples: int, gentle: bool) -> Expectation:
        if (samples, gentle) not in self.expectations:
            job = self.work.job(samples)
            if gentle:
                job = job.at_rate(min(GENTLE_STEPS * job.batch_size / samples, 1 / 8))
            expectation = self.expectations[samples, gentle] = Expectation(job, self._solve)
            if not np.abs(expectation.exact).max() <= np.finfo(job.net.dtype).max:
                raise InputError(
                    f"{self.work.workload.name} diverges, so no result of it can be checked. "
                    "Lower its learning_rate, or its initial weights."
                )
        return self.expectations[samples, gentle]

    def _solve(self, job: Job) -> Array:
        if job.calls and job.batch_size == 1 and job.samples > MAX_NUMPY_STEPS:
            rows = job.rows
            if job.net.dtype != "float64":  # the inputs as the implementation saw them
                rows = Split(rows.inputs(job.net.dtype), rows.targets(job.net))
            double = replace(job, net=replace(job.net, dtype="float64"), rows=rows)
            outcomes = [self.pool.run(Task(run_job, (registry.find(name), double, 1))) for name in WITNESSES]
            if not any(outcome.failure for outcome in outcomes):
                first, second = (np.asarray(outcome.messages[0]) for outcome in outcomes)
                if np.allclose(first, second, rtol=1e-9, atol=1e-9):
                    return np.asarray((first + second) / 2)
        return reference.expected(job)


def _wrong(agreement: Agreement, work: str) -> Failure:
    return Failure("wrong", f"right on small cases, but wrong on the real work of {work}: {agreement.fault}")
