"""Reading the TOML files that users write, with messages that name the key at fault."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mlpbench.errors import InputError, one_of
from mlpbench.text import text_of

MAX_FILE_BYTES = 2**20


def known_keys(given: Any, known: Collection[str]) -> Any:
    """Keys may be typed in any case, and with hyphens."""
    if not isinstance(given, dict):
        return given
    tidy = {one_of("key", key, known): value for key, value in given.items()}
    if len(tidy) < len(given):
        raise InputError("a key appears twice, in different spellings")
    return tidy


def choice(kind: str, known: Collection[str]) -> BeforeValidator:
    """For a value that may be typed as freely as a key."""
    return BeforeValidator(lambda given: one_of(kind, given, known))


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        return known_keys(given, cls.model_fields)

    @field_validator("*", mode="before")
    @classmethod
    def _is_no_stray_truth_value(cls, given: Any, field: ValidationInfo) -> Any:
        """pydantic would take true for the number 1."""
        wanted = cls.model_fields[field.field_name or ""].annotation
        if isinstance(given, bool) and {int, float, str} & {wanted, *get_args(wanted)}:
            kind = "text in quotes" if str in (wanted, *get_args(wanted)) else "a number"
            raise InputError(f"should be {kind}, not {str(given).lower()}")
        return given


S = TypeVar("S", bound=Section)


def validated(section: type[S], given: dict[str, Any], origin: str) -> S:
    try:
        return section.model_validate(given)
    except ValidationError as error:
        raise InputError(f"{origin}: {first_problem(error)}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    steps = problem["loc"]
    key = ".".join(map(str, steps))
    if any(isinstance(step, int) for step in steps):  # a place in a list
        key = ", ".join(f"entry {step + 1}" if isinstance(step, int) else step for step in steps)
    if problem["type"] == "missing":
        return f"{key} is missing"
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] in ("float_parsing", "int_parsing"):
        message = f"should be a number, not {problem['input']!r:.60}"
    else:
        message = f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r:.60}"
    return f"{key}: {message}" if key else message


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}") from error


def read_toml(path: Path, version: int) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is past the limit of {MAX_FILE_BYTES:,} bytes. Put long tables in a data file."
        )
    given = parse_toml(text_of(path.read_bytes()), str(path))
    tidy = {key.lower(): value for key, value in given.items()}
    if isinstance(tidy.get("version"), str):
        raise InputError(f"{path}: version: write it as a number, without quotes")
    if tidy.get("version", version) != version:
        raise InputError(f"{path}: version: this mlpbench reads version {version}, not {tidy['version']!r}")
    return given
