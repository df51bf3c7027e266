"""Loss and error rate on the test rows after the whole work, for implementations that are quick enough."""

from mlpbench.record import lines
from mlpbench.timing import suite
from mlpbench.workloads import catalogue, workload


class Quality(suite.Suite):
    workload: workload.Workload

    def setup(self, impl: str) -> None:
        work, stopwatch = catalogue.work_of(self.workload), self.stopwatch_for(impl)
        if (job := stopwatch.session.job).samples < work.samples:
            raise NotImplementedError("too slow to do the whole work")
        self.loss, self.accuracy = work.score(job, stopwatch.results_to_judge()[0])

    def track_loss(self, impl: str) -> float:
        return self.loss

    def track_error(self, impl: str) -> float:
        return 1 - self.accuracy


globals().update(suite.per_workload(Quality, catalogue.standard(), lines.LOSS, lines.ERROR))
