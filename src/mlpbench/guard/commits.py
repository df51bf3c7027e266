"""`mlpbench run --commits`: a run for each commit, in a folder that the same command finds again."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mlpbench.asv.history import Filed
from mlpbench.bench import environment
from mlpbench.bench.building import Progress
from mlpbench.bench.options import Options, workloads_of
from mlpbench.files import fingerprint_of
from mlpbench.guard.gate import Answer
from mlpbench.guard.revisions import (
    BUILT_INS,
    Revision,
    commits_in,
    copied_out,
    overlay_files,
    title_of,
    working_tree,
)
from mlpbench.impls.registry import named
from mlpbench.outputs import RESULTS
from mlpbench.record import store
from mlpbench.record.analysis import Analysis
from mlpbench.reports import pages
from mlpbench.runs import planning, runner
from mlpbench.runs.finishing import file_in_the_history


@dataclass(frozen=True)
class CommitRun:
    title: str  # of the commit
    run: Analysis
    report: Path
    filed: Filed | None = None
    was_done_before: bool = False

    @property
    def answer(self) -> Answer:
        if self.run.has_faults:
            return Answer.FAIL
        return Answer.COULD_NOT_TELL if self.run.has_unseen_code else Answer.PASS


def run_each(
    span: str,
    options: Options,
    overlays: Sequence[Path],
    out: Path | None,
    warn: Callable[[str], None],
    progress: Progress,
) -> Iterator[CommitRun]:
    """Oldest first. A commit that lacks a file is passed over.

    A commit is done once its report is written, so it is filed before that.
    """
    root = working_tree()
    setting = environment.describe().model_dump(exclude={"working_directory_git", "mlpbench_git"})
    overlaid = [(file, (root / file).read_bytes()) for file in overlay_files(overlays, root)]
    key = fingerprint_of((options, list(workloads_of(options, [])), setting, os.environ.get("CC"), overlaid))[
        :6
    ]
    for commit in commits_in(span):
        folder = (out or RESULTS / "commits") / f"{commit[:10]}-{key}"
        if (report := folder / "report.html").exists():
            yield CommitRun(
                title_of(root, commit), Analysis.of(store.load(folder)), report, was_done_before=True
            )
            continue
        with copied_out(commit, overlays) as revision:
            if not store.holds_run(folder) and not _planned(revision, options, folder, warn):
                continue
        finished = runner.complete(folder, progress)
        if revision.lacking:
            finished = finished.model_copy(update={"rows": list(map(revision.excused, finished.rows))})
            store.save(finished, folder)
        run = Analysis.of(finished)
        filed = file_in_the_history(run)
        yield CommitRun(revision.title, run, pages.write_report([run], folder), filed)


def _planned(revision: Revision, options: Options, folder: Path, warn: Callable[[str], None]) -> bool:
    """Returns whether the commit has all the files.

    They keep today's names, even if it has others for them.
    """
    paths = {
        name: revision.path_of(name) for name in (*options.impls, options.baseline) if name not in named()
    }
    if lacking := [name for name, path in paths.items() if not path.exists()]:
        warn(f"Passed over commit {revision.title}, which does not have {lacking[0]}.")
        return False
    todays_names = {
        str(path): Path(name).name for name, path in paths.items() if path.name != Path(name).resolve().name
    }
    with revision.as_working_folder():
        given = {name: os.path.relpath(path) for name, path in paths.items()}
        impls, baseline = (
            [given.get(name, name) for name in options.impls],
            given.get(options.baseline, options.baseline),
        )
        lineup = planning.lineup_for(replace(options, impls=impls, baseline=baseline), warn)
    (baseline_contender,) = (each for each in lineup.contenders if each.name == lineup.baseline)
    for each in (each for each in lineup.contenders if each.source in todays_names):
        each.name = each.name.replace(Path(each.source).name, todays_names[each.source], 1)
    built_ins = revision.copy / BUILT_INS if revision.has_built_ins else None
    planning.plan_with(
        planning.Lineup(
            lineup.contenders, baseline_contender.name, revision.commit, revision.checkout, built_ins
        ),
        options,
        folder,
    )
    return True
