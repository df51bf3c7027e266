"""What was found out about one submission. It is stored, so that grading again need not repeat it."""

import signal
import statistics
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from mlpbench import wording
from mlpbench.failures import Cause, Failure
from mlpbench.grading.loaded_task import BASELINE
from mlpbench.grading.measuring.advice import Advice
from mlpbench.grading.submissions.rules import NOT_ITS_OWN, OUR_MODULES
from mlpbench.grading.task import Standing, Task
from mlpbench.record import old_formats
from mlpbench.record.estimates import CONFIDENCE, TRUSTED_ROUNDS, Estimate, Estimates, estimate
from mlpbench.record.result import Result, Stored
from mlpbench.record.schema import Reading
from mlpbench.timing.measure import LOOK_CONFIDENCE, Measurement, Until
from mlpbench.timing.neighbours import Watch

SUBMISSION = "the submission"  # its name among the rows
# Near a level, rounds go on until the interval is this narrow, or for this long. If the rounds scatter
# by 10%, it takes some 40 of them to tell a gap of 5%, and a busy machine needs twice the time for those.
NARROW, SECONDS = 0.05, 90
# Other programs can cause these, by taking memory or time. A compiler that is killed only reports an error.
FROM_LOAD = (
    Cause.OUT_OF_TIME,
    Cause.TOO_SLOW_TO_CHECK,
    Cause.OUT_OF_MEMORY,
    Cause.LOST_ITS_LAUNCHER,
    Cause.DOES_NOT_COMPILE,
)
# A student can choose neither the compiler nor its flags.
CURES = {
    "instructions": "it uses instructions that the task's flags do not allow",
    "openmp": "it uses OpenMP, which the task's compiler lacks",
}


class Timing(Stored):
    speedup: Estimate  # over the baseline
    seconds_per_sample: float
    rounds: int
    projected: bool = False  # from the start of the work
    readings: dict[str, tuple[Reading, ...]] = Field(default_factory=dict)  # its own, and the baseline's
    set_aside: dict[str, tuple[Reading, ...]] = Field(default_factory=dict)
    watch: Watch | None = None

    @classmethod
    def of(cls, taken: Measurement, projected: bool, watch: Watch | None = None) -> Self:
        found = estimate(taken.readings, BASELINE)
        return cls(
            speedup=_speedup(found, CONFIDENCE),
            seconds_per_sample=found.time(SUBMISSION).value,
            rounds=len(taken.readings[SUBMISSION]),
            projected=projected,
            readings=dict(taken.readings),
            set_aside=dict(taken.set_aside),
            watch=watch,
        )

    @property
    def taken(self) -> Measurement:
        return Measurement(self.readings, set_aside=self.set_aside)

    @property
    def had_a_neighbour(self) -> bool:
        return self.taken.had_a_neighbour

    @property
    def waited(self) -> float:
        """The share of the time that went to other programs."""
        return statistics.fmean(reading.waited for own in self.readings.values() for reading in own)

    def standing(self, task: Task) -> Standing:
        return task.standing(_speedup(estimate(self.readings, BASELINE), LOOK_CONFIDENCE), self.projected)

    def is_enough_for(self, task: Task) -> bool:
        return bool(until_settled(task, self.projected).reason_to_stop(self.taken, BASELINE))


class Grade(Result):
    # Version 1 was timed on short calls. It lacks `setting`, so it is never taken for a mark.
    # Version 2 stored a failure as words.
    version: Literal[1, 2, 3] = 3
    setting: str = ""  # the fingerprint of the task and the machine
    identities: list[str] = Field(default_factory=list)  # hashes of its source, and of its machine code
    timing: Timing | None = None  # None unless the status is ok
    advice: Advice = Advice()
    warnings: str = ""  # the compiler's
    ignored_settings: bool = False  # its source tried to choose its own build
    caveats: list[str] = Field(default_factory=list)

    def in_words(self, failure: Failure) -> str:
        """As a student is told it."""
        if failure.missing_module.startswith(OUR_MODULES):
            return f"it imports {failure.missing_module}, {NOT_ITS_OWN}"
        if failure.cause is Cause.TOO_SLOW_TO_CHECK:
            return f"{wording.too_slow(failure)}. Code that is not checked on all of the work earns no points"
        return wording.explanation(failure, CURES)

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_versions(cls, stored: Any) -> Any:
        if isinstance(stored, dict) and stored.get("version", 3) in (1, 2) and "failure" not in stored:
            old_formats.give_its_cause(stored)
            stored["ignored_settings"] = old_formats.ignored_settings_in(stored.get("warnings", ""))
        return stored


def may_be_from_load(failure: Failure | None) -> bool:
    """Such a failure counts only if it happens again, with no other student being graded."""
    return failure is not None and (failure.cause in FROM_LOAD or failure.signal == signal.SIGKILL)


def until_settled(task: Task, projected: bool) -> Until:
    def is_settled(found: Estimates) -> bool:
        if found.times.keys() != {SUBMISSION, BASELINE}:  # one has failed
            return True
        gain = _speedup(found, LOOK_CONFIDENCE)
        is_narrow = gain.width <= NARROW and len(found.times[SUBMISSION]) >= TRUSTED_ROUNDS
        return is_narrow or not task.standing(gain, projected).near

    return Until(SECONDS, is_settled)


def _speedup(found: Estimates, confidence: float) -> Estimate:
    gain = found.speedup(SUBMISSION, BASELINE, confidence)
    assert gain
    return gain
