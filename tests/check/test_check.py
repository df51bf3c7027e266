"""`mlpbench check` must pass what is right, fail what is wrong, and say why."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from mlpbench.bench import contenders
from mlpbench.bench.building import quiet
from mlpbench.bench.profiles import PROFILES
from mlpbench.check.verdicts import Check
from mlpbench.correctness import mistakes
from mlpbench.correctness.cases import LARGEST_BATCH, MANY_ROWS, Case, Kind, candidates
from mlpbench.correctness.difference import Difference
from mlpbench.correctness.tolerance import Expectation
from mlpbench.correctness.verifier import LOOSE, result_of
from mlpbench.failures import Cause
from mlpbench.impls import registry
from mlpbench.impls.registry import FRAMEWORKS
from mlpbench.languages import lookup
from mlpbench.network.params import flatten
from mlpbench.network.spec import DTYPES, Network
from mlpbench.workers.cores import usable_cores
from mlpbench.workers.worker import Limits
from mlpbench.workloads.workload import read_workload
from support import ROOT, command, general_check, marked, needs, refused, results, starter, succeeds, tiny

pytestmark = needs("cc")


@pytest.fixture(scope="module")
def verdict_on():
    with general_check() as check:
        yield check


@pytest.mark.parametrize("impl", marked(["numpy", "c-O3", "c-tuned", *FRAMEWORKS]))
def test_built_ins_pass(verdict_on, impl):
    row = verdict_on(impl, flags=())
    assert (row.status, row.reason) == ("ok", "")
    assert row.cases > 20
    assert bool(row.declined) == (impl == "sklearn")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.slow
def test_ill_conditioned_cases_fail_no_right_code(dtype):
    """Some lose their updates to rounding, some nearly diverge, and in some the gradients cancel."""
    program = lookup.find("numpy").build(dtype)
    extreme = [
        case
        for case in candidates(1, dtype)
        if case.kind in (Kind.SATURATING, Kind.LARGE_SUMS, Kind.LOW_SUMS)
    ][::3]
    faults = {
        str(case): Expectation(job := case.job()).agreement(result_of(program, job, 1)).faults
        for case in extreme
    }
    assert len(faults) > 300 and {case: str(fault) for case, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("rows_are_alike", [False, True])
def test_adding_each_row_straight_to_the_parameters_is_right(rows_are_alike):
    program = lookup.find(str(ROOT / "examples" / "ladder" / "2_by_row.c")).build("float32")
    net = Network((7, 2, 131), ("relu", "softmax"), "cross_entropy", dtype="float32")
    for seed in range(10):
        job = Case(net, LARGEST_BATCH, Kind.MANY_ROWS, False, seed, MANY_ROWS).job()
        if rows_are_alike:  # no hidden unit is ever above zero
            job.start.weights[0][:], job.start.biases[0][:] = 0, -0.1
        agreement = Expectation(job).agreement(result_of(program, job, 1))
        assert not agreement.faults and agreement.allowed < LOOSE


def test_two_values_that_differ_are_never_printed_alike():
    difference = Difference(None, np.array([0.00016499]), np.array([0.00016501]), 2e-8, 1.6e-4, 1e-9)
    assert str(difference).endswith("should be 0.00016499 and is 0.00016501.")


def test_the_layer_with_the_fault_is_named_and_not_one_that_it_reached_later(verdict_on):
    gradient = "gradient = values[layer].T @ delta"
    for layer in (0, 1):
        row = verdict_on(starter(f"mine{layer}.py", gradient, f"{gradient} * (1 + 9 * (layer == {layer}))"))
        assert (
            f"in the weights of layer {layer + 1} only"
        ) in row.reason or f"layer {layer + 1} only" in row.reason


def test_doing_nothing_fails_at_rate_1e_6_even_in_float32():
    cases = [case for case in candidates(0, "float32") if case.kind is Kind.TINY_RATE]
    moving = [case.job() for case in cases if case.net.bias][::10]
    assert moving and all(Expectation(job).agreement(flatten(job.start)).faults for job in moving)


UPDATE, SIGMOID = "net->params[p] -= step", "1 / (1 + exp(-a[j]))"
WRONG = {
    mistakes.NoUpdate.words: ("c", UPDATE, "net->params[p] -= 0 * step"),
    mistakes.WrongSign.words: ("c", UPDATE, "net->params[p] += step"),
    mistakes.SumForMean.words: ("c", "rate / length", "rate"),
    mistakes.FrozenBiases.words: ("c", "l->inputs + net->spec->bias; i++", "l->inputs; i++"),
    mistakes.OrderIgnored.words: ("c", "order ? (size_t)order[visit] : visit", "visit"),
    "after the last whole vector": ("c", "j < n; j++) a[j] += in[i]", "j < n / 4 * 4; j++) a[j] += in[i]"),
    mistakes.OneEpoch.words: ("c", "epoch < epochs", "epoch < 1"),
    mistakes.LastBatchDiluted.words: ("c", "rate / length", "rate / batch"),
    "in place of rate 1e-6": (
        "c",
        "rate / length",
        "(rate > 2e-6 || rate < 1e-6) * rate / length",
    ),
    "float32's rounding": ("c", SIGMOID, "1 / (1 + exp(-round(a[j] * 1e6) / 1e6))"),
    "NaN .* (saturating inputs|large sums)": ("c", "exp(a[j] - largest)", "exp(a[j])"),
    "NaN": ("c", "largest = -INFINITY", "largest = 0"),
    "right with 1,024 rows": ("c", "epoch++)", "epoch++, rows = rows > 1024 ? 1024 : rows)"),
    "^When predicting one row, its results are wrong": (
        "py",
        "out[:] = self.forward(x)[-1]",
        "out[:] = self.forward(x)[-1]; out[:, 0] *= 1.01",
    ),
    "right result for its earlier weights": (
        "py",
        "def predict() -> None:\n            out[:] = self.forward(x)[-1]",
        "def predict(answer=self.forward(x)[-1]):\n            out[:] = answer",
    ),
    "earlier weights(?s:.*)wrong: predict, set_params, predict": (
        "py",
        "def predict() -> None:\n            out[:] = self.forward(x)[-1]",
        "def predict(seen={}):\n            out[:] = seen.setdefault(0, self.forward(x)[-1])",
    ),
    "never written": (
        "py",
        "out[:] = self.forward(x)[-1]",
        "out[1:] = self.forward(x)[-1][1:]",
    ),
    "changed its inputs": ("py", "out[:] = self.forward(x)[-1]", "out[:] = self.forward(x)[-1]; x[0] = 1"),
    "claims to support nothing": ("c", "spec->layers != 2", "1"),
}


@pytest.mark.parametrize("diagnosis", WRONG)
def test_a_mistake_is_found_and_named(verdict_on, diagnosis):
    suffix, *change = WRONG[diagnosis]
    row = verdict_on(starter(f"mine.{suffix}", *change))
    assert row.status == "wrong"
    assert re.search(diagnosis, said := f"{row.reason}\n{row.details}"), said


PREDICT = "out[:] = self.forward(x)[-1]"
BROKEN = {
    r"does not compile: mine\.c:\d+:\d+: error": ("c", "return net;", "return net"),
    "does not define mlp_predict": ("c", "void mlp_predict", "void predict"),
    "undefined reference to .helper": ("c", "{ free(net); }", "{ void helper(void); helper(); }"),
    "does not import: ModuleNotFoundError": ("py", "import numpy as np", "import nump as np"),
    "defines no class named Implementation": ("py", "class Implementation", "class Mine"),
    "raised ZeroDivisionError": ("py", PREDICT, "1 / 0"),
    r"weights\[0\] must have shape": (
        "py",
        "return self.params",
        "return mlpbench.Params([0] * len(self.params.weights))",
    ),
}


@pytest.mark.parametrize("diagnostic", BROKEN)
def test_broken_code_gets_its_own_diagnostics_and_no_traceback_of_ours(verdict_on, diagnostic):
    suffix, *change = BROKEN[diagnostic]
    row = verdict_on(starter(f"mine.{suffix}", *change))
    assert row.status == "crashed"
    assert re.search(diagnostic, row.reason), row.reason
    assert not re.search(r"mlpbench/\w+/\w+\.py", row.failure.details)


@pytest.mark.slow
def test_a_file_for_one_exact_network_is_checked_on_it(verdict_on):
    only_xor = "spec->layers != 2 || spec->sizes[0] != 2 || spec->sizes[1] != 12"
    right = verdict_on(starter("a.c", "spec->layers != 2", only_xor))
    assert (right.status, right.cases) == ("ok", 21)
    wrong = starter("b.c", "spec->layers != 2", only_xor, UPDATE, "net->params[p] += step")
    assert verdict_on(wrong).status == "wrong"


@pytest.mark.parametrize("hidden", ["SIGMOID", "RELU"])
@pytest.mark.parametrize("size", [4, 8], ids=DTYPES[::-1])
@pytest.mark.slow
def test_overflow_is_found_behind_each_hidden_activation_at_any_seed(verdict_on, hidden, size):
    careless = f"exp(a[j] - (net->hidden.activation == MLP_{hidden} && sizeof *a == {size} ? 0 : largest))"
    mine = starter("mine.c", "exp(a[j] - largest)", careless)
    (reason,) = {verdict_on(mine, seed).failure.what for seed in (1, 3)}
    assert "NaN" in reason


def test_one_network_at_a_time_is_all_that_a_file_must_support(verdict_on):
    counted = "#include <tgmath.h>", "#include <tgmath.h>\nstatic int alive;"
    mine = starter(
        "mine.c",
        *counted,
        "return net;",
        "if (alive++) abort(); return net;",
        "free(net);",
        "alive--; free(net);",
    )
    assert verdict_on(mine).status == "ok"


@pytest.mark.slow
def test_check_and_run_agree_on_a_workload():
    only_that = starter("only.c", "const size_t inputs = spec->sizes[0]", "const size_t inputs = 20")
    not_that = starter("not.c", "rate / length", "rate / length * (1 + (net->hidden.inputs == 20))")
    status, text = command("check", only_that, not_that, "--workload", tiny(), "--timeout", 45)
    assert status == 1 and "only.c: ok" in text and "not.c: wrong" in text
    repeat = shlex.split(re.search("To repeat this: mlpbench (.*)", text)[1])
    assert repeat[-2:] == ["--timeout", "45"]
    assert re.search("not.c: wrong.*", text)[0] in command(*repeat).text
    command(
        "run",
        "--impl",
        only_that,
        "--impl",
        not_that,
        "--impl",
        "numpy",
        "--workload",
        tiny(),
        "--rounds",
        1,
        "--out",
        "run",
    )
    assert dict(results("run")["status"]) == {"only.c": "ok", "not.c": "wrong", "numpy": "ok"}


def slow_row(seconds_per_step, rows, timeout, *changes):
    waits = f"values = self.forward(x); __import__('time').sleep({seconds_per_step} * (len(x) == 50))\n"
    slow = starter("slow.py", "values = self.forward(x)\n", waits, *changes)
    workload = read_workload(tiny(".", "300", str(rows), "= 16", "= 50", "epochs = 2", "epochs = 1"))
    check = Check(PROFILES["quick"], 0, 1, Limits(timeout))
    return check.of(contenders.choose([str(slow)], print), [workload], quiet)[0].row


@pytest.mark.slow
def test_the_check_of_the_whole_work_outlasts_one_steps_timeout():
    row = slow_row(0.05, 4000, 3)
    assert (row.status, row.checked_samples, row.projected) == ("ok", 4000, True)
    ignores_later_rows = (
        "visits = np.arange(len(x)) if order is None else order",
        "visits = np.arange(len(x)) if order is None else order % 3000",
    )
    assert slow_row(0.05, 4000, 3, *ignores_later_rows).cause is Cause.WRONG_RESULT


def test_a_file_that_could_not_finish_its_check_learns_so_from_its_start():
    failure = slow_row(0.05, 100_000, 3).failure
    assert (failure.cause, failure.limit) == (Cause.TOO_SLOW_TO_CHECK, 30)
    assert failure.needed_seconds >= 100 and 0 < failure.samples_that_fit < 30_000


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_a_race_is_found_with_two_threads():
    racy = starter("race.c", "for (size_t visit", "\n#pragma omp parallel for\nfor (size_t visit")
    succeeds("check", racy, "--workload", tiny())
    status, text = command("check", racy, "--threads", 2)
    assert status == 1 and "race.c: wrong" in text and "--threads 2" in text


@pytest.mark.parametrize("example", ["by_neuron.c", "ladder/1_by_neuron.c", "ladder/3_skip_zeros.c"])
def test_the_examples_pass(verdict_on, example):
    assert verdict_on(ROOT / "examples" / example).status == "ok"


@pytest.mark.frameworks
def test_the_numba_example_passes(verdict_on):
    pytest.importorskip("numba")
    assert verdict_on(ROOT / "examples" / "with_numba.py").status == "ok"


@pytest.mark.frameworks
def test_the_torch_compile_example_passes_with_its_compiler_off(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # compiling in each worker would take minutes
    example = ROOT / "examples" / "with_torch_compile.py"
    assert ": ok" in succeeds("check", example, "--workload", "mnist-batch", "--timeout", 200)


@pytest.mark.slow
def test_new_files_pass_and_are_never_overwritten():
    for name in ("mine.c", "mine.py"):
        succeeds("new", name)
        assert "exists already" in refused("new", name)
    text = succeeds("check", "mine.c", "mine.py")
    assert "mine.c: ok" in text and "mine.py: ok" in text
    assert "It declined other networks, and said:" in text and "one hidden layer only" in text
    assert not Path("__pycache__").exists()
    assert "for assembly" in refused("new", "other.c", "--dtype", "float32")
    assert "must end in one of .c, .cpp" in refused("new", "mine.jl")


@pytest.mark.slow
def test_sanitizers_name_the_line_of_an_overrun():
    overrun = starter(
        "mine.c", "return net;", "volatile mlp_real past = o[2 * outputs + 8];\n    return net;"
    )
    line = next(n for n, text in enumerate(overrun.read_text().splitlines(), 1) if "past =" in text)
    status, text = command("check", "--sanitize", overrun, "--cflags=-O0")
    assert status == 1
    assert re.search(rf"crashed: AddressSanitizer: heap-buffer-overflow \S*mine.c:{line}\b", text), text


def test_c_that_ends_at_no_known_line_is_pointed_to_the_sanitizers():
    dying = starter("mine.c", "return net;", "exit(3);")
    for verb in ("check", "try"):
        status, text = command(verb, dying, "--workload", tiny())
        assert status == 1 and "add --sanitize" in text
    assert "--sanitize" not in command("check", starter("broken.c", "return net;", "return net"))[1]


def test_a_hang_is_a_timeout():
    status, text = command("check", starter("a.py", PREDICT, "while True: pass"), "--timeout", 1)
    assert status == 1
    assert "timeout: gave no answer within 1 s" in text


@pytest.mark.slow
def test_an_installed_package_can_register_an_implementation(monkeypatch):
    starter("site/theirs.py")
    Path("site/theirs-1.dist-info").mkdir()
    Path("site/theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    Path("site/theirs-1.dist-info/entry_points.txt").write_text(
        "[mlpbench.implementations]\nplugged = theirs:Implementation\n"
    )
    monkeypatch.syspath_prepend(Path("site").absolute())
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    monkeypatch.setattr(registry, "named", registry.named.__wrapped__)
    assert "from theirs" in succeeds("list")
    assert "plugged: ok" in succeeds("check", "plugged")
