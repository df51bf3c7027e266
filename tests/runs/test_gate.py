"""`mlpbench compare REV REV`."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT, command, commit, edited, git, needs, refused, shell, starter, tiny

pytestmark = needs("git", "cc")
# A sleep sets a floor under the time, however busy the machine is.
SLOW = (
    "<string.h>",
    "<string.h>\n#include <unistd.h>",
    "const mlp_real step",
    "usleep(1000); const mlp_real step",
)


@pytest.fixture(autouse=True)
def repository():
    git("init")
    tiny()


def compared(*options):
    status, text = command("compare", "HEAD~1", "HEAD", "--workload", "tiny.toml", "--json", *options)
    return status, {row["impl"]: row for row in json.loads(text.splitlines()[0])["rows"]}


def test_each_kind_of_change_gets_its_verdict_and_the_working_tree_is_left_alone():
    changes = {
        "slower.c": SLOW,
        "wrong.c": ("-= step", "+= step"),
        "picky.c": ("if (spec->layers", 'return "none"; if (spec->layers'),
    }
    for name in (*changes, "gone.c"):
        starter(f"src/{name}")
    commit()
    for name, change in changes.items():
        starter(f"src/{name}", *change)
    Path("src/gone.c").rename("src/new.c")
    starter("src/unfinished.c", "-= step", "-= oops")
    commit()
    Path("src/slower.c").write_text("an edit that was never committed")
    state = git("status", "--porcelain")

    status, rows = compared("--impl", "src", "--markdown", ".git/comment.md")
    assert status == 1 and git("status", "--porcelain") == state
    assert {impl: (row["verdict"], row["regression"]) for impl, row in rows.items()} == {
        "slower.c": ("slower", True),
        "wrong.c": ("wrong", True),
        "picky.c": ("unsupported", True),
        "gone.c": ("unavailable", True),
        "new.c": ("new", False),
        "unfinished.c": ("crashed", True),
    }
    assert rows["slower.c"]["low"] <= rows["slower.c"]["speedup"] <= rows["slower.c"]["high"] < 1
    assert re.search(r"\| tiny \| slower.c \|.*\| regression \|", Path(".git/comment.md").read_text())


def test_built_ins_come_from_each_revision():
    shutil.copytree(ROOT / "impls", "impls", ignore=shutil.ignore_patterns("__pycache__"))
    starter("src/mlpbench/marker.py")
    commit()
    for file, old, new in (
        ("numpy/__init__.py", "error *= learning_rate / len(x)", "error *= learning_rate"),
        ("c/portable.c", "void mlp_train(", "no such type mlp_train("),
    ):
        Path("impls", file).write_text(edited(Path("impls", file).read_text(), old, new))
    commit()
    status, rows = compared("--impl", "numpy", "--impl", "c-O0")
    assert (status, rows["numpy"]["verdict"], rows["c-O0"]["verdict"]) == (1, "wrong", "crashed")
    assert rows["numpy"]["regression"] and rows["c-O0"]["regression"]


def test_comparing_nothing_is_an_error():
    starter("net.c", "return net;", "return net")
    commit()
    commit()
    sides = "compare", "HEAD~1", "HEAD", "--workload", "tiny.toml"
    assert "Nothing could be compared" in refused(*sides, "--impl", "net.c")
    assert "name your file" in refused(*sides)
    assert "neither revision has other.c" in refused(*sides, "--impl", "other.c")
    assert "comes with mlpbench" in refused(*sides, "--impl", "numpy")
    assert "outside the repository" in refused(*sides, "--impl", ROOT / "examples/by_neuron.c")
    assert "neither a run's folder nor a revision" in refused("compare", "HEAD", "nowhere")


def test_the_example_for_github_passes_a_faster_commit_and_writes_the_summary():
    starter("net.c", *SLOW)
    commit()
    starter("net.c")
    commit()
    workflow = (ROOT / "examples/guard.yml").read_text()
    (line,) = re.findall(r"run: (mlpbench .*)", workflow)
    variables = {
        "GITHUB_STEP_SUMMARY": "summary.md",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    assert "No regression" in shell(
        "bash", "-ec", edited(line, "mnist-batch", "tiny.toml"), env=os.environ | variables
    )
    assert "| faster |" in Path("summary.md").read_text()


def test_a_range_of_commits_is_filed_past_one_that_does_not_build_and_is_not_repeated():
    for name in ("asv.conf.json", ".gitignore"):
        shutil.copy(ROOT / name, name)
    first = commit()
    commit()  # which lacks the file
    commits = []
    for changes in (("return net;", "return net"), ()):
        starter("src/net.c", *changes)
        commits.append(commit())
    Path("src/net.c").write_text("an edit that was never committed")
    options = "--impl", "src/net.c", "--no-built-ins", "--workload", "tiny.toml", "--rounds", 1

    status, text = command("run", *options, "--commits", f"{first}..HEAD")
    assert status == 1 and "Passed over" in text and "does not compile" in text
    for each, has_time in zip(commits, (False, True), strict=True):
        (file,) = Path("results/asv").glob(f"*/{each[:8]}-*clean*.json")
        results = json.loads(file.read_text())["results"]
        ((values, (names,), *_),) = [
            result for name, result in results.items() if name.startswith("training")
        ]
        assert (values[names.index("'net.c'")] is not None) == has_time
    assert command("run", *options, "--commits", f"{first}..HEAD").text.count("done before") == 2
