"""Compiles C sources into the cache, once for each combination of sources, flags, compiler and CPU."""

import errno
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mlpbench.errors import Broken, Unavailable
from mlpbench.files import cache_folder

FOLDER = Path(__file__).parent
C_TYPES = {"float32": "float", "float64": "double"}
INSTALL_HINT = "Install gcc or clang (Debian and Ubuntu: apt install gcc), or set CC."

# Before each recipe's own flags. The first makes gcc and clang treat multiply-adds alike.
COMMON_FLAGS: tuple[str, ...] = ("-ffp-contract=fast", "-fPIC", "-Werror=implicit-function-declaration")
LIBRARY_FLAGS: tuple[str, ...] = ("-shared",)
if sys.platform == "linux":
    # Treat a file's own functions as a program would: inline them, and let none resolve to libc's.
    COMMON_FLAGS += ("-fno-semantic-interposition",)
    LIBRARY_FLAGS += ("-Wl,-Bsymbolic", "-Wl,--no-undefined")


@dataclass(frozen=True)
class Recipe:
    source: Path
    flags: tuple[str, ...]
    cc: str | None = None  # None: $CC, or else cc
    through_assembly: bool = False

    @property
    def compiler(self) -> tuple[str, ...]:
        return tuple(shlex.split(self.cc or os.environ.get("CC", "").strip() or "cc"))


@cache
def compiler_version(compiler: tuple[str, ...]) -> str:
    try:
        banner = subprocess.run([*compiler, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unavailable(f"the C compiler {shlex.join(compiler)!r} does not run. {INSTALL_HINT}") from error
    return banner.partition("\n")[0]


@cache
def cpu_facts() -> dict[str, str]:
    """All that -march=native could depend on, since machines may share a cache."""
    info = Path("/proc/cpuinfo")
    first_cpu = info.read_text().partition("\n\n")[0] if info.exists() else ""
    stable = re.findall(r"(?m)^(model name|model|cpu family|flags|Features|CPU part)\s*: (.*)", first_cpu)
    return {"machine": platform.machine(), **dict(stable)}


def with_includes(source: Path) -> list[Path]:
    """The source, and the files near it that it includes, directly or not."""
    found = [source]
    for path in found:
        for name in re.findall(rb'(?m)^\W*#\s*include\s*"([^"\n]+)"', path.read_bytes()):
            included = Path(os.path.normpath(path.parent / os.fsdecode(name)))
            if included.is_file() and included not in found:
                found.append(included)
    return found


def source_hash(files: list[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def library(recipe: Recipe, dtype: str) -> Path:
    return _build(recipe, dtype, "mlp.so", LIBRARY_FLAGS)


def program(recipe: Recipe, dtype: str, main: Path) -> Path:
    """An executable of the recipe's source and `main`."""
    return _build(recipe, dtype, "mlp", (str(main),), main)


def _build(recipe: Recipe, dtype: str, product: str, link: tuple[str, ...], *also_read: Path) -> Path:
    flags = (*COMMON_FLAGS, *recipe.flags, f"-DMLP_REAL={C_TYPES[dtype]}")
    sources = source_hash([*with_includes(recipe.source), FOLDER / "mlp.h", *also_read])
    identity = (sources, recipe.source.name, recipe.through_assembly, flags, link, recipe.compiler)
    key = repr((identity, compiler_version(recipe.compiler), cpu_facts()))
    folder = cache_folder() / "build" / hashlib.sha256(key.encode()).hexdigest()[:24]
    if (folder / product).exists():
        return folder / product

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        assembly, code, linked = (str(Path(draft, name)) for name in ("mlp.s", "mlp.o", product))
        source = f"./{recipe.source.name}"  # so that diagnostics are short, and no name reads as a flag
        options = [*flags, f"-I{FOLDER}"]
        if recipe.through_assembly:
            steps = [[*options, "-x", "c", "-S", source, "-o", assembly], ["-c", assembly, "-o", code]]
        else:
            steps = [[*options, "-x", "c", "-c", source, "-o", code]]
        for step in [*steps, [code, *link, *options, "-lm", "-o", linked]]:
            _run_compiler(recipe, step)
        # The product moves last: another process takes its presence to mean that the build is whole.
        for made in [assembly] * recipe.through_assembly + [linked]:
            Path(made).replace(folder / Path(made).name)
    return folder / product


def _run_compiler(recipe: Recipe, arguments: list[str]) -> None:
    executable, *options = recipe.compiler
    done = subprocess.run(
        [Path(shutil.which(executable) or executable).absolute(), *options, *arguments],
        cwd=recipe.source.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode and os.strerror(errno.ENOSPC) in done.stderr:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), arguments[-1])
    if done.returncode:
        diagnostics = re.sub(r"(?<![\w.])\./", "", done.stderr.strip())
        first = re.search(r"undefined reference.*|^.*error.*", diagnostics, re.MULTILINE)
        raise Broken(f"does not compile: {first[0] if first else f'status {done.returncode}'}\n{diagnostics}")


def machine_code_hash(path: Path) -> str:
    """Of the instructions and their constants, and not of names, paths or debug information."""
    if sys.platform != "linux":
        return source_hash([path])
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        sections = [s for s in ELFFile(file).iter_sections() if s.name in (".text", ".rodata", ".data")]
        return hashlib.sha256(b"".join(section.data() for section in sections)).hexdigest()
