"""Implementations as they were at a git revision. The working tree and the index are left alone."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlpbench.errors import InputError
from mlpbench.impls import registry
from mlpbench.record.schema import Contender
from mlpbench.runs import contenders, git

BUILT_INS = Path("impls")  # in mlpbench's own repository


@dataclass(frozen=True)
class Revision:
    commit: str
    root: Path  # of the repository
    copy: Path  # of all its files at that commit

    @property
    def has_built_ins(self) -> bool:
        return (self.copy / BUILT_INS / "registry.py").is_file() and (self.copy / "src/mlpbench").is_dir()

    def contenders(self, names: list[str], warn: Callable[[str], None]) -> list[Contender]:
        """Those that exist at this revision. A name is a built-in's, or a path in the working tree."""
        paths = [self.path_of(name) for name in names if name not in registry.BUILT_IN]
        built_in = [name for name in names if name in registry.BUILT_IN and self.has_built_ins]
        return [
            *(Contender(name=name, source=name, built_ins=str(self.copy / BUILT_INS)) for name in built_in),
            *contenders.choose([str(path) for path in paths if path.exists()], warn),
        ]

    def as_working_folder(self) -> AbstractContextManager[None]:
        """Relative paths then lead into the copy."""
        (folder := self.path_of(".")).mkdir(parents=True, exist_ok=True)
        return chdir(folder)

    def path_of(self, name: str | Path) -> Path:
        """Where a path of the working tree lies in the copy."""
        path = Path(os.path.normpath(Path(name).expanduser().absolute()))
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(self.root):
            raise InputError(f"{name} lies outside the repository {self.root}, so no revision has it")
        return self.copy / path.relative_to(self.root)


def commit_of(revision: str) -> str:
    root = _root()
    try:
        return git.run(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except InputError:
        raise InputError(
            f"{revision} is neither a run's folder nor a revision of this repository. "
            "A shallow clone, as CI makes one, may need `git fetch` first."
        ) from None


def commits_in(span: str) -> list[str]:
    """Oldest first. A single revision stands for itself, and not for all of its ancestors too."""
    is_single = not any(mark in span for mark in ("..", "^!", "^-", "^@"))
    walk = "--no-walk" if is_single else "--reverse"
    if commits := git.run(_root(), "rev-list", walk, "--end-of-options", span, "--").split():
        return commits
    raise InputError(f"{span} holds no commit. Write the older end first, as in HEAD~5..HEAD.")


@contextmanager
def copied_out(commit: str) -> Iterator[Revision]:
    root = _root()
    with tempfile.TemporaryDirectory(prefix="mlpbench-") as folder:
        _copy(root, commit, copy := Path(folder, root.name))  # a folder's name can be its implementation's
        yield Revision(commit, root, copy)


def _copy(repository: Path, commit: str, to: Path) -> None:
    to.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        own_index = {"GIT_INDEX_FILE": f"{folder}/index"}
        git.run(repository, "read-tree", "--no-sparse-checkout", commit, **own_index)
        git.run(repository, "checkout-index", "--all", f"--prefix={to}/", **own_index)
    for path, pinned, is_submodule in git.tree(repository, commit):
        if is_submodule:
            _copy(repository / path, pinned, to / path)


def _root() -> Path:
    return Path(git.run(Path.cwd(), "rev-parse", "--show-toplevel")).resolve()
