"""Time per sample of a forward pass."""

from mlpbench.record import lines
from mlpbench.timing import suite
from mlpbench.workloads import catalogue


class Prediction(suite.TimedSuite):
    def time_per_sample(self, impl: str) -> None:
        self.stopwatch.run()


globals().update(
    suite.per_workload(Prediction, [w for w in catalogue.standard() if not w.training], lines.PREDICTION)
)
