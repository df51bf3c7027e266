"""For a wrapper around a Python program that stays as it is, as `mlpbench new --around` writes one."""

import ast
import sys
import types
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mlpbench.errors import Unsupported
from mlpbench.impls.protocol import Predict, Train
from mlpbench.network.params import Params, tensor_shapes, tensors, unflatten
from mlpbench.network.spec import Array, Network

DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def definitions_of(path: Path) -> Any:
    """The file as a module, without the statements that would load its data or train."""
    module = types.ModuleType(f"mlpbench_wrapped_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.append(str(path.parent))  # for its own neighbours
    try:
        for statement in ast.parse(path.read_bytes(), path).body:
            if _defines(statement):
                # It may import something only to plot, or name something that its main would have made.
                with suppress(ImportError, NameError):
                    exec(compile(ast.Module([statement], []), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return module


def _defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return isinstance(statement.value, ast.Lambda) or not any(
            isinstance(node, ast.Call) for node in ast.walk(statement)
        )
    if isinstance(statement, ast.Try):
        return all(isinstance(inner, DEFINITIONS) for inner in statement.body)
    return isinstance(statement, DEFINITIONS)


def as_bytes(x: Array) -> Array:
    return np.asarray(np.rint(x * 255), np.uint8)


def labels(y: Array) -> Array:
    return np.asarray(y[:, 0].round() if y.shape[1] == 1 else y.argmax(axis=1), int)


@dataclass(frozen=True)
class ByNeuron:
    """Marks weights that are stored [outputs][inputs]."""

    weights: Any


class Wrapper(ABC):
    sizes: tuple[int, ...]
    activations: tuple[str, ...]
    loss: str
    bias: bool

    def __init__(self, net: Network, threads: int) -> None:
        for key in ("sizes", "activations", "loss", "bias"):
            if not np.array_equal(own := getattr(self, key), getattr(net, key)):
                raise Unsupported(f"its wrapper has {key} = {own!r}")
        self.net = net
        self.begin()

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def parameters(self) -> list[Any]: ...

    @abstractmethod
    def learn(self, x: Array, y: Array, rate: float) -> None: ...

    @abstractmethod
    def answer(self, x: Array) -> Any: ...

    def set_params(self, params: Params) -> None:
        for own, (_, _, values) in zip(self._parameters(), tensors(params), strict=True):
            place, values = (own.weights, values.T) if isinstance(own, ByNeuron) else (own, values)
            _fill(place, values.reshape(np.shape(place)))

    def get_params(self) -> Params:
        arrays = [
            np.asarray(own.weights).T if isinstance(own, ByNeuron) else own for own in self._parameters()
        ]
        return unflatten(
            self.net, np.concatenate([np.ravel(array) for array in arrays], dtype=self.net.dtype)
        )

    def _parameters(self) -> list[Any]:
        own, shapes = self.parameters(), list(tensor_shapes(self.net).values())
        found = [
            np.shape(each.weights)[::-1] if isinstance(each, ByNeuron) else np.shape(each) for each in own
        ]
        # Biases may stand in a row or in a column.
        if [[n for n in shape if n > 1] for shape in found] != [
            [n for n in shape if n > 1] for shape in shapes
        ]:
            raise ValueError(f"parameters() gives the shapes {found}, and the network has {shapes}")
        return own

    def prepare_train(self, x: Array, y: Array, epochs: int, batch_size: int) -> Train:
        def train(order: Array | None, learning_rate: float) -> None:
            visits = np.arange(len(x)) if order is None else order
            for _ in range(epochs):
                for start in range(0, len(x), batch_size):
                    rows = visits[start : start + batch_size]
                    self.learn(x[rows], y[rows], learning_rate)

        return train

    def prepare_predict(self, x: Array, out: Array) -> Predict:
        def predict() -> None:
            out[:] = np.reshape(self.answer(x), out.shape)

        return predict


def _fill(place: Any, values: Array) -> None:
    """In place, so that the program keeps its own kind of container."""
    if isinstance(place, np.ndarray):
        place[...] = values
    elif values.ndim == 1:
        place[:] = values.tolist()
    else:
        for row, row_values in zip(place, values, strict=True):
            _fill(row, row_values)
