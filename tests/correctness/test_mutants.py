"""The check against many small mistakes, and against many ways of being right."""

import random
import re
from functools import cache
from itertools import islice
from pathlib import Path

import pytest

from mlpbench.bench.building import new_pool
from mlpbench.correctness.checker import Checker
from mlpbench.correctness.observer import SEEDED_CASES, General, Observer
from mlpbench.failures import FAULTS
from mlpbench.impls.registry import STARTERS
from mlpbench.languages import lookup
from mlpbench.network.spec import DTYPES
from mlpbench.workers.cores import usable_cores
from mlpbench.workers.worker import Limits
from support import ROOT, general_check, needs, starter

pytestmark = [needs("cc"), pytest.mark.slow]

SOURCE = (STARTERS / "starter.c").read_text()
MUTANTS = 240
CHANGES = {
    r"(?<= )\+(?= )": ["-"],
    r"(?<= )-(?= )": ["+"],
    r"(?<= )\*(?= )": ["+", "/"],
    r"(?<= )/(?= )": ["*"],
    r"[-+]=": ["=", "*="],
    r"/=": ["*="],
    r"(?<= )<(?= )": ["<=", "+ 1 <"],
    r"(?<= )>(?= )": [">=", "<"],
    r"==": ["!="],
    r"\+\+": [" += 2"],
    r"\b0\b": ["1"],
    r"\b1\b": ["0", "2"],
    r"\b2\b": ["1", "3"],
    r"(?<=[\[ ])i(?=\]| \*)": ["0"],
    r"(?<=[\[ ])j(?=\])": ["0"],
    r"->inputs\b": ["->outputs"],
    r"->outputs\b": ["->inputs"],
    r"-(?=a\[|INFINITY)": [""],
    r"\bfmax\b": ["fmin"],
    r"(?<=/ )length\b": ["batch"],
}
# The mutants that pass, by a part of their changed line, and why each is right.
EQUIVALENT = {
    "calloc(1, sizeof *net + 3 *": "it only allocates more",
    "calloc(2,": "it only allocates more",
    "(a[j] >= 0)": "0 times 1 is 0 too",
    "rows - start <= batch": "where the two are equal, either will do",
    "memset(net->gradient, 1,": "those bytes make a number below 1e-37, which rounding swallows",
    "j <= n; j++) a[j] ": "a[n] is the first delta, which is written again before it is read",
    "j <= n; j++)\n": "a[n] is the first delta, which is written again before it is read",
    "i <= h->outputs": "the extra delta lands on an output that has been used already",
    "p <= net->count": "the extra parameter is the first gradient, which is cleared next",
}


def mutants():
    """From mlp_create on, and outside comments. Changes to mlp_unsupported alter no result."""
    code = re.sub(r"/\*.*?\*/", lambda comment: " " * len(comment[0]), SOURCE, flags=re.DOTALL)
    every = [
        (found.span(), new)
        for pattern, replacements in CHANGES.items()
        for found in re.compile(pattern).finditer(code, SOURCE.index("mlp *mlp_create"))
        for new in replacements
    ]
    for (start, end), new in random.Random(0).sample(every, MUTANTS):
        changed = SOURCE[:start] + new + SOURCE[end:]
        yield changed, changed.splitlines()[SOURCE.count("\n", 0, start)].strip() + "\n"


@pytest.mark.parametrize("half", [0, 1])
def test_every_mutant_that_changes_a_result_is_refused(half):
    survivors, refused = [], 0
    with general_check(seconds=5) as check:
        for source, line in list(mutants())[half::2]:
            if any(part in line for part in EQUIVALENT):
                continue  # passing the whole check, twice, takes ten times as long as failing it
            Path("mutant.c").write_text(source)
            # Some write past an array without changing a result, which only a sanitizer can see.
            if any(check("mutant.c", sanitize=sanitize).status in FAULTS for sanitize in (False, True)):
                refused += 1
            else:
                survivors.append(line)
    assert survivors == []
    assert refused > 100


# In a small case, each gives the very numbers of a common mistake that it is not.
LOOKALIKES = [
    (": 1 / (1 + exp", ": 0 / (1 + exp"),
    ("a[j] += in[i] * w[i * n + j]", "a[j] += in[i] * w[i * n]"),
    ("a[j] * (a[j] > 0)", "a[j] * (a[j] > 1)"),
    ("j < n; j++) a[j] += in", "j + 1 < n; j++) a[j] += in"),
    ("w[l->inputs * n + j]", "w[l->outputs * n + j]"),
    ("? a > 0 :", "? a > 1 :"),
    ("i * o->outputs + j]", "i * o->outputs]"),
    ("visit < start + length", "visit + 1 < start + length"),
]


def test_a_mutant_that_only_looks_like_a_common_mistake_is_given_no_cause():
    with general_check() as check:
        said = [check(starter("mutant.c", *change)).failure.what for change in LOOKALIKES]
    assert [words for words in said if not re.search(" (is|are) wrong", words)] == []


CLEARED_AFTERWARDS = (
    *("memset(net->gradient, 0, net->count * sizeof(mlp_real));", ""),
    *("step * net->gradient[p];", "step * net->gradient[p], net->gradient[p] = 0;"),
)
PREDICTING = "size_t rows, mlp_real *out) {"
# No change of one token gives these. Each is right in most calls.
STATEFUL = {
    "a dirty first step": ["return net;", "net->gradient[count - 1] = 1; return net;", *CLEARED_AFTERWARDS],
    "uninitialised memory": ["calloc(1, ", "malloc(", *CLEARED_AFTERWARDS],
    "predicting dirties the gradient": [
        PREDICTING,
        f"{PREDICTING} net->gradient[0] = 1;",
        *CLEARED_AFTERWARDS,
    ],
    "a copy for predicting that training leaves stale": [
        *("*gradient;", "*gradient, copy[1 << 15]; int has_copy;"),
        *("{ memcpy(net->params,", "{ net->has_copy = 0; memcpy(net->params,"),
        PREDICTING,
        f"{PREDICTING} if (!net->has_copy++) mlp_get_params(net, net->copy);"
        "mlp from_copy = *net; from_copy.params = net->copy; net = &from_copy;",
    ],
}


@pytest.mark.parametrize("name", STATEFUL)
def test_a_mutant_that_keeps_the_wrong_state_is_refused(name):
    with general_check() as check:
        assert check(starter("mutant.c", *STATEFUL[name])).status == "wrong"


EACH_INPUT = "for (size_t i = 0; i < l->inputs; i++)"
SUMS = f"{EACH_INPUT}\n        for (size_t j = 0; j < n; j++) a[j] += in[i] * w[i * n + j];"
EACH_SUM = "for (size_t j = 0; j < n; j++) {{ {} }}"
RIGHT = {
    "the starter": [],
    "backwards": ["for (size_t i = 0; i < l->inputs; i++)", "for (size_t i = l->inputs; i--;)"],
    "by neuron, in long double": [
        SUMS,
        EACH_SUM.format(
            "long double s = a[j]; for (size_t i = 0; i < l->inputs; "
            "i++) s += (long double)in[i] * w[i * n + j]; a[j] = s;"
        ),
    ],
    "four partial sums": [
        SUMS,
        EACH_SUM.format(
            "mlp_real s[4] = {0}; for (size_t i = 0; i < l->inputs; "
            "i++) s[i % 4] += in[i] * w[i * n + j]; a[j] += (s[0] + s[1]) + (s[2] + s[3]);"
        ),
    ],
    "skips zeros": [
        "for (size_t j = 0; j < n; j++) a[j] += in[i]",
        "if (in[i]) for (size_t j = 0; j < n; j++) a[j] += in[i]",
    ],
    "sigmoid from tanh": ["1 / (1 + exp(-a[j]))", "(1 + tanh(a[j] / 2)) / 2"],
    "softmax by a reciprocal": ["a[j] /= total", "a[j] *= 1 / total"],
    "globals": [
        "#include <tgmath.h>",
        "#include <tgmath.h>\nstatic void *only;",
        "return net;",
        "return only = net;",
        "free(net);",
        "(void)net; free(only);",
    ],
    "OpenMP": [
        "    for (size_t i = 0; i < l->inputs + net",
        "#pragma omp parallel for\n    for (size_t i = 0; i < l->inputs + net",
    ],
    # That flag promises the compiler that nothing is infinite.
    "fast math": ["-INFINITY", "-1e30", "exp(-a[j])", "exp(fmin(-a[j], (mlp_real)80))"],
}


@pytest.fixture(scope="module")
def checker():
    with new_pool(Limits(seconds=300), 1) as pool:
        yield Checker(pool)


@cache
def seeded_cases(name, dtype):
    """What the seeds from 2 to 20 add to the fixed cases, for code that supports the same networks."""
    observer = Observer(lookup.find(name).build(dtype), 1, [])
    seen = (islice(observer._covering(seed, dtype), SEEDED_CASES) for seed in range(2, 21))
    return [observation.case for each in seen for observation in each]


def assert_passes_at_20_seeds(checker, name, flags=(), like=STARTERS / "starter.c"):
    for dtype in DTYPES:
        program = lookup.find(name).with_c_options(None, flags).build(dtype)
        assert checker.check(program, General(dtype, 1)).cases > SEEDED_CASES
        cases = seeded_cases(like, dtype)
        assert checker.check(program, cases).cases == len(cases) > 100


@pytest.mark.parametrize("name", [name for name in RIGHT if name != "OpenMP"])
def test_right_code_passes_at_20_seeds(checker, name):
    flags = ("-ffast-math", "-march=native") if name == "fast math" else ()
    assert_passes_at_20_seeds(checker, starter("mine.c", *RIGHT[name]), flags)


@pytest.mark.parametrize("name", [ROOT / "examples" / "by_neuron.c", "numpy", "c-tuned"])
def test_our_own_code_passes_at_20_seeds(checker, name):
    assert_passes_at_20_seeds(checker, name, like=name)


def test_right_code_with_threads_passes_at_20_seeds(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")  # spinning threads crawl beside other tests
    with new_pool(Limits(seconds=300), min(usable_cores(), 2)) as pool:
        assert_passes_at_20_seeds(Checker(pool), starter("mine.c", *RIGHT["OpenMP"]))
