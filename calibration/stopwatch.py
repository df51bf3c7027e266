"""A plain stopwatch to hold the engine against. It uses none of mlpbench's workers, clocks or statistics.

Each program has a process of its own, which does whole passes without being interrupted.
"""

import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

import numpy as np

from mlpbench.network.params import copied
from mlpbench.toolchains.recipe import Program
from mlpbench.workloads.job import Job

SHORTEST_SECONDS = 0.15  # a shorter pass is repeated, or it would mostly time the refilling of caches


@contextmanager
def stopwatch(program: Program, job: Job, core: int, shares_the_core: bool = False) -> Iterator[Connection]:
    """Send it a number of seconds. It does passes for that long, and answers with the time per sample."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, program, job, core, shares_the_core))
    process.start()
    try:
        ours.recv()
        yield ours
    finally:
        process.kill()
        process.join()


def seconds_per_sample(watch: Connection) -> float:
    watch.send(SHORTEST_SECONDS)
    return float(watch.recv())


def _serve(pipe: Connection, program: Program, job: Job, core: int, shares_the_core: bool) -> None:
    os.sched_setaffinity(0, {core})
    clock, net = time.process_time if shares_the_core else time.perf_counter, job.net
    impl, x = program.load()(net, 1), job.rows.inputs(net.dtype)
    impl.set_params(copied(net, job.start))
    if job.calls:
        train = impl.prepare_train(x, job.rows.targets(net), job.epochs, job.batch_size)
    else:
        predict = impl.prepare_predict(x, np.empty((len(x), net.sizes[-1]), net.dtype))

    def one_pass() -> float:
        impl.set_params(copied(net, job.start))
        began = clock()
        for order, rate in job.calls:
            train(order, rate)
        impl.get_params() if job.calls else predict()
        return clock() - began

    pipe.send("ready")
    while True:
        seconds, passes = pipe.recv(), [one_pass()]
        while sum(passes) < seconds:
            passes.append(one_pass())
        pipe.send(sum(passes) / len(passes) / job.samples)
