"""`mlpbench check`: verdicts without timing."""

from collections.abc import Iterator
from dataclasses import dataclass

from mlpbench.correctness.cases import cases_of
from mlpbench.correctness.check import Checker
from mlpbench.correctness.judge import Judge
from mlpbench.correctness.observer import General
from mlpbench.errors import Failure
from mlpbench.network.spec import DTYPES
from mlpbench.record.schema import Build, Contender, Row
from mlpbench.runs.building import Built, Progress, build_all, new_pool
from mlpbench.runs.checking import WorkloadCheck
from mlpbench.runs.contenders import recipe_of
from mlpbench.runs.profiles import Profile
from mlpbench.toolchains.recipe import Program
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import Workload


@dataclass(frozen=True)
class Verdict:
    contender: Contender
    build: Build
    row: Row  # its workload is empty after a general check


@dataclass(frozen=True)
class Check:
    profile: Profile
    seed: int
    threads: int
    limits: Limits
    sanitize: bool = False

    def of(self, contenders: list[Contender], workloads: list[Workload], progress: Progress) -> list[Verdict]:
        """On each workload as a run would. With none, on every kind of network that a contender supports."""
        recipes = [recipe_of(contender) for contender in contenders]
        dtypes = sorted({workload.network.dtype for workload in workloads} or DTYPES)
        works = [catalogue.work_of(workload) for workload in workloads]
        with new_pool(self.limits, self.threads) as pool:
            builds, checker = build_all(recipes, dtypes, pool, progress, self.sanitize), Checker(pool)

            def rows() -> Iterator[Row]:
                if not works:
                    yield from pool.map(
                        lambda name: general_row(checker, name, builds[name], self.seed), list(builds)
                    )
                for work in works:
                    check = WorkloadCheck(
                        Judge(work, pool),
                        checker,
                        self.seed,
                        self.profile.seconds,
                        self.profile.whole_seconds,
                    )
                    yield from check.rows(recipes, builds)

            verdicts, by_name = list[Verdict](), {contender.name: contender for contender in contenders}
            for row in rows():
                verdicts.append(Verdict(by_name[row.impl], builds[row.impl].record, row))
                progress("Checking", len(verdicts), len(recipes) * max(len(works), 1))
        return verdicts


def general_row(checker: Checker, name: str, built: Built, seed: int) -> Row:
    """The verdict on every kind of network that an implementation supports."""
    row, programs = Row(workload="", impl=name), dict[str, Program]()
    try:
        for dtype, program in built.programs.items():
            if not isinstance(program, Failure):
                programs[dtype] = program
            elif program.status != "unsupported":
                raise program
            else:
                row.declined = [program.reason]
        passed = [
            checker.check(program, General(dtype, seed))
            for dtype, program in sorted(programs.items(), reverse=True)
        ]
        if not any(each.cases for each in passed):  # it may take only one exact network
            for workload in catalogue.standard():
                if workload.network.dtype in programs:
                    passed.append(checker.check(programs[workload.network.dtype], cases_of(workload, seed)))
    except Failure as failure:
        return row.failed(failure)
    row.cases = sum(each.cases for each in passed)
    row.declined += list(dict.fromkeys(reason for each in passed for reason in each.declined))
    if not row.cases:
        return row.failed(
            Failure("wrong", f"claims to support nothing, so nothing could be checked: {row.declined[0]}")
        )
    return row
