"""Narrows a failing case down by experiments, as a tutor would.

First comes the earliest stage that goes wrong. Then the case is made as small as it can be while it still
fails in that way. Last, one thing at a time is changed, to see what the failure needs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from itertools import cycle, islice
from time import perf_counter

import numpy as np

from mlpbench.correctness.cases import FIXED_SEED, Case, Kind
from mlpbench.correctness.causes import Fault, cause_of
from mlpbench.network.spec import Network

MOST_SECONDS = 15  # for all experiments together. Whatever has been found by then is reported.
SMALL_WIDTHS = (1, 2, 3)  # tried one by one. Beyond them, the range is halved.
BROAD_WIDTHS = (37, 38, 35)  # odd and even, and with more than one whole vector of any length
BY_HAND = 4  # the widest layer that gets round numbers


class Seen(Enum):
    RIGHT = "right"
    NOTHING = "nothing"  # it declined the case, or crashed, or there was no time to ask


Outcome = Fault | Seen
Change = Callable[[Case], Case]


@dataclass(frozen=True)
class Stage:
    name: str
    rows: int
    batch_size: int = 0  # without one, it only predicts
    shuffled: bool = False
    epochs: int = 1

    def of(self, case: Case) -> Case:
        return replace(
            case,
            rows=self.rows,
            trains=bool(self.batch_size),
            batch_size=self.batch_size or case.batch_size,
            shuffled=self.shuffled,
            epochs=self.epochs,
        )


def stages_of(case: Case) -> list[Stage]:
    """The stages to try, simplest first. None needs more rows or epochs than the case has."""
    stages = [Stage("predicting one row", 1), Stage("predicting several rows", 3)]
    if not case.trains:
        return stages
    batch = case.accepts.batch_size or 1
    if batch == 1:
        stages += [Stage("training on one row", 1, 1), Stage("training on two rows in turn", 2, 1)]
    if (size := case.accepts.batch_size or min(case.batch_size, 2)) > 1:
        stages += [
            Stage(f"training on one batch of {size} rows", size, size),
            Stage("training on two full batches", 2 * size, size),
            Stage("training with a short last batch", size + 1, size),
        ]
    if case.shuffled:
        stages.append(Stage("visiting the rows in a given order", batch + 2, batch, shuffled=True))
    stages.append(Stage("training for two epochs", batch, batch, epochs=2))
    return [stage for stage in stages if stage.rows <= case.rows and stage.epochs <= case.epochs]


def broad_cases(case: Case) -> list[Case]:
    """A cause must hold on these too. In a small case, very different mistakes can give the same numbers."""
    wide = _with(case, sizes=tuple(islice(cycle(BROAD_WIDTHS), len(case.net.sizes))))
    smooth = _with(wide, activations=("sigmoid",) * len(case.net.activations), loss="mse")
    batch_sizes = (case.batch_size,) if case.accepts.batch_size else (1, 5)
    return [case, *(replace(each, batch_size=size) for each in (case, wide) for size in batch_sizes), smooth]


@dataclass
class Narrowed:
    case: Case  # the smallest that fails
    fault: Fault
    at_full_size: Fault  # at the same stage, before the network was made smaller
    stage: Stage | None = None  # the first that is wrong. None if it needs more than any of them.
    right_stages: list[Stage] = field(default_factory=list)
    right_when: list[str] = field(default_factory=list)  # each of these changes alone makes it right


class Narrowing:
    def __init__(self, run: Callable[[Case], Outcome], case: Case, fault: Fault) -> None:
        self.run, self.original = run, case
        self.outcomes: dict[Case, Outcome] = {case: fault}
        self.deadline = perf_counter() + MOST_SECONDS
        self.best = Narrowed(case, fault, fault)
        self.broad = {each: self._outcome(each) for each in broad_cases(case)}

    def narrowed(self) -> Narrowed:
        self._find_the_stage()
        at_full_size = self.best.case
        while self._shrink():
            pass
        smallest = self.best.case
        # A small case can be right by luck, as when its only ReLU is off. So each claim is tested on both.
        self.best.right_stages = [s for s in self.best.right_stages if self._is_right(s.of(smallest))]
        self.best.right_when = [
            words
            for words, change in self._contrasts()
            if self._is_right(change(smallest)) and self._is_right(change(at_full_size))
        ]
        return self.best

    def cause(self, is_for_one_network: bool) -> str | None:
        """Code that was written for one network may fail on the others for quite another reason."""
        return self._cause_on(lambda _: True) or (
            self._cause_on(lambda net: net == self.original.net) if is_for_one_network else None
        )

    def _cause_on(self, counts: Callable[[Network], bool]) -> str | None:
        seen = {self.best.case: self.best.fault, **self.outcomes}
        faults = [
            each
            for case, each in seen.items()
            if counts(case.net)
            and isinstance(each, Fault)
            and (case in self.broad or self._alike(each))
            and (each is self.best.fault or np.isfinite(each.result).all())  # a mistake may well diverge
        ]
        # A mistake may lie in the code for one activation, so being right with another says nothing.
        right = [
            case.job()
            for case, each in self.broad.items()
            if counts(case.net)
            and each is Seen.RIGHT
            and case.net.activations == self.original.net.activations
            and case.net.loss == self.original.net.loss
        ]
        return cause_of(faults, right)

    def _outcome(self, case: Case) -> Outcome:
        if case not in self.outcomes:
            self.outcomes[case] = self.run(case) if perf_counter() < self.deadline else Seen.NOTHING
        return self.outcomes[case]

    def _is_right(self, case: Case) -> bool:
        return self._outcome(case) is Seen.RIGHT

    def _alike(self, other: Fault) -> bool:
        return (bool(other.job.calls), other.calls) == (
            bool(self.best.fault.job.calls),
            self.best.fault.calls,
        )

    def _find_the_stage(self) -> None:
        for stage in stages_of(self.original):
            outcome = self._outcome(case := stage.of(self.original))
            if isinstance(outcome, Fault):
                self.best = replace(self.best, case=case, fault=outcome, at_full_size=outcome, stage=stage)
                return
            if outcome is Seen.RIGHT:
                self.best.right_stages.append(stage)
        if not self.best.fault.job.calls and not self.best.fault.calls:
            self._adopt(replace(self.original, trains=False))

    def _adopt(self, case: Case) -> bool:
        """Takes it as the smallest so far, if it is another case that fails in the same call."""
        if case == self.best.case or not isinstance(fault := self._outcome(case), Fault):
            return False
        if self._alike(fault):
            self.best.case, self.best.fault = case, fault
        return self._alike(fault)

    def _shrink(self) -> bool:
        """Whether anything got simpler.

        Activations and the loss stay, since a file may be for those alone.
        """
        before = self.best.case
        self._adopt(replace(self.best.case, kind=Kind.DENSE))
        if len((net := self.best.case.net).activations) > 2:
            for kept in range(len(net.activations) - 1):
                sizes = (net.sizes[0], net.sizes[kept + 1], net.sizes[-1])
                shallow = replace(net, sizes=sizes, activations=(net.activations[kept], net.activations[-1]))
                if self._adopt(replace(self.best.case, net=shallow)):
                    break
        if not self.best.case.has_round_numbers:  # most mistakes show in such a case, which saves many steps
            small = _with(self.best.case, sizes=tuple(min(size, 2) for size in self.best.case.net.sizes))
            self._adopt(replace(small, has_round_numbers=True, seed=FIXED_SEED))
        for layer, width in enumerate(self.best.case.net.sizes):
            self._least(width, lambda case, n, layer=layer: _with_width(case, layer, n))
        if not self.best.stage:
            self._adopt(replace(self.best.case, epochs=1))
            self._adopt(replace(self.best.case, shuffled=False))
            if self.best.case.trains and not self.best.case.accepts.batch_size:
                self._least(self.best.case.batch_size, lambda case, n: replace(case, batch_size=n))
            self._least(self.best.case.rows, lambda case, n: replace(case, rows=n))
        if max(self.best.case.net.sizes) <= BY_HAND:
            self._adopt(replace(self.best.case, has_round_numbers=True, seed=FIXED_SEED))
        return self.best.case != before

    def _least(self, high: int, with_number: Callable[..., Case]) -> None:
        """Lowers one number of the case as far as it goes."""
        for low in SMALL_WIDTHS:
            if low >= high or self._adopt(with_number(self.best.case, low)):
                return
        if all(self._outcome(with_number(self.best.case, n)) is Seen.NOTHING for n in SMALL_WIDTHS[1:]):
            return  # it takes only this size
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._adopt(with_number(self.best.case, middle)) else (middle, high)

    def _contrasts(self) -> Iterator[tuple[str, Change]]:
        """Single changes that might make it right, each with the words that follow "It is right"."""
        case, net = self.best.case, self.best.case.net
        if case.kind not in (Kind.DENSE, Kind.MANY_ROWS):
            yield f"with ordinary values in place of {case.kind}", lambda c: replace(c, kind=Kind.DENSE)
        yield "when no input is negative", lambda c: replace(c, has_negative_inputs=False)
        if self.best.fault.job.calls and net.activations[-1] in ("sigmoid", "softmax"):
            loss = "mse" if net.loss == "cross_entropy" else "cross_entropy"
            yield f"with the loss {loss} in place of {net.loss}", lambda c: _with(c, loss=loss)
        for old in dict.fromkeys(net.activations):
            # The other way round would prove little: a ReLU that is off hides any mistake.
            if old != "sigmoid":
                yield f"with sigmoid in place of {old}", partial(_with_sigmoid_for, old=old)
        if net.bias and not all(
            each.tensor and "biases" in each.tensor for each in self.best.fault.differences
        ):
            yield "without biases", lambda c: _with(c, bias=False)
        # Only for ordinary inputs: a wider case has other values, which may not be unusual enough.
        if case.kind is Kind.DENSE and any(size % 16 for size in net.sizes):
            yield "when every layer's width is a multiple of 16", Case.widened
        for layer, width in enumerate(net.sizes):
            if width > SMALL_WIDTHS[-1]:
                units = "inputs" if layer == 0 else f"units in layer {layer}"
                yield f"with {width - 1} {units}", partial(_with_width, layer=layer, width=width - 1)
        if not self.best.stage and case.rows > 1:
            yield f"with {case.rows - 1:,} rows", lambda c: replace(c, rows=case.rows - 1)
        if not self.best.stage and case.trains and case.batch_size > 1 and not case.accepts.batch_size:
            yield (
                f"with batches of {case.batch_size - 1}",
                lambda c: replace(c, batch_size=case.batch_size - 1),
            )


def _with(case: Case, **changes: object) -> Case:
    net: Network = replace(case.net, **changes)  # type: ignore[arg-type]
    return replace(case, net=net)


def _with_width(case: Case, layer: int, width: int) -> Case:
    sizes = list(case.net.sizes)
    is_softmax = layer == len(sizes) - 1 and case.net.activations[-1] == "softmax"
    sizes[min(layer, len(sizes) - 1)] = max(width, 2) if is_softmax else width
    return _with(case, sizes=tuple(sizes))


def _with_sigmoid_for(case: Case, old: str) -> Case:
    return _with(case, activations=tuple("sigmoid" if each == old else each for each in case.net.activations))
