"""The process behind `isolation.Supervisor`: it forks a child for each task, and watches it."""

import ctypes
import errno
import gc
import importlib
import os
import pickle
import resource
import select
import signal
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import BinaryIO, NoReturn

import psutil
from threadpoolctl import threadpool_info

from mlpbench.errors import Broken, Unavailable, Unsupported
from mlpbench.harness import suite
from mlpbench.harness.isolation import Failure, Limits
from mlpbench.impls import registry

MAX_OUTPUT_BYTES = 2**20
MAX_FILE_BYTES = 2**28
KEPT_CHARACTERS = 4000
POLL_SECONDS = 0.1
PR_SET_PDEATHSIG = 1
FINISHED = b"mlpbench: finished"  # ends the messages of a child that lived to the end


def warm_up(framework: str) -> None:
    """Do once what every child would do. No compiled library is loaded here: it could change the others."""
    for entry in registry.BUILT_IN.values():
        if (
            not registry.why_unavailable(entry)
            and isinstance(entry.code, registry.Installed)
            and entry.code.needs in (None, framework)
        ):
            with suppress(Broken):  # the child will meet it again, and report it
                registry.load(entry, "float64")
    importlib.import_module("mlpbench.harness.check")
    importlib.import_module("mlpbench.harness.race")
    suite.standard_workloads()
    threadpool_info()
    gc.freeze()  # or each child's first collection would copy every page


def serve(parent: Connection, framework: str) -> None:
    warm_up(framework)
    with suppress(EOFError, ConnectionError):
        while True:
            limits, task = parent.recv(), parent.recv_bytes()
            with tempfile.TemporaryDirectory(prefix="mlpbench-", ignore_cleanup_errors=True) as scratch:
                parent.send(supervise(parent, task, limits, scratch))


def supervise(parent: Connection, task: bytes, limits: Limits, scratch: str) -> tuple[bytes, Failure | None]:
    """What the child sent, and why it stopped if it could not say so itself."""
    messages, messages_in = os.pipe()
    output, output_in = os.pipe()
    if not (pid := os.fork()):
        parent.close()
        be_child(task, messages_in, output_in, scratch)
    os.close(messages_in)
    os.close(output_in)
    received = {messages: bytearray(), output: bytearray()}
    try:
        failure = watch(psutil.Process(pid), parent, received, limits)
    finally:
        status = kill_tree(pid)
        for pipe in received:
            os.close(pipe)
    if failure is None and not received[messages].endswith(FINISHED):
        failure = Failure("crashed", how_it_died(status))
    if failure:
        failure = Failure(
            failure.status,
            failure.reason,
            received[output][-KEPT_CHARACTERS:].decode(errors="replace").strip(),
        )
    return bytes(received[messages].removesuffix(FINISHED)), failure


def watch(
    child: psutil.Process, parent: Connection, received: dict[int, bytearray], limits: Limits
) -> Failure | None:
    messages, output = received
    open_pipes, last_message, next_poll = list(received), time.monotonic(), time.monotonic() + POLL_SECONDS
    while not received[messages].endswith(FINISHED):
        ended = child.status() == psutil.STATUS_ZOMBIE
        ready = select.select([parent.fileno(), *open_pipes], [], [], 0 if ended else POLL_SECONDS)[0]
        if parent.fileno() in ready:
            raise EOFError  # it sends nothing during a task, so it has gone
        if ended and not ready:
            break
        for pipe in ready:
            received[pipe] += (chunk := os.read(pipe, 2**20))
            if not chunk:
                open_pipes.remove(pipe)
            elif pipe == messages:
                last_message = time.monotonic()
        if len(received[output]) > MAX_OUTPUT_BYTES:
            return Failure("crashed", f"flooded its output with more than {MAX_OUTPUT_BYTES >> 20} MB")
        if time.monotonic() - last_message > limits.seconds:
            return Failure("timeout", f"gave no answer within {limits.seconds:g} s")
        if time.monotonic() > next_poll:
            next_poll = time.monotonic() + POLL_SECONDS
            if resident_bytes(child) > limits.megabytes << 20:
                return Failure("crashed", f"ran out of memory: it used more than {limits.megabytes:,} MB")
    return None


def resident_bytes(child: psutil.Process) -> int:
    total = 0
    for process in [child, *child.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def kill_tree(pid: int) -> int:
    """Returns the child's wait status."""
    for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
        with suppress(psutil.Error):
            process.kill()
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)  # descendants whose parents have died
    return os.waitpid(pid, 0)[1]


def how_it_died(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"called exit({os.WEXITSTATUS(status)})"
    number = os.WTERMSIG(status)
    cause = ", which often means that the machine ran out of memory" if number == signal.SIGKILL else ""
    return f"died of signal {number} ({signal.strsignal(number)}){cause}"


def be_child(task: bytes, messages: int, output: int, scratch: str) -> NoReturn:
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.chdir(scratch)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
        with os.fdopen(messages, "wb") as pipe:
            pickle.dump(perform(task, pipe), pipe)
            pipe.write(FINISHED)
    finally:
        os._exit(0)


def perform(task: bytes, pipe: BinaryIO) -> Failure | OSError | None:
    try:
        function, arguments = pickle.loads(task)
        for message in function(*arguments):
            pickle.dump(message, pipe)
            pipe.flush()
    except Unsupported as error:
        return Failure(
            "unavailable" if isinstance(error, Unavailable) else "unsupported", " ".join(str(error).split())
        )
    except SystemExit as error:
        return Failure("crashed", f"called exit({error.code!r})")
    except MemoryError as error:
        return Failure("crashed", f"ran out of memory: {error}".removesuffix(": "))
    except BaseException as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return error  # the machine's fault, and the end of the run
        described = str(error) if isinstance(error, Broken) else f"raised {registry.own_traceback(error)}"
        reason, _, details = described.partition("\n")
        return Failure("crashed", reason[:300], details[:KEPT_CHARACTERS])
    return None


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[2])
    os._exit(0)  # unloading the frameworks takes seconds, and there is nothing to save
