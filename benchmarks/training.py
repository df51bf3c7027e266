"""Training time per sample."""

from mlpbench.record import lines
from mlpbench.timing import suite
from mlpbench.workloads import catalogue


class Training(suite.TimedSuite):
    def time_per_sample(self, impl: str) -> None:
        self.stopwatch.run()


globals().update(
    suite.per_workload(Training, [w for w in catalogue.standard() if w.training], lines.TRAINING)
)
