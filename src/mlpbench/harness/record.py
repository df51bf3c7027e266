"""run.json: everything that a run planned and measured. Reports are made from this alone."""

import json
import os
import re
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from mlpbench.errors import InputError
from mlpbench.files import write_atomically
from mlpbench.harness.isolation import FAULTS, Failure, Status
from mlpbench.harness.workload import Workload, first_problem

VERSION = 1
FILE_NAME = "run.json"


class Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Contender(Part):
    """An implementation as it was asked for."""

    name: str
    source: str  # a registered name, or the run's copy of a file
    cc: str | None = None
    cflags: list[str] = []
    swept: bool = True

    @property
    def is_file(self) -> bool:
        return self.source.startswith("sources/")


class Race(Part):
    """The terms of a measurement of time to accuracy."""

    accuracy: float
    budget_seconds: float
    seeds: int


class Plan(Part):
    profile: str
    rounds: int
    call_seconds: float
    whole_seconds: float
    threads: int
    baseline: str
    seed: int  # of the check's cases, and of the order within rounds
    timeout_seconds: float
    memory_megabytes: int
    workloads: list[Workload]
    impls: list[Contender]
    race: Race | None = None
    # When reproducing: the earlier run's (samples, checked samples), by workload and implementation.
    lengths: dict[str, dict[str, tuple[int, int]]] = {}


class Checkout(Part):
    commit: str
    dirty: bool


class Environment(Part):
    cpu: str
    vectors: str
    cores: int
    memory_gigabytes: float
    system: str
    python: str
    packages: dict[str, str]
    blas: list[str]
    blas_variables: dict[str, str]  # those set that choose a kernel
    mlpbench_git: Checkout | None
    working_directory_git: Checkout | None


class DataFacts(Part):
    name: str
    checksum: str
    train_rows: int
    test_rows: int
    samples: int  # in the whole work
    density: float  # the share of input values that are not zero
    notes: list[str]


class Result(Part):
    status: Status = "ok"
    reason: str = ""
    details: str = ""

    def fail(self, failure: Failure) -> None:
        self.status, self.reason, self.details = failure.status, failure.reason, failure.details


class Build(Result):
    """An implementation as it was built and checked."""

    cases: int = 0
    declined: list[str] = []
    load_seconds: float = 0.0
    source_hash: str = ""
    compiler: str = ""
    flags: list[str] = []
    code_hashes: dict[str, str] = {}  # by type


class Attempt(Part):
    """One seed's training towards the target accuracy."""

    seed: int
    curve: list[tuple[float, float]]  # seconds of training, test accuracy
    epochs: float
    reached: bool


class Row(Result):
    workload: str
    impl: str
    note: str = ""
    samples: int = 0  # in a timed call
    call_seconds: float = 0.0
    prepare_seconds: float = 0.0
    checked_samples: int = 0  # after which the next four were taken
    distance: float | None = None
    result_hash: str = ""
    loss: float | None = None
    accuracy: float | None = None
    memory_bytes: float | None = None
    cores: int = 0
    thread_pools: dict[str, int] = {}
    busy_cores: float = 0.0
    rounds: list[list[float]] = []  # every timed call, in seconds per sample
    attempts: list[Attempt] = []

    @property
    def timed(self) -> bool:
        return self.status == "ok" and bool(self.rounds)


class Round(Part):
    started: str
    load: float  # the system's one-minute average
    order: list[str]


class Run(Part):
    version: int = VERSION
    started: str
    finished: bool = False
    load_before: float
    plan: Plan
    environment: Environment
    data: dict[str, DataFacts]  # by workload
    peak_flops: dict[str, float] = {}  # of one core, by type
    builds: dict[str, Build] = {}
    rows: list[Row] = []
    rounds: list[Round] = []

    @property
    def has_faults(self) -> bool:
        return any(row.status in FAULTS for row in self.rows)

    def workload(self, name: str) -> Workload:
        return next(workload for workload in self.plan.workloads if workload.name == name)

    def timed_rows(self, workload: str) -> dict[str, Row]:
        return {row.impl: row for row in self.rows if row.workload == workload and row.timed}


def save(run: Run, folder: Path) -> None:
    text = json.dumps(run.model_dump(mode="json"), indent=1, allow_nan=False)
    if home := json.dumps(str(Path.home()).rstrip(os.sep))[1:-1]:
        text = re.sub(rf"(?:(?<![\w./~])|(?<=-[IL])|(?<=\\n)){re.escape(home)}(?![\w-])", "~", text)
    write_atomically(folder / FILE_NAME, f"{text}\n".encode())


def folder_of(path: Path) -> Path:
    """A run may be named by its folder or by its run.json."""
    return path.parent if path.is_file() else path


def load(path: Path) -> Run:
    file = path if path.is_file() else path / FILE_NAME
    if not file.is_file():
        raise InputError(
            f"{path} is not a run: it has no {FILE_NAME}. Give a folder that `mlpbench run` wrote."
        )
    try:
        stored = json.loads(file.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged: {error}") from error
    if (version := stored.get("version") if isinstance(stored, dict) else None) != VERSION:
        raise InputError(f"{file} has format version {version!r}, and this mlpbench reads version {VERSION}")
    try:
        run = Run.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"{file} is damaged: {first_problem(error)}") from None
    workloads, impls = {w.name for w in run.plan.workloads}, {c.name for c in run.plan.impls}
    for row in run.rows:
        known = row.workload in workloads & set(run.data) and row.impl in impls & set(run.builds)
        whole = row.status != "ok" or len(row.rounds) == len(run.rounds)
        if not (known and whole and all(min(samples, default=0) > 0 for samples in row.rounds)):
            raise InputError(
                f"{file} is damaged: the row of {row.impl} on {row.workload} does not match the rest"
            )
    return run
