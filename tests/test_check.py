"""`mlpbench check` must pass what is right, fail what is wrong, and say why."""

import re
from itertools import islice
from pathlib import Path

import pytest

from mlpbench.harness import catalogue
from mlpbench.harness.cases import candidates
from mlpbench.harness.check import Check
from mlpbench.harness.isolation import Limits, Pool
from mlpbench.harness.job import Session
from mlpbench.harness.profiles import FRAMEWORKS
from mlpbench.harness.tolerance import Expectation
from mlpbench.impls import registry
from mlpbench.network.params import flatten
from support import ROOT, command, marked, needs, refused, starter, succeeds

pytestmark = needs("cc")


@pytest.fixture(scope="module")
def verdict_on():
    with Pool(Limits(seconds=120)) as pool:

        def check(name, seed=0, flags=("-O0",)):
            entry = registry.with_compiler(registry.find(name), None, flags)
            return next(Check(seed, tuple(catalogue.find("xor"))).run([entry], pool))[1]

        yield check


@pytest.mark.parametrize("impl", marked(["numpy", "c-O3", "c-tuned", *FRAMEWORKS]))
def test_built_ins_pass(verdict_on, impl):
    verdict = verdict_on(impl, flags=())
    assert verdict.failure is None
    assert verdict.cases > 20
    assert bool(verdict.declined) == (impl == "sklearn")


@pytest.mark.slow
@pytest.mark.parametrize("impl", ["numpy", "c-O3", "c-tuned"])
def test_right_code_passes_whatever_the_seed(verdict_on, impl):
    assert [verdict_on(impl, seed, flags=()).failure for seed in range(1, 41)] == [None] * 40


@pytest.mark.parametrize(
    ("seed", "number"),
    [(1, 6419), (2, 6146), (2, 6251), (3, 6027), (3, 6244)],
    ids=["updates lost alike", "could diverge", "gradients cancel", "could diverge too", "cancel too"],
)
def test_ill_conditioned_cases_fail_no_right_code(seed, number):
    case = next(islice(candidates(seed), number, None))
    job = case.job()
    result = Session(registry.load(registry.find("numpy"), case.net.dtype), job, 1).prepare().once()
    assert Expectation(job).judge(result).fault is None


def test_doing_nothing_fails_at_rate_1e_6_even_in_float32():
    cases = [case for case in candidates(0) if (case.kind, case.net.dtype) == ("rate 1e-6", "float32")]
    moving = [case.job() for case in cases if case.net.bias][::10]
    assert moving and all(Expectation(job).judge(flatten(job.start)).fault for job in moving)


def test_another_order_of_additions_passes(verdict_on):
    backwards = starter("a.c", "for (size_t i = 0; i < l->inputs; i++)", "for (size_t i = l->inputs; i--;)")
    assert verdict_on(backwards).failure is None


UPDATE, SIGMOID = "net->params[p] -= step", "1 / (1 + exp(-a[j]))"
WRONG = {
    "no update": ("c", UPDATE, "net->params[p] -= 0 * step"),
    "wrong sign": ("c", UPDATE, "net->params[p] += step"),
    "sum in place of mean": ("c", "rate / length", "rate"),
    "biases not trained": ("c", "l->inputs + net->spec->bias; i++", "l->inputs; i++"),
    "order ignored": ("c", "order ? (size_t)order[visit] : visit", "visit"),
    "vector tail dropped": ("c", "j < n; j++) a[j] += in[i]", "j < n / 4 * 4; j++) a[j] += in[i]"),
    "epochs ignored": ("c", "epoch < epochs", "epoch < 1"),
    "short last batch divided": ("c", "rate / length", "rate / batch"),
    "updated weights used": ("py", "delta @ weights.T", "delta @ (weights - learning_rate * gradient).T"),
    r"change in layer 2 weights: relative error 1 .* rate 1e-6": (
        "c",
        "rate / length",
        "(rate > 2e-6 || rate < 1e-6) * rate / length",
    ),
    r"outputs: relative error .* float64": ("c", SIGMOID, "1 / (1 + exp(-round(a[j] * 1e6) / 1e6))"),
    r"NaN .* saturating inputs": ("c", "exp(a[j] - largest)", "exp(a[j])"),
    "never written": ("py", "out[:] = self.forward(x)[-1]", "out[1:] = self.forward(x)[-1][1:]"),
    "changed its inputs": ("py", "out[:] = self.forward(x)[-1]", "out[:] = self.forward(x)[-1]; x[0] = 1"),
    "claims to support nothing": ("c", "spec->layers != 2", "1"),
}


@pytest.mark.parametrize("diagnosis", WRONG)
def test_a_mistake_is_found_and_named(verdict_on, diagnosis):
    suffix, *change = WRONG[diagnosis]
    failure = verdict_on(starter(f"mine.{suffix}", *change)).failure
    assert failure.status == "wrong"
    assert re.search(diagnosis, failure.reason), failure.reason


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
    failure = verdict_on(starter(f"mine.{suffix}", *change)).failure
    assert failure.status == "crashed"
    assert re.search(diagnostic, failure.reason), failure.reason
    assert not re.search(r"(harness|impls)/\w+\.py", failure.details)


def test_a_file_for_one_exact_network_is_checked_on_it(verdict_on):
    only_xor = "spec->layers != 2 || spec->sizes[0] != 2 || spec->sizes[1] != 12"
    right = verdict_on(starter("a.c", "spec->layers != 2", only_xor))
    assert (right.failure, right.cases) == (None, 4)
    wrong = starter("b.c", "spec->layers != 2", only_xor, UPDATE, "net->params[p] += step")
    assert verdict_on(wrong).failure.status == "wrong"


def test_the_loop_order_example_passes(verdict_on):
    assert verdict_on(ROOT / "examples" / "by_neuron.c").failure is None


@pytest.mark.frameworks
def test_the_numba_example_passes(verdict_on):
    pytest.importorskip("numba")
    assert verdict_on(ROOT / "examples" / "with_numba.py").failure is None


def test_new_files_pass_and_are_never_overwritten():
    for name in ("mine.c", "mine.py"):
        succeeds("new", name)
        assert "exists already" in refused("new", name)
    text = succeeds("check", "mine.c", "mine.py")
    assert "mine.c: ok" in text and "mine.py: ok" in text
    assert "declined others: one hidden layer only" in text
    assert not Path("__pycache__").exists()
    assert "must end in .c or .py" in refused("new", "mine.cpp")


def test_sanitizers_name_the_line_of_an_overrun():
    overrun = starter(
        "mine.c", "return net;", "volatile mlp_real past = o[2 * outputs + 8];\n    return net;"
    )
    line = next(n for n, text in enumerate(overrun.read_text().splitlines(), 1) if "past =" in text)
    status, text = command("check", "--sanitize", overrun, "--cflags=-O0")
    assert status == 1
    assert re.search(rf"crashed: AddressSanitizer: heap-buffer-overflow \S*mine.c:{line}\b", text), text


def test_a_hang_is_a_timeout():
    status, text = command("check", starter("a.py", PREDICT, "while True: pass"), "--timeout", 1)
    assert status == 1
    assert "timeout: gave no answer within 1 s" in text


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
