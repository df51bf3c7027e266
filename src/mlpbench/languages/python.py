"""Python: a user's file, or a class in an installed package."""

import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name

from mlpbench.errors import breaks_the_interface, broken_by
from mlpbench.failures import Cause
from mlpbench.files import cache_folder, hash_of, visible_files, write_atomically
from mlpbench.impls import registry
from mlpbench.impls.protocol import Factory
from mlpbench.languages import python_files
from mlpbench.languages.cache import writable
from mlpbench.languages.recipe import Recipe
from mlpbench.programs.program import Program

CLASS_NAME = "Implementation"
WARM_UP_SECONDS = 0.1  # any library may compile at its first calls
STAND_IN = b"""\
__file__ = __import__("os").environ[__name__]
exec(compile(open(__file__, "rb").read(), __file__, "exec"))
"""


class PythonFile(Recipe):
    language = "Python"
    suffixes = (".py",)
    reads_any_file = True
    entry_pattern = rb"(?m)^(class )?Implementation\b|import .*\bImplementation\b"

    def files(self) -> list[Path]:
        """With the modules beside it that it imports.

        In a run's copy, they are all that it was seen to use.
        """
        if self.copy:
            return list(dict.fromkeys([self.path, *visible_files(self.copy)]))
        return python_files.imported_by(super().files(), lambda _: [self.path.parent])

    def build(self, dtype: str) -> Program:
        source_hash = hash_of(self.files())
        load = partial(_class_in_file, self.path, source_hash, self.import_roots)
        return Program(load, source_hash, warm_up_seconds=WARM_UP_SECONDS)


class Installed(Recipe):
    """Its source is written module:class."""

    language = "Python"

    def why_unavailable(self) -> str | None:
        if self.needs and not importlib.util.find_spec(self.needs):
            return (
                f"{self.needs} is not installed. It comes with mlpbench's extra: pip install '.[frameworks]'."
            )
        return None

    def files(self) -> list[Path]:
        with _importing():
            spec = importlib.util.find_spec(self.source.partition(":")[0])
        return [Path(spec.origin)] if spec and spec.origin else []

    def build(self, dtype: str) -> Program:
        module, source_hash = self.source.partition(":")[0], hash_of(self.files())
        listing = next((known for known in registry.BUILT_IN.values() if known.source == self.source), None)
        return Program(
            partial(_installed_class, self.source),
            source_hash,
            module if listing and listing.preloads else None,
            note=_note(listing, module, dtype) if listing else "",
            warm_up_seconds=0 if self.built_in and not self.needs else WARM_UP_SECONDS,
        )


def _note(listing: registry.Listing, module: str, dtype: str) -> str:
    if listing.describes_itself:
        with _importing():
            return str(importlib.import_module(module).note(dtype))
    return listing.float32_note if dtype == "float32" else ""


class Neighbours:
    """Lets the file that was loaded last import what lies beside it. Installed packages come first."""

    def __init__(self) -> None:
        self.added: list[Path] = []  # to sys.path, which a process that multiprocessing starts gets too

    def move_to(self, *folders: Path) -> None:
        """Another file may have neighbours of the same names, so the earlier ones are forgotten."""
        found = {name for name, module in list(sys.modules.items()) if self._is_neighbour(module)}
        for name in [name for name in sys.modules if name.partition(".")[0] in found]:
            del sys.modules[name]
        sys.path[:] = [place for place in sys.path if place not in map(str, self.added)]
        self.added = [folder for folder in folders if str(folder) not in sys.path]
        sys.path += map(str, self.added)
        importlib.invalidate_caches()

    def _is_neighbour(self, module: types.ModuleType) -> bool:
        if not (self.added and (spec := getattr(module, "__spec__", None))) or "." in spec.name:
            return False
        places = spec.submodule_search_locations or [spec.origin or ""]
        return any(Path(place).parent in self.added for place in places)


NEIGHBOURS = Neighbours()


@contextmanager
def _importing() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise broken_by(error, Cause.DOES_NOT_IMPORT) from None


def _installed_class(target: str) -> Factory:
    with _importing():
        factory: Factory = resolve_name(target)
    return factory


def _stand_in(name: str, path: Path) -> Path:
    """Writes a module through which a process that multiprocessing starts can import the user's file."""
    file, os.environ[name] = writable(cache_folder() / "imports") / f"{name}.py", str(path)
    if not file.exists():
        write_atomically(file, STAND_IN)
    return file


@cache
def _class_in_file(path: Path, source_hash: str, import_roots: tuple[Path, ...]) -> Factory:
    if import_roots:  # before any installed copy of the project, also for the programs that this one starts
        sys.path[:0] = first = list(map(str, import_roots))
        os.environ["PYTHONPATH"] = os.pathsep.join([*first, *filter(None, [os.environ.get("PYTHONPATH")])])
    module = types.ModuleType(f"mlpbench_file_{source_hash[:12]}")
    NEIGHBOURS.move_to(path.parent, _stand_in(module.__name__, path).parent)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # No __pycache__ is to appear beside the user's files.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with _importing():
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    finally:
        sys.dont_write_bytecode = before
    factory: Factory | None = getattr(module, CLASS_NAME, None)
    if factory is None:
        raise breaks_the_interface(
            f"defines no class named {CLASS_NAME}. `mlpbench new example.py` writes a file that has one"
        )
    return factory
