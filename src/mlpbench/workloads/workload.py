"""The workload file: a network, how it starts, how it is trained, and on what."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from mlpbench.errors import InputError
from mlpbench.files import fingerprint_of
from mlpbench.network.encoding import BYTES, Scale, checked_scale
from mlpbench.network.initial import DISTRIBUTIONS, RAND_MAX, SCHEMES, initialize
from mlpbench.network.params import Params, refuse_oversized
from mlpbench.network.spec import Array, Network
from mlpbench.toml_file import Section, choice, known_keys, read_toml, validated

VERSION = 1
MAX_ROWS = 1_000_000
MAX_EPOCHS = 10_000_000
MAX_RANDOM_VALUES = 2**28  # rows times the wider of the first and last layer
RANDOM_ROWS = 60_000  # as many as MNIST has
SOURCES = ("mnist", "mnist-sample", "fashion-mnist", "random", "table", "path")
SPLITS = ("test", "train")

Seed = Annotated[int, Field(ge=0, le=RAND_MAX, strict=True)]
Amount = Annotated[float, Field(ge=0, strict=True)]


def _network(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    keys = known_keys(given, [field.name for field in dataclasses.fields(Network)])
    return Network(**{"sizes": None, "activations": None} | keys)


class Initializer(Section):
    scheme: Annotated[str, choice("scheme", SCHEMES)] = "auto"
    seed: Seed = 0
    distribution: Annotated[str, choice("distribution", DISTRIBUTIONS)] = "normal"
    limit: Amount = 0.1
    deviation: Amount = 0.1
    bias: float = 0.0


class Training(Section):
    epochs: int = Field(default=1, ge=1, le=MAX_EPOCHS, strict=True)
    batch_size: int = Field(ge=1, le=MAX_ROWS, strict=True)
    learning_rate: float = Field(gt=0, strict=True)
    rate_decay: float = Field(default=1.0, gt=0, le=1, strict=True)
    shuffle: bool = False
    seed: Seed = 0

    @property
    def epochs_are_alike(self) -> bool:
        return not self.shuffle and self.rate_decay == 1

    def order(self, epoch: int, rows: int) -> Array | None:
        if not self.shuffle:
            return None
        return np.random.default_rng([self.seed, epoch]).permutation(rows).astype(np.int32)

    def rate(self, epoch: int) -> float:
        return self.learning_rate * self.rate_decay**epoch


class Data(Section):
    source: Annotated[str, choice("source", SOURCES)]
    rows: int | None = Field(default=None, ge=1, le=MAX_ROWS, strict=True)
    split: Annotated[str, choice("split", SPLITS)] | None = None  # the rows to predict. None: the test rows
    density: float = Field(default=1.0, gt=0, le=1, strict=True)
    seed: Seed = 0
    inputs: tuple[tuple[float, ...], ...] = ()
    targets: tuple[tuple[float, ...], ...] = ()
    path: str | None = None
    test_path: str | None = None
    scale: tuple[float, float] | None = None  # the pixels' range, if it is not to be found from the files

    @model_validator(mode="after")
    def _keys_suit_the_source(self) -> Self:
        owners = {"density": "random", "seed": "random", "inputs": "table", "targets": "table"}
        for key, owner in (owners | {"path": "path", "test_path": "path", "scale": "path"}).items():
            if self.source != owner and getattr(self, key) != Data.model_fields[key].default:
                raise InputError(f'{key} needs source = "{owner}"')
        if self.source == "path" and not self.path:
            raise InputError('source = "path" needs a path')
        if self.scale:
            checked_scale(*self.scale)
        if self.source == "table" and not 0 < len(self.inputs) == len(self.targets):
            raise InputError('source = "table" needs inputs and targets, with equally many rows')
        return self

    @property
    def stated_scale(self) -> Scale | None:
        return Scale(*self.scale) if self.scale else None


class Workload(Section):
    version: int = VERSION
    name: str = Field(min_length=1)
    description: str = ""
    network: Annotated[Network, BeforeValidator(_network)]
    initializer: Initializer = Initializer()
    training: Training | None = None  # None: it times prediction
    data: Data

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        net, data = self.network, self.data
        refuse_oversized(net)
        if data.split and self.training:
            raise InputError("data.split chooses the rows to predict, so it does not go with [training]")
        for key, rows, width in (
            ("inputs", data.inputs, net.sizes[0]),
            ("targets", data.targets, net.sizes[-1]),
        ):
            if any(len(row) != width for row in rows):
                raise InputError(f"data.{key}: each row must have {width} values, to match network.sizes")
        if net.activations[-1] == "softmax" and not np.allclose([sum(row) for row in data.targets], 1):
            raise InputError("data.targets: after softmax, each row must sum to 1")
        if net.activations[-1] == "softmax" and net.sizes[-1] == 1:
            raise InputError(
                "network.sizes: softmax over one output is always 1. Use sigmoid, or two outputs."
            )
        values = (data.rows or RANDOM_ROWS) * max(net.sizes[0], net.sizes[-1])
        if data.source == "random" and max(values, net.sizes[0] * net.sizes[-1]) > MAX_RANDOM_VALUES:
            raise InputError(
                f"data.rows: {values:,} random values is past the limit of {MAX_RANDOM_VALUES:,}"
            )
        return self

    def start(self) -> Params:
        return initialize(self.network, **self.initializer.model_dump())

    def changed(self, **changes: Any) -> "Workload":
        """A copy with some keys replaced. A dictionary is merged into the section of its name."""
        given = self.model_dump()
        for key, change in changes.items():
            given[key] = given[key] | change if isinstance(change, dict) else change
        return validated(Workload, given, self.name)

    def seeded(self, seed: int) -> "Workload":
        return self.changed(initializer={"seed": seed}, training={"seed": seed})

    def arithmetic(self) -> dict[str, Any]:
        """What decides the work, given the same data: not names, and not where the data is kept."""
        return self.model_dump(include={"network", "initializer", "training"})

    def difference(self, other: "Workload") -> str | None:
        """The first key that makes the arithmetic differ."""
        for (section, ours), theirs in zip(
            self.arithmetic().items(), other.arithmetic().values(), strict=True
        ):
            ours, theirs = ours or {}, theirs or {}
            for key in ours | theirs:
                if ours.get(key) != theirs.get(key):
                    return f"{section}.{key} was {ours.get(key)}, and is now {theirs.get(key)}"
        return None

    def fingerprint(self, *also: object) -> str:
        # The data's checksum covers the scale. Stored histories know the test rows without a split.
        data = self.data.model_dump(exclude={"scale"} if self.data.split == "train" else {"scale", "split"})
        return fingerprint_of((self.arithmetic(), data, also))


def _with_its_scale(stored: Any) -> Any:
    """A run or a model from before the key `scale` took all pixels to run from 0 to 255, and still must."""
    match stored:
        case {"data": {"source": "path"} as data} if "scale" not in data:
            return stored | {"data": {**data, "scale": BYTES}}
    return stored


StoredWorkload = Annotated[Workload, BeforeValidator(_with_its_scale)]


def read_workload(path: Path) -> Workload:
    given = read_toml(path, VERSION)
    workload = validated(
        Workload, given if "name" in map(str.lower, given) else given | {"name": path.stem}, str(path)
    )
    beside_the_file = {
        key: str((path.parent / Path(place).expanduser()).absolute())
        for key in ("path", "test_path")
        if (place := getattr(workload.data, key))
    }
    return workload.changed(data=beside_the_file)
