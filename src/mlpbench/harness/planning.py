"""From the options of `mlpbench run` to a run folder that holds a plan."""

import os
import secrets
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import numpy as np

from mlpbench.errors import InputError, one_of, unknown
from mlpbench.harness import catalogue, contenders, environment, record
from mlpbench.harness.contenders import Choice
from mlpbench.harness.isolation import Limits
from mlpbench.harness.job import Work
from mlpbench.harness.profiles import CORE, FRAMEWORKS, NOT_SWEPT, PROFILES
from mlpbench.harness.record import DataFacts, Plan, Race, Run
from mlpbench.harness.workload import Workload
from mlpbench.impls import registry
from mlpbench.impls.c.build import Recipe

RESULTS = Path("results")
DEFAULT_BASELINE = "numpy"
RACE_WORKLOAD = "mnist-batch"


@dataclass(frozen=True)
class Request:
    impls: list[str] = field(default_factory=list)
    workloads: list[str] = field(default_factory=list)
    profile: str | None = None
    baseline: str = DEFAULT_BASELINE
    threads: int = 1
    rounds: int | None = None
    compilers: list[str] = field(default_factory=list)
    flag_sets: list[str] = field(default_factory=list)
    data: Path | None = None
    test_data: Path | None = None
    target_accuracy: float | None = None
    budget_seconds: float = 20.0
    limits: Limits = field(default_factory=Limits)


def plan_run(request: Request, out: Path | None, warn: Callable[[str], None]) -> Path:
    """Everything that can be refused is refused before the folder is made."""
    # No network reaches a useful target on the sample, so a race wants the whole data.
    name = one_of("profile", request.profile or ("full" if request.target_accuracy else "standard"), PROFILES)
    profile = PROFILES[name]
    _refuse_used(out)
    if request.threads > environment.usable_cores():
        raise InputError(
            f"--threads {request.threads}: this process may use only {environment.usable_cores()} cores"
        )
    choices, named, baseline = _choices(request, profile.whole_data, warn)
    workloads = _workloads(request, name)
    facts = {workload.name: data_facts(catalogue.work_of(workload)) for workload in workloads}

    folder = _claim_folder(out)
    race = None
    if request.target_accuracy:
        race = Race(
            accuracy=request.target_accuracy, budget_seconds=request.budget_seconds, seeds=profile.seeds
        )
    plan = Plan(
        profile=name,
        rounds=request.rounds or profile.rounds,
        call_seconds=profile.call_seconds,
        whole_seconds=profile.whole_seconds,
        threads=request.threads,
        baseline=baseline,
        seed=secrets.randbelow(2**31),
        timeout_seconds=request.limits.seconds,
        memory_megabytes=request.limits.megabytes,
        workloads=workloads,
        impls=[
            contenders.enter(
                choice, number, folder, swept=choice.name not in NOT_SWEPT or choice.name in named
            )
            for number, choice in enumerate(choices, 1)
        ],
        race=race,
    )
    _begin(plan, facts, folder)
    return folder


def plan_again(earlier_path: Path, out: Path | None, data: Path | None) -> Path:
    """The same plan as an earlier run's, down to its seeds and the length of each job."""
    earlier, earlier_folder = record.load(earlier_path), record.folder_of(earlier_path)
    _refuse_used(out)
    plan = earlier.plan.model_copy(deep=True)
    for row in earlier.rows:
        if row.samples:
            plan.lengths.setdefault(row.workload, {})[row.impl] = row.samples, row.checked_samples
    if data:
        plan.workloads = [
            w.changed(data={"path": str(data.absolute())}) if w.data.path else w for w in plan.workloads
        ]
    for contender in plan.impls:
        contenders.entry_of(contender, earlier_folder)
    facts = {name: data_facts(work) for name, work in works_of(plan, earlier.data).items()}
    folder = _claim_folder(out)
    if (earlier_folder / "sources").is_dir():
        shutil.copytree(earlier_folder / "sources", folder / "sources", dirs_exist_ok=True)
    _begin(plan, facts, folder)
    return folder


def works_of(plan: Plan, recorded: dict[str, DataFacts]) -> dict[str, Work]:
    works = {workload.name: catalogue.work_of(workload) for workload in plan.workloads}
    for name, work in works.items():
        if work.dataset.checksum != recorded[name].checksum:
            raise InputError(
                f"the data of {name} ({work.dataset.name}) is not what the run recorded: its checksum differs"
            )
    return works


def data_facts(work: Work) -> DataFacts:
    dataset = work.dataset
    return DataFacts(
        name=dataset.name,
        checksum=dataset.checksum,
        train_rows=len(dataset.train),
        test_rows=len(dataset.test),
        samples=work.samples,
        density=np.count_nonzero(work.rows.values) / work.rows.values.size,
        notes=list(dataset.notes),
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _begin(plan: Plan, facts: dict[str, DataFacts], folder: Path) -> None:
    run = Run(
        started=now(),
        load_before=os.getloadavg()[0],
        plan=plan,
        environment=environment.describe(),
        data=facts,
    )
    try:
        record.save(run, folder)
    except OSError:
        (folder / record.FILE_NAME).unlink()  # give up the claim
        raise


def _choices(
    request: Request, with_frameworks: bool, warn: Callable[[str], None]
) -> tuple[list[Choice], set[str], str]:
    """All the implementations, the names of those that were asked for, and the baseline's name."""
    asked = contenders.choose(request.impls, warn)
    wants_matrix = request.compilers or request.flag_sets
    if wants_matrix and not any(isinstance(choice.entry().code, Recipe) for choice in asked):
        if asked:
            raise InputError("--cc and --cflags need a C implementation among --impl")
        asked = [Choice("c-O3", "c-O3")]
    choices = contenders.matrix(asked, request.compilers, request.flag_sets)
    named = {choice.name for choice in choices}
    # Files alone are ranked among the built-ins.
    if not any(choice.source in registry.BUILT_IN for choice in asked):
        installed = [
            name
            for name in FRAMEWORKS
            if with_frameworks and not registry.why_unavailable(registry.find(name))
        ]
        choices = [*(Choice(name, name) for name in (*CORE, *installed)), *choices]

    if request.baseline in {choice.name for choice in choices}:
        return choices, named | {request.baseline}, request.baseline
    try:
        (extra,) = contenders.choose([request.baseline], warn)
    except ValueError:
        raise unknown("baseline", request.baseline, [choice.name for choice in choices]) from None
    baseline = next((c for c in choices if (c.source, c.cc, c.cflags) == (extra.source, None, ())), None)
    if baseline is None:
        if extra.name in named:
            raise InputError(
                f"--baseline {request.baseline} has the name of another file. Give it with --impl too."
            )
        choices.insert(0, baseline := extra)
    return choices, named | {baseline.name}, baseline.name


def _workloads(request: Request, profile_name: str) -> list[Workload]:
    profile = PROFILES[profile_name]
    names = request.workloads or ([RACE_WORKLOAD] if request.target_accuracy else profile.workloads)
    if request.test_data and not request.data:
        raise InputError("--test-data needs --data")
    workloads = []
    for name in names:
        for workload in catalogue.find(name):
            if request.data and catalogue.takes_images(workload):
                workload = catalogue.on_data(
                    workload, request.data, request.test_data, not catalogue.is_file(name)
                )
            workloads.append(workload if profile.whole_data else catalogue.on_sample(workload))
    workloads = list(dict.fromkeys(workloads))
    if request.data and not any(map(catalogue.takes_images, workloads)):
        raise InputError("--data needs a workload that reads images, such as mnist-batch")
    if request.target_accuracy and not any(workload.training for workload in workloads):
        raise InputError("--target-accuracy needs a workload that trains")
    for name, times in Counter(workload.name for workload in workloads).items():
        if times > 1:
            raise InputError(f"two different workloads are named {name!r}. Rename one.")
    return workloads


def _refuse_used(out: Path | None) -> None:
    if out and (out / record.FILE_NAME).exists():
        raise InputError(
            f"{out} already holds a run, and runs are never overwritten. Choose another --out, "
            "or use --resume."
        )


def _claim_folder(out: Path | None) -> Path:
    """Creating run.json is the claim, so two runs that start together cannot share a folder."""
    stamp = datetime.now().strftime("%Y-%m-%d-%H%M%S")
    for number in count(1):
        _refuse_used(out)
        folder = out or RESULTS / (stamp if number == 1 else f"{stamp}-{number}")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (folder / record.FILE_NAME).touch(exist_ok=False)
        except FileExistsError:
            continue
        return folder
    raise AssertionError
