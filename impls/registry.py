"""Finds an implementation by its name, its file or its entry point, and loads it."""

import importlib.util
import platform
import sys
import traceback
import types
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name

from mlpbench.errors import Broken, InputError, Unavailable, unknown
from mlpbench.impls.c import binding, build
from mlpbench.impls.c.build import Recipe
from mlpbench.impls.protocol import Factory

ENTRY_POINT_GROUP = "mlpbench.implementations"
CLASS_NAME = "Implementation"  # what a user's Python file defines
SUFFIXES = (".c", ".py")


@dataclass(frozen=True)
class Installed:
    """A class in an installed package."""

    target: str  # module:attribute
    needs: str | None = None  # a module of the optional extra


@dataclass(frozen=True)
class Entry:
    name: str
    code: Recipe | Installed | Path  # C, an installed class, or a Python file
    about: str = ""


PORTABLE = build.FOLDER / "portable.c"
TUNED = build.FOLDER / "tuned" / "tuned.c"
NATIVE = "-mcpu=native" if platform.machine() in ("aarch64", "arm64", "ppc64le") else "-march=native"
PEAK = Recipe(TUNED.with_name("peak.c"), ("-O2", NATIVE))  # no implementation: it measures the machine

BUILT_IN = {
    entry.name: entry
    for entry in (
        Entry("python", Installed("mlpbench.impls.python:PurePython"), "lists and loops"),
        Entry("numpy", Installed("mlpbench.impls.numpy:Vectorised"), "vectorised, on BLAS"),
        Entry("c-O0", Recipe(PORTABLE, ("-O0",)), "portable C, not optimised"),
        Entry("c-O3", Recipe(PORTABLE, ("-O3",)), "portable C, optimised"),
        Entry("c-asm", Recipe(PORTABLE, ("-O3",), through_assembly=True), "c-O3 by way of an assembly file"),
        Entry("c-tuned", Recipe(TUNED, ("-O2", NATIVE, "-pthread")), "vector C for this CPU"),
        Entry("torch", Installed("mlpbench.impls.frameworks.with_torch:Torch", "torch"), "PyTorch"),
        Entry("jax", Installed("mlpbench.impls.frameworks.with_jax:Jax", "jax"), "JAX, as one jitted scan"),
        Entry(
            "sklearn", Installed("mlpbench.impls.frameworks.with_sklearn:Sklearn", "sklearn"), "scikit-learn"
        ),
    )
}


@cache
def named() -> dict[str, Entry]:
    """The built-in implementations, then those that installed packages register."""
    registered = {
        point.name: Entry(point.name, Installed(point.value), f"from {point.module}")
        for point in entry_points(group=ENTRY_POINT_GROUP)
        if point.name not in BUILT_IN
    }
    return BUILT_IN | registered


def find(name: str | Path) -> Entry:
    if name in BUILT_IN:
        return BUILT_IN[str(name)]
    path = Path(name).expanduser()
    if path.suffix.lower() in SUFFIXES:
        if not path.is_file():
            raise InputError(f"no such file: {path}. `mlpbench new {path}` writes a starting point.")
        path = path.absolute()
        return Entry(path.name, Recipe(path, ("-O3",)) if path.suffix.lower() == ".c" else path)
    for known, entry in named().items():
        if known.lower() == str(name).lower():
            return entry
    raise InputError(f"{unknown('implementation', str(name), named())} Or give a .c or .py file.")


def with_compiler(entry: Entry, cc: str | None, flags: tuple[str, ...]) -> Entry:
    """The added flags come last, so they override the recipe's own."""
    if not isinstance(entry.code, Recipe):
        return entry
    return replace(entry, code=replace(entry.code, cc=cc, flags=entry.code.flags + flags))


def framework(entry: Entry) -> str | None:
    return entry.code.needs if isinstance(entry.code, Installed) else None


def why_unavailable(entry: Entry) -> str | None:
    """Answered without compiling or importing anything."""
    if isinstance(entry.code, Recipe):
        try:
            build.compiler_version(entry.code.compiler)
        except Unavailable as error:
            return str(error)
    elif (module := framework(entry)) and not importlib.util.find_spec(module):
        return f"{module} is not installed. It comes with mlpbench's extra: pip install '.[frameworks]'."
    return None


def source_files(entry: Entry) -> list[Path]:
    if isinstance(entry.code, Recipe):
        return build.with_includes(entry.code.source)
    if isinstance(entry.code, Path):
        return [entry.code]
    spec = importlib.util.find_spec(entry.code.target.partition(":")[0])
    return [Path(spec.origin)] if spec and spec.origin else []


def load(entry: Entry, dtype: str) -> Factory:
    """Compile or import. This runs the implementation's code."""
    if reason := why_unavailable(entry):
        raise Unavailable(reason)
    if isinstance(entry.code, Recipe):
        return partial(binding.Compiled, binding.open_library(build.library(entry.code, dtype)))
    try:
        if isinstance(entry.code, Installed):
            factory: Factory | None = resolve_name(entry.code.target)
        else:
            factory = getattr(_run_file(entry.code, entry.code.read_bytes()), CLASS_NAME, None)
    except (Exception, SystemExit) as error:
        raise Broken(f"does not import: {own_traceback(error)}") from None
    if factory is None:
        raise Broken(f"defines no class named {CLASS_NAME}")
    return factory


@cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    # Not through importlib, which would write __pycache__ beside the user's file.
    module = types.ModuleType(f"mlpbench_file_{build.source_hash([path])[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def own_traceback(error: BaseException) -> str:
    """The error in one line, then the frames that are not mlpbench's."""
    ours = tuple(str(Path(p)) for name in ("mlpbench", "mlpbench.impls") for p in sys.modules[name].__path__)
    machinery = (*ours, "<frozen", resolve_name.__code__.co_filename, importlib.__path__[0])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(machinery)
        and not {"asv_runner", "benchmarks"} & {*Path(frame.filename).parts[-3:]}
    ]
    described = traceback.format_exception_only(error)
    headline = f"{type(error).__name__}: {error}".partition("\n")[0]
    return "".join([f"{headline}\n", *traceback.format_list(frames), *described]).strip()
