"""A project as it was at a git revision. The working tree and the index are left alone."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mlpbench import git
from mlpbench.bench import contenders, keeping
from mlpbench.errors import InputError, first_few
from mlpbench.failures import Cause, Failure
from mlpbench.files import printable, scratch_folder
from mlpbench.impls import registry
from mlpbench.languages import project
from mlpbench.languages.recipe import Recipe
from mlpbench.record.schema import Contender, Row
from mlpbench.workers.pool import Pool
from mlpbench.workloads.workload import Workload

BUILT_INS = Path("impls")  # in mlpbench's own repository
LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:((\w\w)(\w\w)\w{60})\n")
LONGEST_POINTER = 1024  # bytes
# Git LFS would download every large file of the commit, whether the program needs it or not.
WITHOUT_LFS = ("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false")


@dataclass(frozen=True)
class Revision:
    commit: str
    root: Path  # of the working tree
    copy: Path  # of all its files at that commit
    renamed_in: Sequence[str] = ("HEAD",)  # other commits, whose names for a file the user may give
    overlaid: frozenset[Path] = frozenset()  # the files of the copy that came from the working tree
    lacking: list[str] = field(default_factory=list)  # what the commit has, but this clone does not

    @property
    def title(self) -> str:
        return title_of(self.root, self.commit)

    @property
    def has_built_ins(self) -> bool:
        return (self.copy / BUILT_INS / "registry.py").is_file() and (self.copy / "src/mlpbench").is_dir()

    @property
    def checkout(self) -> keeping.CommitCopy:
        return keeping.CommitCopy(self.copy, self.root, self.overlaid)

    def contenders(self, names: list[str], warn: Callable[[str], None]) -> list[Contender]:
        """Those that exist at this revision. A name is a built-in's, or a path in the working tree."""
        paths = [self.path_of(name) for name in names if name not in registry.BUILT_IN]
        built_in = [name for name in names if name in registry.BUILT_IN and self.has_built_ins]
        return [
            *(Contender(name=name, source=name, built_ins=str(self.copy / BUILT_INS)) for name in built_in),
            *contenders.choose([str(path) for path in paths if path.exists()], warn),
        ]

    def recipe_of(
        self, contender: Contender, folder: Path, pool: Pool, workloads: Sequence[Workload]
    ) -> Recipe:
        """It builds from the copy that a run would keep, which is made in the folder."""
        (kept,) = keeping.all_kept([contender], folder, pool, workloads, self.checkout)
        return contenders.recipe_of(kept, folder)

    def excused(self, row: Row) -> Row:
        """Turns a crash into "unavailable" if this clone lacks a submodule or a large file of the commit.

        That is no fault of the commit.
        """
        if not self.lacking or row.status != "crashed":
            return row
        why = f"this clone lacks {first_few(self.lacking, 3)}, which may be the cause of this: {row.outcome}"
        return row.failed(Failure(Cause.UNAVAILABLE, why, row.details))

    def as_working_folder(self) -> AbstractContextManager[None]:
        """Relative paths then lead into the copy."""
        (folder := self.copy / inside(self.root, ".")).mkdir(parents=True, exist_ok=True)
        return chdir(folder)

    def path_of(self, name: str | Path) -> Path:
        """Where a path of the working tree lies in the copy, even if it had another name at this commit."""
        return self.copy / self.renamed(inside(self.root, name))

    def place_of(self, contender: Contender) -> Path:
        """Within the repository. For a built-in, it is the name."""
        return (
            Path(contender.source).relative_to(self.copy.resolve())
            if contender.is_file
            else Path(contender.source)
        )

    def renamed(self, place: Path) -> Path:
        """The name that this commit has for a file or folder of another."""
        if (self.copy / place).exists():
            return place
        for theirs, ours in self._renames.items():
            if theirs == place:
                return ours
            if (
                theirs.is_relative_to(place)
                and ours.parts[-len(rest := theirs.relative_to(place).parts) :] == rest
            ):
                return Path(*ours.parts[: -len(rest)])
        return place

    @cached_property
    def _renames(self) -> dict[Path, Path]:
        found = (git.renames(self.root, other, self.commit) for other in reversed(self.renamed_in))
        return {theirs: ours for renames in found for theirs, ours in renames.items()}


def title_of(root: Path, commit: str) -> str:
    return f"{commit[:10]} ({printable(git.subject_of(root, commit))})"


def inside(root: Path, name: str | Path) -> Path:
    """A path of the working tree, from the top of the repository."""
    path = Path(os.path.normpath(Path(name).expanduser().absolute()))
    path = path.parent.resolve() / path.name
    if not path.is_relative_to(root):
        raise InputError(f"{name} lies outside the repository {root}, so no revision has it")
    return path.relative_to(root)


def commit_of(revision: str) -> str:
    root = working_tree()
    try:
        return git.run(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except InputError:
        raise InputError(
            f"{revision} is neither a run's folder nor a revision of this repository.{_how_to_deepen(root)}"
        ) from None


def commits_in(span: str) -> list[str]:
    """Oldest first. A single revision stands for itself, and not for all of its ancestors too."""
    is_single, root = not any(mark in span for mark in ("..", "^!", "^-", "^@")), working_tree()
    try:
        listed = git.run(
            root, "rev-list", "--no-walk" if is_single else "--reverse", "--end-of-options", span, "--"
        )
    except InputError:
        raise InputError(f"{span} is no range of commits in this repository.{_how_to_deepen(root)}") from None
    if not listed:
        raise InputError(f"{span} holds no commit. Write the older end first, as in HEAD~5..HEAD.")
    return listed.split()


def _how_to_deepen(root: Path) -> str:
    if git.ask(root, "rev-parse", "--is-shallow-repository") != "true":
        return ""
    return (
        " This is a shallow clone, which lacks older commits. `git fetch --deepen=1` gets one more, and "
        "`git fetch --unshallow` gets them all. In GitHub Actions, give actions/checkout a fetch-depth."
    )


@contextmanager
def copied_out(
    commit: str, overlays: Sequence[Path] = (), renamed_in: Sequence[str] = ("HEAD",)
) -> Iterator[Revision]:
    root = working_tree()
    with scratch_folder() as folder:
        copy = folder.resolve() / root.name  # a folder's name can be its implementation's
        lacking = list(_copy(root, commit, copy, Path()))
        yield Revision(commit, root, copy, renamed_in, lay_over(overlays, root, copy), lacking)


def overlay_files(overlays: Sequence[Path], root: Path) -> list[Path]:
    """From the top of the repository. Of a folder, they are the files that git does not ignore."""
    found = []
    for overlay in overlays:
        if not (path := root / inside(root, overlay)).exists():
            raise InputError(f"the overlay {overlay} is not in the working tree")
        found += project.not_ignored(path) if path.is_dir() else [path]
    return [file.relative_to(root) for file in found]


def lay_over(overlays: Sequence[Path], root: Path, copy: Path) -> frozenset[Path]:
    """Returns the files that it wrote."""
    files = overlay_files(overlays, root)
    for file in files:
        for link in filter(Path.is_symlink, (copy / each for each in (*reversed(file.parents), file))):
            link.unlink()  # writing through it could reach the working tree
        (copy / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(root / file, copy / file)
    return frozenset(copy / file for file in files)


def _copy(repository: Path, commit: str, to: Path, place: Path) -> Iterator[str]:
    """Yields what could not be copied. `place` is that of the repository, if it is a submodule."""
    to.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        own_index = {"GIT_INDEX_FILE": f"{folder}/index"}
        git.run(repository, "read-tree", "--no-sparse-checkout", commit, **own_index)
        git.run(repository, *WITHOUT_LFS, "checkout-index", "--all", f"--prefix={to}/", **own_index)
    large_files = repository / git.run(repository, "rev-parse", "--git-common-dir") / "lfs" / "objects"
    for path, pinned, is_submodule in git.tree(repository, commit):
        if not is_submodule:
            if not _fill_in_large_file(to / path, large_files):
                yield f"the Git LFS file {place / path} (get it with `git lfs fetch --all`)"
        elif (repository / path / ".git").exists() and git.ask(repository / path, "cat-file", "-t", pinned):
            yield from _copy(repository / path, pinned, to / path, place / path)
        else:
            yield f"commit {pinned[:10]} of the submodule {place / path}"


def _fill_in_large_file(file: Path, large_files: Path) -> bool:
    """Returns false if the file is a pointer of Git LFS, and the clone does not have what it points to."""
    if (
        file.is_symlink()
        or file.stat().st_size > LONGEST_POINTER
        or not (found := LFS_POINTER.match(file.read_bytes()))
    ):
        return True
    if not (content := large_files.joinpath(*map(os.fsdecode, found.group(2, 3, 1)))).is_file():
        return False
    shutil.copyfile(content, file)
    return True


def working_tree() -> Path:
    if root := git.root_of(Path.cwd()):
        return root
    git.refuse_if_not_ours(Path.cwd())
    raise InputError(
        "this folder is not in a git repository, so there are no commits to read. "
        "Go to your project's checkout, and repeat the command there."
    )
