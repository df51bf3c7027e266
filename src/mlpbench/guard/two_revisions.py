"""`mlpbench compare REV REV`: each implementation is taken from both, checked, and timed against itself."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from mlpbench.bench.bench import Bench
from mlpbench.bench.building import Progress
from mlpbench.bench.effort import WHOLE_WORK
from mlpbench.bench.options import Options, workloads_of
from mlpbench.errors import InputError
from mlpbench.failures import TIMED
from mlpbench.files import scratch_folder
from mlpbench.guard.gate import Comparison, Gate, Pair
from mlpbench.guard.revisions import Revision, commit_of, copied_out
from mlpbench.impls.registry import BUILT_IN, CORE
from mlpbench.languages.recipe import Recipe
from mlpbench.record.differences import Change
from mlpbench.record.estimates import Estimates, estimate
from mlpbench.record.schema import Contender
from mlpbench.timing.measure import LOOK_CONFIDENCE, Until
from mlpbench.workloads import catalogue
from mlpbench.workloads.work import Work

BEFORE, AFTER = "before", "after"
SECONDS = 30.0  # of rounds for one row, while it is not settled
PATIENCE = 15.0  # seconds in all. Beside a neighbour, a change of the code gains or loses another amount.
# A slowdown that hits one process in four stays out of this many rounds only once in a hundred times.
FEWEST_ROUNDS = 16
# Every row is timed on the whole work, which would take the slow built-ins hours.
DEFAULT_IMPLS = [name for name in CORE if not BUILT_IN[name].is_slow]


def compare_revisions(
    revisions: tuple[str, str],
    options: Options,
    overlays: Sequence[Path],
    threshold: float,
    warn: Callable[[str], None],
    progress: Progress,
) -> Comparison:
    earlier, later = map(commit_of, revisions)
    workloads = list(workloads_of(options, list(catalogue.STANDARD)))
    works = list(map(catalogue.work_of, workloads))
    gate, pairs = Gate(threshold, FEWEST_ROUNDS, may_decline=not options.workloads), list[Pair]()
    with (
        copied_out(earlier, overlays, renamed_in=[later, "HEAD"]) as before,
        copied_out(later, overlays, renamed_in=[earlier, "HEAD"]) as after,
        scratch_folder() as folder,
        Bench(options.limits, options.threads, progress, PATIENCE) as bench,
    ):
        sides = {BEFORE: before, AFTER: after}
        recipes = {
            impl: [
                replace(
                    sides[side].recipe_of(each, Path(folder, f"{side}-{number}"), bench.pool, workloads),
                    name=side,
                )
                for side, each in versions.items()
            ]
            for number, (impl, versions) in enumerate(_versions(options.impls, before, after, warn).items())
        }
        for done, (work, impl) in enumerate(product(works, recipes)):
            progress("Comparing", done, len(works) * len(recipes))
            pairs.append(_side_by_side(impl, recipes[impl], sides, work, bench, gate))
    return Comparison(before.title, after.title, gate, pairs)


def _versions(
    names: list[str], before: Revision, after: Revision, warn: Callable[[str], None]
) -> dict[str, dict[str, Contender]]:
    """By each implementation's latest name, its contender on each side that has it."""
    if not names and not after.has_built_ins:
        raise InputError("name your file or folder with --impl")
    for name in names:
        if not any(side.contenders([name], lambda _: None) for side in (before, after)):
            why = (
                "it comes with mlpbench, and not with this repository"
                if name in BUILT_IN
                else ("commit it first, or take it from the working tree with --overlay")
            )
            raise InputError(f"neither revision has {name}: {why}")
    old, new = (side.contenders(names or DEFAULT_IMPLS, warn) for side in (before, after))
    versions = {contender.name: {AFTER: contender} for contender in new}
    latest_names = {after.place_of(contender): contender.name for contender in new}
    for contender in old:
        place = before.place_of(contender)
        name = latest_names.get(place) or latest_names.get(after.renamed(place)) or contender.name
        versions[name] = {BEFORE: contender} | versions.get(name, {})
    return versions


def _side_by_side(
    impl: str, recipes: list[Recipe], sides: dict[str, Revision], work: Work, bench: Bench, gate: Gate
) -> Pair:
    def is_settled(found: Estimates) -> bool:
        gain = found.speedup(AFTER, BEFORE, LOOK_CONFIDENCE)
        return not gain or gate.is_settled(gain, len(found.times[AFTER]))

    rows = bench.admit(recipes, work, WHOLE_WORK)
    are_both_timed = sum(row.status in TIMED for row in rows.values()) == len(sides)
    until = Until(SECONDS, is_settled, fewest=gate.fewest_rounds)
    taken = bench.measure(rows.values() if are_both_timed else [], BEFORE, until, as_twins=True)
    rows = {side: sides[side].excused(taken.row_after(row)) for side, row in rows.items()}
    found, change = estimate(taken.readings, BEFORE), None
    if gain := found.speedup(AFTER, BEFORE):
        times = found.time(BEFORE), found.time(AFTER)
        change = Change(work.workload.name, impl, *times, gain, gate.threshold, taken.had_a_neighbour)
    return Pair(work.workload.name, impl, rows.get(BEFORE), rows.get(AFTER), change)
