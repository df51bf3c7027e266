"""The network in JAX: all the steps of a call are one compiled `lax.scan`."""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlpbench.impls.protocol import Predict, Train
from mlpbench.network.params import Params
from mlpbench.network.spec import Array, Network

Layers = list[tuple[Any, Any, Any]]  # weights, biases, slopes


def activate(net: Network, name: str, z: Any, slopes: Any) -> Any:
    match name:
        case "leaky_relu" | "prelu":
            return jnp.where(z >= 0, z, z * (net.leaky_slope if slopes is None else slopes))
        case "elu":  # jax.nn.elu takes its derivative at 0 from the negative side
            return jnp.where(z >= 0, z, net.elu_alpha * jnp.expm1(jnp.minimum(z, 0)))
    return getattr(jax.nn, name)(z)


def last_sums(net: Network, layers: Layers, a: Any) -> Any:
    for name, (weights, biases, slopes) in zip(net.activations, layers, strict=True):
        z = a @ weights if biases is None else a @ weights + biases
        a = activate(net, name, z, slopes)
    return z


def forward(net: Network, layers: Layers, x: Any) -> Any:
    return activate(net, net.activations[-1], last_sums(net, layers, x), layers[-1][2])


def total_loss(net: Network, layers: Layers, x: Any, y: Any) -> Any:
    if net.loss == "mse":
        return jnp.sum((forward(net, layers, x) - y) ** 2) / 2
    z = last_sums(net, layers, x)
    log_normaliser = jax.nn.logsumexp(z, axis=-1) if net.activations[-1] == "softmax" else jax.nn.softplus(z)
    return jnp.sum(log_normaliser) - jnp.sum(y * z)


def sgd(
    net: Network, epochs: int, batch_size: int, layers: Layers, x: Any, y: Any, order: Any, rate: Any
) -> Any:
    def step(layers: Layers, rows: Any) -> tuple[Layers, None]:
        def scaled_loss(layers: Layers) -> Any:
            batch = (
                data.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False) for data in (x, y)
            )
            return total_loss(net, layers, *batch) * (rate / rows.size)

        return jax.tree.map(jnp.subtract, layers, jax.grad(scaled_loss)(layers)), None

    whole = len(order) // batch_size * batch_size
    # A single row goes through as a vector, whose outer product XLA fuses with the update.
    batches = order if batch_size == 1 else order[:whole].reshape(-1, batch_size)

    def epoch(layers: Layers, _: None) -> tuple[Layers, None]:
        layers, _ = lax.scan(step, layers, batches)
        return step(layers, order[whole:]) if whole < len(order) else (layers, None)

    return lax.scan(epoch, layers, length=epochs)[0]


@lru_cache(maxsize=16)
def jitted(function: Any, *constants: Any) -> Any:
    return jax.jit(partial(function, *constants))


class Jax:
    """JAX has no setting for threads: it uses the cores that the process may run on."""

    def __init__(self, net: Network, threads: int) -> None:
        self.net = net
        self.layers: Layers = []
        self.device = jax.devices("cpu")[0]

    def to_device(self, arrays: Any) -> Any:
        with jax.enable_x64(True):
            return jax.block_until_ready(jax.device_put(arrays, self.device))

    def set_params(self, params: Params) -> None:
        self.layers = self.to_device(list(zip(params.weights, params.biases, params.slopes, strict=True)))

    def get_params(self) -> Params:
        return Params(*zip(*jax.device_get(self.layers), strict=True))

    def prepare_train(self, x: Array, y: Array, epochs: int, batch_size: int) -> Train:
        real = np.dtype(self.net.dtype).type
        inputs, targets, file_order = self.to_device((x, y, np.arange(len(x), dtype=np.int32)))
        with jax.enable_x64(True):
            lowered = jitted(sgd, self.net, epochs, batch_size).lower(
                self.layers, inputs, targets, file_order, real(0)
            )
            compiled = lowered.compile()

        def train(order: Array | None, learning_rate: float) -> None:
            visits = file_order if order is None else order
            with jax.enable_x64(True):
                self.layers = jax.block_until_ready(
                    compiled(self.layers, inputs, targets, visits, real(learning_rate))
                )

        return train

    def prepare_predict(self, x: Array, out: Array) -> Predict:
        inputs = self.to_device(x)
        with jax.enable_x64(True):
            compiled = jitted(forward, self.net).lower(self.layers, inputs).compile()

        def predict() -> None:
            with jax.enable_x64(True):
                out[:] = compiled(self.layers, inputs)

        return predict
