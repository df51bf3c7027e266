"""No wrong program passes, and no explanation is given that has not been tested."""

import platform
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mlpbench.bench.building import new_pool
from mlpbench.correctness import causes, diagnosis, mistakes, reference
from mlpbench.correctness.cases import Case, Kind
from mlpbench.correctness.causes import Fault, cause_of
from mlpbench.correctness.checker import Checker
from mlpbench.correctness.difference import Difference
from mlpbench.correctness.narrowing import Narrowing, Seen
from mlpbench.correctness.tolerance import Expectation
from mlpbench.failures import Failure
from mlpbench.languages import lookup
from mlpbench.network.params import flatten, unflatten
from mlpbench.network.spec import Network
from mlpbench.programs.session import decoy
from mlpbench.workers.worker import Limits
from support import command, general_check, needs, starter, succeeds, tiny

pytestmark = needs("cc")

NET = Network((9, 5, 3), ("sigmoid", "sigmoid"), "mse", dtype="float64")
CASE = Case(NET, 5, Kind.DENSE, shuffled=True, seed=1)


@pytest.fixture(scope="module")
def check():
    with general_check() as check:
        yield check


@pytest.fixture(scope="module")
def reason_for():
    with new_pool(Limits(300), 1) as pool:

        def check(file):
            program = lookup.find(file).with_c_options(None, ("-O0",)).build("float64")
            with pytest.raises(Failure) as failure:
                Checker(pool).check(program, [CASE])
            assert failure.value.status == "wrong"
            return f"{failure.value.what}\n{failure.value.details}"

        yield check


def fault_of(job, result):
    right = Expectation(job)
    differences = right.agreement(result).faults
    return differences and Fault(right, result, differences, earlier=unflatten(job.net, decoy(job)))


def explained(job, result):
    fault = fault_of(job, result)
    assert fault
    return cause_of([fault])


def narrowed(case, solve):
    """With a function in place of a program."""

    def outcome(case):
        jobs = [replace(case, trains=False).job(), *([case.job()] if case.trains else [])]
        return next(filter(None, (fault_of(job, solve(job)) for job in jobs)), Seen.RIGHT)

    if (fault := outcome(case)) is Seen.RIGHT:
        return None, None
    narrowing = Narrowing(outcome, case, fault)
    return narrowing.narrowed(), narrowing.cause(is_for_one_network=False)


NETS = [NET, Network((9, 5, 3), ("relu", "softmax"), "cross_entropy", dtype="float32")]


@pytest.mark.parametrize("mistake", mistakes.MISTAKES)
def test_each_common_mistake_is_named_alone_in_a_case_that_fits_on_a_page(mistake):
    found = [each for net in NETS if (each := narrowed(replace(CASE, net=net), mistake.result))[0]]
    assert any(cause == f"The code {mistake.words}." for _, cause in found), found
    for smallest, cause in found:
        assert mistake.words in (cause or mistake.words)
        assert max(smallest.case.net.sizes) <= 3 and smallest.case.rows <= 4


@pytest.mark.parametrize(
    ("mistake", "stage", "tensors"),
    [
        (mistakes.BiasesNotAdded, "predicting one row", [None]),
        (mistakes.UpdatedWeights, "training on one row", [(0, "weights"), (0, "biases")]),
        (mistakes.BiasesSummed, "training on one batch of 2 rows", [(0, "biases"), (1, "biases")]),
        (mistakes.SumsNotCleared, "training on two rows in turn", None),
        (mistakes.LastBatchDiluted, "training with a short last batch", None),
        (mistakes.OneEpoch, "training for two epochs", None),
    ],
)
def test_the_first_stage_and_the_tensors_that_are_wrong_are_found(mistake, stage, tensors):
    found, _ = narrowed(CASE, mistake.result)
    assert found.stage.name == stage
    assert tensors is None or {each.tensor for each in found.fault.differences} == set(tensors)


@pytest.mark.parametrize(
    ("is_wrong", "right_when"),
    [
        (lambda job: (job.rows.values < 0).any(), "when no input is negative"),
        (lambda job: job.calls and job.net.loss == "mse", "with the loss cross_entropy in place of mse"),
        (lambda job: job.net.sizes[0] > 6, "with 6 inputs"),
        (lambda job: job.calls and len(job.rows) > 20, "with 20 rows"),
    ],
)
def test_what_an_unknown_mistake_needs_is_found(is_wrong, right_when):
    found, cause = narrowed(CASE, lambda job: reference.expected(job) + 0.01 * bool(is_wrong(job)))
    assert (found.right_when, cause) == ([right_when], None)


def test_a_common_factor_is_claimed_only_if_every_value_has_it():
    def said(found):
        return str(Difference(None, np.array([1.0, -1.0, 0.01]), np.array(found), 1, 1, 1e-9))

    assert "times the right value" in said([0.5, -0.5, 0.005])
    assert "times the right value" not in said([0.007, 0.007, 0.007]) + said([0.5, -0.5, 0.03])


GRADIENT, BIAS_STEP = "gradient = values[layer].T @ delta", "learning_rate * delta.sum(axis=0)"
BACK, OUTPUT_DERIVATIVE = (
    "delta = delta @ weights.T",
    "delta *= derivative(self.net.activations[-1], values[-1])",
)
# Mistakes that learners have asked about in public, each written anew as a change to the starter.
ASKED_ABOUT = {
    mistakes.UpdatedWeights: [BACK, "delta = delta @ (weights - learning_rate * gradient).T"],
    mistakes.OneStepForAllBiases: [BIAS_STEP, "learning_rate * np.sum(delta)"],
    mistakes.BiasTimesItself: [BIAS_STEP, f"{BIAS_STEP} * biases"],
    mistakes.NoOutputDerivative: [OUTPUT_DERIVATIVE, "pass"],
    mistakes.ExtraOutputDerivative: ['if self.net.loss == "mse":', "if True:"],
    mistakes.ActivatedTwice: ["else a * (1 - a)", "else activate(name, a) * (1 - activate(name, a))"],
    mistakes.AlwaysTheSigmoid: ['a > 0 if name == "relu" else ', ""],
    mistakes.Doubled: ["(values[-1] - y) / len(x)", "2 * (values[-1] - y) / len(x)"],
    mistakes.SumForMean: ["(values[-1] - y) / len(x)", "values[-1] - y"],
    mistakes.SoftmaxOverRows: [
        *("z - z.max(axis=1, keepdims=True)", "z"),
        *("powers.sum(axis=1, keepdims=True)", "sum(powers)"),
    ],
    mistakes.OutputsForDelta: [BACK, "delta = values[layer + 1] / len(x) @ weights.T"],
    mistakes.InputsLeftOut: [GRADIENT, "gradient = delta.sum(axis=0)"],
    mistakes.WeightForInput: [GRADIENT, "gradient = delta.sum(axis=0) * weights"],
}


@pytest.mark.parametrize("mistake", ASKED_ABOUT)
def test_a_learners_mistake_is_named(check, mistake):
    assert check(starter("mine.py", *ASKED_ABOUT[mistake])).failure.what == f"The code {mistake.words}."


@pytest.mark.slow
def test_every_command_gives_one_diagnosis():
    mine = starter("mine.py", *ASKED_ABOUT[mistakes.UpdatedWeights])
    workload = ["--workload", "mnist-batch"]
    for words in (
        ["check", mine],
        ["check", mine, *workload],
        ["try", mine],
        ["run", "--impl", mine, *workload],
    ):
        status, text = command(*words)
        assert status == 1 and mistakes.UpdatedWeights.words in text and "in layer 1 only" in text, text


@pytest.mark.parametrize("error", [1e-12, 1e-4, 0.3])
@pytest.mark.parametrize("batch_size", [1, 5])
def test_an_error_that_no_mistake_reproduces_is_not_explained(batch_size, error):
    job = replace(CASE, batch_size=batch_size).job()
    result, start = reference.expected(job), flatten(job.start)
    assert explained(job, result + 10 * error * (result - start)) is None


def test_tiny_weights_do_not_make_a_small_error_look_like_stale_weights():
    job = replace(CASE, kind=Kind.TINY_RATE, trains=False).job()
    assert explained(job, reference.expected(job) + 1e-5) is None


def test_an_error_of_float32s_size_is_called_that():
    job = replace(CASE, trains=False).job()
    assert causes.is_like_float32(fault_of(job, reference.expected(job).astype(np.float32)))


PREDICT, TRAIN = "out[:] = self.forward(x)[-1]", "visits = np.arange(len(x)) if order is None else order"
SET = "self.params = params  #"
STATEFUL = {
    r"^When predicting one row, its results are wrong": [
        PREDICT,
        f"{PREDICT} * (1 + (vars(self).setdefault('n', [0, 1]) or [0]).pop())",
    ],
    r"When training on one row, its results are wrong": [
        TRAIN,
        f"{TRAIN}; learning_rate *= 1 + (vars(self).setdefault('n', [0, 1]) or [0]).pop()",
    ],
    r"earlier weights(?s:.*)wrong: predict, set_params, predict|earlier weights(?s:.*)train, predict": [
        SET,
        f"self.kept = {{}}; {SET}",
        PREDICT,
        "out[:] = self.kept.setdefault(0, self.forward(x)[-1])",
    ],
    r"wrong: train, predict, train": [
        TRAIN,
        f"{TRAIN}; visits = vars(self).setdefault('kept', visits)",
    ],
    r"earlier weights(?s:.*)wrong: train, set_params, predict": [
        SET,
        "self.params = self.params if hasattr(self, 'has_trained') else params  #",
        TRAIN,
        f"{TRAIN}; self.has_trained = True",
    ],
}


@pytest.mark.parametrize("said", STATEFUL)
def test_every_call_is_judged_in_every_order(reason_for, said):
    assert re.search(said, reason := reason_for(starter("mine.py", *STATEFUL[said]))), reason


CLEARED_AFTERWARDS = (
    "memset(net->gradient, 0, net->count * sizeof(mlp_real));",
    "",
    "step * net->gradient[p];",
    "step * net->gradient[p], net->gradient[p] = 0;",
)
UNINITIALISED = {
    "a small block": ["return net;", "net->gradient = malloc(count * 8); return net;", *CLEARED_AFTERWARDS],
    "fresh pages": ["return net;", "net->gradient = malloc(1 << 23); return net;", *CLEARED_AFTERWARDS],
    "the stack": ["mlp_real error = 0;", "volatile mlp_real sums[4000]; mlp_real error = sums[i];"],
}


@pytest.mark.parametrize("place", UNINITIALISED)
def test_uninitialised_memory_is_found_and_named(reason_for, place):
    assert diagnosis.UNINITIALISED in reason_for(starter("mine.c", *UNINITIALISED[place]))


def crash(statement, *options):
    mine = starter("mine.c", "    for (size_t epoch = 0;", f"    {statement}\n    for (size_t epoch = 0;")
    line = next(n for n, text in enumerate(mine.read_text().splitlines(), 1) if statement in text)
    status, text = command("check", mine, "--workload", tiny(), "--cflags=-O1", *options)
    assert status == 1 and f"mine.c:{line}" in text and "add --sanitize" not in text, text
    return text


@needs("addr2line")
@pytest.mark.parametrize(
    "statement",
    ["*(volatile int *)8 = 1;", pytest.param("if (rows) abort();", marks=pytest.mark.slow)],
)
def test_a_crash_names_its_line_and_blames_no_alignment(statement):
    assert "alignment" not in crash(statement)


@needs("addr2line", "objdump")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="others allow any alignment")
@pytest.mark.slow
def test_a_misaligned_vector_is_told_from_a_wild_pointer():
    load = "typedef float four __attribute__((vector_size(16))); volatile four v = *(four *)({});"
    assert "alignment of 16 bytes, and its address is 4 past" in crash(load.format("(char *)net + 4"))
    assert "alignment" not in crash(load.format("(size_t)net + 4 + (1ul << 60)"))


@pytest.mark.slow
def test_the_sanitizers_pass_nothing_that_a_plain_check_refuses():
    keeps = "static int calls; rate *= calls++ ? 2 : 1;\n    for (size_t epoch = 0;"
    mine = starter("mine.c", "for (size_t epoch = 0;", keeps)
    status, text = command("check", mine, "--workload", tiny(), "--sanitize")
    assert status == 1 and "mine.c: wrong" in text


def test_check_judges_a_second_pass_over_the_real_work_as_run_does():
    tires = f"{TRAIN}; self.n = getattr(self, 'n', 0) + 1; learning_rate *= self.n < 3 or len(x) < 99"
    status, text = command("check", starter("mine.py", TRAIN, tires), "--workload", tiny())
    assert status == 1 and "wrong: Its results on the real work" in text


@pytest.mark.slow
def test_a_file_may_start_processes_by_spawn():
    Path("helper.py").write_text("def two(_):\n    return 2\n")
    pool = """
import multiprocessing, helper
def one(_):
    return 1
def start(pools=[]):
    if not pools:
        pools.append(multiprocessing.get_context("spawn").Pool(1))
        assert [pools[0].apply_async(f, [0]).get(100) for f in (helper.two, one)] == [2, 1]
def activate("""
    mine = starter("my net.py", "\ndef activate(", pool, "self.net = net", "self.net = net; start()")
    assert ": ok" in succeeds("check", mine, "--workload", tiny(), "--timeout", 120)
