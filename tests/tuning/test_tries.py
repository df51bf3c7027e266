"""`mlpbench try`."""

import json
import signal
from pathlib import Path

import pytest

from support import command, needs, refused, spawn, starter, succeeds, tiny

pytestmark = needs("cc")
# A sleep sets a floor under the time, however busy the machine is.
SLOW = (
    "<string.h>",
    "<string.h>\n#include <unistd.h>",
    "const mlp_real step",
    "usleep(2000); const mlp_real step",
)


def tried(*options):
    status, text = command("try", "mine.c", "--workload", tiny(), "--json", *options)
    return status, json.loads(text)


@pytest.mark.slow
def test_versions_are_compared_kept_and_given_back():
    slow = starter("mine.c", *SLOW).read_text()
    status, first = tried()
    assert (status, first["status"], first["against_previous"]) == (0, "ok", None)
    assert first["seconds_per_sample"] > 0.9 * 0.002 / 16

    starter("mine.c", "-= step", "+= step")
    status, wrong = tried()
    assert (status, wrong["status"], wrong["seconds_per_sample"]) == (1, "wrong", None)

    starter("mine.c")
    assert "Against version 1 (the previous one, and the best until now)" in succeeds(
        "try", "mine.c", "--workload", tiny()
    )
    assert "3 (best)" in succeeds("try", "mine.c", "--workload", tiny(), "--list")
    assert list(Path("results/tries").rglob("progress.svg"))

    Path("mine.c").write_text("never tried")
    assert "kept as version 4" in succeeds("try", "mine.c", "--workload", tiny(), "--restore", 1)
    assert Path("mine.c").read_text() == slow
    assert tried()[1]["against_previous"]["speedup"] < 1
    Path("mine.c").unlink()
    succeeds("try", "mine.c", "--workload", tiny(), "--restore", 4)
    assert Path("mine.c").read_text() == "never tried"
    assert "no version 9" in refused("try", "mine.c", "--workload", tiny(), "--restore", 9)


@pytest.mark.slow
def test_a_slower_version_is_not_crowned_because_the_best_failed_once():
    fails = f'if (!access("{Path("fail").absolute()}", F_OK)) abort(); return net;'
    starter("mine.c", *SLOW[:2], "return net;", fails)
    tried()
    Path("fail").touch()
    starter("mine.c", *SLOW)
    assert "Version 1 (the previous one, and the best until now) has no time" in succeeds(
        "try", "mine.c", "--workload", tiny()
    )
    assert "1 (best)" in succeeds("try", "mine.c", "--workload", tiny(), "--list")


@pytest.mark.slow
def test_watching_answers_each_save():
    starter("mine.c", "return net;", "return net")
    with spawn("try", "mine.c", "--workload", tiny(), "--watch", "--json") as process:
        answers = (json.loads(line) for line in process.stdout if line.startswith("{"))
        assert next(answers)["status"] == "crashed"
        starter("mine.c")
        assert next(answers)["status"] == "ok"
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[0]


def test_only_a_file_can_be_tried():
    assert "no file of yours" in refused("try", "numpy")
    assert "no such file" in refused("try", "missing.c")


def test_a_folder_behind_a_link_finds_and_restores_the_files_above_it():
    (real := Path("far", "project")).mkdir(parents=True)
    right = (source := starter("far/net.c")).read_text()
    (real / "impl.toml").write_text('sources = ["../net.c"]')
    Path("near").symlink_to(real)
    assert "version 1: right" in succeeds("try", "near", "--workload", tiny())
    source.write_text("lost")
    succeeds("try", "near", "--workload", tiny(), "--restore", 1)
    assert source.read_text() == right and not Path("net.c").exists()
