"""Turns the --impl, --cc and --cflags options into contenders, and keeps their files in a run's folder."""

import os
import shlex
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from mlpbench.errors import Broken, Failure, InputError
from mlpbench.files import really_at, visible_files
from mlpbench.impls import registry
from mlpbench.record.schema import Contender
from mlpbench.record.store import with_home
from mlpbench.toolchains import c_flags, languages, project
from mlpbench.toolchains.other_built_ins import OtherBuiltIn
from mlpbench.toolchains.recipe import Program, Recipe
from mlpbench.workers.pool import Pool

MAX_FILES = 1000
SOURCES = "sources"  # in a run's folder


@dataclass(frozen=True)
class Unusable(Recipe):
    """A folder whose impl.toml is at fault. Among many submissions, that must cost only its own row."""

    reason: str = ""
    language = "unknown"

    def files(self) -> list[Path]:
        return visible_files(self.path)  # so that the run's copy has the same fault

    def build(self, dtype: str) -> Program:
        raise Broken(f"does not compile: {self.reason}")


def recipe_of(contender: Contender, run_folder: Path = Path()) -> Recipe:
    source = run_folder.absolute() / contender.source if contender.is_file else contender.source
    if isinstance(source, Path) and not source.exists():
        raise InputError(f"{source} is missing. Keep a run's {SOURCES}/ folder with its run.json.")
    cc, flags = contender.cc and with_home(contender.cc), tuple(map(with_home, contender.cflags))
    if contender.built_ins:
        folder = str(run_folder.absolute() / contender.built_ins)
        return OtherBuiltIn(contender.name, contender.source, flags, cc=cc, built_in=True, folder=folder)
    try:  # by the run's own path, links and all, which is the one that a sandbox shows
        recipe = languages.find_at(Path(os.path.normpath(Path(source).absolute())), source)
        return replace(recipe.with_c_options(cc, flags), name=contender.name)
    except InputError as error:
        if not contender.is_file:
            raise
        return Unusable(contender.name, str(source), reason=str(error).replace(f"{source}/", ""))


def choose(names: list[str], warn: Callable[[str], None]) -> list[Contender]:
    """The implementations that these names, files and folders stand for."""
    chosen: dict[str, Contender] = {}
    for name in names:
        path = Path(name).expanduser()
        if name not in registry.named() and path.is_dir() and not (path / languages.MANIFEST).exists():
            found = [_file(each, each.relative_to(path)) for each in _implementations_in(path, warn)]
        elif (recipe := languages.find(name)).folder:
            found = [_file(path if path.is_dir() else path.parent, recipe.name)]
        elif recipe.suffixes and not recipe.built_in:
            found = [_file(path, recipe.name)]
        else:
            found = [named(recipe.name)]
        chosen |= {contender.source: contender for contender in found}
    for contender in chosen.values():
        if contender.is_file and (recipe := recipe_of(contender)).folder and recipe.reads_any_file:
            for warning in project.warnings(Path(recipe.folder)):
                warn(f"{contender.name}: {warning}")
    return _told_apart(list(chosen.values()))


def named(name: str) -> Contender:
    return Contender(name=name, source=name, check_arguments=[name])


def _file(path: Path, name: str | Path) -> Contender:
    source = str(really_at(path))
    typed = f"./{path}" if str(path).startswith("-") else str(path)
    return Contender(name=printable(name), source=source, is_file=True, check_arguments=[printable(typed)])


def _implementations_in(folder: Path, warn: Callable[[str], None]) -> list[Path]:
    """Each subfolder that has an impl.toml, and each .c or .py file outside those.

    Beside such files, others are as likely to be a compiler's output or a script. So other languages
    count only where there is no C or Python.
    """
    files = visible_files(folder)
    whole = {file.parent for file in files if file.name == languages.MANIFEST}
    whole -= {inner for inner in whole if whole.intersection(inner.parents)}
    loose = [
        file
        for file in files
        if not whole.intersection(file.parents) and file.suffix.lower() not in (".h", ".hpp")
    ]
    sources = [file for file in loose if file.suffix.lower() in (".c", ".py")] or [
        file for file in loose if file.suffix.lower() in languages.BY_SUFFIX
    ]
    found = sorted([*whole, *sources])
    if not 0 < len(found) <= MAX_FILES:
        raise InputError(f"{folder} must hold from 1 to {MAX_FILES:,} implementations, not {len(found):,}")
    if others := sorted(map(str, set(loose) - set(sources))):
        warn(
            f"Passed over {len(others)} in all: {', '.join(others[:10])}. To run one of them, "
            "name it by itself."
        )
    return found


def printable(name: str | Path) -> str:
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in str(name))


def _told_apart(contenders: list[Contender]) -> list[Contender]:
    """Files of one name take as much of their paths as differs. If that is not enough, they are numbered."""
    counts = Counter(contender.name for contender in contenders)
    clashing = [contender for contender in contenders if contender.is_file and counts[contender.name] > 1]
    root = os.path.commonpath([Path(contender.source).parent for contender in clashing]) if clashing else ""
    for contender in clashing:
        contender.name = printable(os.path.relpath(contender.source, root))
    if len({contender.name for contender in contenders}) < len(contenders):
        for number, contender in enumerate(contenders, 1):
            if contender.is_file:
                contender.name += f" ({number})"
    return contenders


def matrix(contenders: list[Contender], compilers: list[str], flag_sets: list[str]) -> list[Contender]:
    """Each C implementation, once for every compiler and set of flags."""
    if not compilers and not flag_sets:
        return contenders
    try:
        flags = [tuple(shlex.split(text)) for text in flag_sets]
        if not all(map(shlex.split, compilers)):
            raise ValueError("the compiler is empty")
    except ValueError as error:
        raise InputError(f"cannot read --cc or --cflags: {error}") from error
    crossed = []
    for contender in contenders:
        recipe = recipe_of(contender)
        if not recipe.takes_c_options:
            crossed.append(contender)
            continue
        for cc, cflags in dict.fromkeys(product(compilers or [""], flags or [()])):
            label = " ".join(filter(None, [cc and _short_name(cc, compilers), *cflags])) or "no added flags"
            options = {"--cc": cc, "--cflags": shlex.join(cflags)}
            variant = Contender(
                name=f"{contender.name} [{label}]",
                source=contender.source,
                is_file=contender.is_file,
                cc=_anchored(cc) if cc else None,
                cflags=list(c_flags.anchored(cflags, recipe.path.parent)),
                check_arguments=[
                    *contender.check_arguments,
                    *(f"{key}={text}" for key, text in options.items() if text),
                ],
            )
            crossed.append(variant)
    return crossed


def _short_name(cc: str, compilers: list[str]) -> str:
    """A compiler goes by its file's name, unless that would not tell it from another."""

    def file_name(command: str) -> str:
        executable, *options = shlex.split(command)
        return " ".join([Path(executable).name, *options])

    namesakes = {other for other in compilers if file_name(other) == file_name(cc)}
    return file_name(cc) if len(namesakes) == 1 else f"cc {compilers.index(cc) + 1}"


def _anchored(cc: str) -> str:
    """Workers run in folders of their own, so a path must be absolute."""
    executable, *options = shlex.split(cc)
    if os.sep in executable:
        executable = str(Path(executable).expanduser().absolute())
    return shlex.join([executable, *options])


def files_of(contender: Contender, pool: Pool) -> list[Path]:
    recipe = recipe_of(contender)
    try:
        with pool.worker() as worker:  # listing the files may run a preprocessor, which may hang
            return worker.call(_files_to_keep, recipe)
    except Failure:
        return [recipe.path] if recipe.path.is_file() else []


def _files_to_keep(recipe: Recipe) -> list[Path]:
    files, folder = recipe.files(), Path(recipe.folder or recipe.path.parent)
    if recipe.folder:
        files.append(folder / languages.MANIFEST)
        with suppress(Broken):  # it is too large, and `choose` has said so
            files += project.whole_folder(folder) if recipe.reads_any_file else []
        files += [tool for tool in map(Path, recipe.tools) if tool.is_relative_to(folder) and tool.is_file()]
    own = (recipe.path, *map(Path, recipe.others))
    return [
        file
        for file in dict.fromkeys(project.companions(files))
        if file in own or not project.may_hold_a_secret(file, folder)
    ]


def all_kept(entered: list[Contender], run_folder: Path, pool: Pool) -> list[Contender]:
    # All are listed before any is copied, since the run's folder may lie inside a project.
    listed = list(pool.map(lambda each: files_of(each, pool) if each.is_file else [], entered))
    return [
        kept(contender, files, run_folder, number) if contender.is_file else contender
        for number, (contender, files) in enumerate(zip(entered, listed, strict=True), 1)
    ]


def kept(contender: Contender, files: list[Path], run_folder: Path, number: int) -> Contender:
    """Copies the files that it is built from into the run, laid out as they were. The copy is what runs."""
    source, flags, recipe = Path(contender.source), tuple(contender.cflags), recipe_of(contender)
    if source.is_dir():
        files = [source / languages.MANIFEST, *files]
    beside = recipe.path.parent  # where the compiler runs
    named = c_flags.paths_in(recipe.flags, beside)
    used = {path for path in named if any(file.is_relative_to(path) for file in files)}
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in (*files, *used)])

    def copy_of(file: Path) -> Path:
        return Path(SOURCES, str(number), printable(file.relative_to(root)))

    for file in files:
        (run_folder / copy_of(file)).parent.mkdir(parents=True, exist_ok=True)
        (run_folder / copy_of(file)).unlink(missing_ok=True)  # it may be read-only
        shutil.copy(file, run_folder / copy_of(file))
    # Made relative, these lead into the copy.
    flags = c_flags.with_paths(
        flags, lambda path: os.path.relpath(path, beside) if Path(path) in used else path
    )
    return contender.model_copy(update={"source": copy_of(source).as_posix(), "cflags": list(flags)})
