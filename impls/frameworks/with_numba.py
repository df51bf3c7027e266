"""The network in Numba: plain loops that skip zero inputs, and BLAS for batches that have few zeros.

The parameters stay in flat order, and the layers' values lie one after another in a buffer. So one compiled
function for each type serves every network, and it is compiled, or read from Numba's cache, on import.
"""
# mypy: allow-untyped-decorators, no-warn-return-any

from typing import Any

import llvmlite.binding
import numba
import numpy as np
import scipy
from scipy.linalg import cython_blas  # noqa: F401  # np.dot calls it, so blas_limit must find it loaded

from mlpbench.impls.protocol import Predict, Train
from mlpbench.impls.threads import blas_limit
from mlpbench.network.params import Params, flatten, unflatten
from mlpbench.network.spec import ACTIVATIONS, Array, Network, layer_shapes

SIGMOID, TANH, RELU, LEAKY_RELU, PRELU, ELU, SOFTMAX = (
    ACTIVATIONS.index(name) for name in ("sigmoid", "tanh", "relu", "leaky_relu", "prelu", "elu", "softmax")
)
PREDICT_ROWS = 128  # at a time, so that the layers' values stay in the cache
BLAS_ROWS, BLAS_DENSITY = 4, 0.25  # BLAS beats the loops from this many rows, if this share is not zero

# The last three are places: in the flat parameters, and in a row of all the layers' values.
LAYER = np.dtype(
    [("alpha", float), ("biased", int), ("activation", int), ("inputs", int), ("outputs", int)]
    + [(place, int) for place in ("weights", "slopes", "values")]
)

# Sums may be fused and reordered, so that they vectorise. NaN and infinity keep their meaning.
OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc"}}
# Without Numba's runtime a function cannot allocate, and its slices need no reference counts.
inlined = numba.njit(forceinline=True, _nrt=False, **OPTIONS)
limit_threads = blas_limit()


def note(dtype: str) -> str:
    """For the record. Asking for it imports this module, so the compiling is counted as its build."""
    blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return f"batches with few zeros go to SciPy's BLAS, which is {blas['name']} {blas['version']}"


@inlined
def add_multiple(total: Array, factor: Any, row: Array) -> None:
    for j in range(len(total)):
        total[j] += factor * row[j]


@numba.njit(inline="always")
def part(flat: Array, start: int, length: int) -> Array:
    return flat[start : start + length]


@numba.njit(_nrt=True)
def blas_product(a: Array, b: Array, out: Array) -> None:
    np.dot(a, b, out)


def blas_routine(name: str, arguments: int) -> Any:
    """Called by a name and not by its address, so that Numba can cache the code that calls it."""
    address = numba.extending.get_cython_function_address("scipy.linalg.cython_blas", name)
    llvmlite.binding.add_symbol(f"mlpbench_{name}", address)
    return numba.types.ExternalFunction(f"mlpbench_{name}", numba.void(*[numba.types.voidptr] * arguments))


sgemm, dgemm = blas_routine("sgemm", 13), blas_routine("dgemm", 13)


@numba.njit(_nrt=True)
def blas_update(weights: Array, below: Array, deltas: Array, rows: int) -> None:
    """weights += below.T @ deltas, with no temporary. BLAS sees each C array as its transpose."""
    sizes = np.array((len(deltas) // rows, len(below) // rows, rows), np.int32)
    letters, one = np.array((ord("N"), ord("T")), np.uint8), np.ones(1, weights.dtype).ctypes
    outputs, inputs = sizes.ctypes, sizes[1:].ctypes
    shape = letters.ctypes, letters[1:].ctypes, outputs, inputs, sizes[2:].ctypes
    if weights.itemsize == 4:
        sgemm(*shape, one, deltas.ctypes, outputs, below.ctypes, inputs, one, weights.ctypes, outputs)
    else:
        dgemm(*shape, one, deltas.ctypes, outputs, below.ctypes, inputs, one, weights.ctypes, outputs)


@inlined
def blas_pays(a: Array, inputs: int) -> bool:
    nonzeros = 0
    for i in range(BLAS_ROWS * inputs):
        nonzeros += a[i] != 0
    return nonzeros >= BLAS_DENSITY * BLAS_ROWS * inputs


@inlined
def forward_layer(layer: Any, params: Array, rows: int, below: Array, z: Array, a: Array) -> None:
    inputs, outputs, kind, one = layer.inputs, layer.outputs, layer.activation, params.dtype.type(1)
    weights = part(params, layer.weights, inputs * outputs)
    if rows >= BLAS_ROWS and blas_pays(below, inputs):
        blas_product(below.reshape(rows, inputs), weights.reshape(inputs, outputs), z.reshape(rows, outputs))
    else:
        for j in range(len(z)):
            z[j] = 0
        for r in range(rows):
            row, sums = part(below, r * inputs, inputs), part(z, r * outputs, outputs)
            for i in range(inputs):
                if row[i] != 0:
                    add_multiple(sums, row[i], part(weights, i * outputs, outputs))

    for r in range(rows):
        sums, values = part(z, r * outputs, outputs), part(a, r * outputs, outputs)
        if layer.biased:
            add_multiple(sums, one, part(params, layer.weights + len(weights), outputs))
        largest = sums[0]
        if kind == SOFTMAX:
            for j in range(outputs):
                largest = max(largest, sums[j])
        for j in range(outputs):
            s = sums[j]
            if kind == RELU:
                values[j] = 0 if s < 0 else s
            elif kind == SIGMOID:
                values[j] = one / (one + np.exp(-s))
            elif kind == TANH:
                values[j] = np.tanh(s)
            elif kind == SOFTMAX:
                values[j] = np.exp(s - largest)
            elif kind == LEAKY_RELU and s < 0:
                values[j] = layer.alpha * s
            elif kind == PRELU and s < 0:
                values[j] = params[layer.slopes + j] * s
            elif kind == ELU and s < 0:
                values[j] = layer.alpha * np.expm1(s)
            else:
                values[j] = s
        if kind == SOFTMAX:
            total = values.sum()
            for j in range(outputs):
                values[j] /= total


@inlined
def errors_to_deltas(layer: Any, params: Array, rows: int, z: Array, a: Array, e: Array) -> None:
    """In place. PReLU's slopes are updated on the way."""
    outputs, kind, one = layer.outputs, layer.activation, params.dtype.type(1)
    if kind == RELU:
        for j in range(len(e)):
            e[j] = e[j] if z[j] > 0 else 0
    elif kind == SIGMOID:
        for j in range(len(e)):
            e[j] *= a[j] * (one - a[j])
    elif kind == TANH:
        for j in range(len(e)):
            e[j] *= one - a[j] * a[j]
    elif kind == SOFTMAX:
        for r in range(rows):
            values, errors, mean = part(a, r * outputs, outputs), part(e, r * outputs, outputs), one - one
            for j in range(outputs):
                mean += values[j] * errors[j]
            for j in range(outputs):
                errors[j] = values[j] * (errors[j] - mean)
    elif kind == PRELU:
        for j in range(outputs):
            change = one - one
            for at in range(j, len(e), outputs):
                if z[at] < 0:
                    change += e[at] * z[at]
                    e[at] *= params[layer.slopes + j]
            params[layer.slopes + j] += change
    elif kind in (LEAKY_RELU, ELU):
        for j in range(len(e)):
            if z[j] < 0:
                e[j] *= layer.alpha + (a[j] if kind == ELU else 0)


@inlined
def pass_errors_down(layer: Any, params: Array, rows: int, deltas: Array, errors: Array) -> None:
    inputs, outputs = layer.inputs, layer.outputs
    weights = part(params, layer.weights, inputs * outputs)
    if rows >= BLAS_ROWS:
        blas_product(
            deltas.reshape(rows, outputs), weights.reshape(inputs, outputs).T, errors.reshape(rows, inputs)
        )
    else:
        for r in range(rows):
            row, below = part(deltas, r * outputs, outputs), part(errors, r * inputs, inputs)
            for i in range(inputs):
                outgoing, total = part(weights, i * outputs, outputs), params.dtype.type(0)
                for j in range(outputs):
                    total += outgoing[j] * row[j]
                below[i] = total


@inlined
def update(layer: Any, params: Array, rows: int, below: Array, deltas: Array) -> None:
    inputs, outputs, one = layer.inputs, layer.outputs, params.dtype.type(1)
    weights = part(params, layer.weights, inputs * outputs)
    if rows >= BLAS_ROWS and blas_pays(below, inputs):
        blas_update(weights, below, deltas, rows)
    else:
        for r in range(rows):
            row, steps = part(below, r * inputs, inputs), part(deltas, r * outputs, outputs)
            for i in range(inputs):
                if row[i] != 0:
                    add_multiple(part(weights, i * outputs, outputs), row[i], steps)
    if layer.biased:
        biases = part(params, layer.weights + len(weights), outputs)
        for r in range(rows):
            add_multiple(biases, one, part(deltas, r * outputs, outputs))


@numba.njit(inline="always")
def of_layer(buffer: Array, layer: Any, rows: int) -> Array:
    return part(buffer, rows * layer.values, rows * layer.outputs)


@inlined
def forward(layers: Array, params: Array, rows: int, x: Array, sums: Array, values: Array) -> None:
    for k in range(len(layers)):
        below = of_layer(values, layers[k - 1], rows) if k else x
        z, a = of_layer(sums, layers[k], rows), of_layer(values, layers[k], rows)
        forward_layer(layers[k], params, rows, below, z, a)


def compiled_for_both_types(signature: Any) -> Any:
    """`signature` gives the argument types, from those of an array that is written and one that is not."""
    arrays = [numba.types.Array(real, 1, "C") for real in (numba.float32, numba.float64)]
    signatures = [(numba.from_dtype(LAYER)[::1], *signature(a, a.copy(readonly=True))) for a in arrays]
    return numba.njit(signatures, cache=True, _nrt=False, **OPTIONS)


ORDER = numba.types.Array(numba.int32, 1, "C", readonly=True)


@compiled_for_both_types(
    lambda ours, given: (
        ours,
        ours,
        given,
        given,
        ORDER,
        numba.intp,
        numba.intp,
        numba.float64,
        numba.boolean,
    )
)
def sgd(
    layers: Array,
    params: Array,
    room: Array,
    x: Array,
    y: Array,
    order: Array,
    epochs: int,
    batch: int,
    rate: float,
    cross_entropy: bool,
) -> None:
    first, last = layers[0], layers[-1]
    size = batch * (last.values + last.outputs)
    sums, values, errors = part(room, 0, size), part(room, size, size), part(room, 2 * size, size)
    gathered = room[3 * size :]
    for _ in range(epochs):
        for start in range(0, len(order), batch):
            rows = min(batch, len(order) - start)
            inputs, scale = gathered[: rows * first.inputs], params.dtype.type(-rate / rows)
            for r in range(rows):
                source, row = (
                    x[order[start + r] * first.inputs :],
                    part(inputs, r * first.inputs, first.inputs),
                )
                for i in range(len(row)):
                    row[i] = source[i]
            forward(layers, params, rows, inputs, sums, values)

            a, e = of_layer(values, last, rows), of_layer(errors, last, rows)
            for r in range(rows):
                for j in range(last.outputs):
                    at = r * last.outputs + j
                    e[at] = scale * (a[at] - y[order[start + r] * last.outputs + j])
            for k in range(len(layers) - 1, -1, -1):
                layer = layers[k]
                e = of_layer(errors, layer, rows)
                if k < len(layers) - 1 or not cross_entropy:
                    z, a = of_layer(sums, layer, rows), of_layer(values, layer, rows)
                    errors_to_deltas(layer, params, rows, z, a, e)
                if k:
                    pass_errors_down(layer, params, rows, e, of_layer(errors, layers[k - 1], rows))
                update(layer, params, rows, of_layer(values, layers[k - 1], rows) if k else inputs, e)


@compiled_for_both_types(lambda ours, given: (ours, ours, given, ours))
def outputs_of(layers: Array, params: Array, room: Array, x: Array, out: Array) -> None:
    first, last = layers[0], layers[-1]
    sums, values, count = room, room[PREDICT_ROWS * (last.values + last.outputs) :], len(x) // first.inputs
    for start in range(0, count, PREDICT_ROWS):
        rows = min(PREDICT_ROWS, count - start)
        forward(layers, params, rows, part(x, start * first.inputs, rows * first.inputs), sums, values)
        found, wanted = of_layer(values, last, rows), out[start * last.outputs :]
        for j in range(len(found)):
            wanted[j] = found[j]


def aligned(length: int, dtype: str) -> Array:
    """Starts on a cache line, which NumPy does not promise. A vector across two lines is slower to store."""
    spare = np.zeros(length + 64, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][:length]


class Numba:
    """The loops use one thread, and BLAS uses `threads`."""

    def __init__(self, net: Network, threads: int) -> None:
        self.net, self.threads = net, threads
        layers, weights, values = [], 0, 0
        for name, (inputs, outputs) in zip(net.activations, layer_shapes(net), strict=True):
            alpha = net.elu_alpha if name == "elu" else net.leaky_slope
            slopes = weights + (inputs + net.bias) * outputs
            layers.append(
                (alpha, net.bias, ACTIVATIONS.index(name), inputs, outputs, weights, slopes, values)
            )
            weights, values = slopes + outputs * (name == "prelu"), values + outputs
        self.layers, self.params = np.array(layers, LAYER), aligned(weights, net.dtype)

    def set_params(self, params: Params) -> None:
        self.params[:] = flatten(params)

    def get_params(self) -> Params:
        return unflatten(self.net, self.params)

    def room(self, rows: int) -> Array:
        """For the sums, values and errors of all layers, and the batch's inputs."""
        inputs, *units = self.net.sizes
        return aligned(rows * (3 * sum(units) + inputs), self.net.dtype)

    def prepare_train(self, x: Array, y: Array, epochs: int, batch_size: int) -> Train:
        file_order, cross_entropy = np.arange(len(x), dtype=np.int32), self.net.loss == "cross_entropy"
        room = self.room(batch_size)

        def train(order: Array | None, learning_rate: float) -> None:
            visits = file_order if order is None else order
            with limit_threads(self.threads):
                sgd(
                    self.layers,
                    self.params,
                    room,
                    x.ravel(),
                    y.ravel(),
                    visits,
                    epochs,
                    batch_size,
                    learning_rate,
                    cross_entropy,
                )

        return train

    def prepare_predict(self, x: Array, out: Array) -> Predict:
        room = self.room(PREDICT_ROWS)

        def predict() -> None:
            with limit_threads(self.threads):
                outputs_of(self.layers, self.params, room, x.ravel(), out.ravel())

        return predict
