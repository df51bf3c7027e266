"""A definite piece of work, and an implementation made ready to do it."""

import time
from dataclasses import dataclass, replace

import numpy as np

from mlpbench.data.dataset import Dataset, Split
from mlpbench.harness.workload import Workload
from mlpbench.impls.protocol import Factory
from mlpbench.network.params import Params, check_shapes, copied, flatten
from mlpbench.network.spec import Array, Network


@dataclass(frozen=True, eq=False)
class Job:
    net: Network
    start: Params
    rows: Split
    calls: tuple[tuple[Array | None, float], ...] = ()  # (order, rate) of each call to train; none: predict
    epochs: int = 1  # in each call
    batch_size: int = 1

    @property
    def samples(self) -> int:
        return len(self.rows) * self.epochs * max(len(self.calls), 1)

    def at_rate(self, factor: float) -> "Job":
        return replace(self, calls=tuple((order, rate * factor) for order, rate in self.calls))


@dataclass(frozen=True, eq=False)
class Work:
    """A workload with its data and its initial weights."""

    workload: Workload
    dataset: Dataset
    start: Params

    @property
    def rows(self) -> Split:
        return self.dataset.train if self.workload.training else self.dataset.test

    @property
    def samples(self) -> int:
        return len(self.rows) * (self.workload.training.epochs if self.workload.training else 1)

    def prefixes(self) -> list[int]:
        """Lengths in samples that a job may have, from one step to the whole. Each about doubles the last."""
        step = min(self.workload.training.batch_size, len(self.rows)) if self.workload.training else 1
        lengths = [self.samples]
        while lengths[-1] > step:
            half = lengths[-1] // 2
            unit = len(self.rows) if half >= len(self.rows) else step
            lengths.append(max(half // unit, 1) * unit)
        return lengths[::-1]

    def job(self, samples: int) -> Job:
        """The first `samples` of the work: whole epochs, or a part of the first."""
        if self.workload.training is None:
            return Job(self.workload.network, self.start, self.rows[:samples])
        if samples < len(self.rows):
            return self.part_of_epoch(0, slice(0, samples))
        return self.whole_epochs(0, samples // len(self.rows))

    def whole_epochs(self, first: int, epochs: int) -> Job:
        training, rows = self.workload.training, self.rows
        assert training
        numbers = range(first, first + (1 if training.epochs_are_alike else epochs))
        calls = tuple((training.order(epoch, len(rows)), training.rate(epoch)) for epoch in numbers)
        return Job(
            self.workload.network,
            self.start,
            rows,
            calls,
            epochs // len(calls),
            min(training.batch_size, len(rows)),
        )

    def part_of_epoch(self, epoch: int, visits: slice) -> Job:
        training = self.workload.training
        assert training
        order = training.order(epoch, len(self.rows))
        if order is None:
            rows = self.rows[visits]
        else:  # only the rows visited, but still in file order, so that gathering them stays part of the job
            kept, order = np.unique(order[visits], return_inverse=True)
            rows, order = self.rows[kept], order.astype(np.int32)
        calls = ((order, training.rate(epoch)),)
        return Job(self.workload.network, self.start, rows, calls, 1, min(training.batch_size, len(rows)))


class Session:
    """`reset`, `run`, `result`: as often as wanted, and only `run` is timed."""

    def __init__(self, factory: Factory, job: Job, threads: int) -> None:
        net = job.net
        self.job = job
        self.x = job.rows.inputs(net.dtype)
        # Targets to read, or outputs to fill.
        self.y = (
            job.rows.targets(net) if job.calls else np.full((len(self.x), net.sizes[-1]), np.nan, net.dtype)
        )
        self.calls = [(None if order is None else order.copy(), rate) for order, rate in job.calls]
        self.factory, self.threads = factory, threads

    def prepare(self) -> "Session":
        began = time.perf_counter()
        self.impl = self.factory(self.job.net, self.threads)
        self.impl.set_params(copied(self.job.net, self.job.start))
        if self.calls:
            self._train = self.impl.prepare_train(self.x, self.y, self.job.epochs, self.job.batch_size)
        else:
            self._predict = self.impl.prepare_predict(self.x, self.y)
        self.prepare_seconds = time.perf_counter() - began
        return self

    def reset(self) -> None:
        self.impl.set_params(copied(self.job.net, self.job.start))
        if not self.calls:
            self.y.fill(np.nan)

    def run(self) -> None:
        if not self.calls:
            self._predict()
        for order, rate in self.calls:
            self._train(order, rate)

    def result(self) -> Array:
        """The trained parameters in flat order, or the outputs."""
        if not self.calls:
            return self.y.copy()
        params = self.impl.get_params()
        check_shapes(self.job.net, params)
        return flatten(copied(self.job.net, params))

    def once(self) -> Array:
        """The result of one run, whose length is left in `seconds`."""
        self.reset()
        began = time.perf_counter()
        self.run()
        self.seconds = time.perf_counter() - began
        return self.result()

    def inputs_intact(self) -> bool:
        fresh = Session(self.factory, self.job, self.threads)
        pairs = [
            (self.x, fresh.x),
            *((ours[0], theirs[0]) for ours, theirs in zip(self.calls, fresh.calls, strict=True)),
        ]
        if self.calls:
            pairs.append((self.y, fresh.y))
        return all(ours is None or np.array_equal(ours, np.asarray(theirs)) for ours, theirs in pairs)
