"""Loss and accuracy on the test rows after the whole work, for the implementations that are quick enough."""

from mlpbench.harness import catalogue, profiles, suite, trial


class _Quality(suite.Suite):
    def setup(self, impl: str) -> None:
        super().setup(impl)
        work, cell = catalogue.work_of(self.workload), self.cell
        if cell.call_seconds * work.samples / cell.job.samples > profiles.PROFILES["standard"].whole_seconds:
            raise NotImplementedError("too slow to do the whole work")
        job = work.job(work.samples)
        self.loss, self.accuracy = trial.score(work, job, next(trial.run_job(cell.entry, job, cell.threads)))

    def track_loss(self, impl: str) -> float:
        return self.loss

    def track_accuracy(self, impl: str) -> float:
        return self.accuracy


globals().update(suite.per_workload(_Quality, suite.LOSS, suite.ACCURACY))
