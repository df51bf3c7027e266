"""What several test files share."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pandas as pd
import pytest

from mlpbench import cli
from mlpbench.bench.bench import Bench
from mlpbench.failures import STATUSES, Cause, Failure
from mlpbench.impls.registry import CORE, FRAMEWORKS
from mlpbench.languages import lookup
from mlpbench.network.spec import DTYPES
from mlpbench.record import schema, store
from mlpbench.record.analysis import Analysis
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def with_marks(name, *marks):
    reason = lookup.find(name).why_unavailable()
    extra = [pytest.mark.frameworks] if name in FRAMEWORKS else []
    return pytest.param(name, marks=[pytest.mark.skipif(bool(reason), reason=str(reason)), *extra, *marks])


def marked(names, *marks):
    return [with_marks(name, *marks) for name in names]


IMPLS = marked([*CORE, *FRAMEWORKS])


class Finished(NamedTuple):
    status: int
    text: str  # both streams


def command(*arguments):
    """`mlpbench ARGUMENTS` in this process, which spares the imports."""
    output = io.StringIO()
    with (
        mock.patch("sys.argv", ["mlpbench", *map(str, arguments)]),
        mock.patch("signal.signal"),
        mock.patch("sys.unraisablehook"),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        pytest.raises(SystemExit) as stop,
    ):
        cli.main()
    return Finished(int(stop.value.code), output.getvalue())


def succeeds(*arguments):
    status, text = command(*arguments)
    assert status == 0, text
    return text


def refused(*arguments):
    status, text = command(*arguments)
    assert status == 2, text
    return text


def spawn(*arguments, **options):
    """In a process of its own, for tests that send signals."""
    line = [sys.executable, "-m", "mlpbench", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def shell(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_until(condition):
    """The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)


def edited(text, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def starter(path, *changes):
    """Writes what `mlpbench new` would, with each old text replaced by the new one that follows it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        edited((files("mlpbench.impls") / "starters" / f"starter{path.suffix}").read_text(), *changes)
    )
    return path


TINY = """
[network]
sizes = [20, 7, 3]
activations = ["relu", "softmax"]
loss = "cross_entropy"

[training]
epochs = 2
batch_size = 16
learning_rate = 0.1
shuffle = true

[data]
source = "random"
rows = 300
"""


def tiny(folder=".", *changes):
    """Writes a workload that takes no time."""
    path = Path(folder, "tiny.toml")
    path.write_text(edited(TINY, *changes))
    return path


def page_at(path):
    """Its HTML, without the marks that keep a word on one line."""
    return re.sub(r'<span class="word">(.*?)</span>', r"\1", Path(path).read_text())


def results(folder):
    return pd.read_csv(Path(folder, "results.csv"), keep_default_na=False, na_values=[""]).set_index("impl")


def readings(times):
    return [schema.Reading(round=number, seconds=seconds) for number, seconds in enumerate(times)]


@contextlib.contextmanager
def general_check(threads=1, seconds=300):
    """What `mlpbench check` does, on one pool for many files."""
    with Bench(Limits(seconds), threads) as bench:

        def check(name, seed=0, flags=("-O0",), sanitize=False):
            recipe = lookup.find(name).with_c_options(None, flags)
            bench.build([recipe], DTYPES, sanitize)
            return next(bench.check_in_general([recipe.name], seed))

        yield check


def invented_run(times, rounds=8):
    """A record in which each implementation took about `times[workload][impl]` seconds per sample."""
    run = store.load(STORED / "run-v1")
    known = {
        w.name: w
        for w in [
            *catalogue.built_in().values(),
            *catalogue.sweep("width").values(),
            *catalogue.sweep("batch").values(),
        ]
    }
    impls = list(dict.fromkeys(impl for row in times.values() for impl in row))
    run.plan.workloads = [known[name] for name in times]
    run.plan.impls = [schema.Contender(name=impl, source=impl) for impl in impls]
    run.plan.baseline, run.plan.race, run.plan.rounds, run.load_before = "numpy", None, rounds, 0
    run.plan.method, run.plan.margin = "whole passes", schema.MARGIN
    run.plan.sweeps = catalogue.sweeps_among(run.plan.workloads)
    run.data = {name: next(iter(run.data.values())).model_copy() for name in times}
    run.builds = {impl: schema.Build() for impl in impls}
    run.rounds = run.rounds[:1] * rounds
    measured = next(row for row in run.rows if row.timed).model_copy(
        update={"attempts": [], "projected": False}
    )
    run.rows = [
        measured.model_copy(
            update={
                "workload": workload,
                "impl": impl,
                "rounds": readings(seconds * (1 + 0.004 * ((n + place) % 3 - 1)) for n in range(rounds)),
            }
        )
        for workload, row in times.items()
        for place, (impl, seconds) in enumerate(row.items())
    ]
    return run


def with_status(row, status, why="a reason"):
    """Changes the row."""
    causes = {"crashed": Cause.RAISED} | {status: cause for cause, status in reversed(STATUSES.items())}
    row.failure = Failure(causes[status], stored_words=why) if status in causes else None
    row.differs = why if status == "differs" else ""


def kept(stored, loaded):
    """Whether all that was stored is in what was loaded."""
    if isinstance(stored, dict):
        return all(kept(value, loaded[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(kept, stored, loaded))
    return stored == loaded


def analysed(run):
    return Analysis.of(run)


def saved(run, folder):
    Path(folder).mkdir()
    store.save(run, Path(folder))
    return Path(folder)


TASK = """
version = 1
workload = "tiny.toml"
baseline = "c-O3"
compiler = "cc"
flags = "-O2"
patience = 0

[[levels]]
points = 4

[[levels]]
speedup = 0.05
points = 7

[[levels]]
speedup = 100
points = 10
"""


def task(*changes):
    """Writes a task on the tiny workload. The C starter earns 7 points in it, on any machine."""
    tiny()
    Path("task.toml").write_text(edited(TASK, *changes))
    return Path("task.toml")


def marks(folder):
    return pd.read_csv(Path(folder, "marks.csv"), dtype=str, keep_default_na=False).set_index("student")


def git(*arguments, **options):
    return shell(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, **options
    )


def commit():
    """Of everything in the working folder, a day after the last one."""
    day = len(list(Path().glob("day-*"))) + 1
    Path(f"day-{day}").touch()
    git("add", "--all")
    git("commit", "-m", day, env=os.environ | {"GIT_COMMITTER_DATE": f"2020-01-0{day}T12:00:00"})
    return git("rev-parse", "HEAD").strip()
