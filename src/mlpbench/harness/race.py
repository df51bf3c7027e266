"""Time to accuracy: train until the test rows score well enough, with the clock stopped for scoring."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np

from mlpbench.harness.job import Job, Work
from mlpbench.harness.measure import time_cell
from mlpbench.harness.record import Attempt, Race
from mlpbench.harness.suite import Cell
from mlpbench.harness.trial import run_job, score
from mlpbench.network.params import flatten, unflatten

SCORES_PER_EPOCH = 4
MIN_SAMPLES_PER_SCORE = 1000  # so that a table of four rows is not scored after each
MAX_SCORES = 200  # a fast implementation that will never get there must stop too
CALL_SECONDS = 1.0  # a slow one is stopped within about this of its budget


def attempt(work: Work, cell: Cell, race: Race, seed: int) -> Iterator[Attempt | None]:
    """In a child. `cell` says how fast the implementation is."""
    workload = work.workload.seeded(seed)
    work = Work(workload, work.dataset, workload.start())
    next(run_job(cell.entry, cell.job, cell.threads))  # a first call may compile
    flat, seconds, samples = flatten(work.start), 0.0, 0
    curve = [(0.0, score(work, cell.job, flat)[1])]

    for stage in islice(_stages(work, int(cell.job.samples * CALL_SECONDS / cell.call_seconds)), MAX_SCORES):
        for job in stage:
            job = replace(job, start=unflatten(job.net, flat))
            timing = next(time_cell(workload, replace(cell, job=job, budget_seconds=0)))
            flat = timing.results[0]
            seconds += timing.samples[0] * job.samples
            samples += job.samples
            yield None  # a sign of life
            if seconds > race.budget_seconds:
                break
        if not np.isfinite(flat).all():
            break
        curve.append((seconds, score(work, cell.job, flat)[1]))
        if curve[-1][1] >= race.accuracy or seconds > race.budget_seconds:
            break
    reached = curve[-1][1] >= race.accuracy and seconds <= race.budget_seconds
    yield Attempt(seed=seed, curve=curve, epochs=samples / len(work.rows), reached=reached)


def _stages(work: Work, longest_call: int) -> Iterator[Iterator[Job]]:
    """The jobs between one score and the next. Every implementation is scored at the same places."""
    assert work.workload.training
    rows, batch = len(work.rows), work.workload.training.batch_size
    if rows < MIN_SAMPLES_PER_SCORE:
        epochs = math.ceil(MIN_SAMPLES_PER_SCORE / rows)
        yield from (iter([work.whole_epochs(first, epochs)]) for first in count(0, epochs))
    stage = math.ceil(max(rows / SCORES_PER_EPOCH, MIN_SAMPLES_PER_SCORE) / batch) * batch
    call = max(longest_call // batch, 1) * batch
    for epoch in count():
        for first in range(0, rows, stage):
            end = min(first + stage, rows)
            yield (work.part_of_epoch(epoch, slice(i, min(i + call, end))) for i in range(first, end, call))
