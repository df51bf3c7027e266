"""What goes wrong with one implementation, or with the run itself, must lose nothing else."""

import errno
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

from mlpbench.record import store
from support import command, needs, page_at, refused, results, spawn, starter, succeeds, tiny, wait_until

PREDICT, TRAIN = "out[:] = self.forward(x)[-1]", "visits = np.arange"
SCRIBBLE = b"""import contextlib, os, mlpbench
def scribble(descriptor):
    with contextlib.suppress(OSError):
        os.write(descriptor, b"nonsense" * 9)
"""
SUBMISSIONS = {
    "a/net.c": ("ok", "", "#include <stdlib.h>", "#include <stdlib.h>\nint main(void) { return 1; }"),
    "b/net.c": ("wrong", "adds the gradient", "net->params[p] -= step", "net->params[p] += step"),
    "Zoë's net (2).py": ("ok", "", PREDICT, f"print('chatty'); {PREDICT}"),
    "=1+1 <b>.c": ("crashed", "does not compile", "return net;", "return net"),
    "segfault.c": ("crashed", "signal 11", "return net;", "return (mlp *)16;"),
    "exits.c": ("crashed", r"called exit\(0\)", "return net;", "exit(0);"),
    "floods.py": ("crashed", "flooded its output", PREDICT, "while True: print('x' * 999)"),
    "eats.py": ("crashed", "ran out of memory", PREDICT, "kept = [np.ones(10**6) for _ in range(1000)]"),
    "forks.c": (
        "crashed",
        "forked returned",
        "return net;",
        "int fork(void); static int n; if (!n++) fork(); return net;",
    ),
    "scribbles.py": ("crashed", "not its own", PREDICT, f"[scribble(n) for n in range(3, 30)]; {PREDICT}"),
    "blames the disk.py": ("crashed", "No space", PREDICT, "open('/dev/full', 'wb', 0).write(b'x')"),
    "returns none.py": ("crashed", "prepare_train returned None", "return train", "pass"),
    "lazy.py": (
        "wrong",
        "201 rows, its results are wrong",
        "range(0, len(x), b",
        "range(0, min(len(x), 200), b",
    ),
    "picky.py": ("unsupported", "only sigmoid", '{"sigmoid", "relu"}', '{"sigmoid"}'),
    "flaky.py": (
        *("crashed", "in round 2: raised OSError: late", TRAIN),
        f"if '\"load\"' in open(RECORD).read(): raise OSError('late')\n            {TRAIN}",
    ),
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    for name, (_, _, old, new) in SUBMISSIONS.items():
        path = starter(folder / "in" / name, old, new.replace("RECORD", repr(str(folder / "run/run.json"))))
        path.write_bytes(path.read_bytes().replace(b"import mlpbench\n", SCRIBBLE).replace(b"\n", b"\r\n"))
    (folder / "in" / "notes.txt").write_text("no code")
    options = "--workload", tiny(folder), "--rounds", 2, "--memory-limit", 500, "--out", folder / "run"
    status, text = command("run", "--impl", folder / "in", "--impl", "numpy", *options)
    assert status == 1, text
    assert "notes.txt" in text
    return folder / "run"


@needs("cc")
@pytest.mark.parametrize("name", SUBMISSIONS)
def test_each_submission_gets_its_status_and_harms_no_other(graded, name):
    status, reason, *_ = SUBMISSIONS[name]
    row = results(graded).fillna({"reason": ""}).loc[f"'{name}" if name.startswith("=") else name]
    assert row["status"] == status
    assert re.search(reason, row["reason"])
    assert (row["seconds_per_sample"] > 0) == (status == "ok")


@needs("cc")
def test_each_submission_gets_a_page_that_names_no_other(graded):
    pages = list(map(page_at, (graded / "feedback").iterdir()))
    assert len(pages) == len(SUBMISSIONS)
    (wrong,) = [page for page in pages if "b/net.c" in page]
    assert "adds the gradient" in wrong and re.search(r"mlpbench check \S+b/net.c --workload \S+", wrong)
    assert sum("mlpbench explain " in page for page in pages) == 2
    assert sum("a/net.c" in page for page in pages) == 1
    assert not any("<b>" in page for page in pages)


def rounds_in(folder):
    with suppress(ValueError):
        return [row.rounds for row in store.load(Path(folder)).rows]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
@pytest.mark.slow
def test_a_stopped_run_leaves_no_child_and_resumes(stop):
    hang, hanging = Path("hang").absolute(), Path("hanging").absolute()
    wait_in_round_two = (
        f"while os.path.exists({str(hang)!r}) and '\"load\"' in "
        f"open({os.path.abspath('run/run.json')!r}).read():"
        f" open({str(hanging)!r}, 'w')\n            {TRAIN}"
    )
    mine = starter("mine.py", TRAIN, wait_in_round_two, "import numpy", "import os\nimport numpy")
    hang.touch()
    with spawn(
        "run", "--impl", mine, "--impl", "numpy", "--workload", tiny(), "--rounds", 2, "--out", "run"
    ) as run:
        wait_until(hanging.exists)
        assert "in use by another mlpbench" in refused("run", "--resume", "run")
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(stop)
        wait_until(lambda: not any(map(alive, children)))
        assert ("--resume run --no-sandbox" in run.communicate()[0]) == (stop == signal.SIGINT)
    assert len(children) >= 2

    kept = rounds_in("run")
    assert list(map(len, kept)) == [1, 1]
    hang.unlink()
    succeeds("run", "--resume", "run", "--no-sandbox")
    assert [rounds[:-1] for rounds in rounds_in("run")] == kept
    assert list(results("run")["rounds"]) == [2, 2]
    assert not list(Path("run").glob(".*"))


def test_an_interruption_before_the_plan_is_written_leaves_nothing_in_the_way(monkeypatch):
    arguments = (
        "run",
        "--impl",
        starter("mine.py"),
        "--impl",
        "numpy",
        "--workload",
        tiny(),
        "--rounds",
        1,
        "--out",
        "run",
    )
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", mock.Mock(side_effect=KeyboardInterrupt))
        assert command(*arguments).status == 130
    assert not Path("run").exists()
    # A kill can leave these.
    Path("run/sources").mkdir(parents=True)
    Path("run/.mlpbench-99999999-0.part").touch()
    succeeds(*arguments)
    assert not list(Path("run").glob(".*"))


def test_ctrl_c_during_start_up_gives_one_line():
    Path("site").mkdir()
    Path("site/typer.py").write_text("raise KeyboardInterrupt")
    with spawn("list", env=os.environ | {"PYTHONPATH": os.path.abspath("site")}) as process:
        assert process.communicate()[0] == "Interrupted.\n"
    assert process.returncode == 130


@needs("cc")
@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_named_and_blames_no_file(monkeypatch):
    Path("cache").write_text("a file, so that not even root can write below it")
    monkeypatch.setenv("MLPBENCH_CACHE", os.path.abspath("cache"))
    arguments = (
        "--impl",
        starter("mine.c"),
        "--impl",
        "numpy",
        "--workload",
        tiny(),
        "--rounds",
        1,
        "--out",
        "run",
    )
    assert "cannot write to the cache" in refused("run", *arguments)
    Path("cache").unlink()
    succeeds("run", "--resume", "run", "--no-sandbox")
    assert list(results("run")["status"]) == ["ok", "ok"]


def test_a_fault_of_ours_is_not_the_files_crash(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import numpy\nnumpy.tile = None"
    )  # which only the stopwatch calls
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    text = refused("check", starter("mine.py"), "--workload", tiny())
    assert "a fault in mlpbench itself" in text and "crashed" not in text


def test_an_ascii_terminal_still_gets_its_output():
    with spawn("new", "été.py", env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        assert "?t?.py" in process.communicate()[0]
    assert process.returncode == 0


def test_ctrl_c_inside_a_finalizer_is_not_lost():
    program = """
import signal, time, weakref
from mlpbench import cli

@cli.app.command()
def wait():
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    time.sleep(20)

cli.main()
"""
    assert subprocess.run([sys.executable, "-c", program, "wait"]).returncode == 130


@needs("cc")
@pytest.mark.slow
def test_two_runs_at_once_share_a_cold_cache():
    environment = os.environ | {"MLPBENCH_CACHE": os.path.abspath("cache")}
    options = "--impl", "c-O0", "--baseline", "c-O0", "--workload", tiny(), "--rounds", 1
    for run in [spawn("run", *options, env=environment) for _ in range(2)]:
        text = run.communicate()[0]
        assert run.returncode == 0, text
    assert [list(results(folder)["status"]) for folder in Path("results").iterdir()] == [["ok"], ["ok"]]


def test_a_full_disk_is_named_and_spoils_no_record(monkeypatch):
    writes = iter([None, None])

    def fsync(_):
        if next(writes, "full"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    text = refused("run", "--impl", "numpy", "--workload", tiny(), "--out", "run")
    assert "run.json: No space left on device" in text and "--resume" in text
    assert not store.load(Path("run")).finished
    assert not list(Path("run").glob("*.part"))
