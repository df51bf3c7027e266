"""`mlpbench run --commits`: a run for each commit, in a folder that the same command finds again."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from mlpbench.files import fingerprint_of
from mlpbench.impls.registry import named
from mlpbench.record import store
from mlpbench.runs import environment, planning
from mlpbench.runs.folder import RESULTS
from mlpbench.runs.revisions import commits_in, copied_out


def planned(
    span: str, request: planning.Request, out: Path | None, warn: Callable[[str], None]
) -> Iterator[tuple[str, Path]]:
    """Each commit with its run's folder, oldest first. One that lacks a file is passed over."""
    setting = environment.describe().model_dump(exclude={"working_directory_git", "mlpbench_git"})
    options = request, list(planning.workloads_of(request, [])), setting, os.environ.get("CC")
    key = fingerprint_of(options)[:6]
    for commit in commits_in(span):
        folder = (out or RESULTS / "commits") / f"{commit[:10]}-{key}"
        if not store.holds_run(folder):
            with copied_out(commit) as revision:
                paths = {
                    n: os.path.relpath(n) for n in (*request.impls, request.baseline) if n not in named()
                }
                if lacking := [name for name in paths if not revision.path_of(name).exists()]:
                    warn(f"Passed over commit {commit[:10]}, which does not have {lacking[0]}.")
                    continue
                impls = [paths.get(name, name) for name in request.impls]
                relative = replace(
                    request, impls=impls, baseline=paths.get(request.baseline, request.baseline)
                )
                planning.plan_run(relative, folder, warn, revision)
        yield commit, folder
