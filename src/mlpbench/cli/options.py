"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from mlpbench.errors import finite_number

DEFAULT_TIMEOUT, DEFAULT_MEMORY = 20.0, 4096


def _finite(parameter: typer.CallbackParam, value: float | None) -> float | None:
    return None if value is None else finite_number(parameter.opts[0], value)


def number(help_text: str, low: float, high: float | None = None, metavar: str = "NUMBER") -> object:
    """A range alone lets NaN through."""
    return typer.Option(help=help_text, min=low, max=high, metavar=metavar, callback=_finite)


Data = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="A folder of IDX files, an .npz or a CSV; or `sample` for the embedded MNIST sample.",
    ),
]
TestData = Annotated[Path | None, typer.Option(metavar="PATH", help="Test rows, when --data is one CSV.")]
Threads = Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Threads for each implementation.")]
Compilers = Annotated[
    list[str] | None,
    typer.Option("--cc", metavar="COMPILER", help="Build the C with this compiler. Repeatable."),
]
Flags = Annotated[
    list[str] | None,
    typer.Option("--cflags", metavar="FLAGS", help="Build the C with these added flags. Repeatable."),
]
Timeout = Annotated[
    float, number("Stop an implementation that is silent for this long.", 0.1, metavar="SECONDS")
]
Memory = Annotated[
    int,
    typer.Option("--memory-limit", min=200, metavar="MB", help="Stop one that uses more memory than this."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
