"""What a user asks for, and the workloads that those options stand for."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from mlpbench.bench.profiles import PROFILES
from mlpbench.errors import InputError, one_of
from mlpbench.network.encoding import Scale
from mlpbench.workers.cores import usable_cores
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import Workload

DEFAULT_BASELINE = "numpy"


@dataclass(frozen=True)
class Options:
    impls: list[str] = field(default_factory=list)
    adds_built_ins: bool = True  # to `impls`, if those are all files
    workloads: list[str] = field(default_factory=list)
    profile: str | None = None
    baseline: str = DEFAULT_BASELINE
    threads: int = 1
    title: str = ""
    rounds: int | None = None
    precision: float | None = None
    compilers: list[str] = field(default_factory=list)
    flag_sets: list[str] = field(default_factory=list)
    data: Path | None = None
    test_data: Path | None = None
    scale: Scale | None = None
    target_accuracy: float | None = None
    budget_seconds: float = 20.0
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if self.threads > usable_cores():
            raise InputError(f"--threads {self.threads}: this process may use only {usable_cores()} cores")
        if not self.adds_built_ins and not self.impls:
            raise InputError("--no-built-ins needs files of your own: name them with --impl")
        if self.test_data and not self.data:
            raise InputError("--test-data needs --data")
        if self.rounds and self.precision:
            raise InputError(
                "give --rounds or --precision, but not both. Each of them says when to stop measuring."
            )

    @property
    def profile_name(self) -> str:
        # No network reaches a useful target on the sample, so time to accuracy wants the whole data.
        return one_of("profile", self.profile or ("full" if self.target_accuracy else "standard"), PROFILES)


def workloads_of(options: Options, default: list[str]) -> dict[Workload, list[str]]:
    """Each with the options that give it to `mlpbench check`."""
    whole_data = PROFILES[options.profile_name].whole_data
    workloads = {}
    for name in options.workloads or default:
        for workload in catalogue.find(name):
            given = {"--workload": name, "--profile": options.profile_name if whole_data else None}
            if options.data and catalogue.takes_images(workload):
                workload = catalogue.on_data(
                    workload, options.data, options.test_data, not catalogue.is_file(name), options.scale
                )
                given |= {
                    "--data": str(options.data),
                    "--test-data": str(options.test_data or ""),
                    "--scale": ",".join(map(str, options.scale or ())),
                }
            words = [word for option, value in given.items() if value for word in (option, value)]
            workloads[workload if whole_data else catalogue.on_sample(workload)] = words
    if options.data and not any(map(catalogue.takes_images, workloads)):
        raise InputError("--data needs a workload that reads images, such as mnist-batch")
    if options.target_accuracy and not any(workload.training for workload in workloads):
        raise InputError("--target-accuracy needs a workload that trains")
    for name, times in Counter(workload.name for workload in workloads).items():
        if times > 1:
            raise InputError(f"two different workloads are named {name!r}. Rename one.")
    return workloads
