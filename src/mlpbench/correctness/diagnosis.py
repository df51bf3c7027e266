"""What a failing case is reported as: the cause or the finding first, and then the smallest case."""

from collections.abc import Iterator

import numpy as np

from mlpbench.correctness.cases import Case, Kind
from mlpbench.correctness.causes import LIKE_FLOAT32, Fault, is_like_float32
from mlpbench.correctness.narrowing import Narrowed, Stage
from mlpbench.network.params import flatten, tensor_shapes, tensors, unflatten
from mlpbench.network.spec import Array
from mlpbench.wording import listed

MOST_NUMBERS = 40  # a case with more is described, and not written out
TESTED = "To confirm this, mlpbench made the same mistake on purpose, and got the same numbers as this code."
NOT_RETURNED = "The weights that set_params gave it do not come back from get_params."
UNINITIALISED = (
    "The code reads memory that it never wrote: the same case is right when new memory holds zeros."
)
RIGHT_ALONE = (
    "The code got a case wrong, and then got the same case right in a new process. "
    "So either something is left over "
    "from an earlier network, as in a static variable, or its result is a matter of chance."
)
UNSTEADY = "The code gives other numbers each time for the same case, as a race between threads would."


def finding(found: Narrowed) -> str:
    """What the experiments showed, in the order in which they were made."""
    fault, right = found.fault, _names(found.right_stages)
    sentences = [f"The code's results are right {listed(f'when {name}' for name in right)}."] if right else []
    # The smallest case may hide a layer's error, so a place is named only if the full size shows it too.
    place = place_of(fault) if place_of(fault) == place_of(found.at_full_size) else ""
    if fault.calls:
        sentences.append(f"The last of these calls is wrong: {fault.calls}.")
    else:
        rows = f"{found.case.rows:,} rows" if found.case.rows > 1 else "one row"
        doing = f"{'training on' if fault.job.calls else 'predicting'} {rows}"
        sentences.append(f"When {found.stage.name if found.stage else doing}, its results are wrong{place}.")
    if found.right_when:
        sentences.append(f"It is right {', and also '.join(found.right_when)}.")
    if is_like_float32(fault):
        sentences.append(LIKE_FLOAT32)
    return " ".join(sentences)


def place_of(fault: Fault) -> str:
    """Which of its numbers are wrong. The words follow "are wrong"."""
    if not np.isfinite(fault.result).all():
        return ": some are NaN or infinite, or were never written"
    if not fault.job.calls:
        return ""
    every, wrong = (
        set(tensor_shapes(fault.job.net)),
        {each.tensor for each in fault.differences if each.tensor},
    )
    layers, kinds = sorted({layer for layer, _ in wrong}), {kind for _, kind in wrong}
    if wrong == every:
        return " in every layer"
    named = f"layer{'s' * (len(layers) > 1)} {listed([str(layer + 1) for layer in layers])}"
    if wrong == {tensor for tensor in every if tensor[0] in layers}:
        return f" in {named} only"
    return f" in the {kinds.pop()} of {named} only" if len(kinds) == 1 else f" in {named}"


def smallest_case(found: Narrowed) -> str:
    fault = found.fault
    heading = f"The smallest failing case {_described(found.case)}"
    if len(flatten(fault.job.start)) + fault.job.rows.values.size + fault.result.size > MOST_NUMBERS:
        return f"{heading}\n{fault.differences[0]}"
    return "\n".join([heading, *(f"  {name}: {values}" for name, values in _worked_example(fault))])


def _described(case: Case) -> str:
    """The words follow "The case"."""
    net, rows = case.net, f"{case.rows:,} row{'s' * (case.rows > 1)}"
    layers = [
        f"a layer of {size} {name} neuron{'s' * (size > 1)}"
        for name, size in zip(net.activations, net.sizes[1:], strict=True)
    ]
    network = listed([f"{net.sizes[0]} input{'s' * (net.sizes[0] > 1)}", *layers])
    work = f"predicts {rows}"
    if case.trains:
        work = (
            f"trains on {rows}{' in a given order' * case.shuffled}, in batches of {case.batch_size}, "
            f"with the loss {net.loss}"
        )
    unusual = "" if case.kind in (Kind.DENSE, Kind.MANY_ROWS) else f" It has {case.kind}."
    return f"has {network}, with{'' if net.bias else 'out'} biases, in {net.dtype}. It {work}.{unusual}"


def _worked_example(fault: Fault) -> Iterator[tuple[str, str]]:
    job = fault.job
    for layer, kind, array in tensors(job.start):
        yield f"layer {layer + 1} {kind}", _shown(array)
    yield "inputs", _shown(job.rows.inputs(job.net.dtype))
    if not job.calls:
        yield "outputs", _should_be(fault.right.exact, fault.result)
        return
    ((order, rate),) = job.calls
    yield "targets", _shown(job.rows.targets(job.net))
    yield (
        "training",
        f"rate {rate:.4g}, epochs {job.epochs}" + ("" if order is None else f", order {order.tolist()}"),
    )
    start, wrong = flatten(job.start), {each.tensor for each in fault.differences}
    changes = (tensors(unflatten(job.net, flat - start)) for flat in (fault.right.exact, fault.result))
    for (layer, kind, right), (_, _, found) in zip(*changes, strict=True):
        verdict = _should_be(right, found) if (layer, kind) in wrong else f"{_shown(right)}, which is right"
        yield f"change in layer {layer + 1} {kind}", verdict


def _should_be(right: Array, found: Array) -> str:
    """With enough digits to show that they differ."""
    digits = next((n for n in range(3, 17) if _shown(right, n) != _shown(found, n)), 16) + 1
    return f"should be {_shown(right, digits)}, and is {_shown(found, digits)}"


def _shown(array: Array, digits: int = 4) -> str:
    if array.ndim:
        return f"[{', '.join(_shown(np.asarray(each), digits) for each in array)}]"
    return f"{float(array) + 0:.{digits}g}"


def _names(stages: list[Stage]) -> list[str]:
    predicting = [stage.name for stage in stages if not stage.batch_size]
    return (["predicting"] if len(predicting) > 1 else predicting) + [s.name for s in stages if s.batch_size]
