"""The only module that uses asv's private interfaces: its runner, its result files and its commands."""

import math
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from asv_runner.benchmarks.time import TimeBenchmark
from asv_runner.benchmarks.track import TrackBenchmark

from mlpbench.errors import InputError


class Benchmark:
    """One benchmark of a suite in benchmarks/, which asv's runner takes in this process."""

    def __init__(self, suite: str, method: str, parameter: str = "", **attributes: object) -> None:
        """`suite` is written module:class. The attributes take the place of its own."""
        self.suite = type(method, (resolve_name(f"mlpbench.benchmarks.{suite}"),), attributes)()
        kind = TimeBenchmark if method.startswith("time_") else TrackBenchmark
        self.benchmark = kind(method, getattr(self.suite, method), [self.suite])
        self.benchmark.insert_param(parameter)

    def samples(self, count: int) -> list[float]:
        """There are none if it is skipped."""
        self.suite.repeat = count
        self.benchmark._redo_setup_next = False  # do_setup is the first sample's
        return [] if self.benchmark.do_setup() else list(self.benchmark.do_run()["samples"])

    def tracked(self) -> float | None:
        return None if self.benchmark.do_setup() else float(self.benchmark.do_run())


Description = dict[str, Any]  # a benchmark as in benchmarks.json, less its `params`
UNCHECKED = "unchecked"  # the `tree` of the results that asv's own commands made


@dataclass(frozen=True)
class Point:
    """What one implementation gave."""

    value: float | None
    samples: list[float] | None = None  # the seconds per sample in each round
    number: int = 1  # how many samples were timed in a round

    @property
    def timed_samples(self) -> int:
        return len(self.samples or ()) * self.number

    @property
    def is_skipped(self) -> bool:
        return self.value is not None and math.isnan(self.value)


FAILED, SKIPPED = Point(None), Point(math.nan)  # as asv writes them


@dataclass(frozen=True)
class Series:
    """One benchmark's points at one commit, by parameter."""

    description: Description
    points: dict[str, Point]


@dataclass(frozen=True)
class Occasion:
    """asv draws one line for each combination of `machine["machine"]` and `tree`."""

    machine: dict[str, str]
    tree: str
    commit: str
    committed: int  # seconds since 1970
    python: str
    started: datetime


Choice = Callable[[Point, Point], Point]  # between a commit's earlier point and a new one


def add_to_history(
    configuration: Path, occasion: Occasion, measured: Iterable[Series], choose: Choice
) -> Path:
    """Returns asv's results folder."""
    from asv import util
    from asv.config import Config
    from asv.machine import Machine
    from asv.results import Results

    machine, tree = occasion.machine["machine"], occasion.tree
    results = Results(
        {"machine": machine, "tree": tree},
        {},
        occasion.commit,
        occasion.committed * 1000,
        occasion.python,
        tree,
        {},
    )
    try:
        folder = Path(Config.load(str(configuration)).results_dir)
        with _index_of(folder) as index:
            results.load_data(str(folder))
            for series in measured:
                earlier = _points(results, series.description)
                chosen = {
                    parameter: choose(earlier[parameter], point) if parameter in earlier else point
                    for parameter, point in series.points.items()
                }
                _put(results, Series(series.description, earlier | chosen), occasion.started)
                _list(index, series.description, series.points)
            results.save(str(folder))
            util.write_json(str(folder / machine / "machine.json"), occasion.machine, Machine.api_version)
    except util.UserError as error:
        raise InputError(f"the run is saved, but asv's history could not be read: {error}") from error
    return folder


def revise_history(
    folder: Path,
    describe: Callable[[str, str], Description | None],
    derive: Callable[[Series], Series | None],
) -> None:
    """Lists every filed result in the index, and adds the series that `derive` makes from stored ones.

    `describe` is given the name and the version of a benchmark that the index has lost.
    """
    from asv import util
    from asv.results import iter_results

    if not any(folder.glob("*/machine.json")):
        raise util.UserError(
            f"{folder} holds no results yet. `mlpbench run` files some, once there is a commit."
        )
    with _index_of(folder) as index:
        for results in iter_results(str(folder)):
            for name in list(results.get_all_result_keys()):
                version = results.benchmark_version[name]
                description = index.get(name) or (describe(name, version) if _is_filed(results) else None)
                if not description or description["version"] != version:
                    continue
                if len(results.get_result_params(name)) != 1:  # then it is not a benchmark of ours
                    continue
                stored = Series(description, _points(results, description))
                _list(index, description, stored.points)
                if derived := derive(stored):
                    _list(index, derived.description, derived.points)
                    known = _points(results, derived.description)
                    if derived.points.keys() - known.keys():
                        started = datetime.fromtimestamp(results.started_at[name] / 1000, UTC)
                        _put(results, Series(derived.description, derived.points | known), started)
                        results.save(str(folder))


def _is_filed(results: Any) -> bool:
    """By mlpbench, and not by asv's own commands."""
    return "tree" in results.params


@contextmanager
def _index_of(folder: Path) -> Iterator[dict[str, Description]]:
    """benchmarks.json, to be changed. Only one process at a time may have it."""
    from asv import util
    from asv.benchmarks import Benchmarks
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    file = Benchmarks.get_benchmark_file_path(str(folder))
    with FileLock(folder / ".lock"):
        index = util.load_json(file, api_version=Benchmarks.api_version) if Path(file).exists() else {}
        yield index
        util.write_json(file, index, Benchmarks.api_version)


def _list(index: dict[str, Description], description: Description, parameters: Iterable[str]) -> None:
    """asv shows only the benchmarks and parameters that the index lists, so none is ever taken out."""
    listed = index.get(description["name"], {}).get("params") or [[]]
    index[description["name"]] = description | {"params": [list(dict.fromkeys([*listed[0], *parameters]))]}


def _points(results: Any, description: Description) -> dict[str, Point]:
    name = description["name"]
    if results.benchmark_version.get(name) != description["version"]:
        return {}
    parameters = results.get_result_params(name)
    values, samples = results.get_result_value(name, parameters), results.get_result_samples(name, parameters)
    numbers = [(stats or {}).get("number", 1) for stats in results.get_result_stats(name, parameters)]
    return dict(zip(parameters[0], map(Point, values, samples, numbers), strict=True))


def _put(results: Any, series: Series, started: datetime) -> None:
    from asv.runner import BenchmarkResult

    points = series.points.values()
    values, samples = [point.value for point in points], [point.samples for point in points]
    numbers = [point.number if point.samples else None for point in points]
    description = series.description | {"params": [list(series.points)]}
    results.add_result(
        description, BenchmarkResult(values, samples, numbers, 0, "", None), started, None, True
    )
    if results._results[description["name"]]:
        results._results[description["name"]] = values  # asv has put the median of the samples there


def keep_the_index() -> None:
    """Has `asv run` add to benchmarks.json. It would otherwise replace it, and so hide the other lines."""
    from asv.benchmarks import Benchmarks

    def save(benchmarks: Any) -> None:
        with _index_of(Path(benchmarks._conf.results_dir)) as index:
            for name, description in benchmarks._all_benchmarks.items():
                if len(description["params"]) == 1:
                    _list(index, description, description["params"][0])
                else:
                    index[name] = description

    Benchmarks.save = save


def name_this_machine(name: str) -> None:
    """Has asv's commands use this name in place of the host's. A name that the user chose is kept."""
    from asv.commands import run
    from asv.commands.publish import Publish
    from asv.machine import Machine

    stored_results = Publish.iter_results

    def load(**options: Any) -> Any:
        machine = Machine.load(**options)
        if machine.machine == platform.node() and not options["machine_name"]:
            machine.machine = name
        return machine

    def iter_results(*arguments: Any) -> Iterator[Any]:
        for results in stored_results(*arguments):
            if not _is_filed(results):
                # The site would show each of asv's other facts, such as the RAM, as a choice to be made.
                machine = results.params["machine"]
                results._params = {
                    "machine": name if machine == platform.node() else machine,
                    "tree": UNCHECKED,
                }
            yield results

    run.Machine = SimpleNamespace(load=load)
    Publish.iter_results = staticmethod(iter_results)


def extend_publishing(before: Callable[[Path], None], after: Callable[[Path], str]) -> None:
    """`before` gets the results folder. `after` gets the site's, and returns what to tell the user."""
    from asv.commands.publish import Publish
    from asv.console import log
    from asv.plugins.git import Git

    publish = Publish.run

    def ancestors(repository: Any, branch: str) -> list[str]:
        """asv follows only first parents, which loses the runs that were made on a merged branch."""
        return list(repository._run_git(["rev-list", repository.get_branch_name(branch), "--"]).split())

    def run(conf: Any, **options: Any) -> None:
        before(Path(conf.results_dir))
        Git.get_branch_commits = ancestors  # only now, since `asv run NEW` also uses it
        publish(conf, **options)
        log.set_nitems(0)
        log.info(after(Path(conf.html_dir)))

    Publish.run = staticmethod(run)
