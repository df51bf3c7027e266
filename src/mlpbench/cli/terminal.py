"""Printing. Nothing here reads markup, so users' names and diagnostics stay text."""

import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from time import monotonic
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

WIDTH_WHEN_PIPED = 120
INTERRUPTED = 130
LOG_SECONDS = 10  # between two lines of progress, where there is no terminal to draw a bar on


class _UnreadPipe(io.FileIO):
    """What is written after the reader has gone is dropped."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def outlast_the_reader() -> None:
    """With `| head`, the work is still finished, and the exit status is still its verdict."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and stream is getattr(sys, f"__{name}__"):
            pipe = io.BufferedWriter(_UnreadPipe(stream.fileno(), "w", closefd=False))
            # Not every terminal has µ and ×.
            setattr(sys, name, io.TextIOWrapper(pipe, stream.encoding, "replace", line_buffering=True))


def _console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else WIDTH_WHEN_PIPED
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def _harmless(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def say(text: str = "", style: str | None = None) -> None:
    _console().print(_harmless(text), style=style, soft_wrap=True)


def complain(text: str) -> None:
    _console(stderr=True).print(_harmless(text), soft_wrap=True)


def complaining_once() -> Callable[[str], None]:
    """For a command that works through several commits, which may each give the same warning."""
    return cache(complain)


def show_table(columns: Sequence[str], rows: Sequence[Sequence[object]], numbers: Sequence[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(_harmless(column), justify="right" if column in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_harmless(str(cell)) for cell in row))
    _console().print(table)


@contextmanager
def progress_bar(quiet_when_piped: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """It is drawn only between steps: a thread that animated it would disturb the timing."""
    console = _console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task, last_logged = bar.add_task("Starting"), monotonic()

        def update(doing: str, done: int, total: int) -> None:
            nonlocal last_logged
            bar.update(task, description=doing, completed=done, total=total + 1e-9, refresh=True)
            is_logged = not (console.is_terminal or quiet_when_piped)
            if is_logged and done < total and monotonic() - last_logged > LOG_SECONDS:
                last_logged = monotonic()
                console.print(f"{doing}: {done / total:.0%} done")

        yield update
