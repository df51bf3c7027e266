"""Finds workloads by name or file, and gives each its data."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from mlpbench.data.dataset import Dataset, Split
from mlpbench.data.published.download import read_published
from mlpbench.data.published.embedded import read_sample
from mlpbench.data.reading import read_dataset
from mlpbench.data.synthetic import random_dataset
from mlpbench.errors import InputError, one_of
from mlpbench.network.encoding import Scale
from mlpbench.workloads.work import Work
from mlpbench.workloads.workload import MAX_ROWS, RANDOM_ROWS, Data, Workload, read_workload

FOLDER = Path(__file__).parent / "built_in"
SAMPLE = "sample"  # the word for the embedded sample, where --data expects a path
SMALL_RANDOM_ROWS = 5120  # about the sample's size, and whole batches at every power of two up to 1024
GATES = ("xor", "or", "and")
SAMPLE_GATE_EPOCHS = 2000  # pure Python does these in a fifth of a second
STANDARD = (*GATES, "mnist-online", "mnist-batch", "mnist-predict", "dense-batch")

# Sweeps use dense inputs, so that skipping zeros flatters no curve.
SWEEPS = {
    "width": (16, 32, 64, 128, 256, 512, 1024, 4096),  # 13 MB of weights outgrow a core's share of cache
    "batch": (1, 2, 4, 8, 16, 32, 64, 128, 256, 512),
}


@cache
def built_in() -> dict[str, Workload]:
    return {path.stem: read_workload(path) for path in sorted(FOLDER.glob("*.toml"))}


@cache
def sweep(kind: str) -> dict[int, Workload]:
    """The workload at each hidden width, or at each batch size."""
    base = built_in()["dense-batch"].changed(training={"batch_size": 32}, data={"rows": SMALL_RANDOM_ROWS})
    inputs, _, outputs = base.network.sizes
    return {
        value: base.changed(
            name=f"{kind}-sweep-{value}",
            description=f"A point of the {kind} sweep",
            network={"sizes": (inputs, value, outputs)} if kind == "width" else {},
            training={"batch_size": value} if kind == "batch" else {},
        )
        for value in SWEEPS[kind]
    }


def sweeps_among(workloads: list[Workload]) -> dict[str, dict[int, str]]:
    """For each kind of sweep, the names of those workloads that are its points."""
    found = {
        kind: {value: point.name for value, point in sweep(kind).items() if point in workloads}
        for kind in SWEEPS
    }
    return {kind: points for kind, points in found.items() if points}


def is_shortened_gate(workload: Workload) -> bool:
    return workload.name in GATES and workload in standard()


@cache
def standard() -> list[Workload]:
    """What the standard profile runs, and what asv's own commands run."""
    return [on_sample(built_in()[name]) for name in STANDARD]


def is_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def find(name: str) -> list[Workload]:
    """One workload, or all the points of a sweep."""
    if is_file(name):
        return [read_workload(Path(name).expanduser())]
    try:
        known = one_of("workload", name, [*built_in(), *(f"{kind}-sweep" for kind in SWEEPS)])
    except InputError as error:
        raise InputError(f"{error} Or name a .toml file that describes a workload.") from None
    return [built_in()[known]] if known in built_in() else [*sweep(known.removesuffix("-sweep")).values()]


def find_one(name: str) -> Workload:
    first, *others = find(name)
    if others:
        raise InputError(f"{name} is a family of workloads, and one is needed here. Try dense-batch.")
    return first


def means_sample(path: Path) -> bool:
    return str(path) == SAMPLE and not path.exists()


def on_sample(workload: Workload) -> Workload:
    """The workload as every command runs it, except `train` and the full profile."""
    if workload.name in GATES and workload == built_in()[workload.name]:
        return workload.changed(training={"epochs": SAMPLE_GATE_EPOCHS})
    smaller = with_less_data(workload)
    if not smaller.training and smaller.data == Data(source="mnist-sample"):
        # NumPy predicts the sample's 1,000 test images in 2 ms. An Intel processor spends a fifth of so
        # short a pass on bringing its widest vectors back to speed, after the pause between two passes.
        return smaller.changed(data={"split": "train"})
    return smaller


def with_less_data(workload: Workload) -> Workload:
    if workload.data.source == "mnist":
        return workload.changed(data={"source": "mnist-sample"})
    if workload.data.source == "random" and workload.data.rows is None:
        return workload.changed(data={"rows": SMALL_RANDOM_ROWS})
    return workload


def takes_images(workload: Workload) -> bool:
    return workload.data.source not in ("table", "random")


def on_data(
    workload: Workload, path: Path, test_path: Path | None, resize: bool, scale: Scale | None = None
) -> Workload:
    """The workload on the user's data. `resize` fits the first and last layer to it."""
    kept = workload.data.model_dump(include={"rows", "split"})
    if means_sample(path):
        return workload.changed(data=Data(source="mnist-sample", **kept))
    place, test_place = (str(given.expanduser().absolute()) if given else None for given in (path, test_path))
    data = Data(source="path", path=place, test_path=test_place, scale=scale, **kept)
    if not resize:
        return workload.changed(data=data)
    dataset = _read(data, 0, 0)
    outputs = max(int(dataset.train.labels.max()), int(dataset.test.labels.max()), 1) + 1
    sizes = (dataset.train.values.shape[1], *workload.network.sizes[1:-1], outputs)
    return workload.changed(data=data, network={"sizes": sizes})


@cache
def work_of(workload: Workload) -> Work:
    net, rows = workload.network, workload.data.rows
    widths = (net.sizes[0], net.sizes[-1]) if workload.data.source == "random" else (0, 0)
    dataset = _read(workload.data, *widths)
    if rows is not None:
        dataset = replace(
            dataset,
            train=dataset.train[:rows],
            test=dataset.test if workload.training else dataset.test[:rows],
        )
    try:
        for split in (dataset.train, dataset.test):
            split.check_fits(net)
            if len(split) > MAX_ROWS:
                raise InputError(f"{len(split):,} rows is past the limit of {MAX_ROWS:,}. Set data.rows.")
    except InputError as error:
        raise InputError(f"{workload.name} does not fit {dataset.name}: {error}") from None
    return Work(workload, dataset, workload.start())


def readings(workloads: Iterable[Workload]) -> list[str]:
    """How the user's own files were understood, once for each data set."""
    return list(dict.fromkeys(str(work_of(each).dataset) for each in workloads if each.data.source == "path"))


@cache
def _read(data: Data, inputs: int, outputs: int) -> Dataset:
    match data.source:
        case "mnist-sample":
            return read_sample()
        case "random":
            return random_dataset(data.rows or RANDOM_ROWS, inputs, outputs, data.density, data.seed)
        case "table":
            rows = Split(np.array(data.inputs), np.array(data.targets))
            return Dataset("its own table", rows, rows)
        case "path":
            test_path = Path(data.test_path) if data.test_path else None
            return read_dataset(Path(str(data.path)), test_path, data.stated_scale)
    return read_published(data.source)
