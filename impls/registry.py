"""The implementations that have names: the built-in ones, and those that installed packages register."""

import platform
import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

ENTRY_POINT_GROUP = "mlpbench.implementations"
C_FOLDER = Path(__file__).parent / "c"
STARTERS = Path(__file__).parent / "starters"
HOSTS = Path(__file__).parent / "hosts"  # the plumbing around users' files in other languages
HEADER = C_FOLDER / "mlp.h"
HEADERS = (HEADER, C_FOLDER / "mlp.hpp", C_FOLDER / "mlp_wrapper.h")  # all that a user's file can include
PORTABLE = str(C_FOLDER / "portable.c")
TUNED = str(C_FOLDER / "tuned" / "tuned.c")
NATIVE = "-mcpu=native" if platform.machine() in ("aarch64", "arm64", "ppc64le") else "-march=native"


def online_block_rows() -> int:
    """How many single rows c-tuned takes together. Its source is the one place that says so."""
    (rows,) = re.findall(r"\bONLINE_ROWS = (\d+)", Path(TUNED).with_name("net.h").read_text())
    return int(rows)


@dataclass(frozen=True)
class Listing:
    about: str
    toolchain: str
    source: str  # a file, or module:class
    flags: tuple[str, ...] = ()
    needs: str | None = None  # a module of the optional extra
    preloads: bool = True  # it is slow to import, so its workers get a launcher that has done that
    is_slow: bool = False  # by design, so that a run may time only the start of its work
    float32_note: str = ""  # what a reader should know about its rows of that type
    describes_itself: bool = False  # its module's `note(dtype)` gives that, for what is installed here


BUILT_IN = {
    "python": Listing(
        "lists and loops",
        "installed",
        "mlpbench.impls.python:PurePython",
        preloads=False,
        is_slow=True,
        float32_note="computed in Python floats, which are float64, and rounded to float32 at the end",
    ),
    "numpy": Listing("vectorised, on BLAS", "installed", "mlpbench.impls.numpy:Vectorised"),
    "c-O0": Listing("portable C, not optimised", "c", PORTABLE, ("-O0",), is_slow=True),
    "c-O3": Listing("portable C, optimised", "c", PORTABLE, ("-O3",)),
    "c-asm": Listing("c-O3 by way of an assembly file", "c through assembly", PORTABLE, ("-O3",)),
    "c-tuned": Listing("vector C for this CPU", "c", TUNED, ("-O2", NATIVE, "-pthread")),
    "torch": Listing(
        "PyTorch",
        "installed",
        "mlpbench.impls.frameworks.with_torch:Torch",
        needs="torch",
        describes_itself=True,
    ),
    "jax": Listing(
        "JAX, as one jitted scan", "installed", "mlpbench.impls.frameworks.with_jax:Jax", needs="jax"
    ),
    "sklearn": Listing(
        "scikit-learn", "installed", "mlpbench.impls.frameworks.with_sklearn:Sklearn", needs="sklearn"
    ),
    "numba": Listing(
        "Numba, as loops that skip zeros",
        "installed",
        "mlpbench.impls.frameworks.with_numba:Numba",
        needs="numba",
        describes_itself=True,
    ),
}
# Runs and tests take their lists from these, so that no built-in can be left out.
CORE = tuple(name for name, listing in BUILT_IN.items() if not listing.needs)
FRAMEWORKS = tuple(name for name, listing in BUILT_IN.items() if listing.needs)


@cache
def named() -> dict[str, Listing]:
    registered = {
        point.name: Listing(f"from {point.module}", "installed", point.value)
        for point in entry_points(group=ENTRY_POINT_GROUP)
        if point.name not in BUILT_IN
    }
    return BUILT_IN | registered
