"""What a submission may and may not do to its build, with real compilers."""

import subprocess
import sys
from pathlib import Path

import pytest

from mlpbench.errors import Broken
from mlpbench.grading.submissions.rules import IGNORED
from mlpbench.grading.submissions.sources import Sources
from mlpbench.grading.task import read_task
from mlpbench.impls.registry import PORTABLE, STARTERS, TUNED
from support import command, marks, needs, page_at, starter, task

NET = (STARTERS / "starter.c").read_text()
HIDDEN = """#define QUOTED(text) #text
#define SAY(text) _Pragma(QUOTED(text))
#define LEVEL "O0"
#define ATTRIBUTE(name) __attribute__((name(LEVEL)))
SAY(GCC optimize(LEVEL))
  # pragma GCC target ("avx2")
"""


def built(source, *changes, file="net.c"):
    folder = Path(f"build-{len(list(Path().glob('build-*')))}").absolute()
    recipe = Sources((file,), {file: source.encode()}).written(folder, "net", read_task(task(*changes)))
    return recipe.build("float32")


@pytest.mark.parametrize("compiler", [pytest.param(name, marks=needs(name)) for name in ("gcc", "clang")])
def test_build_options_behind_macros_have_no_effect(compiler):
    source = HIDDEN + NET.replace("void mlp_train", "ATTRIBUTE(optimize) void mlp_train")
    plain, changed = (built(text, '"cc"', f'"{compiler}"') for text in (NET, source))
    assert changed.code_hash == plain.code_hash
    assert (plain.warnings, changed.warnings) == ("", f"net.c: {IGNORED}")


@needs("gcc")
@pytest.mark.parametrize("threads", [1, 2])
def test_openmps_functions_link_with_any_number_of_threads(threads):
    source = f"#include <omp.h>\n{NET}\nint team(void) {{ return omp_get_max_threads(); }}\n"
    program = built(source, '"cc"', f'"gcc"\nthreads = {threads}')
    assert b"omp_get_max_threads" in program.binary.read_bytes()


@needs("cc")
@pytest.mark.parametrize("ours", [TUNED, PORTABLE])
def test_our_c_cannot_be_included_even_without_a_sandbox(ours):
    with pytest.raises(Broken, match="belongs to mlpbench's implementations"):
        built(f'#define OURS "{ours}"\n#include OURS\n')


def test_our_python_cannot_be_imported_even_without_a_sandbox():
    Path("net.py").write_text("from mlpbench.impls.numpy import Vectorised as Implementation")
    load = "GradedPython('net', 'net.py').load('float32')"
    script = (
        f"import mlpbench.impls.numpy; from mlpbench.grading.submissions.rules import GradedPython; {load}"
    )
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "does not import: ModuleNotFoundError" in said


@pytest.mark.slow
def test_a_class_in_the_sandbox(sandbox):
    starter("class/untouched/net.c", "#include <string.h>", "#include <string.h> // by Student A")
    starter(
        "class/renamed/mine.c",
        "void mlp_destroy(mlp *net) { free(net); }",
        "void mlp_destroy(mlp *mine) { free(mine); }",
        "#include <string.h>",
        '#include <string.h>\n#pragma GCC optimize("O0")',
    )
    starter("class/crashes/net.c", "    forward(net, h, x);", "    *(volatile int *)8 = 1;")
    starter("class/hangs/net.c", "    forward(net, h, x);", "    for (;;) {}")
    starter("class/includes/net.c").write_text(f'#include "{TUNED}"')
    starter("class/copies/net.c").write_text('#include "theirs.h"')
    Path("class/copies/theirs.h").write_bytes(Path(PORTABLE).read_bytes())
    starter("class/imports/net.py").write_text(
        "from mlpbench.impls.numpy import Vectorised as Implementation"
    )
    text = command("grade", task("version = 1", "timeout = 3"), "class", "--out", "out").text
    table = marks("out")
    assert table.status.to_dict() == {
        "copies": "does not compile",
        "crashes": "crashed",
        "hangs": "timeout",
        "imports": "does not import",
        "includes": "does not compile",
        "renamed": "ok",
        "untouched": "ok",
    }, text
    assert all("may not use those" in reason for reason in table.reason[["copies", "imports", "includes"]])
    assert table.speedup["renamed"] == table.speedup["untouched"]
    assert table.note["renamed"] == IGNORED
    assert list(table.index[table.untouched_starter == "True"]) == ["untouched"]
    page = page_at(Path("out", table.feedback["crashes"]))
    line = NET.splitlines().index("    forward(net, h, x);") + 1
    assert f"at net.c:{line}" in page
    assert "mlpbench check net.c --sanitize" in page
