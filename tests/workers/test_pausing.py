"""A worker is never left stopped while a timer of its own runs on."""

import functools
import select
import time

import psutil
import pytest

from mlpbench.workers import family
from mlpbench.workers.messages import Request
from mlpbench.workers.pausing import Pauser
from mlpbench.workers.pool import Pool
from mlpbench.workers.worker import Limits
from support import wait_until

pytestmark = pytest.mark.skipif(not family.WAITING_CALLS, reason="this system does not show a thread's call")


@pytest.fixture
def worker(monkeypatch):
    """The look before a stop always sees it at work, as it does when a wait begins just after that look."""
    monkeypatch.setattr(Pauser, "_looks_safe", lambda _: True)
    with Pool(Limits()) as pool, pool.worker() as worker:
        yield worker


def is_doing(worker, activity):
    return family.activities([worker.process.pid])[worker.process.pid] is activity


@pytest.mark.parametrize(
    "wait",
    [
        pytest.param(functools.partial(time.sleep, 60), id="sleep"),
        pytest.param(functools.partial(select.select, [], [], [], 60), id="select"),
        pytest.param(functools.partial(eval, "__import__('threading').Event().wait(60)"), id="lock"),
    ],
)
def test_a_stop_that_catches_a_thread_on_a_timer_is_taken_back(worker, wait):
    worker.send(Request("function", wait, ()))
    for _ in range(2):  # a call that was interrupted once goes on under another number
        wait_until(lambda: time.sleep(0.1) or is_doing(worker, family.Activity.ON_A_TIMER))
        assert not worker.pauser.pause_if_safe()
        assert worker.process.status() != psutil.STATUS_STOPPED


def test_a_stop_that_catches_a_thread_at_work_holds(worker):
    worker.send(Request("function", sum, (range(10**12),)))
    wait_until(lambda: time.sleep(0.1) or is_doing(worker, family.Activity.RUNNING))
    assert worker.pauser.pause_if_safe()
    wait_until(lambda: worker.process.status() == psutil.STATUS_STOPPED)


@pytest.mark.parametrize(
    ("operation", "timeout", "expected"),
    [
        pytest.param("0x81", "0x0", True, id="it wakes another thread"),
        pytest.param("0x89", "0x7ffc10", True, id="it waits with a timeout"),
        pytest.param("0x89", "0x0", False, id="it waits without one"),
    ],
)
def test_a_thread_that_hands_over_a_lock_may_have_set_its_deadline(operation, timeout, expected):
    call = f"{family.CALL_NUMBERS['futex'][0]} 0x5500 {operation} 0x1 {timeout} 0x0 0x0"
    assert family._may_have_a_timer(call.encode().split()) is expected
