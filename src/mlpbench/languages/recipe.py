"""What every language provides. Its life cycle is: `Recipe`, then `build`, then `Program`, then `load`."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from mlpbench.errors import Unavailable
from mlpbench.impls.protocol import Factory
from mlpbench.languages import project
from mlpbench.languages.tools import version_of
from mlpbench.programs.accepts import NO_LIMITS, Accepts
from mlpbench.programs.program import Program
from mlpbench.workers.sandbox import Sandbox

MANIFEST = "impl.toml"


@dataclass(frozen=True)
class Credit:
    """What a report says about a published program."""

    title: str = ""
    address: str = ""
    licence: str = ""


@dataclass(frozen=True)
class Recipe(ABC):
    """An implementation's source, and how to build it. Each language has a subclass."""

    name: str
    source: str
    flags: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # more sources, from an impl.toml
    cc: str | None = None
    needs: str | None = None
    built_in: bool = False
    folder: str | None = None  # that holds its impl.toml, if it has one
    sandbox: Sandbox | None = None  # for code that is not trusted
    accepts: Accepts = NO_LIMITS
    differs: str = ""  # how its arithmetic is not the network's, on purpose
    credit: Credit | None = None
    data: tuple[Path, ...] = ()  # more files to keep, which an impl.toml lists among its sources
    # These three are set for a run's copy of an implementation.
    copy: Path | None = None  # the folder that holds all of it
    import_roots: tuple[Path, ...] = ()
    tree: Path | None = None  # the working tree, if it was taken from a commit and so must not use that

    preload: ClassVar[None] = None  # a build imports nothing
    language: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that users give
    takes_c_options: ClassVar[bool] = False  # --cc, --cflags and --sanitize
    holds_up_ctrl_c: ClassVar[bool] = False  # Python cannot interrupt its calls
    extra_build_seconds: ClassVar[float] = 0  # beyond --timeout
    reads_any_file: ClassVar[bool] = False  # as it runs, so that no compiler can list its files
    entry_pattern: ClassVar[bytes] = b""  # found in the main one of several sources
    default_compiler: ClassVar[str] = ""
    compiler_variable: ClassVar[str] = ""  # in the environment, it overrides the default
    version_option: ClassVar[str] = "--version"
    how_to_install: ClassVar[str] = ""
    # For `explain`. Each is empty where the language has no such flags.
    debug_flags: ClassVar[tuple[str, ...]] = ()  # add source lines, and change no code
    native_flags: ClassVar[tuple[str, ...]] = ()  # use all of this processor
    reordering_flags: ClassVar[tuple[str, ...]] = ()  # let sums be added in another order
    no_avx512_flags: ClassVar[tuple[str, ...]] = ()

    @property
    def compiler(self) -> tuple[str, ...]:
        """The command, with any options that are part of it."""
        words = shlex.split(
            self.cc or os.environ.get(self.compiler_variable, "").strip() or self.default_compiler
        )
        # Builds run in other folders, so a path must be absolute.
        return (str(Path(words[0]).absolute()), *words[1:]) if words and os.sep in words[0] else tuple(words)

    @property
    def tools(self) -> list[str]:
        """The programs that it needs from this machine."""
        return list(self.compiler[:1])

    @property
    def version(self) -> str:
        return version_of(*self.compiler, self.version_option) or ""

    @property
    def path(self) -> Path:
        return Path(self.source)

    @abstractmethod
    def build(self, dtype: str) -> Program:
        """Raises `Broken` if the source is at fault. It runs compilers, but not the implementation."""

    def why_unavailable(self) -> str | None:
        """What this machine lacks, and how to install it. Nothing is built to find that out."""
        if not self.compiler or version_of(*self.compiler, self.version_option) is not None:
            return None
        cure = self.how_to_install
        if self.cc:
            cure = f"Install it, or name another in its place. If you have no other: {cure}"
        return f"the {self.language} compiler {shlex.join(self.compiler)!r} does not run. {cure}"

    def files(self) -> list[Path]:
        """The user's files that a build reads, with the source first. A run keeps a copy of them."""
        return [self.path, *map(Path, self.others)]

    def files_to_keep(self, seen_in_use: list[Path]) -> list[Path]:
        """All that its copy needs, with the licences. A copy is meant to be shared, so it gets no secrets."""
        files, folder = [*self.files(), *seen_in_use, *self.data], Path(self.folder or self.path.parent)
        if self.folder:
            files.append(folder / MANIFEST)
            files += [
                tool for tool in map(Path, self.tools) if tool.is_relative_to(folder) and tool.is_file()
            ]
        own = (self.path, *map(Path, self.others))
        with_licences = dict.fromkeys(project.companions(files))
        return [file for file in with_licences if file in own or not project.may_hold_a_secret(file, folder)]

    def warnings_on_its_copy(self) -> Iterator[str]:
        """For a folder: what a user might not expect its copy to have, or to lack."""
        if self.reads_any_file:
            yield from project.secrets_left_out(Path(str(self.folder)))

    def with_c_options(self, cc: str | None, flags: tuple[str, ...]) -> Self:
        return self

    def sanitized(self, dtype: str) -> Program:
        """Built to find memory errors, if the language has a way to."""
        return self.build(dtype)

    @property
    def remark_flags(self) -> tuple[str, ...]:
        """With these, the compiler says among its warnings why it did not vectorise a loop."""
        return ()

    def build_if_available(self, dtype: str) -> Program:
        self.accepts.require(dtype=dtype)
        if reason := self.why_unavailable():
            raise Unavailable(reason)
        return self.build(dtype)

    def build_for_a_check(self, dtype: str, sanitize: bool) -> Program:
        program = self.build_if_available(dtype)
        return self.sanitized(dtype) if sanitize else program

    def declared(self, program: Program) -> Program:
        """The program with the limits that its recipe declares. A build in a sandbox cannot change those."""
        return replace(program, sandbox=self.sandbox, accepts=self.accepts, differs=self.differs)

    def load(self, dtype: str) -> Factory:
        """Build and load in this process."""
        return self.accepts.guarding(self.build_if_available(dtype).load())
