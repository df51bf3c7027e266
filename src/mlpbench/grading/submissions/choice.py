"""Chooses the sources to build, out of all that a student handed in."""

import re
from dataclasses import dataclass

from mlpbench.errors import first_few
from mlpbench.failures import Cause, Failure
from mlpbench.grading.courses.archives import without_suffix
from mlpbench.grading.submissions.sources import Sources
from mlpbench.grading.submissions.submission import MOST_NAMED, File, Submission, looks_like_an_implementation
from mlpbench.grading.submissions.symbols import Symbols, SymbolTable
from mlpbench.impls.registry import STARTERS
from mlpbench.languages.assembly import PREAMBLE, Assembly
from mlpbench.reports.units import listed

INTERFACE = {
    f"mlp_{name}"
    for name in ("unsupported", "create", "set_params", "get_params", "train", "predict", "destroy")
}
IMPORTS = re.compile(r"(?m)^.*\b(?:import|require|mod)\b.*")


@dataclass(frozen=True)
class Choice:
    sources: Sources
    notes: list[str]


def in_question(submission: Submission) -> Sources | None:
    """The sources whose symbols `choose` needs. None if there is nothing to decide, as with one C file."""
    like_c = [file for file in submission.sources if file.is_like_c]
    others = [file for file in submission.sources if not file.is_like_c and file.has_entry]
    if not like_c or len(like_c) + len(others) == 1:
        return None
    return submission.packed(like_c)


def choose(submission: Submission, table: SymbolTable) -> Choice:
    """Raises `Failure` if there is nothing to build."""
    symbols = {file: table.get(str(file.path), Symbols()) for file in submission.sources}
    main = _main(submission, symbols)
    if submission.listed:
        chosen = [main, *(file for file in submission.listed if file is not main)]
    else:
        chosen = [main]
        while helper := _next_helper(chosen, submission, symbols):
            chosen.append(helper)

    notes, used = list(submission.notes), set(submission.with_includes(chosen).values())
    aside = [file for file in submission.files.values() if file not in used]
    if aside and not submission.main:
        notes.append(f"left aside: {first_few(sorted(str(file.path) for file in aside), MOST_NAMED)}")
    # It may be the file that the student meant, or the one that would have defined a missing function.
    if broken := next((file for file in aside if file in symbols and symbols[file].error), None):
        notes.append(f"{broken.path} was not used, since it {symbols[broken].error}")
    return Choice(submission.packed(chosen), notes)


def _main(submission: Submission, symbols: dict[File, Symbols]) -> File:
    sources = [file for file in submission.sources if submission.main in (None, file.path)]
    candidates = [
        file for file in sources if _defines_the_network(file, symbols[file]) or symbols[file].error
    ]
    # With a misspelt function, the build's message helps more than "nothing found".
    candidates = candidates or [
        file for file in sources if file.is_like_c and "main" not in symbols[file].defined
    ]
    if not candidates:
        raise Failure(Cause.DECLINED, _why_nothing(submission))

    parts = {file: set(submission.with_includes([file]).values()) - {file} for file in candidates}

    def is_test(file: File) -> bool:
        """Whether it is a test program, which only includes an implementation from another file."""
        if file.is_like_c:
            return "main" in symbols[file].defined and not parts[file].isdisjoint(candidates)
        return file.path.suffix.lower() == ".py" and not re.search(
            r"(?m)^(class )?Implementation\b", file.text
        )

    included = {part for file in candidates if not is_test(file) for part in parts[file]}

    def doubts(file: File) -> tuple[bool, ...]:
        is_part = file in included or _is_compiler_output(file, submission)
        return is_test(file), _is_starter(file), bool(symbols[file].error), not file.is_like_c, is_part

    return min(candidates, key=doubts)  # the first of equals, which is the latest


def _defines_the_network(file: File, symbols: Symbols) -> bool:
    return bool({"mlp_train", "mlp_predict"} & set(symbols.defined)) if file.is_like_c else file.has_entry


def _next_helper(chosen: list[File], submission: Submission, symbols: dict[File, Symbols]) -> File | None:
    """The nearest other source that has something which the chosen ones lack."""
    main, used = chosen[0], set(submission.with_includes(chosen).values())

    def doubts(file: File) -> tuple[bool, ...]:
        is_far = file.path.parent != main.path.parent
        return "main" in symbols[file].defined, _is_compiler_output(file, submission), is_far

    others = sorted((file for file in submission.sources if file not in used), key=doubts)
    if not main.is_like_c:
        alike = (file for file in others if file.toolchain is main.toolchain)
        return next((file for file in alike if any(_uses(user, file) for user in chosen)), None)
    if symbols[main].error:
        return None
    defined = {name for file in chosen for name in symbols[file].defined}
    weak = {name for file in chosen for name in symbols[file].weak}
    lacking = INTERFACE.union(*(symbols[file].needed for file in chosen)) - defined - weak
    for file in others:
        offered = symbols[file]
        if lacking & {*offered.defined, *offered.weak} and defined.isdisjoint(offered.defined):
            return file
    return None


def _uses(user: File, other: File) -> bool:
    """For languages in which files find each other by name."""
    match other.path.suffix.lower():
        case ".go":  # one folder is one package
            is_extra = other.has_entry or "func main(" in other.text or other.path.stem.endswith("_test")
            return other.path.parent == user.path.parent and not is_extra
        case ".java":
            code = re.sub(r"//.*|(?m:^[ \t]*/?\*.*)", "", user.text)  # a comment may name a test
            return not other.has_entry and other.path.stem in re.findall(r"\w+", code)
    imported = set(re.findall(r"\w+", " ".join(IMPORTS.findall(user.text))))
    if not other.path.is_relative_to(user.path.parent):
        return False
    return without_suffix(other.path.relative_to(user.path.parent).parts[0]) in imported


def _is_starter(file: File) -> bool:
    starter = STARTERS / f"starter{file.path.suffix.lower()}"
    return starter.exists() and starter.read_bytes().split() == file.content.split()


def _is_compiler_output(file: File, submission: Submission) -> bool:
    if file.toolchain is not Assembly or PREAMBLE.partition("{")[0] in file.text:  # that one is for editing
        return False
    return any(file.path.with_suffix(suffix) in submission.files for suffix in (".c", ".cpp"))


def _why_nothing(submission: Submission) -> str:
    files = submission.files
    if not files:
        return "; ".join(submission.notes) or "no file was handed in"
    found = (
        f"no source code of a network was handed in, only {first_few(sorted(map(str, files)), MOST_NAMED)}"
    )
    others = (file for file in files.values() if file not in submission.sources)
    if other := next((file for file in others if looks_like_an_implementation(file.entry)), None):
        taken = listed(submission.accepted)
        found = f"{other.path} is in {other.toolchain.language}, and the task takes {taken}"
    elif any(path.suffix.lower() in (".rar", ".7z") for path in files):
        found += ". Only zip and tar archives are opened"
    return "; ".join([found, *submission.notes])
