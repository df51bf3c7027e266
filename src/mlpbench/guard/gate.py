"""The rules by which `compare` passes a change, fails it, or says that it could not tell.

A pass is earned: every row must be seen to be right, and seen to be within the threshold.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from mlpbench.failures import FAULTS, TIMED, Cause
from mlpbench.record.differences import Change
from mlpbench.record.estimates import Estimate, judge
from mlpbench.record.schema import Row

ACCURACY_LOSS = 0.02  # that code which differs on purpose may have. Chance moves 1,000 test rows by 0.01.


class Answer(IntEnum):
    """The values are the exit statuses."""

    PASS = 0
    FAIL = 1
    COULD_NOT_TELL = 2


class Ground(Enum):
    """Why one implementation on one workload gets its answer."""

    WITHIN_THE_THRESHOLD = auto()
    NOTHING_EARLIER = auto()  # it is right now, and was new or broken before
    DECLINED = auto()  # on both sides, a workload that no one asked for by name

    SLOWER = auto()
    BROKEN = auto()
    NO_LONGER_RUNS = auto()  # it was removed, or now declines, or now needs what this machine lacks
    NOW_DIFFERS = auto()
    SCORES_LOWER = auto()

    TOO_UNCERTAIN = auto()
    TIMED_UNALIKE = auto()
    TOO_FEW_ROUNDS = auto()
    PROJECTED = auto()
    NOT_RUN = auto()  # on a side that should have had a time, and through no fault of the code
    NEVER_CHECKED = auto()  # it differs on purpose, and has no earlier score to be held against


PASSES = (Ground.WITHIN_THE_THRESHOLD, Ground.NOTHING_EARLIER, Ground.DECLINED)
FAILS = (Ground.SLOWER, Ground.BROKEN, Ground.NO_LONGER_RUNS, Ground.NOW_DIFFERS, Ground.SCORES_LOWER)


@dataclass(frozen=True)
class Pair:
    """One implementation on one workload, before and after. A side that does not have it is None."""

    workload: str
    impl: str
    before: Row | None
    after: Row | None
    change: Change | None = None
    is_same_code: bool = False  # then it cannot have gained a cost that its rounds did not meet


@dataclass(frozen=True)
class Gate:
    threshold: float
    fewest_rounds: int  # for a pass
    drift: float = 0.0  # by how much the two sides may differ for reasons that their intervals do not cover
    unalike: str = ""  # what differs between two runs, so that their times say nothing about the code
    may_decline: bool = True  # false if the workloads were asked for by name

    def ground(self, pair: Pair) -> Ground:
        before, after = pair.before, pair.after
        was = before.status if before else None
        if after and after.status in FAULTS:
            return Ground.BROKEN
        if after and after.cause is Cause.OUTSIDE_THE_COMMIT:
            return Ground.NOT_RUN
        if not after or after.status not in TIMED:
            if was in TIMED:
                return Ground.NO_LONGER_RUNS
            is_declined = after and after.status == "unsupported" and was in (None, "unsupported")
            return Ground.DECLINED if is_declined and self.may_decline else Ground.NOT_RUN
        if not before or was not in TIMED:
            if was == "unavailable":
                return Ground.NOT_RUN
            return Ground.NEVER_CHECKED if after.differs else Ground.NOTHING_EARLIER
        if after.differs and not before.differs:
            return Ground.NOW_DIFFERS
        if after.differs and (before.accuracy or 0) - (after.accuracy or 0) > ACCURACY_LOSS:
            return Ground.SCORES_LOWER
        return self._on_speed(pair, before, after)

    def _on_speed(self, pair: Pair, before: Row, after: Row) -> Ground:
        if self.unalike:
            return Ground.TIMED_UNALIKE
        if not (pair.change and (gain := pair.change.speedup).has_interval):
            return Ground.TOO_FEW_ROUNDS
        if judge(gain, self.drift) == "slower" and 1 / gain.value > 1 + self.threshold:
            return Ground.SLOWER
        if not pair.is_same_code:
            if before.projected or after.projected:
                return Ground.PROJECTED
            if min(len(before.rounds), len(after.rounds)) < self.fewest_rounds:
                return Ground.TOO_FEW_ROUNDS
        is_within = 1 / gain.value <= 1 + self.threshold and 1 / gain.low <= 1 + 2 * self.threshold
        return Ground.WITHIN_THE_THRESHOLD if is_within else Ground.TOO_UNCERTAIN

    def is_settled(self, gain: Estimate, rounds: int) -> bool:
        """Whether more rounds are needless, since the whole interval lies on one side of the threshold."""
        limit = 1 / (1 + self.threshold)
        return gain.high < limit or (gain.low >= limit and rounds >= self.fewest_rounds)


@dataclass(frozen=True)
class Comparison:
    before: str  # the two sides, as a reader should see them
    after: str
    gate: Gate
    pairs: list[Pair]

    def answer_for(self, pair: Pair) -> Answer:
        ground = self.gate.ground(pair)
        return Answer.PASS if ground in PASSES else Answer.FAIL if ground in FAILS else Answer.COULD_NOT_TELL

    @property
    def answer(self) -> Answer:
        answers = set(map(self.answer_for, self.pairs))
        if Answer.FAIL in answers:
            return Answer.FAIL
        return Answer.COULD_NOT_TELL if Answer.COULD_NOT_TELL in answers or self.never_ran else Answer.PASS

    @property
    def never_ran(self) -> list[str]:
        """The implementations that declined every workload."""
        ran = {pair.impl for pair in self.pairs if self.gate.ground(pair) is not Ground.DECLINED}
        return list(dict.fromkeys(pair.impl for pair in self.pairs if pair.impl not in ran))
