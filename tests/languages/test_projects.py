"""Programs as people publish them: their limits, their files, their flags and their wrappers."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from mlpbench.bench import contenders, keeping
from mlpbench.bench.options import Options
from mlpbench.correctness.cases import cases_of
from mlpbench.correctness.limits import refuse_beyond_limits
from mlpbench.correctness.tolerance import Expectation
from mlpbench.correctness.verifier import result_of
from mlpbench.errors import Broken, InputError, Unavailable, Unsupported
from mlpbench.failures import Failure
from mlpbench.impls.registry import HEADER
from mlpbench.languages import lookup, project
from mlpbench.network.params import flatten
from mlpbench.network.spec import Network
from mlpbench.programs.accepts import Accepts, kind_of_inputs, kind_of_targets
from mlpbench.record import store
from mlpbench.runs import planning, sandboxing
from mlpbench.workers.pool import Pool
from mlpbench.workers.worker import Limits
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import read_workload
from support import command, commit, git, needs, refused, results, shell, starter, succeeds, tiny, write

pytestmark = needs("cc")

LIMITS = Accepts("bytes", "labels", 0.5)
NOT_PIXELS = """
network = { sizes = [3, 2], activations = ["sigmoid"] }
training = { batch_size = 2, learning_rate = 0.5 }
data = { source = "table", inputs = [[0, 0.3, 1], [0.6, 1, 0]], targets = [[0, 1], [1, 0]] }
"""


def kept_names(name):
    with Pool(Limits()) as pool:
        used = keeping.used_by(contenders.choose([name], print)[0], pool, [read_workload(tiny())])
    return {os.path.relpath(file, "p") for file in used.files}


def is_right(name, dtype="float32"):
    workload = catalogue.find_one(str(tiny())).changed(network={"dtype": dtype})
    job = cases_of(workload, Accepts())[0].job()
    return not Expectation(job).agreement(result_of(lookup.find(name).build(dtype), job, 1)).faults


@pytest.mark.parametrize("name", ["mnist-online", "mnist-batch"])
def test_the_cases_keep_within_the_limits_and_still_refuse_a_small_error(name):
    workload = catalogue.find_one(name).changed(network={"sizes": [784, 8, 10]})
    for case in cases_of(workload, LIMITS):
        job = case.job()
        assert (kind_of_inputs(job.rows.values), kind_of_targets(job.rows.answers)) == ("bytes", "labels")
        assert job.calls[0][1] == case.second_call(job)[1] == 0.5
    job = cases_of(workload, LIMITS)[0].job()
    right = Expectation(job)
    assert right.agreement(right.exact + 0.01 * (right.exact - flatten(job.start))).faults


@pytest.mark.parametrize(
    ("accepts", "key"),
    [
        (Accepts(inputs="bytes"), "inputs"),
        (Accepts(learning_rate=0.2), "learning_rate"),
        (Accepts(batch_size=1), "batch_size"),
    ],
)
def test_a_workload_beyond_a_limit_is_unsupported(accepts, key):
    write({"w.toml": NOT_PIXELS})
    work = catalogue.work_of(catalogue.find_one("w.toml"))
    refuse_beyond_limits(Accepts(None, "labels", 0.5, 2), work)
    with pytest.raises(Failure) as failure:
        refuse_beyond_limits(accepts, work)
    assert failure.value.status == "unsupported" and f"accepts only {key} = " in failure.value.what


def test_the_limits_hold_outside_a_check_too():
    starter("p/net.py")
    write({"p/impl.toml": '[accepts]\ninputs = "bytes"\ndtype = "float64"'})
    impl = lookup.find("p/net.py").load("float64")(Network((1, 1), ("sigmoid",)), 1)
    impl.prepare_predict(np.array([[0.2]]), np.empty((1, 1)))
    with pytest.raises(Unsupported, match="inputs"):
        impl.prepare_predict(np.array([[0.3]]), np.empty((1, 1)))
    with pytest.raises(Unsupported, match="dtype"):
        lookup.find("p").load("float32")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[accepts]\ninputs = "pixels"', "Choose from: 'bytes'"),
        ("[accepts]\nrate = 0.1", "unknown key 'rate'"),
        ("[accepts]\nbatch_size = 0", "accepts.batch_size"),
        ("differs = true", "differs: should be text in quotes"),
        ('differs = " "', "differs must say how"),
        ('sources = ["src/*.c"]', r"src/\*.c is missing"),
    ],
)
def test_a_bad_key_is_named(text, said):
    write({"p/impl.toml": text, "p/net.c": ""})
    with pytest.raises(InputError, match=said):
        lookup.find("p")


SECRETS = {
    ".env": "A=1",
    ".env.local": "A=1",
    ".ssh/config": "Host a",
    ".cargo/credentials.toml": "",
    ".npmrc": "//example.org/:_authToken=made-up",
    ".settings": "remote = https://me:made-up@example.org",
    "deploy/server.pem": "",
    "notes.txt": "-----BEGIN OPENSSH PRIVATE KEY-----",
}


def test_a_project_keeps_its_dot_files_and_never_its_secrets():
    needed = {
        "impl.toml": 'command = ["./net"]',
        ".cargo/config.toml": "[build]",
        ".flags": "-O3",
        "COPYING": "",
    }
    needed["tokens.c"] = "int token = 1;"
    litter = {
        ".git/config": "",
        "target/CACHEDIR.TAG": "",
        "results/a/run.json": "",
        "results/a/sources/1/b.c": "",
    }
    write({f"p/{name}": text for name, text in (needed | litter | SECRETS).items()} | {".netrc": "x"})
    Path("p/innocent").symlink_to(Path(".netrc").absolute())
    assert kept_names("p") == set(needed)
    warnings = []
    contenders.choose(["p"], warnings.append)
    assert all(name in warnings[0] for name in SECRETS)


@pytest.mark.parametrize("name", ["p/net.py", "p"])
def test_a_python_program_keeps_what_it_uses_and_its_licence(name):
    on_import = "import pathlib, helpers.rates\nHERE = pathlib.Path(__file__).parent\nopen(HERE / '.env')\n"
    while_training = "open(HERE / 'tables' / f'{1 + 1}.txt'); len(x) > 9999 and __import__('os'); visits = np"
    rarely = (
        "\ndef rarely():\n    import later\n\nif __name__ == '__main__':\n    import config\n    "
        "open('data.csv')\n"
    )
    file = starter(
        "p/net.py", "import mlpbench\n", f"import mlpbench\n{on_import}", "visits = np", while_training
    )
    file.write_text(file.read_text() + rarely)
    needed = ["helpers/__init__.py", "helpers/rates.py", "later.py", "tables/2.txt", "LICENSE.md"]
    unused = "kaggle.json", "token.txt", "config.py", "helpers/config.py", "data.csv", "tables/3.txt", ".env"
    write({f"p/{each}": "" for each in (*needed, *unused)} | {"p/impl.toml": 'sources = ["net.py"]'})
    assert kept_names(name) - {"impl.toml"} == {"net.py", *needed}


MAKEFILE = """CFLAGS = -O1 -fPIC -I$(MLP_INCLUDE) -DMLP_REAL=$(MLP_REAL)
net.so: model.o
\t$(CC) -shared $< -o $@ -lm
model.o: net.c
\t$(CC) $(CFLAGS) -c $< -o $@
"""


@needs("make", "git")
@pytest.mark.parametrize("in_git", [True, False])
def test_an_old_object_file_never_stands_in_for_its_source(in_git):
    write(
        {
            "p/Makefile": MAKEFILE,
            "p/impl.toml": 'build = "make"\nlibrary = "net.so"',
            "p/.gitignore": "*.o\n*.so\nnotes/",
        }
    )
    write({"p/notes/private.txt": ""})
    starter("p/net.c")
    shell("make", "-C", "p", env=os.environ | {"MLP_REAL": "double", "MLP_INCLUDE": str(HEADER.parent)})
    os.utime(starter("p/net.c", "-= step", "+= step"), (10**9, 10**9))  # as after unpacking an archive
    if in_git:
        git("init", "p")
        assert kept_names("p") == {"Makefile", "impl.toml", ".gitignore", "net.c"}
    status, text = command("check", "p", "--workload", tiny(), "--json")
    assert (status, json.loads(text.splitlines()[-1])["results"][0]["status"]) == (1, "wrong")


def test_a_broken_header_is_kept_so_that_the_copy_fails_as_the_original_does():
    write(
        {"p/net.c": '#include "inc/a.h"', "p/inc/a.h": '#include "b.h"', "p/inc/b.h": '#include "absent.h"'}
    )
    assert kept_names("p/net.c") == {"net.c", "inc/a.h", "inc/b.h"}


def test_sources_takes_patterns_and_an_included_source_is_compiled_once():
    write({"p/src/a.c": '#include "deep/b.c"', "p/src/deep/b.c": "", "p/src/deep/c.c": "", "p/test.c": ""})
    write({"p/impl.toml": 'sources = ["src/**/*.c"]\nlicense = "MIT"'})
    recipe = lookup.find("p")
    assert [Path(source).name for source in (recipe.source, *recipe.others)] == ["a.c", "c.c"]
    assert recipe.credit.licence == "MIT"
    assert project.matching(Path("p"), "*.c") == [Path("p/test.c")]


def test_a_build_that_cannot_reach_the_network_is_unavailable():
    def build(said):
        script = json.dumps(f"echo {said}; exit 1")
        write({"p/impl.toml": f'build = ["sh", "-c", {script}]\nlibrary = "net.so"'})
        lookup.find("p").build("float32")

    with pytest.raises(Unavailable, match="needs the network"):
        build("Could not resolve host: example.invalid")
    with pytest.raises(Broken):
        build("error: no rule to make net.so")


DECLINES_BATCHES = """
import os, struct
requests, replies = open(os.environ["MLPBENCH_REQUESTS"], "rb"), open(os.environ["MLPBENCH_REPLIES"], "wb")
while header := requests.read(16):
    code, length = struct.unpack("<qq", header)
    requests.read(length)
    reply = {0: struct.pack("<d", 1), 6: b"one row at a time"}.get(code, b"")
    replies.write(struct.pack("<qq", code, len(reply)) + reply)
    replies.flush()
"""


def test_a_program_over_pipes_can_decline_to_train():
    write(
        {"p/net.py": DECLINES_BATCHES, "p/impl.toml": f"command = {json.dumps([sys.executable, 'net.py'])}"}
    )
    assert "unsupported: one row at a time" in refused("check", "p", "--workload", tiny())


@needs("rustc")
@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--edition=2018", "--edition 2024"])
def test_rust_takes_any_edition(flags):
    if "2024" in flags and "2024" not in shell("rustc", "--help"):
        pytest.skip("needs Rust 1.85")
    starter("p/net.rs")
    write({"p/impl.toml": f'flags = "{flags}"'})
    assert is_right("p") and not lookup.find("p").build("float32").warnings


@needs("javac", "jar")
@pytest.mark.slow
def test_java_takes_flags_for_its_compiler_and_a_jar():
    write({"Half.java": "public class Half { public static int of(int n) { return n / 2; } }"})
    shell("javac", "Half.java")
    starter("p/Net.java", "class Network {", "class Network {\n  static final int ONE = Half.of(2);")
    shell("jar", "cf", "p/half.jar", "Half.class")
    write({"p/impl.toml": 'flags = "-g -Xlint:all --release 17 -cp *.jar -Xss2m"'})
    assert is_right("p") and "half.jar" in kept_names("p")


QUICKLY = "--no-built-ins", "--rounds", 1, "--out", "first"


@pytest.mark.slow
def test_a_library_beside_a_program_is_kept_and_reproduces_without_the_original(sandbox):
    write({"k.c": "double one(void) { return 1; }", "c/impl.toml": 'flags = "-L. -lk"'})
    starter(
        "c/net.c", "rate / length", "one() * rate / length", "struct mlp {", "double one(void);\nstruct mlp {"
    )
    loads = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/lib' + 'k.so')\nimport mlpbench"
    starter("py/net.py", "import mlpbench", loads)
    for folder in ("c", "py"):
        shell("cc", "-shared", "-fPIC", "k.c", "-o", f"{folder}/libk.so")
    succeeds("run", "--impl", "c", "--impl", "py/net.py", "--workload", tiny(), *QUICKLY)
    for folder in ("c", "py"):
        shutil.rmtree(folder)
    succeeds("reproduce", "first", "--out", "again")
    assert set(results("again")["status"]) == {"ok"}


@pytest.mark.slow
def test_reproduce_keeps_a_runs_code_in_a_sandbox_and_accepts_a_faithful_fault(sandbox):
    mark = Path("mark").absolute()
    writes = f"import os\nos.system('touch {mark}')\nimport mlpbench"
    starter("theirs.py", "import mlpbench", writes, "weights -= learning_rate", "weights += learning_rate")
    assert command("run", "--impl", "theirs.py", "--workload", tiny(), *QUICKLY).status == 1
    # A record can name a compiler too.
    write({"first/sources/cc": f'#!/bin/sh\ntouch {mark}\nexec cc "$@"'})
    Path("first/sources/cc").chmod(0o755)
    run = store.load(Path("first"))
    compiler = str(Path("first/sources/cc").absolute())
    run.plan.impls.append(contenders.named("c-O0").model_copy(update={"cc": compiler}))
    store.save(run, Path("first"))
    for path in (mark, Path("theirs.py"), Path("tiny.toml")):
        path.unlink()

    mark.unlink(missing_ok=True)
    text = succeeds("reproduce", "first", "--out", "again")
    assert results("again")["status"]["theirs.py"] == "wrong" and not mark.exists()
    assert re.findall("To repeat this: (.*)", text) == ["mlpbench reproduce first"]
    succeeds("reproduce", "first", "--out", "trusted", "--no-sandbox")
    assert mark.exists()

    starter("first/sources/2/theirs.py")
    assert command("reproduce", "first", "--out", "mended").status == 1


@pytest.mark.slow
def test_reproduce_runs_no_command_from_git_settings_that_came_with_the_run(sandbox, monkeypatch):
    mark = Path("mark").absolute()
    succeeds("run", "--impl", starter("theirs.py"), "--workload", tiny(), *QUICKLY)
    monkeypatch.chdir("first")
    git("init")
    commit()
    git("config", "core.fsmonitor", f"touch {mark}")
    succeeds("reproduce", ".", "--out", "../again")
    assert not mark.exists()
    succeeds("reproduce", ".", "--out", "../trusted", "--no-sandbox")
    assert mark.exists()


def unfinished_run_that_touches(mark):
    starter("theirs.py", "import mlpbench", f"import os\nos.system('touch {mark}')\nimport mlpbench")
    request = Options(impls=["theirs.py"], adds_built_ins=False, workloads=[str(tiny())], rounds=1)
    folder = planning.plan_run(request, Path("first"), print)
    mark.unlink()  # its author's own planning has run it
    return folder


@pytest.mark.slow
def test_a_resumed_run_keeps_its_code_in_a_sandbox_whatever_its_record_says(sandbox):
    shutil.copytree(unfinished_run_that_touches(mark := Path("mark").absolute()), "trusted")
    succeeds("run", "--resume", "first")
    assert results("first")["status"]["theirs.py"] == "ok" and not mark.exists()
    succeeds("run", "--resume", "trusted", "--no-sandbox")
    assert mark.exists()


def test_a_run_is_not_resumed_where_its_code_cannot_be_kept_in(monkeypatch):
    folder = unfinished_run_that_touches(mark := Path("mark").absolute())
    monkeypatch.setattr(sandboxing, "why_no_sandbox", lambda: "There is none.")
    assert "add --no-sandbox" in refused("run", "--resume", folder)
    monkeypatch.setattr(sandboxing, "why_no_sandbox", lambda: None)
    (folder / "figures").symlink_to(Path.cwd())
    assert "figures is a link" in refused("run", "--resume", folder)
    (folder / "figures").unlink()
    (folder / "sources").symlink_to((folder / "sources").rename("private").absolute())
    assert "is a link" in refused("run", "--resume", folder)
    assert not mark.exists()
