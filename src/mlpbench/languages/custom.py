"""Any other toolchain: a folder whose impl.toml gives a build command, and a library or a command to run."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock

from mlpbench import git
from mlpbench.errors import Broken, Unavailable, does_not_compile, first_few
from mlpbench.failures import Cause
from mlpbench.files import hash_of
from mlpbench.impls.registry import HEADERS
from mlpbench.languages import project
from mlpbench.languages.c import C_TYPES
from mlpbench.languages.cache import folder_for, writable
from mlpbench.languages.manifest import Manifest
from mlpbench.languages.recipe import Recipe
from mlpbench.languages.tools import compile_in, version_of
from mlpbench.languages.working_tree import left_unread
from mlpbench.programs import pipes
from mlpbench.programs.binding import load_for_its_type
from mlpbench.programs.machine import machine_code_hash
from mlpbench.programs.program import Program

# What curl, cargo, go, npm, pip and Maven say when they cannot reach a server.
NO_NETWORK = re.compile(
    r"could(n't| not) resolve (host|proxy)|failure in name resolution|name or service not known|no such host"
    r"|network is unreachable|unable to resolve host|failed to connect to|could(n't| not) connect to server"
    r"|dial (tcp|udp)|ENOTFOUND|EAI_AGAIN|UnknownHostException",
    re.IGNORECASE,
)
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".s", ".S")
LONG_AGO = 86400  # seconds after 1970. To make, a time of 0 means that there is no such file.
LAST_LINES = 12  # an earlier complaint may be of an attempt that was then repeated
WARM_UP_SECONDS = 0.25  # the program may have a JIT


@dataclass(frozen=True)
class Custom(Recipe):
    """Its source is the folder's impl.toml."""

    manifest: Manifest = field(default_factory=Manifest)

    language = "its own toolchain"
    holds_up_ctrl_c = reads_any_file = True
    extra_build_seconds = 600  # it may have libraries to compile

    @property
    def tools(self) -> list[str]:
        return [
            words[0]
            for words in (self.manifest.build, self.manifest.command)
            if words and os.sep not in words[0]
        ]

    def why_unavailable(self) -> str | None:
        for tool in self.tools:
            if not shutil.which(tool):
                beside = (
                    f" To run the file of that name, write ./{tool}."
                    if self.path.with_name(tool).exists()
                    else ""
                )
                return f"{tool}, which its impl.toml names, is not on the PATH. Install it.{beside}"
        return None

    def files(self) -> list[Path]:
        """No one can tell what its commands will read, so this is all that git would keep of the folder."""
        folder, manifest = self.path.parent, self.manifest
        named = [*manifest.sources, *([] if manifest.build else [manifest.library, *manifest.command])]
        more = [
            file
            for name in named
            if name and (name in manifest.sources or not name.startswith("/"))
            for file in project.matching(folder, name)
        ]
        return project.within_the_limit([self.path, *more, *project.not_ignored(folder)], folder)

    def warnings_on_its_copy(self) -> Iterator[str]:
        yield from super().warnings_on_its_copy()
        with suppress(Broken):  # its row will say that it is too large
            names = [os.path.relpath(file, self.path.parent) for file in self.files()]
            untracked = set(names) - set(git.ask(self.path.parent, "ls-files", "-z").split("\0"))
            if untracked:
                yield (
                    "mlpbench cannot see which files its commands read, "
                    "so it copies every file that git does not ignore. "
                    f"Look at these before you share a run: {first_few(sorted(untracked), 20)}"
                )

    def build(self, dtype: str) -> Program:
        manifest, files = self.manifest, self.files()
        versions = "; ".join(filter(None, map(_version, self.tools)))
        names = [os.path.relpath(file, self.path.parent) for file in files]
        folder = self.path.parent
        if manifest.build:
            folder = self._built(
                folder_for((names, versions, dtype, self.tree), [*files, *HEADERS]), files, dtype
            )
        if manifest.command:
            return Program(
                pipes.Command(manifest.command, folder, (("MLP_REAL", C_TYPES[dtype]),)).load,
                hash_of(files),
                compiler=versions,
                flags=manifest.build or manifest.command,
                note=pipes.MEMORY_NOTE,
                warm_up_seconds=WARM_UP_SECONDS,
            )
        if not (library := folder / manifest.library).is_file():
            raise does_not_compile(f"there is no {manifest.library}, which its impl.toml names")
        return Program(
            partial(load_for_its_type, library),
            hash_of(files),
            compiler=versions,
            flags=manifest.build,
            code_hash=machine_code_hash(library),
            binary=library,
        )

    def _built(self, place: Path, files: list[Path], dtype: str) -> Path:
        """The command runs in a copy of the folder, and every time: only it knows what is out of date."""
        root, include = os.path.commonpath([file.parent for file in files]), place / "include"
        copy = place / "copy" / self.path.parent.relative_to(root)
        with FileLock(writable(place) / "lock"):
            if not (place / "copied").exists():
                for file in files:
                    target = place / "copy" / file.relative_to(root)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, target)
                    if project.is_compiled(file):
                        _make_out_of_date(target, files)
                for header in HEADERS:
                    shutil.copy(header, writable(include))
                if self.manifest.library:  # one that came with the folder could pass for up to date
                    (copy / self.manifest.library).unlink(missing_ok=True)
                (place / "copied").touch()
            try:
                with left_unread(self.tree):
                    compile_in(
                        copy, self.manifest.build, {"MLP_REAL": C_TYPES[dtype], "MLP_INCLUDE": str(include)}
                    )
            except Broken as error:
                if error.failure.cause is Cause.OUTSIDE_THE_COMMIT:  # the next build would not read it again
                    (place / "copied").unlink()
                    shutil.rmtree(place / "copy")
                for line in filter(NO_NETWORK.search, error.failure.details.splitlines()[-LAST_LINES:]):
                    raise Unavailable(f"its build needs the network: {line.strip():.200}") from None
                raise
        return copy


def _make_out_of_date(compiled: Path, files: list[Path]) -> None:
    """Dates a compiled file back, because it may have come from an older source.

    make then builds it again if it can, and otherwise still uses it.
    """
    if compiled.suffix == ".o" and any(
        file.stem == compiled.stem and file.suffix in C_SUFFIXES for file in files
    ):
        compiled.unlink()
    else:
        os.utime(compiled, (LONG_AGO, LONG_AGO))


def _version(tool: str) -> str:
    return version_of(tool, "--version") or version_of(tool, "version") or tool
