"""Initial weights, made here for every implementation."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mlpbench.errors import InputError, finite_number, one_of, whole_number
from mlpbench.network.params import Params, copied, parameter_count, tensors, unflatten
from mlpbench.network.spec import Array, Network

SCHEMES = ("auto", "uniform", "normal", "xavier", "he", "lecun", "glibc-gates", "glibc-mnist")
DISTRIBUTIONS = ("normal", "uniform")
RELU_AND_KIN = ("relu", "leaky_relu", "prelu", "elu")
INITIAL_SLOPE = 0.25
RAND_MAX = 2**31 - 1


def initialize(
    net: Network,
    scheme: str = "auto",
    seed: int = 0,
    *,
    distribution: str = "normal",
    limit: float = 0.1,
    deviation: float = 0.1,
    bias: float = 0.0,
) -> Params:
    """Seeded initial parameters.

    `uniform` draws from ±`limit` and `normal` with `deviation`. `xavier`, `he`, `lecun` and `auto` set
    the variance from the layer's size and draw from `distribution`. The `glibc-` schemes reproduce C
    programs that call `rand()`. Biases start at `bias`, except in `glibc-mnist`, which draws them.
    """
    scheme = one_of("scheme", scheme, SCHEMES)
    distribution = one_of("distribution", distribution, DISTRIBUTIONS)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    limit, deviation = finite_number("limit", limit, 0), finite_number("deviation", deviation, 0)

    params = unflatten(net, np.full(parameter_count(net), finite_number("bias", bias)))
    for layer, kind, array in tensors(params):
        if kind == "slopes":
            array[:] = INITIAL_SLOPE
        elif kind == "biases" or scheme.startswith("glibc"):
            continue
        elif scheme == "uniform":
            array[:] = rng.uniform(-limit, limit, array.shape)
        elif scheme == "normal":
            array[:] = rng.normal(0, deviation, array.shape)
        else:
            spread = math.sqrt(_variance(scheme, net.activations[layer], array))
            if distribution == "normal":
                array[:] = rng.normal(0, spread, array.shape)
            else:
                array[:] = rng.uniform(-spread * math.sqrt(3), spread * math.sqrt(3), array.shape)
    if scheme.startswith("glibc"):
        _fill_like_c(params, scheme, seed)
    return copied(net, params)


def _variance(scheme: str, activation: str, weights: Array) -> float:
    inputs, outputs = map(int, weights.shape)
    if scheme == "auto":
        scheme = "he" if activation in RELU_AND_KIN else "xavier"
    return {"xavier": 2 / (inputs + outputs), "he": 2 / inputs, "lecun": 1 / inputs}[scheme]


def glibc_rand(seed: int) -> Iterator[int]:
    """What `rand()` returns after `srand(seed)` under glibc, on any platform."""
    if seed > RAND_MAX:
        raise InputError(f"seed must be at most {RAND_MAX} for a glibc scheme, not {seed}")
    state = deque([seed or 1], maxlen=31)  # srand(0) means srand(1)
    for _ in range(30):
        state.append(16807 * state[-1] % RAND_MAX)
    state.rotate(-3)

    def advance() -> int:
        state.append((state[0] + state[-3]) % 2**32)
        return state[-1] >> 1

    return islice(iter(advance, None), 310, None)


def _fill_like_c(params: Params, scheme: str, seed: int) -> None:
    draws = glibc_rand(seed)
    width, low = (0.2, -0.1) if scheme == "glibc-gates" else (2.0, -1.0)

    def draw(*shape: int) -> Array:
        drawn: Array = np.fromiter(draws, float, math.prod(shape)).reshape(shape)
        return np.asarray(drawn / RAND_MAX * width + low)

    drawn_biases = params.biases if scheme == "glibc-mnist" else [None] * len(params.weights)
    for weights, feeding_biases in zip(params.weights, [None, *drawn_biases], strict=False):
        inputs, outputs = weights.shape
        if feeding_biases is None:
            weights[:] = draw(inputs, outputs)
        else:  # each unit draws its own bias, then its outgoing weights
            block = draw(inputs, 1 + outputs)
            feeding_biases[:], weights[:] = block[:, 0], block[:, 1:]
    if (last := drawn_biases[-1]) is not None:
        last[:] = draw(len(last))
