"""Time per sample of a forward pass."""

from mlpbench.harness import suite


class _Prediction(suite.TimedSuite):
    def time_per_sample(self, impl: str) -> None:
        self.run()


globals().update(suite.per_workload(_Prediction, suite.PREDICTION))
