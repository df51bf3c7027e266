"""Whatever a worker starts or does ends with it, and harms no other."""

import math
import operator
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from mlpbench.bench.building import WORKER_MODULES, new_pool
from mlpbench.errors import InternalError, MachineFault
from mlpbench.failures import Failure
from mlpbench.workers import cores
from mlpbench.workers.messages import Request
from mlpbench.workers.pool import Pool
from mlpbench.workers.worker import POLL_SECONDS, Limits
from support import wait_until

DAEMON = """
import os, sys, time
time.sleep(float(sys.argv[1]))
if pid := os.fork():
    print(pid)
else:
    os.setsid()
    os.closerange(0, 3)
    time.sleep(600)
"""


@pytest.fixture
def pool():
    with Pool(Limits(seconds=120)) as pool:
        yield pool


@pytest.mark.parametrize("delay", [0, 3 * POLL_SECONDS], ids=["at once", "after the caps were looked at"])
def test_a_daemon_is_paused_with_its_worker_and_ends_with_it(pool, delay):
    command = [sys.executable, "-c", DAEMON, str(delay)]
    with pool.worker() as bystander:
        with pool.worker() as worker:
            daemon = psutil.Process(int(worker.call(subprocess.check_output, command)))
            worker.pause()
            wait_until(lambda: daemon.status() == worker.process.status() == psutil.STATUS_STOPPED)
        assert not daemon.is_running()
        assert bystander.call(operator.add, 1, 2) == 3


def test_an_exception_in_our_own_code_is_no_implementations_crash(pool):
    with pytest.raises(InternalError, match="ZeroDivisionError"), pool.worker() as worker:
        worker.call(operator.truediv, 1, 0)


def test_no_worker_inherits_settings_for_the_allocator(monkeypatch):
    for name in ("MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES", "OTHER"):
        monkeypatch.setenv(name, "1")
    with Pool(Limits()) as pool, pool.worker() as worker:
        found = [
            worker.call(os.getenv, name) for name in ("MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES", "OTHER")
        ]
    assert found == [None, None, "1"]


def test_two_threads_get_two_physical_cores(tmp_path, monkeypatch):
    for core in range(4):
        (folder := tmp_path / f"cpu{core}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(["0-1", "2-3"][core // 2])
    monkeypatch.setattr(cores, "CORES", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    assert {core // 2 for core in Pool(Limits(), threads=2).cores()} == {0, 1}
    assert cores.physical_cores() == 2


def test_killing_the_launcher_harms_no_other_worker(pool):
    with pool.worker() as bystander, pool.worker() as worker:
        worker.call(os.kill, worker.call(os.getppid), signal.SIGKILL)
        assert bystander.call(operator.add, 1, 2) == 3
        with pool.worker() as later:
            assert later.call(operator.add, 1, 2) == 3


def test_a_failure_on_a_full_disk_is_the_machines(pool, monkeypatch):
    with pytest.raises(Failure), pool.worker() as worker:
        worker.call(os.abort)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(MachineFault, match="is full"), pool.worker() as worker:
        worker.call(os.abort)


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        ({}, math.inf),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
    ],
)
def test_a_containers_quota_is_respected(files, allowed, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CONTROL_GROUPS", tmp_path)
    assert cores.quota(tmp_path) == allowed
    assert cores.usable_cores() == (1 if allowed < 2 else len(os.sched_getaffinity(0)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process choose its cores")
@pytest.mark.parametrize(("allowed", "used"), [({0, 1, 2, 3}, (0, 1)), ({2, 3}, (2, 3))])
def test_a_class_is_graded_on_one_kind_of_core(allowed, used, monkeypatch, tmp_path):
    (large := tmp_path / "cpus").write_text("0-1\n")
    monkeypatch.setattr(cores, "LARGE_CORES", large)
    monkeypatch.setattr(cores, "CORES", tmp_path)
    monkeypatch.setattr(cores, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed)
    assert cores.separate_cores() == used


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process choose its cores")
def test_every_command_keeps_to_the_large_cores_of_an_arm_chip(monkeypatch, tmp_path):
    for core, (kind, capacity) in enumerate(
        [("0xd05", 446), ("0xd05", 446), ("0xd0b", 1024), ("0xd0b", 1020)]
    ):
        (file := tmp_path / f"cpu{core}" / cores.KIND).parent.mkdir(parents=True)
        file.write_text(kind)
        (tmp_path / f"cpu{core}/cpu_capacity").write_text(str(capacity))
    monkeypatch.setattr(cores, "LARGE_CORES", tmp_path / "none")
    monkeypatch.setattr(cores, "CORES", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    assert set(Pool(Limits(), threads=2).cores()) == {2, 3}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process choose its cores")
def test_a_round_may_move_only_to_another_large_physical_core_with_the_same_last_cache(monkeypatch, tmp_path):
    # Cores 0 and 1 are the two threads of one physical core, 3 has another cache, and 4 is small.
    for core, (siblings, cache) in enumerate(
        [("0-1", "a"), ("0-1", "a"), ("2", "a"), ("3", "b"), ("4", "a")]
    ):
        for name, text in (("topology/thread_siblings_list", siblings), (cores.LAST_CACHE, cache)):
            (file := tmp_path / f"cpu{core}" / name).parent.mkdir(parents=True)
            file.write_text(text)
    (large := tmp_path / "cpus").write_text("0-3\n")
    monkeypatch.setattr(cores, "LARGE_CORES", large)
    monkeypatch.setattr(cores, "CORES", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3, 4})
    assert cores.cores_like(1) == (1, 2)
    assert len(Pool(Limits(), threads=2).choices_of_cores()) == 1


def hashes_of_three_rounds(pool, code):
    """Each round has two workloads. The hash of a string shows which Python a worker was forked from."""
    found = []
    for workload in ("xor", "or") * 3:
        pool.begin_round(workload, [code])
        with pool.worker(code) as worker:
            found.append(worker.call(hash, "text"))
    return found


def test_each_round_has_a_new_python_which_serves_every_workload(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    with Pool(Limits()) as pool:
        found = hashes_of_three_rounds(pool, SimpleNamespace(preload=None, sandbox=None))
    assert found[::2] == found[1::2] and len(set(found)) == 3


def test_a_launcher_imports_little_beyond_numpy():
    with new_pool(Limits(), 1) as pool, pool.worker() as worker:
        loaded = set(worker.call(eval, "list(__import__('sys').modules)"))
    assert set(WORKER_MODULES) <= loaded
    assert not loaded & {"pydantic", "scipy", "pandas", "rich", "pooch", "asv", "PIL"}


def test_the_time_limit_stands_still_while_the_supervisor_is_suspended(monkeypatch):
    with Pool(Limits(seconds=5)) as pool, pool.worker() as worker:
        worker.send(Request("function", time.sleep, (3 * POLL_SECONDS,)))
        worker.looked -= 3600
        assert worker.receive() is None
