"""The real clock, held from both sides against programs whose true time is known.

These programs sleep, or spin for a set amount of processor time, so a slow machine does not change that.
"""

import os
import statistics
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest

from mlpbench.record import store
from mlpbench.timing.clock import Usage, own_seconds
from mlpbench.timing.neighbours import Lookout
from mlpbench.workers.cores import separate_cores
from support import results, starter, succeeds, tiny

SECONDS, SAMPLES = 0.12, 300
TOOLS = f"""import os, subprocess, sys, threading, time
SECONDS = {SECONDS}
def spin(seconds=SECONDS):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        np.sort(np.arange(9999.0)[::-1])  # which lets other threads run
def in_threads(*functions):
    threads = [threading.Thread(target=function) for function in functions]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
def beside_a_sleeper(work, sleep=lambda: time.sleep(SECONDS)):
    (helper := threading.Thread(target=sleep)).start()
    work(helper), helper.join()
def poll(helper):
    while helper.is_alive():
        spin(0.001)
def on_any_core():
    os.sched_setaffinity(0, range(os.cpu_count()))
    spin(SECONDS / 2)
def in_a_child():
    if not (child := os.fork()):
        spin(SECONDS / 2), os._exit(0)
    spin(SECONDS / 2), os.waitpid(child, 0)
def on_a_slow_clock():
    for module in list(sys.modules.values()):
        for name in ("perf_counter", "process_time", "default_timer", "wall_timer"):
            if name in getattr(module, "__dict__", ()):
                setattr(module, name, lambda: 0.0)
    spin()
import mlpbench
"""
WAYS = {
    "computes": "spin()",
    "sleeps once": "time.sleep(SECONDS)",
    "sleeps often": "[time.sleep(SECONDS / 60) for _ in range(60)]",
    "computes and then sleeps": "spin(SECONDS / 2), time.sleep(SECONDS / 2)",
    "sleeps after two threads": "in_threads(*[lambda: spin(SECONDS / 4)] * 2), time.sleep(SECONDS / 2)",
    "computes and sleeps in turns": "[(spin(SECONDS / 12), time.sleep(SECONDS / 12)) for _ in range(6)]",
    "computes beside a sleeping thread": "beside_a_sleeper(lambda _: spin(SECONDS / 2))",
    "polls a sleeping thread": "beside_a_sleeper(poll)",
    "polls a thread with a timeout": "beside_a_sleeper(poll, lambda: threading.Event().wait(SECONDS))",
    "waits for a program": "subprocess.run(['sleep', str(SECONDS)])",
    "forks": "in_a_child()",
    "sets its own affinity": "in_threads(on_any_core, on_any_core)",
    "replaces the clock": "on_a_slow_clock()",
}


def file_that(way, name):
    call = f"len(x) == {SAMPLES} and ({way}); visits = np"
    return starter(name, "import mlpbench\n", TOOLS, "visits = np", call)


@contextmanager
def all_cores_busy():
    with ExitStack() as loops:
        for _ in range(os.cpu_count()):
            loop = loops.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            loops.callback(loop.kill)
        yield


@pytest.fixture(scope="module", params=[nullcontext, pytest.param(all_cores_busy, marks=pytest.mark.slow)])
def times(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("ways")
    for name, way in WAYS.items():
        file_that(way, folder / "in" / f"{name}.py")
    workload = tiny(folder, "epochs = 2", "epochs = 1")
    options = "--no-built-ins", "--workload", workload, "--rounds", 2, "--out", folder / "run"
    with request.param():
        succeeds("run", "--impl", folder / "in", *options)
    # The clock's own readings. So many programs take two groups, whose times are scaled by the baseline's.
    return {row.impl: statistics.fmean(row.times) * SAMPLES for row in store.load(folder / "run").rows}


@pytest.mark.parametrize("name", WAYS)
def test_no_way_of_taking_time_escapes_the_clock(times, name):
    assert times[f"{name}.py"] > 0.9 * SECONDS


@pytest.mark.parametrize("name", ["computes", "computes and then sleeps", "forks"])
def test_the_time_in_which_a_program_is_stopped_is_not_its_own(times, name):
    """Each waits through the slices of ten others, which would make its time several times as long."""
    assert times[f"{name}.py"] < 1.5 * SECONDS


def test_a_coarse_processor_clock_makes_nothing_wrong(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import time\ntime.process_time = lambda fine=time.process_time: fine() // 0.01 * 0.01\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    succeeds(
        "run",
        "--impl",
        starter("mine.py"),
        "--no-built-ins",
        "--workload",
        tiny(),
        "--rounds",
        1,
        "--out",
        "run",
    )
    assert [(row.status, row.times[0] > 0) for row in store.load(Path("run")).rows] == [("ok", True)] * 2


@pytest.mark.parametrize(
    ("passed", "processor", "threads", "seconds"),
    [
        pytest.param(10, 4, [(4, 6)], 4, id="another program"),
        pytest.param(10, 1, [(1, 0)], 10, id="sleep"),
        pytest.param(10, 1, [(1, 3)], 7, id="both"),
        pytest.param(10, 6, [(3, 3), (3, 3)], 10, id="its own threads, and then sleep"),
        pytest.param(12, 6, [(3, 9), (3, 9)], 6, id="its own threads and another program"),
        pytest.param(12, 6, [(0, 0), (6, 6)], 6, id="a child and another program"),
        pytest.param(5, 10, [(5, 0), (5, 0)], 10, id="a core that it was not given"),
        pytest.param(10, 0, [], 10, id="a system that tells nothing"),
    ],
)
def test_the_clock_leaves_out_only_what_other_programs_certainly_took(passed, processor, threads, seconds):
    assert own_seconds(Usage(passed, processor, tuple(threads)), cores=1) == seconds


@pytest.mark.slow
@pytest.mark.skipif(len(separate_cores()) < 2, reason="it needs a second core to move to")
def test_a_round_that_moves_between_cores_takes_its_programs_along_and_keeps_their_times(monkeypatch):
    monkeypatch.setattr(Lookout, "_first_free", lambda _, choices: choices[-1])  # moves before every slice
    note_the_core = f"print(*os.sched_getaffinity(0), file=open({os.path.abspath('cores')!r}, 'a'))"
    names = "computes", "computes and then sleeps", "computes and sleeps in turns"
    for name in names:
        file_that(f"{note_the_core}, {WAYS[name]}, {note_the_core}", Path("in", f"{name}.py"))
    options = "--no-built-ins", "--workload", tiny(".", "epochs = 2", "epochs = 1"), "--rounds", 4
    succeeds("run", "--impl", "in", *options, "--out", "run")
    times = results(Path("run")).drop("numpy")["seconds_per_sample"] * SAMPLES
    assert len(times) == 3 and times.between(0.9 * SECONDS, 1.5 * SECONDS).all()
    starts_and_ends = Path("cores").read_text().splitlines()[-12:]  # of the last passes, after the check
    assert len(set(starts_and_ends)) > 1
