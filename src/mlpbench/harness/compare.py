"""What differs between two runs: in the setting, in the numerical results, in times and in ratios."""

from collections.abc import Iterator
from dataclasses import dataclass

from mlpbench.errors import InputError
from mlpbench.harness import stats
from mlpbench.harness.isolation import FAULTS
from mlpbench.harness.record import Row, Run
from mlpbench.harness.stats import Estimate

# Rounds show the noise within a run, but a machine also drifts by a few percent from one run to the next.
DRIFT = 0.05


@dataclass(frozen=True)
class Change:
    workload: str
    impl: str
    before: Estimate
    after: Estimate

    @property
    def factor(self) -> float:
        return self.after.value / self.before.value

    def is_real(self, margin: float = DRIFT) -> bool:
        """The intervals do not touch, and the change is larger than `margin`."""
        apart = self.after.low > self.before.high or self.after.high < self.before.low
        return apart and max(self.factor, 1 / self.factor) > 1 + margin


def pairs(before: Run, after: Run) -> list[tuple[Row, Row]]:
    """The rows that both runs have. Refuses runs whose work is unlike."""
    if before.plan.threads != after.plan.threads:
        raise InputError(
            f"unlike work: one run used {before.plan.threads} threads, and the other {after.plan.threads}"
        )
    later = {(row.workload, row.impl): row for row in after.rows}
    both = [(row, later[row.workload, row.impl]) for row in before.rows if (row.workload, row.impl) in later]
    if not both:
        raise InputError("unlike work: the runs have no workload and implementation in common")
    for name in dict.fromkeys(row.workload for row, _ in both):
        if reason := unlike(before, after, name):
            raise InputError(f"unlike work in {name}: {reason}")
    return both


def unlike(before: Run, after: Run, workload: str) -> str | None:
    if reason := before.workload(workload).difference(after.workload(workload)):
        return reason
    old_data, new_data = before.data[workload], after.data[workload]
    if old_data.checksum != new_data.checksum:
        return (
            f"the data differs ({old_data.name}, {old_data.train_rows:,} rows; {new_data.name}, "
            f"{new_data.train_rows:,} rows)"
        )
    return None


def times(before: Run, after: Run) -> list[Change]:
    return [
        Change(old.workload, old.impl, stats.time_of(old.rounds), stats.time_of(new.rounds))
        for old, new in pairs(before, after)
        if old.timed and new.timed
    ]


def ratios(before: Run, after: Run) -> Iterator[Change]:
    """Each speed-up against its own run's baseline."""
    baseline = before.plan.baseline
    for old, new in pairs(before, after):
        bases = [run.timed_rows(old.workload).get(baseline) for run in (before, after)]
        if old.timed and new.timed and bases[0] and bases[1] and old.impl != baseline:
            yield Change(
                old.workload,
                old.impl,
                stats.speedup(old.rounds, bases[0].rounds),
                stats.speedup(new.rounds, bases[1].rounds),
            )


def statuses(before: Run, after: Run) -> list[tuple[Row, Row]]:
    return [(old, new) for old, new in pairs(before, after) if old.status != new.status]


def broke(old: Row, new: Row) -> bool:
    return old.status == "ok" and new.status in FAULTS


def numerical(before: Run, after: Run) -> list[tuple[Row, Row]]:
    """Rows whose results differ in any bit, after the same work."""
    return [
        (old, new)
        for old, new in pairs(before, after)
        if old.timed
        and new.timed
        and old.checked_samples == new.checked_samples
        and old.result_hash != new.result_hash
    ]


def settings(before: Run, after: Run) -> dict[str, tuple[str, str]]:
    old, new = _setting(before), _setting(after)
    impls = set(before.builds) ^ set(after.builds)
    keys = [key for key in old | new if not any(key.startswith(f"{impl}: ") for impl in impls)]
    return {key: (old.get(key, "none"), new.get(key, "none")) for key in keys if old.get(key) != new.get(key)}


def _setting(run: Run) -> dict[str, str]:
    facts = run.environment.model_dump(exclude={"packages"}) | run.environment.packages
    for key in ("mlpbench_git", "working_directory_git"):
        if checkout := getattr(run.environment, key):
            facts[key] = checkout.commit[:10] + " (dirty)" * checkout.dirty
    for impl, built in run.builds.items():
        facts[f"{impl}: source"] = built.source_hash[:10]
        facts[f"{impl}: compiler"] = " ".join([built.compiler, *built.flags]).strip()
        facts[f"{impl}: machine code"] = " ".join(code[:10] for code in built.code_hashes.values())
    return {key: str(value) for key, value in facts.items() if value}
