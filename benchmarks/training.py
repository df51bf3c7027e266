"""Training time per sample."""

from mlpbench.timing import suite


class Training(suite.TimedSuite):
    def time_per_sample(self, impl: str) -> None:
        self.stopwatch.run()
