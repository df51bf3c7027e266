"""What a run shows, computed from its numbers, whichever way they fall.

The sentences here are those that the terminal or a picture needs too. The others are in the templates.
"""

from collections import Counter, defaultdict
from collections.abc import Collection

from mlpbench.failures import FAULTS, TIMED
from mlpbench.impls.registry import BUILT_IN
from mlpbench.record.analysis import Analysis
from mlpbench.record.estimates import Estimate, Projected, judge
from mlpbench.record.schema import Contender, Row
from mlpbench.reports import units
from mlpbench.reports.units import counted, listed, spoken
from mlpbench.workloads import catalogue

WELL_ATTENDED = 2 / 3  # of the most that ran any one workload


def entered(run: Analysis) -> list[Contender]:
    """The contenders that were built. An interrupted run may not have built them all."""
    return [contender for contender in run.plan.impls if contender.name in run.builds]


def own_files(run: Analysis) -> list[str]:
    return [contender.name for contender in entered(run) if contender.is_file]


def peers(run: Analysis) -> list[str]:
    """The built-in implementations that are written in Python, whatever library they use."""
    return [
        contender.name
        for contender in entered(run)
        if contender.source in BUILT_IN and BUILT_IN[contender.source].toolchain == "installed"
    ]


def fastest_peer(run: Analysis, workload: str) -> str | None:
    names = peers(run)
    return next((impl for impl in run.standings[workload].ranks if impl in names), None)


def built_in_rivals(run: Analysis, workloads: list[str]) -> list[Contender]:
    timed = {row.impl for row in run.rows if row.timed and row.workload in workloads}
    return [contender for contender in entered(run) if not contender.is_file and contender.name in timed]


def thread_pools(run: Analysis) -> list[str]:
    return sorted(
        {
            f"The library {name} used {counted(size, 'thread')}"
            for row in run.rows
            if row.timed
            for name, size in row.thread_pools.items()
        }
    )


def timed_workloads(run: Analysis) -> list[str]:
    return [name for name in run.plan.main_workloads if run.timed_rows(name)]


def raced_workloads(run: Analysis) -> list[str]:
    raced = (row.workload for row in run.rows if row.timed and (row.attempts or row.race_failure))
    return list(dict.fromkeys(raced))


def projections(run: Analysis) -> str:
    """Says whose times are projected, and what that means. It is empty if none is."""
    impls = list(dict.fromkeys(row.impl for row in run.rows if row.has_time and row.projected))
    return units.projected_means(units.some_of(impls)) if impls else ""


def measured_whole(gains: dict[str, Estimate]) -> dict[str, Estimate]:
    """A headline leaves out the speed-ups that rest on a projected time, unless there are no others."""
    return {name: gain for name, gain in gains.items() if not isinstance(gain, Projected)} or gains


def same_machine_code(run: Analysis, impl: str, other: str) -> bool:
    own, theirs = (run.builds[name].code_hashes if name in run.builds else {} for name in (impl, other))
    return bool(own) and own == theirs


def speedup(run: Analysis, workload: str, impl: str, other: str) -> Estimate | None:
    """How many times as fast as `other`, if both are ranked."""
    standings = run.standings[workload]
    return standings.speedup(impl, other) if {impl, other} <= standings.rows.keys() else None


def speedups(run: Analysis, impl: str, rivals: str | dict[str, str]) -> dict[str, Estimate]:
    """By workload: against one rival on all the main workloads, or against a rival for each."""
    pairs = dict.fromkeys(run.plan.main_workloads, rivals) if isinstance(rivals, str) else rivals
    return {name: gain for name, rival in pairs.items() if (gain := speedup(run, name, impl, rival))}


def swept(run: Analysis, kind: str, impl: str, other: str) -> dict[int, Estimate]:
    """The speed-ups along a sweep, by width or batch size."""
    points = sorted(run.plan.sweeps.get(kind, {}).items())
    return {value: gain for value, name in points if (gain := speedup(run, name, impl, other))}


def fastest_peers(run: Analysis) -> dict[str, str]:
    return {name: peer for name in run.plan.main_workloads if (peer := fastest_peer(run, name))}


def failures(rows: list[Row]) -> list[list[Row]]:
    """The rows with no time, grouped by cause.

    One mistake gives other numbers on each workload, and is still shown only once.
    """
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        if row.status not in TIMED:
            cause = "" if row.status in FAULTS else row.reason
            groups.setdefault((row.impl, row.status, cause), []).append(row)
    return list(groups.values())


def is_right(run: Analysis, impl: str) -> bool:
    statuses = {row.status for row in run.rows if row.impl == impl}
    return "ok" in statuses and statuses.isdisjoint(FAULTS)


def differs(run: Analysis, impl: str) -> bool:
    return any(row.status == "differs" for row in run.rows if row.impl == impl)


def where(run: Analysis, workloads: Collection[str]) -> str:
    """Such as "xor", "all 3 workloads" or "2 of 3 workloads"."""
    if len(workloads) == 1:
        return spoken(*workloads)
    return units.share_of(len(workloads), len(run.plan.main_workloads), "workload")


def tally(run: Analysis, gains: dict[str, Estimate]) -> str:
    """Such as "faster on both workloads", or "faster on xor and slower on 2 workloads"."""
    words = {"equal": f"equal within {run.plan.margin:.0%}"}
    workloads = defaultdict(list)
    for name, gain in gains.items():
        workloads[words.get(found := judge(gain, run.plan.margin), found)].append(name)
    if len(workloads) == 1:
        return f"{next(iter(workloads))} on {where(run, gains)}"
    return listed(
        f"{verdict} on {spoken(names[0]) if len(names) == 1 else counted(len(names), 'workload')}"
        for verdict, names in sorted(workloads.items())
    )


def answer(run: Analysis) -> str:
    """The run in a sentence or two. The user's own files come first."""
    apart = [impl for impl in own_files(run) if differs(run, impl)]
    files = [impl for impl in own_files(run) if impl not in apart]
    if not apart:
        return _on_the_ranked(run, files)
    verb = "differs on purpose, and is" if len(apart) == 1 else "differ on purpose, and are"
    return f"{_on_the_ranked(run, files)} {units.some_of(apart)} {verb} not ranked."


def _on_the_ranked(run: Analysis, files: list[str]) -> str:
    if files:
        return on_one(run, files[0]) if len(files) == 1 else _on_several(run, files)
    timed = {row.impl for row in run.rows if row.timed}
    if len(timed) == 1:
        return on_one(run, timed.pop())
    if found := fastest(run, run.builds):
        return found[1]
    return "The sweeps show how the times grow with the sizes." if timed else "Nothing was timed."


def _on_several(run: Analysis, files: list[str]) -> str:
    right = [impl for impl in files if is_right(run, impl)]
    if len(right) == 1:
        return f"Of your {len(files):,} files, only {on_one(run, right[0])}"
    if not right:
        return f"None of your {len(files):,} files is right."
    if len(right) < len(files):
        tally = f"{len(right):,} of your {len(files):,} files are right."
    else:
        kind = "files" if len(files) == len(own_files(run)) else "ranked files"
        tally = f"{'Both' if len(files) == 2 else f'All {len(files):,}'} of your {kind} are right."
    found = fastest(run, right, "the fastest of them")
    return f"{tally} {found[1]}" if found else tally


def fastest(run: Analysis, among: Collection[str], title: str = "the fastest") -> tuple[str, str] | None:
    """The implementation that most often wins among these, and a sentence that says by how much."""
    orders = {
        name: order
        for name in run.plan.main_workloads
        if (order := [impl for impl in run.standings[name].ranks if impl in among])
    }
    if not orders:
        return None
    # A win over few proves little, so only the workloads that most of them ran choose the leader.
    most = max(map(len, orders.values()))
    attended = [name for name, order in orders.items() if len(order) > WELL_ATTENDED * most]
    contested = [name for name, order in orders.items() if len(order) > 1 or most == 1]
    won = [name for name in contested if _wins_clearly(run, name, orders[name])]
    deciding = [name for name in attended if name in won]
    ((leader, _),) = Counter(orders[name][0] for name in deciding or attended).most_common(1)
    led = {name: orders[name] for name in (won if deciding else contested) if orders[name][0] == leader}
    is_whole = {name: not run.timed_rows(name)[leader].projected for name in led}
    led = {name: order for name, order in led.items() if is_whole[name]} or led
    sentence = f"{leader} is {title}" if deciding else f"None is clearly {title}, but {leader} measured best"
    sentence += f" on {where(run, led)}: {_lead(run, leader, led)}."
    if deciding and (others := list(dict.fromkeys(orders[name][0] for name in won if name not in is_whole))):
        sentence += f" {listed(others)} {'wins' if len(others) == 1 else 'win'} elsewhere."
    return leader, sentence


def _wins_clearly(run: Analysis, workload: str, order: list[str]) -> bool:
    standings = run.standings[workload]
    gains = (standings.speedup(order[0], other) for other in order[1:])
    return all(gain and judge(gain, run.plan.margin) == "faster" for gain in gains)


def _lead(run: Analysis, leader: str, orders: dict[str, list[str]]) -> str:
    """How far the winner is ahead of the baseline, or else of the runner-up. With neither, its time."""
    baseline, margin = run.plan.baseline, run.plan.margin
    if leader != baseline and (gains := speedups(run, leader, dict.fromkeys(orders, baseline))):
        return units.span(gains.values(), margin, baseline)
    if seconds := {name: order[1] for name, order in orders.items() if len(order) > 1}:
        rivals = set(seconds.values())
        rival = rivals.pop() if len(rivals) == 1 else "the next fastest"
        return units.span(speedups(run, leader, seconds).values(), margin, rival)
    return _times(run, leader)


def _times(run: Analysis, impl: str) -> str:
    tables = [table for name in run.plan.main_workloads if impl in (table := run.standings[name]).rows]
    times = [table.time(impl).value for table in tables]
    words = f"{units.between(units.duration(min(times)), units.duration(max(times)))} per sample"
    return f"{words} {units.PROJECTED}" if any(table.rows[impl].projected for table in tables) else words


def on_one(run: Analysis, impl: str, baseline_title: str = "") -> str:
    """Whether it is right, and how fast it is. A title, if given, hides the baseline's name."""
    rows, baseline = [row for row in run.rows if row.impl == impl], run.plan.baseline
    if faults := [row for row in rows if row.status in FAULTS]:
        verbs = {"wrong": "is wrong", "crashed": "crashed", "timeout": "ran out of time"}
        word = faults[0].label
        alike = [row.workload for row in faults if row.status == faults[0].status]
        if len(faults) == len(rows):
            return f"{impl} {verbs.get(word, word)}, so it was not timed."
        place = spoken(alike[0]) if len(alike) == 1 else counted(len(alike), "workload")
        return f"{impl} {verbs.get(word, word)} on {place}, so it was not timed there."
    if differs(run, impl):
        return f"{impl} differs on purpose. It is timed and scored, but not ranked."
    if not is_right(run, impl):
        return f"{impl} could not be run." if rows else f"{impl} has not been checked yet."
    if impl != baseline and (gains := measured_whole(speedups(run, impl, baseline))):
        speed = units.by_workload(gains, run.plan.margin)
        return f"{impl} is right. Against {baseline_title or baseline}, it is {speed}."
    if any(row.timed for row in rows if row.workload in run.plan.main_workloads):
        return f"{impl} is right, and takes {_times(run, impl)}."
    return f"{impl} is right."


def extent_of_the_work(run: Analysis) -> str:
    """Which images were used, and for how long the gates were trained if that is less than in full."""
    gates = any(map(catalogue.is_shortened_gate, run.plan.workloads))
    epochs = f"Each logic gate trains for {catalogue.SAMPLE_GATE_EPOCHS:,} epochs (passes through its data)."
    return f"{_images(run)} {epochs if gates else ''}".strip()


def _images(run: Analysis) -> str:
    sets = {
        facts.name: [f"{facts.train_rows:,} training and {facts.test_rows:,} test images", *facts.notes]
        for name, facts in run.data.items()
        if run.workload(name).data.source not in ("table", "random")
    }
    described = [f"{name} ({'; '.join(notes)})" for name, notes in sets.items()]
    return f"Images: {listed(described)}." if described else ""


def what_was_checked(run: Analysis) -> str:
    """A sentence on how much of the work was checked, for the rows that have a time."""
    rows = [row for row in run.rows if row.has_time]
    in_part = list(dict.fromkeys(row.impl for row in rows if row.timed and not row.is_wholly_checked))
    unchecked = list(dict.fromkeys(row.impl for row in rows if not row.timed))
    if not (in_part or unchecked):
        return "Every result was checked."
    said = []
    if in_part:
        said.append(
            f"On some workloads, {units.some_of(in_part)} ran only the first part of the work, "
            "so only that part was checked."
        )
    if unchecked:
        who = units.some_of(unchecked)
        said.append(f"The results of {who} were not checked, because the arithmetic differs on purpose.")
    if any(row.is_wholly_checked for row in rows):
        said.append("The other results were checked on the whole work.")
    return " ".join(said)


def setting(run: Analysis) -> str:
    """The machine and the software, for the chart and the table that are shown apart from their report."""
    timed = {row.impl for row in run.rows if row.has_time}
    builds = [built for impl, built in run.builds.items() if impl in timed]
    toolchains = list(dict.fromkeys(built.compiler for built in builds if built.compiler))
    if not all(built.compiler for built in builds):
        toolchains.append(f"{run.environment.python} with NumPy {run.environment.packages.get('numpy')}")
    text = (
        f"{run.environment.cpu}, {counted(run.plan.threads, 'thread')}. {'; '.join(toolchains)}. "
        f"Measured with mlpbench on {run.started[:10]}. {what_was_checked(run)} "
        "Each 95% interval covers the variation between this run's rounds."
    )
    return f"{text} {projections(run)}".strip()
