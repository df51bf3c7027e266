"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from mlpbench.errors import InputError, finite_number
from mlpbench.network.encoding import Scale, checked_scale

DEFAULT_TIMEOUT, DEFAULT_MEMORY = 20.0, 4096


def _finite(parameter: typer.CallbackParam, value: float | None) -> float | None:
    return None if value is None else finite_number(parameter.opts[0], value)


def number(help_text: str, low: float, high: float | None = None, metavar: str = "NUMBER") -> object:
    """An option for a finite number. Typer's own check of a range would let NaN through."""
    return typer.Option(help=help_text, min=low, max=high, metavar=metavar, callback=_finite)


def two_numbers(option: str, text: str, example: str) -> tuple[float, float]:
    try:
        first, second = map(float, text.split(","))
    except ValueError:
        raise InputError(f"{option} takes two numbers, such as {example}, not {text!r}") from None
    return first, second


def pixel_scale(text: str | None, data: Path | None) -> Scale | None:
    if text is None:
        return None
    if data is None or not data.expanduser().exists():
        raise InputError("--scale needs --data with a file or a folder that exists")
    return checked_scale(*two_numbers("--scale", text, "0,16"))


Data = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH",
        help="IDX, NumPy, CSV or Parquet files, or their folder. `sample` is the built-in subset of MNIST.",
    ),
]
TestData = Annotated[Path | None, typer.Option(metavar="PATH", help="Test rows, when --data has none.")]
PixelScale = Annotated[
    str | None,
    typer.Option("--scale", metavar="LOW,HIGH", help="The range of the pixels in --data, such as 0,16."),
]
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
    float,
    number(
        "Seconds for one step, such as a build. The whole work may take ten times that.",
        0.1,
        metavar="SECONDS",
    ),
]
Memory = Annotated[
    int,
    typer.Option(
        "--memory-limit",
        min=200,
        metavar="MB",
        help="Stop an implementation that uses more memory than this.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
Json = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]
Workloads = Annotated[
    list[str] | None, typer.Option(metavar="W", help="A built-in workload or a .toml file. Repeatable.")
]
Overlays = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="PATH", help="Take this file or folder from the working tree, for every commit. Repeatable."
    ),
]
