"""Training time per sample. Every timed call starts from the same weights."""

from mlpbench.harness import suite


class _Training(suite.TimedSuite):
    def time_per_sample(self, impl: str) -> None:
        self.run()


globals().update(suite.per_workload(_Training, suite.TRAINING))
