"""`mlpbench try`: each version of a file is kept, checked, and timed against the earlier ones."""

import filecmp
import os
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from mlpbench.bench import contenders, keeping
from mlpbench.bench.bench import Bench
from mlpbench.bench.effort import Effort
from mlpbench.bench.environment import now
from mlpbench.correctness.cases import FIXED_SEED
from mlpbench.errors import InputError
from mlpbench.failures import TIMED
from mlpbench.files import file_stem, really_at
from mlpbench.languages import lookup
from mlpbench.outputs import RESULTS, alone_in
from mlpbench.record.estimates import Estimate, estimate, judge
from mlpbench.record.schema import MARGIN, Build, Contender, Row
from mlpbench.timing.measure import until_decided
from mlpbench.tuning import versions
from mlpbench.tuning.versions import History, Version
from mlpbench.workloads.work import Work

THIS, TUNED = "this version", "c-tuned"
SECONDS = 4.0  # of rounds, if the comparison stays undecided
EFFORT = Effort(1.0, 0.25)
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Tried:
    version: Version
    row: Row
    build: Build
    command: str  # that repeats the check, less its workload
    previous: Version | None
    best: Version | None
    gains: dict[str, Estimate]  # over "previous", "best" and "c-tuned"
    failures: dict[str, Row]  # those of the three that have no time
    had_a_neighbour: bool


def folder_for(path: Path, workload: str, threads: int) -> Path:
    work = workload if threads == 1 else f"{workload}-{threads}-threads"
    return RESULTS / "tries" / file_stem(os.path.relpath(path)) / file_stem(work)


def attempt(contender: Contender, bench: Bench, work: Work, folder: Path) -> Tried:
    with alone_in(folder):
        history = versions.load(folder)
        previous, best = history.latest_correct, history.best_version
        version = _kept(contender, keeping.used_by(contender, bench.pool, [work.workload]), history, folder)
        rivals = {"previous": previous} if best == previous else {"previous": previous, "best": best}
        entered = {THIS: version, **{name: rival for name, rival in rivals.items() if rival}}
        recipes = [
            replace(contenders.recipe_of(each.contender, folder), name=name) for name, each in entered.items()
        ]

        rows = bench.admit([*recipes, lookup.find(TUNED)], work, EFFORT, passed_before=rivals)
        bench.lookout.begin()
        until = until_decided([(THIS, rival) for rival in rivals], SECONDS)
        taken = bench.measure(rows.values() if rows[THIS].status in TIMED else [], THIS, until)
        rows = {name: taken.row_after(row) for name, row in rows.items()}
        row, found = rows.pop(THIS), estimate(taken.readings, THIS)
        gains = {name: gain for name in rows if (gain := found.speedup(THIS, name))}

        version.outcome, version.label = row.outcome, row.label
        if row.timed:
            version.seconds_per_sample, version.projected = found.time(THIS).value, row.projected
            version.behind_tuned = 1 / gains[TUNED].value if TUNED in gains else None
            over_best = gains.get("previous" if best == previous else "best")
            if best is None or (over_best and judge(over_best, MARGIN) == "faster"):
                history.best = version.number
        history.versions.append(version)
        versions.save(history, folder)
    command = contender.check_command([], FIXED_SEED, bench.pool.threads, bench.pool.limits)
    failures = {name: rival for name, rival in rows.items() if rival.status != "ok"}
    return Tried(
        version,
        row,
        bench.builds[THIS].record,
        command,
        previous,
        best,
        gains,
        failures,
        taken.had_a_neighbour,
    )


def _kept(contender: Contender, used: keeping.Used, history: History, folder: Path) -> Version:
    number = len(history.versions) + 1
    shutil.rmtree(folder / contenders.SOURCES / str(number), ignore_errors=True)  # left by an interruption
    return Version(number=number, saved=now(), contender=keeping.kept(contender, used, folder, number))


def restore(path: Path, number: int, folder: Path) -> Version | None:
    """Puts a version's files back. Edits that were never tried are first kept, as the version returned."""
    with alone_in(folder):
        history = versions.load(folder)
        if not 1 <= number <= len(history.versions):
            raise InputError(f"there is no version {number} of {path}. --list shows the saved versions.")
        copies = _copies(history.versions[number - 1], path, folder)
        known = [_copies(version, path, folder) for version in history.versions]
        edited = [
            file
            for file in copies
            if file.exists()
            and not any(file in each and filecmp.cmp(file, each[file], shallow=False) for each in known)
        ]
        rescued = None
        if edited:
            contender = history.versions[number - 1].contender.model_copy(
                update={"source": str(really_at(path))}
            )
            history.versions.append(
                rescued := _kept(contender, keeping.Used(list(filter(Path.exists, copies))), history, folder)
            )
            versions.save(history, folder)
        for file, copy in copies.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(copy, file)  # with a new time, so that make sees the change
    return rescued


def _copies(version: Version, path: Path, folder: Path) -> dict[Path, Path]:
    """The kept copy of each of the user's files."""
    kept = Path(contenders.SOURCES, str(version.number))
    depth = len(Path(version.contender.source).relative_to(kept).parts)
    root = Path(really_at(path), *[".."] * depth)
    return {
        Path(os.path.normpath(root / copy.relative_to(folder / kept))): copy
        for copy in sorted((folder / kept).rglob("*"))
        if copy.is_file() and "__pycache__" not in copy.parts
    }


def wait_for_a_change(version: Version, path: Path, folder: Path) -> None:
    """Compares contents, so a save that came during the last try is not missed."""
    copies = _copies(version, path, folder)
    while True:
        time.sleep(POLL_SECONDS)
        # Some editors remove a file for a moment while they save it.
        if path.exists() and not all(
            file.exists() and file.read_bytes() == copy.read_bytes() for file, copy in copies.items()
        ):
            time.sleep(POLL_SECONDS)
            return
