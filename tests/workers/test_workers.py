"""Whatever a worker starts or does ends with it, and harms no other."""

import math
import operator
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from mlpbench.errors import Failure, InternalError, MachineFault
from mlpbench.workers import cores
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
