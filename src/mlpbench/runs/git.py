"""Running git. It goes by the folder that it is given, whatever a hook has put into the environment."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlpbench.errors import InputError


def run(folder: Path, *arguments: str, **variables: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "--no-optional-locks", *arguments]
    done = subprocess.run(command, cwd=folder, env=inherited | variables, capture_output=True)
    if done.returncode:
        complaint = os.fsdecode(done.stderr).strip().partition("\n")[0]
        raise InputError(f"git: {complaint.removeprefix('fatal: ')}")
    return os.fsdecode(done.stdout).strip()


def ask(folder: Path, *arguments: str) -> str:
    """Empty where there is no git, no repository or no such commit."""
    with suppress(OSError, InputError):
        return run(folder, *arguments)
    return ""


def tree(repository: Path, commit: str) -> Iterator[tuple[Path, str, bool]]:
    """Each path and hash, and whether it is a submodule. One that is not checked out is left out."""
    for entry in filter(None, ask(repository, "ls-tree", "-rz", commit).split("\0")):
        described, _, path = entry.partition("\t")
        _, kind, content = described.split()
        if kind == "blob" or (repository / path / ".git").exists():
            yield Path(path), content, kind != "blob"
