"""Repeats a check in which compiled code died, to name the line."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mlpbench.errors import Failure
from mlpbench.toolchains import crashes
from mlpbench.toolchains.recipe import Program, Recipe
from mlpbench.workers.pool import Pool


def with_its_line(
    failure: Failure, recipe: Recipe, dtype: str, pool: Pool, check: Callable[[Program], object]
) -> Failure:
    """The failure as it is, unless it is a crash that `check` brings about again in the same way."""
    if not (failure.reason.startswith("died of signal") and recipe.debug_flags):
        return failure
    with suppress(Failure):  # without a C compiler there is no handler
        with pool.worker(recipe) as worker:
            program = recipe.declared(worker.call(crashes.watched, recipe, dtype))
        try:
            check(program)
        except Failure as again:
            if again.reason == failure.reason and program.binary:
                with pool.worker(recipe) as worker:
                    place = worker.call(crashes.place_of, recipe, program.binary, again.details)
                return replace(failure, reason=failure.reason.replace(")", f"){place}", 1))
    return failure
