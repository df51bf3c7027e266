"""`mlpbench check`: whether each contender is right, without timing."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mlpbench.correctness.cases import Case, cases_of, cases_on
from mlpbench.correctness.check import Checker, Passed
from mlpbench.correctness.observer import General
from mlpbench.correctness.verifier import Verifier
from mlpbench.errors import TIMED, Failure, InputError, Unavailable, Unsupported
from mlpbench.network.spec import DTYPES, Network
from mlpbench.record.schema import Build, Contender, Row
from mlpbench.runs.building import Built, Progress, build_all, new_pool, quiet
from mlpbench.runs.checking import WorkloadCheck
from mlpbench.runs.contenders import all_kept, recipe_of
from mlpbench.runs.crashes import with_its_line
from mlpbench.runs.profiles import Profile
from mlpbench.toolchains.recipe import Program, Recipe
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import Workload


@dataclass(frozen=True)
class CheckResult:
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

    def of(
        self, contenders: list[Contender], workloads: list[Workload], progress: Progress
    ) -> list[CheckResult]:
        """On each workload as a run would. With none, on every kind of network that a contender supports."""
        dtypes = sorted({workload.network.dtype for workload in workloads} or DTYPES)
        works = [catalogue.work_of(workload) for workload in workloads]
        with (
            tempfile.TemporaryDirectory(prefix="mlpbench-") as folder,
            new_pool(self.limits, self.threads) as pool,
        ):
            # A run uses copies, so a file that they lack must show here too.
            copies = {copy.name: copy for copy in all_kept(contenders, Path(folder), pool)}
            recipes = [recipe_of(copy, Path(folder)) for copy in copies.values()]
            builds, checker = build_all(recipes, dtypes, pool, progress, self.sanitize), Checker(pool)

            def rows() -> Iterator[Row]:
                if not works:
                    yield from pool.map(
                        lambda name: general_row(checker, name, builds[name], self.seed), list(builds)
                    )
                for work in works:
                    check = WorkloadCheck(
                        Verifier(work, pool),
                        checker,
                        self.profile.seconds,
                        self.profile.whole_seconds,
                    )
                    yield from check.rows(recipes, builds)

            results, by_name = list[CheckResult](), {contender.name: contender for contender in contenders}
            for row in rows():
                contender = by_name[row.impl]
                if contender.is_file:
                    row = _with_own_paths(row, contender, Path(folder), Path(copies[row.impl].source))
                results.append(CheckResult(contender, builds[row.impl].record, row))
                progress("Checking", len(results), len(recipes) * max(len(works), 1))
        if not self.sanitize:
            return results
        # A sanitized build has an allocator of its own and a process for each call, which hide some faults.
        plain = replace(self, sanitize=False).of(contenders, workloads, progress)
        return [b if a.row.status in TIMED else a for a, b in zip(results, plain, strict=True)]


def require_right(recipe: Recipe, net: Network, batch_size: int | None = None, threads: int = 1) -> None:
    """The awkward cases on a model's network, for a user's code that is about to run it."""
    try:
        with new_pool(Limits(), threads) as pool:
            program = build_all([recipe], [net.dtype], pool, quiet)[recipe.name].programs[net.dtype]
            if isinstance(program, Failure):
                raise program
            Checker(pool).check(program, cases_on(net, batch_size, program.accepts))
    except Failure as failure:
        row = Row(workload="", impl=recipe.name).failed(failure)
        kind = {"unavailable": Unavailable, "unsupported": Unsupported}.get(row.status, InputError)
        raise kind(f"{row.impl}: {row.outcome}\n{row.details}".strip()) from None


def _with_own_paths(row: Row, contender: Contender, folder: Path, source: Path) -> Row:
    """The copies are about to go, so messages must name the originals. `source` starts with sources/N."""
    copy = folder.joinpath(*source.parts[:2])
    original = os.path.normpath(Path(contender.source, *[".."] * len(source.parts[2:])))
    texts = {"reason": row.reason, "details": row.details}
    return row.model_copy(update={key: text.replace(str(copy), original) for key, text in texts.items()})


def general_row(checker: Checker, name: str, built: Built, seed: int) -> Row:
    """The check on every kind of network that an implementation supports."""
    programs, declined = dict[str, Program](), list[str]()

    def check(dtype: str, cases: list[Case] | General) -> Passed:
        try:
            return checker.check(programs[dtype], cases)
        except Failure as failure:
            again = partial(checker.check, cases=cases)
            raise with_its_line(failure, built.recipe, dtype, checker.pool, again) from None

    try:
        for dtype, program in built.programs.items():
            if not isinstance(program, Failure):
                programs[dtype] = program
            elif program.status != "unsupported":
                raise program
            else:
                declined = [program.reason]
        passed = [check(dtype, General(dtype, seed)) for dtype in sorted(programs, reverse=True)]
        if not any(each.cases for each in passed):  # it may take only one exact network
            for workload in catalogue.standard():
                if workload.network.dtype in programs:
                    passed.append(check(workload.network.dtype, cases_of(workload, built.recipe.accepts)))
    except Failure as failure:
        return Row(workload="", impl=name, declined=declined).failed(failure)

    declined += dict.fromkeys(reason for each in passed for reason in each.declined)
    row = Row(workload="", impl=name, cases=sum(each.cases for each in passed), declined=declined)
    if not row.cases:
        reason = f"claims to support nothing, so nothing could be checked: {declined[0]}"
        cure = "If it takes one network only, name that with --workload."
        return row.failed(Failure("wrong", reason, cure))
    if built.recipe.differs:
        return row.model_copy(update={"status": "differs", "reason": built.recipe.differs})
    return row
