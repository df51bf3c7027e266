"""The description of a network, without its parameters."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpbench.errors import InputError, finite_number, one_of, whole_number

Array = NDArray[Any]

# Both are in the order of the enums in mlp.h.
ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu", "leaky_relu", "prelu", "elu", "softmax")
LOSSES = ("mse", "cross_entropy")
DTYPES = ("float64", "float32")


@dataclass(frozen=True)
class Network:
    """A fully connected network. Layer `l` computes `activations[l](a @ W + b)`.

    `sizes` starts with the number of inputs, so it is one longer than `activations`.
    """

    sizes: tuple[int, ...]
    activations: tuple[str, ...]
    loss: str = "mse"
    bias: bool = True
    dtype: str = "float64"
    leaky_slope: float = 0.01
    elu_alpha: float = 1.0

    def __post_init__(self) -> None:
        if not _is_list(self.sizes) or len(self.sizes) < 2:
            raise InputError(f"sizes must list the inputs and at least one layer, not {self.sizes!r}")
        if not _is_list(self.activations) or len(self.activations) != len(self.sizes) - 1:
            layers = "one layer" if len(self.sizes) == 2 else f"{len(self.sizes) - 1} layers"
            raise InputError(
                f"each layer needs one activation. `sizes` has {layers} after the inputs, "
                f"but `activations` is {self.activations!r}"
            )
        if self.bias not in (True, False):
            raise InputError(f"bias must be true or false, not {self.bias!r}")
        plain = {
            "sizes": tuple(whole_number("each of sizes", size, 1) for size in self.sizes),
            "activations": tuple(one_of("activation", name, ACTIVATIONS) for name in self.activations),
            "loss": one_of("loss", self.loss, LOSSES),
            "bias": bool(self.bias),
            "dtype": one_of("dtype", getattr(self.dtype, "__name__", self.dtype), DTYPES),
            "leaky_slope": finite_number("leaky_slope", self.leaky_slope),
            "elu_alpha": finite_number("elu_alpha", self.elu_alpha),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        if "softmax" in self.activations[:-1]:
            raise InputError("activations: softmax may stand on the last layer only")
        if self.loss == "cross_entropy" and self.activations[-1] not in ("softmax", "sigmoid"):
            raise InputError(f"loss: cross_entropy needs softmax or sigmoid last, not {self.activations[-1]}")

    def __str__(self) -> str:
        sizes = "-".join(map(str, self.sizes))
        activations, biases = ", ".join(self.activations), "with biases" if self.bias else "without biases"
        return f"{sizes} (activations: {activations}; loss: {self.loss}; {biases}; {self.dtype})"


def layer_shapes(net: Network) -> list[tuple[int, int]]:
    """(inputs, outputs) of each layer."""
    return list(pairwise(net.sizes))


def _is_list(given: object) -> bool:
    return isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1)
