"""What was found out about one submission. It is stored, so that grading again need not repeat it."""

from typing import Literal

from pydantic import Field

from mlpbench.grading.advice import Advice
from mlpbench.record.estimates import Estimate
from mlpbench.record.schema import Part, Result


class Timing(Part):
    speedup: Estimate  # over the baseline
    seconds_per_sample: float
    rounds: int
    projected: bool = False  # from the start of the work


class Grade(Result):
    version: Literal[1, 2] = 2  # version 1 was timed on short calls, and lacks `projected`
    timing: Timing | None = None  # None unless the status is ok
    advice: Advice = Advice()
    warnings: str = ""  # the compiler's
    caveats: list[str] = Field(default_factory=list)
