"""Claims the place that a command writes to: it can be written, and it is no one else's."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from mlpbench.bench.contenders import SOURCES
from mlpbench.errors import InputError
from mlpbench.files import refuse_overwrite, refuse_unwritable, remove_stale_drafts
from mlpbench.record import store

RESULTS = Path("results")
REPORT = ("report.html", "report.md", "results.csv", "table.md", "figures", "feedback")
REQUIREMENTS = "requirements.txt"
OUR_PAGE = b'<meta name="generator" content="mlpbench">'


class InUse(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is in use by another mlpbench. Wait for that one, or choose another --out.")


@contextmanager
def _locked(lock: Path, flags: int, guarded: Path) -> Iterator[None]:
    descriptor = os.open(lock, flags, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(descriptor), lock.stat())  # its last holder may remove it
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        except OSError:
            is_ours = True  # some network file systems cannot lock
        if not is_ours:
            raise InUse(guarded)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself. One that had to be made is removed again if it stays empty."""
    refuse_unwritable(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder, os.O_RDONLY, folder):
        remove_stale_drafts(folder)
        try:
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


@contextmanager
def alone_with(file: Path) -> Iterator[None]:
    """Each save replaces the file with a new one, so the lock is on another file beside it."""
    refuse_unwritable(file.parent)
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = file.parent / f".{file.name}.lock"
    with _locked(lock, os.O_RDWR | os.O_CREAT, file):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


def refuse_foreign(folder: Path, names: Sequence[str]) -> None:
    """`names` are about to be written there. The first is the page, which tells if they are mlpbench's."""
    refuse_unwritable(folder, names)
    page = folder / names[0]
    if not (page.exists() and OUR_PAGE in page.read_bytes()):
        for name in names:
            if (folder / name).is_file():
                raise InputError(f"{folder / name} would be overwritten. Move it, or choose another --out.")


def refuse_used(out: Path | None) -> None:
    if out and store.holds_run(out):
        raise InputError(
            f"the folder {out} already holds a run, which is never overwritten. Choose another --out, "
            "or use --resume to finish an interrupted run."
        )
    if out:
        refuse_foreign(out, REPORT)
        refuse_overwrite(out / REQUIREMENTS, "A run writes its own, so choose another --out.")
    else:
        refuse_unwritable(RESULTS)


@contextmanager
def claimed(out: Path | None) -> Iterator[Path]:
    """A folder in which to write a plan. If none gets written, the copies of the sources are removed."""
    folder = out or _numbered()
    with alone_in(folder):
        refuse_used(folder)
        had_sources = (folder / SOURCES).exists()
        try:
            yield folder
        finally:
            if not had_sources and not store.holds_run(folder):
                shutil.rmtree(folder / SOURCES, ignore_errors=True)
            if not out:
                with suppress(OSError):
                    folder.rmdir()  # only if it is empty


def _numbered() -> Path:
    stamp = datetime.now().strftime("%Y-%m-%d-%H%M%S")
    RESULTS.mkdir(exist_ok=True)
    for number in count(1):
        folder = RESULTS / (stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError
