"""The files that a run times, and those that a commit holds. The history holds the one against the other."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlpbench.errors import Broken
from mlpbench.files import visible_files
from mlpbench.impls import registry
from mlpbench.record import history
from mlpbench.record.schema import Contender, Origin, Plan
from mlpbench.runs import contenders, git


def of(plan: Plan, run_folder: Path) -> dict[str, Origin]:
    origins = {}
    for contender in plan.impls if history.CONFIGURATION.is_file() else ():
        files = _files(contender, run_folder.absolute())
        hashes = git.ask(Path.cwd(), "hash-object", "--", *map(str, files.values()))
        compiler = history.compiler_of(contenders.recipe_of(contender, run_folder))
        origins[contender.name] = Origin(
            files=dict(zip(files, hashes.split(), strict=False)), compiler=compiler
        )
    return origins


def _files(contender: Contender, run_folder: Path) -> dict[str, Path]:
    """By a name that gives away no path of this machine."""
    if contender.is_file:
        folder = run_folder.joinpath(*Path(contender.source).parts[:2])  # sources/N
        return {str(file.relative_to(folder)): file for file in sorted(folder.rglob("*")) if file.is_file()}
    if contender.source in registry.BUILT_IN:
        folder = run_folder / contender.built_ins if contender.built_ins else Path(registry.__file__).parent
        sources = [file for file in visible_files(folder) if file.suffix in (".py", ".c", ".h")]
        return {str(file.relative_to(folder)): file for file in sources}
    with suppress(Broken):
        return {file.name: file for file in contenders.recipe_of(contender).files()}
    return {}


def commit(name: str, dirty: bool = False) -> history.Commit | None:
    """If the working folder's repository has it."""
    root = git.ask(Path.cwd(), "rev-parse", "--show-toplevel")
    shown = root and git.ask(Path(root), "rev-list", "-1", "--format=%at", name, "--")
    if not shown:
        return None
    _, found, time = shown.split()
    files = dict(_held(Path(root), found))
    # By the names that a run gives its copies.
    names = frozenset((contenders.printable(path.name), content) for path, content in files.items())
    has_built_ins = {Path("impls/registry.py"), Path("src/mlpbench/__init__.py")} <= files.keys()
    return history.Commit(found, int(time), names, has_built_ins, dirty)


def _held(repository: Path, commit: str) -> Iterator[tuple[Path, str]]:
    """Each file's path and hash, with those of submodules."""
    for path, content, is_submodule in git.tree(repository, commit):
        if is_submodule:
            yield from ((path / inner, held) for inner, held in _held(repository / path, content))
        else:
            yield path, content
