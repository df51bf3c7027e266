"""The stopping rule of the commands that ask whether one program is faster than another."""

from collections.abc import Sequence

from mlpbench.record.estimates import Estimates, judge
from mlpbench.record.schema import MARGIN
from mlpbench.timing.measure import LOOK_CONFIDENCE, Until


def until_decided(pairs: Sequence[tuple[str, str]], seconds: float, margin: float = MARGIN) -> Until:
    """Until each pair of entries has a verdict. One that lacks a time is not waited for."""

    def are_decided(found: Estimates) -> bool:
        gains = [found.speedup(name, other, LOOK_CONFIDENCE) for name, other in pairs]
        return all(judge(gain, margin) != "undecided" for gain in gains if gain)

    return Until(seconds, are_decided)
