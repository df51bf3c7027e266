"""What `mlpbench new` writes."""

import os
from pathlib import Path

from mlpbench.errors import InputError, one_of
from mlpbench.impls.registry import STARTERS
from mlpbench.languages import assembly, lookup
from mlpbench.languages.c import C
from mlpbench.network.spec import DTYPES

ASSEMBLY_TYPE = "float32"


def starter_for(file: Path, origin: Path | None, dtype: str | None) -> str:
    """`origin` is the C file from which to write assembly."""
    suffix, starters = file.suffix.lower(), {path.suffix: path for path in sorted(STARTERS.glob("starter.*"))}
    if suffix in assembly.Assembly.suffixes:
        recipe = lookup.find(origin or starters[".c"])
        if not isinstance(recipe, C) or recipe.language != "C" or recipe.others:
            raise InputError(f"--from needs one C file, and {origin} is not that")
        return assembly.annotated(
            recipe,
            one_of("type", dtype or ASSEMBLY_TYPE, DTYPES),
            origin.name if origin else f"{file.stem}.c",
        )
    if origin or dtype:
        raise InputError("--from and --dtype are for assembly: give a name that ends in .s")
    if suffix not in starters:
        endings = ", ".join(ending for ending in (*starters, ".s") if ending != ".toml")
        raise InputError(
            f"there is no starter for {file}. For code, the name must end in one of {endings}. "
            "A name that ends in .toml gives a task for grading."
        )
    return starters[suffix].read_text()


def wrapper_for(file: Path, program: Path) -> tuple[str, str]:
    """The wrapper, and an impl.toml to go beside it."""
    suffix = file.suffix.lower()
    if (suffix, program.suffix.lower()) not in ((".c", ".c"), (".c", ".h"), (".py", ".py")):
        raise InputError(
            "--around wraps a .c or .h file in a .c file, or a .py file in a .py file, "
            "as in: mlpbench new net.c --around train.c"
        )
    if not program.is_file():
        raise InputError(f"no such file: {program}")
    wrapper, manifest = ((STARTERS / f"wrapper{each}").read_text() for each in (suffix, ".toml"))
    relative = os.path.relpath(program, file.parent)
    return wrapper.replace("PROGRAM", relative), manifest.replace("WRAPPER", file.name)
