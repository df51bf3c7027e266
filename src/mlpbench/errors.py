"""The errors that a user can act on. Each carries a complete message and needs no traceback."""

import difflib
import errno
import math
import numbers
import re
import traceback
from collections.abc import Collection, Sequence

from mlpbench import wording
from mlpbench.failures import Cause, Failure


class InputError(ValueError):
    """Bad input or usage: the message names the cause and the cure."""


class Unsupported(Exception):
    """An implementation cannot express this network or this way of training."""


class Unavailable(Unsupported):
    """An implementation needs a compiler or a library that this machine lacks."""


class Broken(InputError):
    """An implementation failed in this process. A worker sends the failure on, and `Model` raises this."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return f"{wording.reason(self.failure)}\n{self.failure.details}".strip()


class MachineFault(InputError):
    """This machine cannot do the work, as when its disk is full. No implementation is to blame."""


def is_a_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def no_room() -> MachineFault:
    return MachineFault(
        "there is too little space for temporary files. Free some, or set TMPDIR to a folder on another disk."
    )


class InternalError(Exception):
    """mlpbench's own code failed in a worker. The message is the traceback from there."""


def does_not_compile(what: str, details: str = "") -> Broken:
    return Broken(Failure(Cause.DOES_NOT_COMPILE, what, details))


def breaks_the_interface(what: str) -> Broken:
    return Broken(Failure(Cause.BREAKS_THE_INTERFACE, what))


def unknown(kind: str, given: object, known: Collection[str], lists_them: bool = True) -> InputError:
    """The error for a misspelt name, with the nearest valid one."""
    by_lower_case = {name.lower(): name for name in known}
    typed = str(given).lower()
    longer = [name for name in by_lower_case if name.startswith(typed)]
    nearest = difflib.get_close_matches(typed, longer or by_lower_case, n=1, cutoff=0.5)
    guess = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(map(repr, known))}." if lists_them else ""
    return InputError(f"unknown {kind} {given!r}.{guess}{choices}")


def one_of(kind: str, given: object, known: Collection[str]) -> str:
    """The known name that `given` spells, in any letter case and with any of `-`, `_` and space."""

    def plain(name: object) -> str:
        return re.sub("[-_ ]", "_", str(name).strip().lower())

    if isinstance(given, str) and given in known:
        return str(given)
    for name in known:
        if plain(name) == plain(given):
            return name
    raise unknown(kind, given, known)


def whole_number(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def finite_number(name: str, value: object, minimum: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if float(value) < minimum:
        raise InputError(f"{name} must be at least {minimum:g}, not {value!r}")
    return float(value)


def broken_by(error: BaseException, cause: Cause) -> Broken:
    """For an implementation's exception. Its traceback keeps only the frames that are not mlpbench's."""
    plumbing = re.compile(r"(mlpbench|asv_runner|importlib|contextlib|pkgutil|timeit|benchmarks)(\.|$)")
    frames = traceback.StackSummary.extract(
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not plumbing.match(str(frame.f_globals.get("__name__")))
    )
    headline = f"{type(error).__name__}: {error}".partition("\n")[0]
    details = "".join([*frames.format(), *traceback.format_exception_only(error)]).rstrip()
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    return Broken(Failure(cause, headline, details, missing_module=module or ""))


def first_few(names: Sequence[str], most: int = 12) -> str:
    """For a message. A long list ends in a count."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
