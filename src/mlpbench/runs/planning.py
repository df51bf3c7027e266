"""From the options of `mlpbench run` to a run folder that holds a plan."""

import os
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mlpbench import git
from mlpbench.asv import history
from mlpbench.bench import contenders, environment, python_use
from mlpbench.bench.environment import data_facts, now
from mlpbench.bench.keeping import CommitCopy, all_kept
from mlpbench.bench.options import Options, workloads_of
from mlpbench.bench.profiles import NOT_SWEPT, PROFILES
from mlpbench.errors import InputError, unknown
from mlpbench.impls.registry import BUILT_IN, CORE, FRAMEWORKS
from mlpbench.languages import lookup
from mlpbench.outputs import claimed, refuse_used
from mlpbench.record import store
from mlpbench.record.old_formats import plan_to_repeat
from mlpbench.record.schema import METHOD, Checkout, Contender, DataFacts, Plan, Race, Run
from mlpbench.runs import origins, packages, sandboxing
from mlpbench.workers.pool import Pool
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue
from mlpbench.workloads.work import Work
from mlpbench.workloads.workload import Workload

RACE_WORKLOAD = "mnist-batch"


@dataclass(frozen=True)
class Lineup:
    """Who takes part in a run, and where their code comes from."""

    contenders: list[Contender]
    baseline: str
    commit: str | None = None  # if the code is that of a commit, and not of the working tree
    copy: CommitCopy | None = None  # of that commit
    built_ins: Path | None = None  # that commit's own impls/, if it is one of mlpbench's


def plan_run(options: Options, out: Path | None, warn: Callable[[str], None]) -> Path:
    """Returns the run's folder. Everything that can be refused is refused before that is made."""
    refuse_used(out)
    if history.CONFIGURATION.is_file() and shutil.which("git"):
        git.refuse_if_not_ours(Path.cwd())  # or the run could not be filed
    return plan_with(lineup_for(options, warn), options, out)


def plan_with(lineup: Lineup, options: Options, out: Path | None) -> Path:
    profile, entered = PROFILES[options.profile_name], lineup.contenders
    workloads = workloads_of(options, [RACE_WORKLOAD] if options.target_accuracy else list(profile.workloads))
    facts = {workload.name: data_facts(catalogue.work_of(workload)) for workload in workloads}
    race = None
    if options.target_accuracy:
        race = Race(
            accuracy=options.target_accuracy, budget_seconds=options.budget_seconds, seeds=profile.seeds
        )
    # With a target, the time per sample is not the main question, unless the options say so.
    effort = PROFILES["quick"] if race and not (options.profile or options.precision) else profile
    with claimed(out) as folder:
        if lineup.built_ins:
            entered = _with_built_ins_kept(entered, lineup.built_ins, folder)
        plan = Plan(
            title=options.title,
            profile=options.profile_name,
            rounds=options.rounds,
            precision=None if options.rounds else options.precision or effort.precision,
            seconds=effort.seconds,
            whole_seconds=effort.whole_seconds,
            threads=options.threads,
            baseline=lineup.baseline,
            seed=secrets.randbelow(2**31),
            timeout_seconds=options.limits.seconds,
            memory_megabytes=options.limits.megabytes,
            workloads=list(workloads),
            sweeps=catalogue.sweeps_among(list(workloads)),
            check_arguments={workload.name: arguments for workload, arguments in workloads.items()},
            impls=_with_files_kept(entered, folder, options.limits, list(workloads), lineup.copy),
            race=race,
        )
        _begin(plan, facts, folder, lineup.commit)
    return folder


def plan_again(earlier_path: Path, out: Path | None, data: Path | None, sandboxed: bool) -> Path:
    """The same plan as an earlier run's, down to its seeds and the length of each check."""
    earlier, earlier_folder = store.load(earlier_path), store.folder_of(earlier_path)
    refuse_used(out)
    plan = earlier.plan.model_copy(deep=True)
    if plan.method != METHOD:
        profile = PROFILES[plan.profile]
        plan = plan_to_repeat(plan, profile.seconds, profile.whole_seconds)
    for row in earlier.rows:
        if row.samples:
            plan.lengths.setdefault(row.workload, {})[row.impl] = row.samples, row.checked_samples
    if data:
        plan.workloads = [
            w.changed(data={"path": str(data.absolute())}) if w.data.path else w for w in plan.workloads
        ]
    plan.reproduces, plan.sandboxed = str(earlier_folder), sandboxed
    for contender in plan.impls:
        contenders.recipe_of(contender, earlier_folder)
    sandboxing.refuse_if_impossible(plan)
    facts = {name: data_facts(work) for name, work in works_of(plan, earlier.data).items()}
    with claimed(out) as folder:
        # A link is never followed, since it could lead to any of this user's files.
        if (sources := earlier_folder / contenders.SOURCES).is_dir() and not sources.is_symlink():
            shutil.copytree(sources, folder / contenders.SOURCES, symlinks=True, dirs_exist_ok=True)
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


def _begin(plan: Plan, facts: dict[str, DataFacts], folder: Path, commit: str | None = None) -> None:
    setting = environment.describe()
    if commit:
        setting.working_directory_git = Checkout(commit=commit, dirty=False)
    elif not plan.sandboxed:
        # A sandboxed run's working folder may be a stranger's, and git runs commands that its settings name.
        setting.working_directory_git = environment.checkout(Path.cwd())
    run = Run(
        started=now(),
        load_before=os.getloadavg()[0],
        plan=plan,
        environment=setting,
        data=facts,
        origins={} if plan.sandboxed else origins.of(plan, folder),
    )
    store.save(run, folder)
    packages.write_requirements(plan, folder)


def _with_built_ins_kept(entered: list[Contender], built_ins: Path, folder: Path) -> list[Contender]:
    kept = Path(contenders.SOURCES, built_ins.name)
    shutil.copytree(built_ins, folder / kept, dirs_exist_ok=True)
    return [
        c.model_copy(update={"built_ins": kept.as_posix()}) if c.source in BUILT_IN else c for c in entered
    ]


def _with_files_kept(
    entered: list[Contender],
    folder: Path,
    limits: Limits,
    workloads: list[Workload],
    commit: CommitCopy | None,
) -> list[Contender]:
    if not any(contender.is_file for contender in entered):
        return entered
    with Pool(limits, modules=[python_use.__name__, lookup.__name__]) as pool:
        return all_kept(entered, folder, pool, workloads, commit)


def lineup_for(options: Options, warn: Callable[[str], None]) -> Lineup:
    with_frameworks = PROFILES[options.profile_name].whole_data
    asked = contenders.choose(options.impls, warn)
    if (options.compilers or options.flag_sets) and not any(
        contenders.recipe_of(c).takes_c_options for c in asked
    ):
        if asked:
            raise InputError("--cc and --cflags need a C implementation among --impl")
        asked = [contenders.named("c-O3")]
    entered = contenders.matrix(asked, options.compilers, options.flag_sets)
    if options.adds_built_ins and not any(contender.source in BUILT_IN for contender in asked):
        installed = [
            name for name in FRAMEWORKS if with_frameworks and not lookup.find(name).why_unavailable()
        ]
        unasked = [contenders.named(name) for name in (*CORE, *installed)]
        entered = [*(c.model_copy(update={"swept": c.name not in NOT_SWEPT}) for c in unasked), *entered]

    baseline = next((contender for contender in entered if contender.name == options.baseline), None)
    if baseline is None:
        try:
            (extra,) = contenders.choose([options.baseline], warn)
        except ValueError:
            raise unknown("baseline", options.baseline, [contender.name for contender in entered]) from None
        baseline = next((c for c in entered if (c.source, c.cc, c.cflags) == (extra.source, None, [])), None)
        if baseline is None:
            if extra.name in {contender.name for contender in entered}:
                raise InputError(
                    f"--baseline {options.baseline} has the name of another file. Give it with --impl too."
                )
            entered.insert(0, baseline := extra)
    if how := contenders.recipe_of(baseline).differs:
        raise InputError(f"{baseline.name} cannot be the baseline, because its arithmetic differs: {how}")
    baseline.swept = True
    return Lineup(entered, baseline.name)
