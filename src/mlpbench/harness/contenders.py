"""Turns the --impl, --cc and --cflags options into a list of implementations."""

import os
import shlex
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from mlpbench.errors import InputError
from mlpbench.harness.record import Contender
from mlpbench.impls import registry
from mlpbench.impls.c.build import Recipe
from mlpbench.impls.registry import Entry

MAX_FILES = 1000


@dataclass(frozen=True)
class Choice:
    """Like a `Contender`, before its file has been copied into a run."""

    name: str
    source: str | Path
    cc: str | None = None
    cflags: tuple[str, ...] = ()

    def entry(self) -> Entry:
        found = registry.with_compiler(registry.find(self.source), self.cc, self.cflags)
        return replace(found, name=self.name)


def choose(names: list[str], warn: Callable[[str], None]) -> list[Choice]:
    """The implementations that these names, files and folders stand for."""
    choices: dict[str | Path, Choice] = {}
    for name in names:
        path = Path(name).expanduser()
        if name not in registry.named() and path.is_dir():
            files = _files_in(path)
            sources = [file for file in files if file.suffix.lower() in registry.SUFFIXES]
            if not 0 < len(sources) <= MAX_FILES:
                raise InputError(
                    f"{path} must hold from 1 to {MAX_FILES:,} .c or .py files, not {len(sources):,}"
                )
            if others := [
                str(file) for file in files if file.suffix.lower() not in (*registry.SUFFIXES, ".h")
            ]:
                warn(
                    f"Passed over what is neither .c nor .py ({len(others)} in all): {', '.join(others[:10])}"
                )
            found = [Choice(_printable(file.relative_to(path)), _absolute(file)) for file in sources]
        elif path.suffix.lower() in registry.SUFFIXES:
            found = [Choice(_printable(registry.find(path).name), _absolute(path))]
        else:
            found = [Choice(known := registry.find(name).name, known)]
        choices |= {choice.source: choice for choice in found}
    return _told_apart(list(choices.values()))


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _files_in(folder: Path) -> list[Path]:
    def visible(file: Path) -> bool:
        return not any(
            part.startswith(".") or part in ("__pycache__", "__MACOSX")
            for part in file.relative_to(folder).parts
        )

    return sorted(file for file in folder.rglob("*") if file.is_file() and visible(file))


def _printable(name: str | Path) -> str:
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in str(name))


def _told_apart(choices: list[Choice]) -> list[Choice]:
    """Files of one name take as much of their paths as differs."""
    counts = Counter(choice.name for choice in choices)
    clashing = [choice.source for choice in choices if counts[choice.name] > 1]
    root = os.path.commonpath(clashing) if clashing else ""
    renamed = [
        replace(c, name=_printable(os.path.relpath(c.source, root))) if c.source in clashing else c
        for c in choices
    ]
    if len({choice.name for choice in renamed}) < len(renamed):
        return [
            replace(choice, name=f"{choice.name} ({number})") if isinstance(choice.source, Path) else choice
            for number, choice in enumerate(renamed, 1)
        ]
    return renamed


def matrix(choices: list[Choice], compilers: list[str], flag_sets: list[str]) -> list[Choice]:
    """Each C implementation, once for every compiler and set of flags."""
    if not compilers and not flag_sets:
        return choices
    try:
        flags = [tuple(shlex.split(text)) for text in flag_sets]
        if not all(map(shlex.split, compilers)):
            raise ValueError("the compiler is empty")
    except ValueError as error:
        raise InputError(f"cannot read --cc or --cflags: {error}") from error
    each_cc: list[str | None] = [*compilers] or [None]
    variants = list(dict.fromkeys(product(each_cc, flags or [()])))
    crossed = []
    for choice in choices:
        if not isinstance(choice.entry().code, Recipe):
            crossed.append(choice)
            continue
        for cc, cflags in variants:
            # A compiler goes by its file's name, unless that would not tell it from another.
            short = cc and (
                Path(cc).name
                if [Path(c).name for c in set(compilers)].count(Path(cc).name) == 1
                else f"cc {compilers.index(cc) + 1}"
            )
            label = " ".join(filter(None, [short, *cflags])) or "no added flags"
            crossed.append(Choice(f"{choice.name} [{label}]", choice.source, cc and _anchored(cc), cflags))
    return crossed


def _anchored(cc: str) -> str:
    """Children run in a folder of their own."""
    executable, *options = shlex.split(cc)
    return shlex.join(
        [str(Path(executable).expanduser().absolute()) if os.sep in executable else executable, *options]
    )


def enter(choice: Choice, number: int, folder: Path, swept: bool) -> Contender:
    """A file is copied into the run, with its headers, and the copy is what runs."""
    source = str(choice.source)
    if isinstance(choice.source, Path):
        files = registry.source_files(choice.entry())
        root = os.path.commonpath([file.parent for file in files])
        copies = [Path("sources", str(number), _printable(file.relative_to(root))) for file in files]
        for file, copy in zip(files, copies, strict=True):
            (folder / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / copy)
        source = copies[0].as_posix()
    return Contender(name=choice.name, source=source, cc=choice.cc, cflags=list(choice.cflags), swept=swept)


def entry_of(contender: Contender, folder: Path) -> Entry:
    source = folder.absolute() / contender.source if contender.is_file else contender.source
    if isinstance(source, Path) and not source.is_file():
        raise InputError(f"{source} is missing. Keep a run's sources/ folder with its run.json.")
    return Choice(contender.name, source, contender.cc, tuple(contender.cflags)).entry()
