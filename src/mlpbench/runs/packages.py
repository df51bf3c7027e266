"""A run's requirements.txt: the exact version of each Python package that it was made with."""

import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mlpbench.bench.contenders import SOURCES
from mlpbench.files import write_atomically
from mlpbench.impls.registry import BUILT_IN, named
from mlpbench.outputs import REQUIREMENTS
from mlpbench.record.schema import Plan, Run

IMPORT = re.compile(r"(?m)^\s*(?:from|import)\s+(\w+)")
PIN = re.compile(r"(?m)^(\w[\w.-]*)==([\w.!]+)")


def write_requirements(plan: Plan, folder: Path) -> None:
    """For mlpbench and for what the contenders import, with all that those need in turn."""
    listings = [BUILT_IN.get(c.source) or named()[c.source] for c in plan.impls if not c.is_file]
    modules = {
        each.needs or re.split("[.:]", each.source)[0] for each in listings if each.toolchain == "installed"
    }
    # Each of the user's contenders has a numbered folder.
    for file in filter(Path.is_file, (folder / SOURCES).glob("[0-9]*/**/*.py")):
        modules.update(IMPORT.findall(file.read_text(errors="replace")))
    modules -= {"mlpbench", "numpy", "scipy", *sys.stdlib_module_names}
    providers = metadata.packages_distributions() if modules else {}  # which takes a while
    names = frozenset({"mlpbench", *(name for module in modules for name in providers.get(module, ()))})
    write_atomically(folder / REQUIREMENTS, _requirements(names).encode())


@cache
def _requirements(names: frozenset[str]) -> str:
    lines: dict[str, str] = {}
    waiting = list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) in lines:
            continue
        with suppress(metadata.PackageNotFoundError):
            package = metadata.distribution(name)
            lines[name] = _line(name, package)
            waiting += _needed(package.requires or ())
    return "".join(f"{lines[name]}\n" for name in sorted(lines))


def _needed(requirements: Iterable[str]) -> list[str]:
    parsed = map(Requirement, requirements)
    return [each.name for each in parsed if not each.marker or each.marker.evaluate({"extra": ""})]


def _line(name: str, package: metadata.Distribution) -> str:
    is_from_source = re.search("dir_info|vcs_info", package.read_text("direct_url.json") or "")
    # conda's packages name the folder that they were built in.
    if name == "mlpbench" or (is_from_source and "conda" not in (package.read_text("INSTALLER") or "")):
        return f"# {name} {package.version}: install it from its source"
    version, _, build = package.version.partition("+")  # PyPI has no versions such as 2.4.0+cpu
    return f"{name}=={version}" + (f"  # the build was +{build}" if build else "")


def how_to_match(run: Run, folder: Path) -> str | None:
    """Names the packages that differ from the run's, and the command that installs its versions."""
    recorded = {name: version.partition("+")[0] for name, version in run.environment.packages.items()}
    recorded.pop("mlpbench", None)
    file = folder / REQUIREMENTS
    pins = dict(PIN.findall(file.read_text(errors="replace"))) if file.is_file() else recorded
    pins |= {name: version for name, version in recorded.items() if name in pins}
    differing = {name: version for name, version in pins.items() if _installed(name) != version}
    if not differing:
        return None
    # Never `-r` with the file itself, since a stranger's may name any address to install from.
    wanted = [f"{name}=={version}" for name, version in differing.items()]
    return (
        f"Packages that differ from the original run's: {', '.join(differing)}. "
        f"For its versions, on {run.environment.python}: pip install {shlex.join(wanted)}"
    )


def _installed(name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name).partition("+")[0]
    return None
