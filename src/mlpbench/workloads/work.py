"""A workload with its data, from which jobs are cut."""

from dataclasses import dataclass

import numpy as np

from mlpbench.data.dataset import Dataset, Split
from mlpbench.network import formulas
from mlpbench.network.params import Params, unflatten
from mlpbench.network.spec import Array
from mlpbench.workloads.job import Job
from mlpbench.workloads.workload import Workload


@dataclass(frozen=True, eq=False)
class Work:
    """A workload with its data and its initial weights."""

    workload: Workload
    dataset: Dataset
    start: Params

    @property
    def rows(self) -> Split:
        is_on_training_rows = self.workload.training or self.workload.data.split == "train"
        return self.dataset.train if is_on_training_rows else self.dataset.test

    @property
    def samples(self) -> int:
        return len(self.rows) * (self.workload.training.epochs if self.workload.training else 1)

    @property
    def step(self) -> int:
        """The samples in one update of the weights."""
        return min(self.workload.training.batch_size, len(self.rows)) if self.workload.training else 1

    def rounded(self, samples: float) -> int:
        """The nearest length below that a job may have: whole steps, whole epochs, or the whole work."""
        unit = len(self.rows) if samples >= len(self.rows) else self.step
        return min(max(int(samples // unit), 1) * unit, self.samples)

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

    def score(self, job: Job, result: Array) -> tuple[float, float]:
        """The loss and the accuracy: on the test rows after training, or else on the rows predicted."""
        net, test = job.net, self.dataset.test if job.calls else job.rows
        outputs = result
        if job.calls:
            outputs = formulas.outputs(net, unflatten(net, result), test.inputs(net.dtype))
        accuracy = float((formulas.classes(outputs) == test.labels).mean())
        return formulas.mean_loss(net, outputs, test.targets(net)), accuracy
