"""run.json: everything that a run planned and measured. Reports are made from this alone."""

import shlex
from typing import Final, Literal, Self

from pydantic import ConfigDict, PositiveFloat, computed_field, model_validator

from mlpbench import wording
from mlpbench.failures import FAULTS, TIMED, Failure
from mlpbench.record.result import KeepsOldFields, Result, Stored
from mlpbench.workers.worker import Limits
from mlpbench.workloads.workload import StoredWorkload, Workload

VERSION = 4
MUCH_SHARED = 0.25  # of a round. Brief visits of a neighbour come to a tenth, and move a speed-up by 1%.
MARGIN = 0.02
METHOD: Final = "whole passes"  # of timing. A new name starts new lines in the history.

# Why the rounds ended: there were as many as asked for or allowed, the aim was met, or the time was up.
StoppedBy = Literal["rounds", "precision", "time"]


class Contender(Stored):
    """An implementation as it was entered in a run."""

    name: str
    source: str  # a registered name, or the path of the run's copy of a file
    is_file: bool = False
    built_ins: str | None = None  # the copy of impls/ that a built-in is taken from, if not the installed one
    cc: str | None = None
    cflags: list[str] = []
    swept: bool = True
    import_roots: list[str] = []  # the folders of the copy from which Python imports its project
    # For a file that was taken from a commit.
    tree: str | None = None  # the working tree, which it must not use
    outside: list[str] = []  # the files that it used in place of its project's own
    overlaid: list[str] = []  # the files of the copy that were taken from the working tree on purpose
    check_arguments: list[str] = []  # that name it to `mlpbench check`

    def check_command(self, options: list[str], seed: int, threads: int, limits: Limits) -> str:
        words = [*(self.check_arguments or [self.name]), *options]
        if "--workload" not in options:  # a workload's cases are the same every time
            words += ["--seed", str(seed)]
        if threads > 1:
            words += ["--threads", str(threads)]
        if limits.seconds != Limits.seconds:
            words += ["--timeout", f"{limits.seconds:g}"]
        if limits.megabytes != Limits.megabytes:
            words += ["--memory-limit", str(limits.megabytes)]
        return f"mlpbench check {shlex.join(words)}"


class Race(Stored):
    """The terms of a measurement of time to accuracy."""

    accuracy: float
    budget_seconds: float
    seeds: int


class Plan(KeepsOldFields):
    title: str = ""
    profile: str
    method: Literal["whole passes", "turns", "fastest call"] = METHOD  # of versions 3, 2 and 1
    margin: float = MARGIN  # speeds this close are called equal
    rounds: int | None = None  # exactly this many; or else rounds go on until `precision` or `seconds`
    precision: float | None = None
    seconds: float = 0.0  # for each workload
    whole_seconds: float  # a slow built-in does the whole work if that takes no longer
    threads: int
    baseline: str
    seed: int  # for the commands that repeat a check
    timeout_seconds: float
    memory_megabytes: int
    workloads: list[StoredWorkload]
    sweeps: dict[str, dict[int, str]] = {}  # for each kind, the workload at each width or batch size
    check_arguments: dict[str, list[str]] = {}  # that name each workload to `mlpbench check`
    impls: list[Contender]
    race: Race | None = None
    reproduces: str = ""  # the folder of the earlier run, if this repeats one
    sandboxed: bool = False  # all code runs in a sandbox, except what is installed
    # When reproducing: the earlier run's (samples, checked samples), by workload and implementation.
    lengths: dict[str, dict[str, tuple[int, int]]] = {}

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout_seconds, self.memory_megabytes)

    @property
    def main_workloads(self) -> list[str]:
        """Those that are no point of a sweep."""
        swept = {name for points in self.sweeps.values() for name in points.values()}
        return [workload.name for workload in self.workloads if workload.name not in swept]


class Checkout(Stored):
    commit: str
    dirty: bool


class Environment(Stored):
    cpu: str
    vectors: str
    cores: int
    memory_gigabytes: float
    system: str
    python: str
    packages: dict[str, str]
    blas: list[str]
    blas_variables: dict[str, str]  # those set that choose a kernel
    has_slices: bool = True  # or else the contenders of a round ran one after another, as on macOS
    mlpbench_git: Checkout | None
    working_directory_git: Checkout | None


class DataFacts(Stored):
    name: str
    checksum: str
    train_rows: int
    test_rows: int
    samples: int  # in the whole work
    density: float  # the share of input values that are not zero
    notes: list[str]


class Build(Result):
    language: str = ""
    source_hash: str = ""
    load_seconds: float = 0.0  # compiling and importing
    compiler: str = ""
    flags: list[str] = []
    warnings: str = ""
    ignored_settings: bool = False  # its source tried to choose its own build, which a task forbids
    code_hashes: dict[str, str] = {}  # by type
    # From its impl.toml.
    title: str = ""
    address: str = ""
    licence: str = ""


class Attempt(Stored):
    """One seed's training towards the target accuracy."""

    seed: int
    curve: list[tuple[float, float]]  # seconds of training, test accuracy
    epochs: float
    reached: bool
    projected: bool = False  # it was not run, being far too slow to get there within the budget


class Reading(KeepsOldFields):
    """One row's time in one round."""

    model_config = ConfigDict(frozen=True)

    round: int  # readings with the same number were taken side by side
    seconds: PositiveFloat  # per sample: the mean of the passes
    passes: int = 1  # without the warm-up. Records before version 3 do not have it.
    waited: float = 0.0  # the share of the time that went to other programs
    includes_waiting: bool = False  # as a rule that share is left out of `seconds`, but here it could not be
    shared: float = 0.0  # the part of the round in which a neighbour was on the same physical core
    spent_seconds: float = 0.0  # its part of what the round took

    @property
    def had_a_neighbour(self) -> bool:
        """For long enough to move a speed-up."""
        return self.shared > MUCH_SHARED

    def with_waiting(self) -> "Reading":
        """The same reading, with the time that went to other programs left in it."""
        if self.includes_waiting:
            return self
        return self.model_copy(update={"seconds": self.seconds / (1 - self.waited), "includes_waiting": True})


class Row(Result, KeepsOldFields):
    """One contender on one workload."""

    workload: str
    impl: str
    note: str = ""
    # The check.
    cases: int = 0
    declined: list[str] = []
    whole_samples: int = 0  # in the workload
    checked_samples: int = 0  # of those. The next five fields describe the result after them.
    stand_in: str | None = None  # the built-in that judged it. Empty for the equations, and None if unknown.
    distance: float | None = None
    result_hash: str = ""
    loss: float | None = None
    accuracy: float | None = None
    # What was timed.
    samples: int = 0
    projected: bool = False  # those were only the start of the work
    pass_seconds: float = 0.0  # that the check took for them
    times_set_params: bool = False
    # What was measured.
    prepare_seconds: float = 0.0
    memory_bytes: float | None = None
    cores: int = 0  # the physical ones that it had
    thread_pools: dict[str, int] = {}
    rounds: list[Reading] = []  # that its time rests on
    set_aside: list[Reading] = []  # rounds that had a neighbour, where enough others had none
    stopped_by: StoppedBy | None = None
    attempts: list[Attempt] = []
    attempt_failure: Failure | None = None  # why it made no more attempts
    raced_as: str = ""  # the contender with the same machine code whose attempts these are

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reference(self) -> str:
        return "" if self.stand_in is None else f"{self.stand_in or 'the equations'} in float64"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def race_failure(self) -> str:
        return wording.outcome(self.attempt_failure) if self.attempt_failure else ""

    @property
    def is_wholly_checked(self) -> bool:
        """Whether its result after the whole work was held to the reference, and agreed."""
        return self.status == "ok" and self.checked_samples >= self.whole_samples

    @property
    def timed(self) -> bool:
        return self.status == "ok" and bool(self.rounds)

    @property
    def has_time(self) -> bool:
        """Whether it has a time. Unlike `timed`, this is also true of a row that differs on purpose."""
        return self.status in TIMED and bool(self.rounds)

    @property
    def times(self) -> list[float]:
        return [reading.seconds for reading in self.rounds]


class RoundStart(KeepsOldFields):
    started: str
    load: float  # the system's one-minute average


class Origin(Stored):
    """What the history needs to know of a contender, even of one that does not build."""

    files: dict[str, str]  # git's hash of each
    compiler: str


class Run(Stored):
    version: int = VERSION
    started: str
    finished: bool = False
    load_before: float
    plan: Plan
    environment: Environment
    data: dict[str, DataFacts]  # by workload
    peak_flops: dict[str, float] = {}  # of one core, by type
    origins: dict[str, Origin] = {}  # by contender; only where a history is kept
    builds: dict[str, Build] = {}
    rows: list[Row] = []
    rounds: list[RoundStart] = []

    @model_validator(mode="after")
    def _parts_match(self) -> Self:
        workloads, impls = {w.name for w in self.plan.workloads}, {c.name for c in self.plan.impls}
        if workloads != set(self.data) or not workloads:
            raise ValueError("its data does not match its workloads")
        for row in self.rows:
            if row.workload not in workloads or row.impl not in impls or row.impl not in self.builds:
                raise ValueError(f"the row of {row.impl} on {row.workload} does not match the rest")
        if self.finished and not self.rows:
            raise ValueError("it is finished, and yet has no rows")
        return self

    @property
    def has_faults(self) -> bool:
        failures = (failure for row in self.rows for failure in (row.failure, row.attempt_failure))
        return any(failure and failure.status in FAULTS for failure in failures)

    @property
    def has_unseen_code(self) -> bool:
        """Whether a user's own file or build was unavailable on some workload, or declined them all."""
        for contender in self.plan.impls:
            statuses = {row.status for row in self.rows if row.impl == contender.name}
            is_the_users = contender.is_file or contender.cc or contender.cflags
            if is_the_users and ("unavailable" in statuses or statuses == {"unsupported"}):
                return True
        return False

    def check_command(self, row: Row) -> str:
        """The command that repeats a row's check."""
        if self.plan.reproduces:  # the plan's paths are those of its author, and `check` has no sandbox
            unguarded = [] if self.plan.sandboxed else ["--no-sandbox"]
            return shlex.join(["mlpbench", "reproduce", self.plan.reproduces, *unguarded])
        contender = next(contender for contender in self.plan.impls if contender.name == row.impl)
        workload = self.plan.check_arguments.get(row.workload, ["--workload", row.workload])
        return contender.check_command(workload, self.plan.seed, self.plan.threads, self.plan.limits)

    def workload(self, name: str) -> Workload:
        return next(workload for workload in self.plan.workloads if workload.name == name)
