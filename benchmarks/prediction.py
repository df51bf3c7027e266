"""Time per sample of a forward pass."""

from mlpbench.timing import suite


class Prediction(suite.TimedSuite):
    def time_per_sample(self, impl: str) -> None:
        self.stopwatch.run()
