"""`mlpbench compare RUN RUN`: two finished runs, row by row."""

from mlpbench.failures import Cause, Failure
from mlpbench.guard.gate import Comparison, Gate, Pair
from mlpbench.record import differences
from mlpbench.record.analysis import Analysis
from mlpbench.record.estimates import TRUSTED_ROUNDS
from mlpbench.record.schema import Row


def compare_runs(before: Analysis, after: Analysis, names: tuple[str, str], threshold: float) -> Comparison:
    gate = Gate(
        threshold, TRUSTED_ROUNDS, drift=min(threshold, differences.DRIFT), unalike=_unalike(before, after)
    )
    changes = {(each.workload, each.impl): each for each in differences.times(before, after, gate.drift)}
    old, new = ({(row.workload, row.impl): row for row in run.rows} for run in (before, after))

    def is_same_code(impl: str) -> bool:
        then, now = before.builds.get(impl), after.builds.get(impl)
        if not (then and now and then.source_hash):
            return False
        return (then.source_hash, then.code_hashes) == (now.source_hash, now.code_hashes)

    pairs = [
        Pair(*key, old.get(key), new.get(key), changes.get(key), is_same_code(key[1])) for key in old | new
    ]
    return Comparison(*names, gate, [pair if pair.after else _left_out(pair) for pair in pairs])


def _unalike(before: Analysis, after: Analysis) -> str:
    if before.environment.cpu != after.environment.cpu:
        return "processors"
    return "methods of timing" if before.plan.method != after.plan.method else ""


def _left_out(pair: Pair) -> Pair:
    """A row that the later run was not asked for has not stopped working. Nothing is known of it."""
    row = Row(workload=pair.workload, impl=pair.impl)
    return Pair(
        pair.workload,
        pair.impl,
        None,
        row.failed(Failure(Cause.UNAVAILABLE, "the later run does not have it")),
    )
