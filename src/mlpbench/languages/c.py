"""C, built into a shared library that exports the functions of mlp.h."""

import codecs
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import ClassVar, Literal, Self

from mlpbench.errors import Broken, does_not_compile
from mlpbench.files import cache_folder, hash_of
from mlpbench.impls.registry import HEADERS, NATIVE
from mlpbench.languages import c_flags, project
from mlpbench.languages.cache import build_seconds, cached
from mlpbench.languages.recipe import Recipe
from mlpbench.languages.tools import compile_in, prerequisites
from mlpbench.network.spec import DTYPES
from mlpbench.programs import driver
from mlpbench.programs.binding import load_library
from mlpbench.programs.machine import machine_code_hash, widest_vector_bits
from mlpbench.programs.program import Program

C_TYPES = {"float32": "float", "float64": "double"}
# Where there is AVX-512, compilers use only half of it unless they are told otherwise.
WIDEST_VECTORS = ("-mprefer-vector-width=512",) if widest_vector_bits() == 512 else ()
SYSTEM_FOLDERS = ("/usr/", "/lib/", "/opt/homebrew/", "/Library/", "/Applications/")

LANGUAGES = {
    ".c": "c",
    ".cpp": "c++",
    ".cc": "c++",
    ".cxx": "c++",
    ".s": "assembler",
    ".S": "assembler-with-cpp",
    ".i": "cpp-output",
    ".ii": "c++-cpp-output",
}

ONLY_FOR_C = "-Werror=implicit-function-declaration"
# These come before each recipe's own flags. The first makes gcc and clang treat multiply-adds alike.
COMMON_FLAGS: tuple[str, ...] = ("-ffp-contract=fast", "-fPIC", ONLY_FOR_C)
LIBRARY_FLAGS: tuple[str, ...] = ("-shared",)
if sys.platform == "linux":
    # Treat a file's own functions as a program would: inline them, and let none resolve to libc's.
    COMMON_FLAGS += ("-fno-semantic-interposition",)
    LIBRARY_FLAGS += ("-Wl,-Bsymbolic", "-Wl,--no-undefined")

FOR_X86_ONLY = re.compile("-mprefer-vector-width=")  # it is only a preference, so elsewhere it is left out
INCLUDE = re.compile(rb'(?m)^\s*#\s*include\s*["<]([^">\0\n]+)')
USES_OPENMP = re.compile(
    rb'(?m)^\s*#\s*(pragma\s+omp\b|include\s*[<"]omp\.h)|_Pragma\s*\(\s*"omp\b|\bGOMP_\w'
)
# The assembler reads these files, so the compiler's list lacks them. Inside a C string the quote is \".
ASSEMBLER_INCLUDE = re.compile(rb'\.(?:include|incbin)\s*\\?"([^"\\]+)')
SMALLEST_OPENMP = """
#ifdef PLAIN
int main(void) { return 0; }
#else
#include <omp.h>
int main(void) { return omp_get_max_threads(); }
#endif
"""


class C(Recipe):
    language = "C"
    suffixes: ClassVar[tuple[str, ...]] = (".c",)
    takes_c_options = True
    holds_up_ctrl_c = True
    compiler_variable, default_compiler = "CC", "cc"
    how_to_install = "Install gcc or clang (Debian and Ubuntu: apt install gcc). CC sets the default."
    release_flags: ClassVar[tuple[str, ...]] = ("-O3",)  # for a user's files
    debug_flags = ("-gdwarf-4",)  # with version 5, binutils 2.40 takes an included source for the main one
    native_flags: ClassVar[tuple[str, ...]] = ("-O3", NATIVE, *WIDEST_VECTORS)
    reordering_flags: ClassVar[tuple[str, ...]] = ("-ffast-math",)
    no_avx512_flags: ClassVar[tuple[str, ...]] = ("-mno-avx512f",)

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("-lm",)

    @property
    def sources(self) -> list[Path]:
        return super().files()

    def with_c_options(self, cc: str | None, flags: tuple[str, ...]) -> Self:
        """The added flags come last, so they override the recipe's own."""
        return replace(self, cc=cc or self.cc, flags=self.flags + flags)

    def files(self) -> list[Path]:
        found = self.sources
        for dtype in DTYPES:
            try:
                found += self._own(self._inputs(dtype, self._flags(dtype)))
            except Broken:  # the build will say what is wrong
                folders = [".", *c_flags.paths_in(self.flags, self.path.parent)]
                found += project.mentioned(
                    self.sources, INCLUDE, [f"{folder}/{{name}}" for folder in folders]
                )
        return list(dict.fromkeys(found))

    def build(self, dtype: str) -> Program:
        if self.built_in and not c_flags.paths_in(self.flags, self.path.parent):
            # Its files cannot change, so the compiler need not be asked for them again.
            return _build_once(self, dtype, self.compiler, cache_folder())
        try:
            return self._library(dtype)
        except Broken as error:
            raise Broken(replace(error.failure, lacks=self._what_it_lacks(dtype))) from None

    def _what_it_lacks(self, dtype: str) -> Literal["instructions", "openmp"] | None:
        """After a build that failed. Each guess is tried, and counts only if it turns out to be true."""
        with tempfile.TemporaryDirectory(prefix="mlpbench-") as folder:

            def builds(source: Path, *flags: str) -> bool:
                with (
                    suppress(Broken),
                    self._command(dtype, (*self.release_flags, *self.flags, *flags)) as command,
                ):
                    self._run(command, source, "-o", Path(folder, "built"))
                    return True
                return False

            uses_openmp = any(USES_OPENMP.search(source.read_bytes()) for source in self.sources)
            if uses_openmp and _lacks_openmp(self.compiler):
                return "openmp"
            faulty = [source for source in self.sources if not builds(source, "-c")]
            return "instructions" if faulty and all(builds(each, "-c", NATIVE) for each in faulty) else None

    def sanitized(self, dtype: str) -> Program:
        plain = self.build(dtype)
        program = self.with_c_options(None, driver.SANITIZERS).executable(dtype)
        return replace(plain, load=partial(driver.load_driven, plain.load, program))

    def executable(self, dtype: str) -> Path:
        """The source linked with driver.c. The source may have a `main` of its own, which is renamed."""
        renamed = self.with_c_options(None, ("-Dmain=mlp_unused_main",))
        return renamed._link(dtype, "mlp", ("-x", "c", str(driver.MAIN), "-x", "none"), driver.MAIN)[0]

    def assembly(self, dtype: str, folder: Path) -> str:
        """The compiler's output for the main source."""
        with self._command(dtype, self._flags(dtype)) as command:
            self._run(command, self.path, "-S", "-o", folder / "mlp.s")
        return (folder / "mlp.s").read_text(errors="replace")

    @property
    def remark_flags(self) -> tuple[str, ...]:
        return ("-Rpass-analysis=loop-vectorize" if "clang" in self.version else "-fopt-info-vec-missed",)

    def _library(self, dtype: str) -> Program:
        library, inputs, flags = self._link(dtype, "mlp.so", LIBRARY_FLAGS)
        assembly = library.with_suffix(".s")
        return Program(
            partial(load_library, library),
            hash_of(self._own(inputs)),
            compiler=self.version,
            flags=(*self.compiler[1:], *COMMON_FLAGS, *flags),
            warnings=library.with_name("warnings.txt").read_text(),
            build_seconds=build_seconds(library),
            code_hash=machine_code_hash(library),
            binary=library,
            assembly=assembly if assembly.exists() else None,
            ignores_openmp="-fopenmp" not in flags
            and any(USES_OPENMP.search(f.read_bytes()) for f in self._own(inputs)),
        )

    def _flags(self, dtype: str) -> tuple[str, ...]:
        """The recipe's flags, after those that a user's file gets by default."""
        if self.built_in:
            return self.flags
        flags = self.flags
        if any(map(FOR_X86_ONLY.match, flags)) and not _is_for_x86(self.compiler):
            flags = tuple(flag for flag in flags if not FOR_X86_ONLY.match(flag))
        if self._wants_openmp(dtype, flags) and not _lacks_openmp(self.compiler):
            flags = ("-fopenmp", *flags)
        return (*self.release_flags, *flags)

    def _wants_openmp(self, dtype: str, flags: tuple[str, ...]) -> bool:
        """Whether its source uses OpenMP, and these flags do not ask for it."""
        files = self._own(self._inputs(dtype, (*self.release_flags, *flags)))
        return "-fopenmp" not in flags and any(USES_OPENMP.search(file.read_bytes()) for file in files)

    def _link(
        self, dtype: str, product: str, link: tuple[str, ...], *also_read: Path
    ) -> tuple[Path, list[Path], tuple[str, ...]]:
        flags = self._flags(dtype)
        inputs = self._inputs(dtype, flags)

        def make(draft: Path) -> None:
            # More warnings must not fail a build that turns them into errors.
            warn = () if "-Werror" in flags else ("-Wall",)
            with self._command(dtype, (*warn, *flags)) as command:
                objects = {source: draft / f"{number}.o" for number, source in enumerate(self.sources)}
                warnings = [self._compile(command, source, made) for source, made in objects.items()]
                linker: list[str | Path] = [command[0], *objects.values(), *link, *_suited(command[1:], "c")]
                # So that a library of the project's is found when this one is loaded, too.
                beside = {file.parent: None for file in c_flags.libraries_in(flags, self.path.parent)}
                linker += [word for folder in beside for word in ("-Xlinker", "-rpath", "-Xlinker", folder)]
                compile_in(self.path.parent, [*linker, *self.libraries, "-o", draft / product])
            for made in objects.values():
                made.unlink()
            (draft / "warnings.txt").write_text("\n".join(filter(None, warnings)))

        executable = Path(shutil.which(self.compiler[0]) or self.compiler[0])
        compiler = (self.compiler, self.version, executable.stat().st_mtime)
        settings = (type(self).__name__, self.path.name, dtype, COMMON_FLAGS, flags, link, compiler)
        return cached(product, settings, [*inputs, *HEADERS, *also_read], make), inputs, flags

    def _compile(self, command: list[str], source: Path, made: Path) -> str:
        return self._run(command, source, "-c", "-o", made)

    def _run(self, command: list[str], source: Path, *arguments: str | Path) -> str:
        """Returns the warnings. Running in the main source's folder keeps the paths in them short."""
        language = LANGUAGES.get(source.suffix) or LANGUAGES[source.suffix.lower()]
        name = f"./{os.path.relpath(source, self.path.parent)}"  # with ./ no name reads as a flag
        return compile_in(self.path.parent, [*_suited(command, language), "-x", language, name, *arguments])

    @contextmanager
    def _command(self, dtype: str, flags: tuple[str, ...]) -> Iterator[list[str]]:
        """The compiler with its flags. Of our files, only the headers for users are on the include path."""
        with tempfile.TemporaryDirectory(prefix="mlpbench-") as include:
            for header in HEADERS:
                shutil.copy(header, include)
            try:
                yield [*self.compiler, *COMMON_FLAGS, *flags, f"-DMLP_REAL={C_TYPES[dtype]}", f"-I{include}"]
            except Broken as error:
                raise Broken(error.failure.with_path(f"{include}/", "")) from None

    def _inputs(self, dtype: str, flags: tuple[str, ...]) -> list[Path]:
        """Every file that a build would read now. The compiler is asked each time, so none is missed."""
        folder, found = self.path.parent, self.sources
        named_in_flags, libraries = c_flags.paths_in(flags, folder), c_flags.libraries_in(flags, folder)
        with self._command(dtype, flags) as command, tempfile.NamedTemporaryFile() as rule:
            for source in self.sources:
                if source.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise does_not_compile(f"{source.name} is saved as UTF-16. Save it as UTF-8.")
                if source.suffix != ".s":  # which has no preprocessor
                    self._run(command, source, "-M", "-MT", "all", "-MF", rule.name)
                    found += prerequisites(Path(rule.name), folder)
        # Our headers' copies have gone by now, and so drop out.
        found = list(filter(Path.is_file, dict.fromkeys([*found, *named_in_flags, *libraries])))
        for file in (own := self._own(found)):
            for name in ASSEMBLER_INCLUDE.findall(file.read_bytes()):
                places = (
                    Path(os.path.normpath(place / os.fsdecode(name))) for place in [folder, *named_in_flags]
                )
                own += [place for place in places if place.is_file() and place not in own]
        return list(dict.fromkeys([*found, *own]))

    def _own(self, inputs: list[Path]) -> list[Path]:
        """Without the files that came with the system or with the compiler."""
        compiler = Path(shutil.which(self.compiler[0]) or self.compiler[0]).resolve()
        theirs = (
            *SYSTEM_FOLDERS,
            *([f"{compiler.parent.parent}/lib/"] if compiler.parent.name == "bin" else []),
        )
        return [
            file
            for file in inputs
            if file.is_relative_to(self.path.parent) or not str(file).startswith(theirs)
        ]


class ThroughAssembly(C):
    """The compiler writes an assembly file, which is then assembled as a step of its own."""

    suffixes = ()

    def _compile(self, command: list[str], source: Path, made: Path) -> str:
        assembly = made.with_name("mlp.s")
        warnings = self._run(command, source, "-S", "-o", assembly)
        compile_in(self.path.parent, [*self.compiler, "-c", assembly, "-o", made])
        return warnings


def _suited(command: list[str], language: str) -> list[str]:
    """Without the flags that are for another language. A folder may mix C, C++ and assembly."""
    if language == "assembler":
        return [*command, "-Wno-unused-command-line-argument"]
    is_cpp = language.startswith("c++")
    return [
        word
        for word in command
        if not (word.startswith("-std=") and ("++" in word) != is_cpp) and not (is_cpp and word == ONLY_FOR_C)
    ]


@cache
def _build_once(recipe: C, dtype: str, *settings: object) -> Program:
    return recipe._library(dtype)


@cache
def _lacks_openmp(compiler: tuple[str, ...]) -> bool:
    """Whether this compiler refuses -fopenmp, as Apple's does."""
    with tempfile.TemporaryDirectory(prefix="mlpbench-") as folder:
        Path(folder, "openmp.c").write_text(SMALLEST_OPENMP)

        def builds(flag: str) -> bool:
            with suppress(Broken):
                compile_in(Path(folder), [*compiler, flag, "openmp.c"])
                return True
            return False

        return not builds("-fopenmp") and builds("-DPLAIN")


@cache
def _is_for_x86(compiler: tuple[str, ...]) -> bool:
    target = subprocess.run([*compiler, "-dumpmachine"], capture_output=True, text=True, check=False).stdout
    return bool(re.match("x86_64|amd64|i.86", target))
