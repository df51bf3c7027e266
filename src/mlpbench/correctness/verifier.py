"""Verifies results of a workload's real work, at its real size."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from mlpbench.correctness import reference
from mlpbench.correctness.causes import Fault, cause_of
from mlpbench.correctness.diagnosis import place_of
from mlpbench.correctness.observer import result_of
from mlpbench.correctness.tolerance import Agreement, Expectation
from mlpbench.data.dataset import Split
from mlpbench.errors import InputError
from mlpbench.failures import Cause, Failure
from mlpbench.languages import lookup
from mlpbench.network.params import unflatten
from mlpbench.network.spec import Array
from mlpbench.programs.program import Program
from mlpbench.programs.session import decoy
from mlpbench.workers.pool import Pool
from mlpbench.workloads.job import Job
from mlpbench.workloads.work import Work

EQUATIONS = ""  # in place of the name of a stand-in
# NumPy takes too long over this many single rows, so a built-in C source in float64 stands in for it.
MAX_NUMPY_STEPS = 4000
STAND_INS = ("c-O3", "c-tuned")
STAND_IN_SECONDS = 600  # they are ours, so --timeout does not apply
# A tolerance looser than this could hide skipped rows. The job is then repeated at a rate so gentle that
# all of it moves the weights as far as GENTLE_STEPS steps would, which leaves no room for chaos.
LOOSE = 0.02
GENTLE_STEPS = 16


@dataclass(frozen=True)
class Accepted:
    distance: float
    stand_in: str  # the built-in that judged it. Empty if the equations did.
    note: str = ""


class Verifier:
    """For one workload. It keeps the right answers, which are found by the `Job` object itself."""

    def __init__(self, work: Work, pool: Pool) -> None:
        self.work, self.pool = work, pool
        self.jobs: dict[tuple[int, bool], Job] = {}
        self.expectations: dict[tuple[Job, str], Expectation] = {}
        self.stand_ins: dict[str, Program] = {}
        self.lock = threading.Lock()

    def job(self, samples: int, gentle: bool = False) -> Job:
        """The start of the work. Its right answer is kept for as long as the verifier is."""
        job = self.work.job(samples)
        if gentle:
            job = job.at_rate(min(GENTLE_STEPS * job.batch_size / samples, 1 / 8))
        return self.jobs.setdefault((samples, gentle), job)

    def verify(self, program: Program, job: Job, result: Array) -> Accepted:
        """Raises `Failure` if the result is wrong."""
        agreement, name, right = self._agreement(program, job, result)
        _refuse_if_wrong(program, right, result, agreement)
        return Accepted(agreement.distance, name)

    def verify_strictly(self, program: Program, samples: int, result: Array, seconds: float) -> Accepted:
        """For the result of `job(samples)`, which took `seconds`."""
        job, note = self.job(samples), ""
        agreement, name, right = self._agreement(program, job, result)
        is_loose = agreement.allowed > LOOSE and job.calls
        if is_loose and program.accepts.learning_rate:
            note = (
                f"at its fixed learning rate, rounding may change {self.work.workload.name}'s result by "
                f"{agreement.allowed:.0%}, so a smaller fault that needs the whole work would not show"
            )
        elif is_loose:
            # This comes first even if the result is wrong already, because it shows a fault more clearly.
            gentle = self.job(samples, gentle=True)
            with self.pool.worker(program) as worker:
                worker.expected_seconds = 4 * seconds
                self.verify(program, gentle, worker.call(result_of, program, gentle, self.pool.threads))
        _refuse_if_wrong(program, right, result, agreement)
        return Accepted(agreement.distance, name, note)

    def _agreement(self, program: Program, job: Job, result: Array) -> tuple[Agreement, str, Expectation]:
        """Compares a result with the reference.

        A stand-in could be at fault itself, so a result that it refuses is put to a second reference.
        """
        with self.lock:
            for name, expectation in islice(self._references(program, job), 2):
                if not np.abs(expectation.exact).max() <= np.finfo(job.net.dtype).max:
                    raise InputError(
                        f"{self.work.workload.name} diverges, so no result of it can be checked. "
                        "Lower its learning_rate, or its initial weights."
                    )
                if program.differs:  # only its distance is wanted
                    return Agreement(expectation.distance(result), 0, []), name, expectation
                found = expectation.agreement(result), name, expectation
                if not found[0].faults:
                    break
        return found

    def _references(self, program: Program, job: Job) -> Iterator[tuple[str, Expectation]]:
        too_long = job.calls and job.batch_size == 1 and job.samples > MAX_NUMPY_STEPS
        for name in STAND_INS if too_long else ():
            with suppress(Failure):
                stand_in = self._stand_in(name)
                if stand_in.source_hash != program.source_hash:  # nothing is judged by its own code
                    if (job, name) not in self.expectations:
                        self.expectations[job, name] = Expectation(job, partial(self._solve, stand_in))
                    yield name, self.expectations[job, name]
        self.pool.stop_if_closed()
        if (job, EQUATIONS) not in self.expectations:
            self.expectations[job, EQUATIONS] = Expectation(job, reference.expected)
        yield EQUATIONS, self.expectations[job, EQUATIONS]

    def _stand_in(self, name: str) -> Program:
        if name not in self.stand_ins:
            with self.pool.worker() as worker:
                worker.expected_seconds = STAND_IN_SECONDS
                self.stand_ins[name] = worker.call(lookup.find(name).build_if_available, "float64")
        return self.stand_ins[name]

    def _solve(self, stand_in: Program, job: Job) -> Array:
        rows = job.rows
        if job.net.dtype != "float64":  # the inputs as the implementation saw them
            rows = Split(rows.inputs(job.net.dtype), rows.targets(job.net))
        double = replace(job, net=replace(job.net, dtype="float64"), rows=rows)
        with self.pool.worker() as worker:
            worker.expected_seconds = STAND_IN_SECONDS
            return worker.call(result_of, stand_in, double, 1)


def _refuse_if_wrong(program: Program, right: Expectation, result: Array, agreement: Agreement) -> None:
    job = right.job
    work = f"the real work of {job.samples:,} samples"
    if program.differs and not np.isfinite(result).all():
        raise Failure(Cause.WRONG_RESULT, f"On {work}, its result is NaN or infinite, or was never written.")
    if agreement.faults:
        fault = Fault(right, result, agreement.faults, earlier=unflatten(job.net, decoy(job)))
        # Trying each mistake on a long training would take too long.
        cause = None if job.calls else cause_of([fault])
        finding = f"Its results on {work} are wrong{place_of(fault)}."
        raise Failure(
            Cause.WRONG_RESULT, f"{cause} {finding}" if cause else finding, str(fault.differences[0])
        )
