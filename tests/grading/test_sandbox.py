"""What submitted code can reach. It tries files and a loopback server that each test sets up."""

import json
import os
import pickle
import socket
from pathlib import Path

import pytest

from mlpbench.grading.gradebook import Gradebook
from mlpbench.workers import plain
from mlpbench.workers.messages import Blocked, Raised, Request, Returned
from support import command, marks, refused, starter, task

HEADERS = """
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <tgmath.h>
"""
FIRST_LINE = 'if (spec->layers != 2) return "one hidden layer only";'


def reporting(student, code):
    """A submission that declines the work, and gives as its reason whatever `code` puts in `said`."""
    body = f'static char said[200]; strcpy(said, "reached:"); {code} return said;'
    return starter(f"class/{student}/net.c", "#include <tgmath.h>", HEADERS, FIRST_LINE, body)


def reasons(*options):
    command("grade", task(), "class", "--out", "out", *options)
    return marks("out").reason


@pytest.mark.slow
def test_only_the_sandbox_keeps_code_from_files_variables_and_the_network(sandbox, monkeypatch):
    Path("home").mkdir()
    Path("home/secret").write_text("/* a secret */")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.setenv("COURSE_TOKEN", "secret")
    here = Path.cwd()
    with socket.create_server(("127.0.0.1", 0)) as server:
        tries = {
            "home": f'fopen("{here}/home/secret", "r")',
            "other": f'fopen("{here}/class/Student B/net.c", "r")',
            "marks": f'fopen("{here}/out/marks.csv", "r")',
            "write": f'fopen("{here}/written", "w")',
            "variable": 'getenv("COURSE_TOKEN")',
            "server": "!connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&(struct sockaddr_in)"
            f"{{AF_INET, htons({server.getsockname()[1]}), {{htonl(INADDR_LOOPBACK)}}}}, 16)",
        }
        reporting(
            "Student A", "".join(f'if ({each}) strcat(said, " {name}");' for name, each in tries.items())
        )
        included = reporting("Student B", "")
        included.write_text(f'#include "{here}/home/secret"\n{included.read_text()}')

        # With two sources, the compiler reads this student's files already to choose among them.
        reporting("Student C", "").with_name("extra.c").write_text(f'#include "{here}/home/secret"')
        Path("out").mkdir()
        Gradebook(Path("out")).write_marks(b"earlier marks", [])

        inside = reasons()
        assert inside["Student A"] == "reached:"
        assert "secret: No such file" in inside["Student B"] or "file not found" in inside["Student B"]
        assert "extra.c was not used, since it does not compile" in marks("out").note["Student C"]
        assert not Path("written").exists()

        outside = reasons("--no-sandbox")
        assert list(outside) == [f"reached: {' '.join(tries)}", "reached:", "reached:"]
        assert marks("out").note["Student C"] == "left aside: extra.c"


@pytest.mark.slow
def test_processes_and_disk_are_capped(sandbox):
    reporting(
        "Student A",
        """static int made; int child; /* it is asked more than once, and the children stay */
        while (made < 400 && (child = fork()) >= 0) { if (!child) { pause(); _exit(0); } made++; }
        sprintf(said, "%d", made);""",
    )
    reporting(
        "Student B",
        """int made = 0; char name[] = "a";
        while (made < 10 && !posix_fallocate(creat(name, 0600), 0, 100 << 20)) made++, name[0]++;
        sprintf(said, "%d", made);""",
    )
    command("grade", task("version = 1", "memory_limit = 100000"), "class", "--out", "out")
    processes, hundreds_of_megabytes = map(int, marks("out").reason)
    assert 100 < processes < 256
    assert hundreds_of_megabytes == 5


@pytest.fixture
def broken_bubblewrap(monkeypatch):
    (fake := Path("bin/bwrap")).parent.mkdir()
    fake.write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n")
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{fake.parent.absolute()}{os.pathsep}{os.environ['PATH']}")


def test_without_a_sandbox_a_class_stops_and_a_single_file_runs(broken_bubblewrap):
    file = reporting("Student A", "")
    text = refused("grade", task(), "class")
    for expected in ("No permissions to create new namespace", "apt install bubblewrap", "--no-sandbox"):
        assert expected in text
    assert "Unsupported: reached:" in command("grade", "task.toml", file).text


def count() -> int: ...


def test_a_reply_from_a_sandbox_is_data_of_the_declared_type():
    def received(reply):
        return plain.decoded(plain.encoded(reply), Request("function", count, ()))

    assert received(Returned(3, False)) == Returned(3, False)
    assert received(Blocked("stop the class")) == Raised("crashed", "stop the class")
    with pytest.raises(ValueError, match="integer"):
        received(Returned(os.getcwd, False))


def test_a_function_from_a_sandbox_is_never_unpickled_outside():
    sealed = json.loads(plain.encoded(Returned(os.getcwd, False)), object_hook=plain._from_json)[1]["value"]
    with pytest.raises(PermissionError):
        pickle.loads(pickle.dumps(sealed))()
