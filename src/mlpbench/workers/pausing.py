"""Stops a worker between its slices of time, and keeps count of how long it was stopped.

The worker's clock leaves that time out. So a worker is never stopped during a wait that would go on
meanwhile, such as a sleep in any of its threads: that wait would cost it nothing.
"""

import mmap
import os
import signal
import time
from contextlib import suppress

from mlpbench.workers import family
from mlpbench.workers.family import Activity
from mlpbench.workers.messages import STOPPED

SETTLING_LOOKS, SETTLING_SECONDS = 200, 1e-4  # at threads that are about to stop or to go to sleep


class Pauser:
    def __init__(self, pid: int, stopped: mmap.mmap) -> None:
        """The worker reads from `stopped` for how many seconds it has been stopped so far."""
        self.pid, self.stopped = pid, stopped
        self.stopped_at: float | None = None
        self.resumed_at = 0.0
        self.at_last_stop: dict[int, tuple[float, int]] = {}  # each thread's seconds awake, and its sleeps
        self.housekeepers: set[int] = set()
        self.ran_beside_a_timer = False  # one thread was seen at work while another was on a timer

    def find_housekeepers(self) -> None:
        """Call this while the worker has no work. A thread that is on a timer even then is no part of it.

        The runtimes of Java and Go have such threads, and could otherwise never be stopped.
        """
        for _ in range(SETTLING_LOOKS):
            found = family.activities(family.members(self.pid))
            if Activity.RUNNING not in found.values():
                break
            time.sleep(SETTLING_SECONDS)
        self.housekeepers |= {thread for thread, doing in found.items() if doing is Activity.ON_A_TIMER}
        self.housekeepers.discard(self.pid)  # the main thread, which waits for its next request

    def pause_if_safe(self) -> bool:
        """Pauses it only if that holds up all of its work. Returns whether it is paused."""
        if not self._looks_safe():
            return False
        self.pause()
        # A thread can begin a wait between the look and the stop. Only once all stand still is that known.
        if family.stopped_at_timers(family.members(self.pid)) <= self.housekeepers:
            return True
        self.stopped_at = time.perf_counter()  # its timer may have run on, so this stop stays in its time
        self.resume()
        return False

    def _looks_safe(self) -> bool:
        found = family.activities(family.members(self.pid))
        doing = {activity for thread, activity in found.items() if thread not in self.housekeepers}
        if Activity.RUNNING in doing and doing & {Activity.ON_A_TIMER, Activity.HIDDEN}:
            self.ran_beside_a_timer = True
        return doing - {Activity.IDLE} == {Activity.RUNNING}

    def pause(self) -> None:
        """With every thread and process that it started."""
        if self.stopped_at is not None:
            return
        self._signal(signal.SIGSTOP, pids := family.members(self.pid))
        for _ in range(SETTLING_LOOKS):
            if not family.is_running(pids):
                break
            time.sleep(SETTLING_SECONDS)
        self.stopped_at = self._moment_of_stopping(pids)

    def resume(self) -> float:
        """Returns for how many seconds it was stopped."""
        if self.stopped_at is None:
            return 0.0
        pids, self.resumed_at = family.members(self.pid), time.perf_counter()
        paused, self.stopped_at = self.resumed_at - self.stopped_at, None
        STOPPED.pack_into(self.stopped, 0, STOPPED.unpack(self.stopped)[0] + paused)
        self._signal(signal.SIGCONT, pids)
        return paused

    def _moment_of_stopping(self, pids: list[int]) -> float:
        """A thread must get a core before it can stop, and its clock already leaves out that wait.

        So the stop does not begin with the signal. If a thread has not slept since it was resumed, the
        scheduler's counts say exactly when it began. Otherwise, all that is certain is that it has by now.
        """
        now, schedules, sleeps = time.perf_counter(), family.schedules(pids), family.sleeps(pids)
        before = self.at_last_stop
        self.at_last_stop = {each: (sum(schedules[each]), sleeps[each]) for each in schedules.keys() & sleeps}
        awake_throughout = [
            awake - before[thread][0]
            for thread, (awake, count) in self.at_last_stop.items()
            if thread in before and count == before[thread][1] + 1
        ]
        return min(self.resumed_at + max(awake_throughout), now) if awake_throughout else now

    def _signal(self, number: int, pids: list[int]) -> None:
        with suppress(OSError):
            os.killpg(self.pid, number)
        for pid in pids[1:]:  # it may have left the process group
            with suppress(OSError):
                os.kill(pid, number)
