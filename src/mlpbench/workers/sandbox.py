"""What untrusted code may see and use. bubblewrap enforces it. docs/grading.md says what it leaves open."""

import os
import resource
import shutil
import site
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

HOW_TO_INSTALL = (
    "It needs Linux, and bubblewrap 0.7 or later (Debian and Ubuntu: apt install bubblewrap). "
    "In a container, it also needs the right to make namespaces"
)
SCRATCH = "/tmp"  # inside: the only place to write, apart from shared memory. It lives in memory.
SCRATCH_BYTES, SHARED_MEMORY_BYTES = 512 << 20, 64 << 20
MOST_PROCESSES = 256  # threads count too
FIRST_SPARE_USER = 65000  # Debian keeps the ids from here to 65533 free

SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "sys/devices/system/cpu")
SETTINGS = ("etc/alternatives", "etc/ld.so.*", "etc/java*", "etc/crypto-policies")
# Of the folder that holds a Python or a compiler, only these parts. It may be somebody's project as well.
INSTALLED_PARTS = ("bin", "lib", "lib64", "libexec", "include", "conf", "*-linux-*", "pyvenv.cfg")
PACKAGES = ("mlpbench", "mlpbench.benchmarks", "mlpbench.impls", "mlpbench.reports")
PASSED_VARIABLES = (
    *("PATH", "PYTHONPATH", "LANG", "LC_", "CC", "CXX", "RUSTUP_"),
    *("OMP_", "OPENBLAS_", "MKL_", "VECLIB_", "NUMBA_", "JAX_", "NPY_"),
)
RUSTUP = Path(os.environ.get("RUSTUP_HOME", "~/.rustup")).expanduser()


@dataclass(frozen=True)
class Sandbox:
    """Its code sees the system's programs, Python and these, all read-only. It has no network."""

    readable: tuple[Path, ...] = ()
    programs: tuple[str, ...] = ()  # compilers, which may be installed anywhere
    hidden: tuple[Path, ...] = ()  # even if they lie inside something readable

    def command(self) -> list[str]:
        """What goes before the command that is to run inside."""
        words: list[object] = ["bwrap", "--die-with-parent", "--new-session"]
        words += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
        words += ["--proc", "/proc", "--dev", "/dev"]
        for writable, size in ((SCRATCH, SCRATCH_BYTES), ("/dev/shm", SHARED_MEMORY_BYTES)):
            words += ["--perms", "1777", "--size", size, "--tmpfs", writable]
        shown = self._shown()
        for path in shown:
            words += ["--perms", "0755", "--dir", path.parent, "--ro-bind", path, path]
        for path in filter(Path.exists, self.hidden):
            for folder in (folder for folder in shown if path.resolve().is_relative_to(folder.resolve())):
                inside = folder / path.resolve().relative_to(folder.resolve())
                words += ["--tmpfs", inside] if path.is_dir() else ["--ro-bind", os.devnull, inside]
                words += ["--remount-ro", inside]
        words += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", SCRATCH, "--"]
        return list(map(str, words))

    def _shown(self) -> list[Path]:
        wanted = {path for path in (*_installed(self.programs), *self.readable) if path.exists()}
        return sorted(path for path in wanted if not wanted.intersection(path.parents))


def _installed(programs: tuple[str, ...]) -> Iterator[Path]:
    yield from (Path("/", name) for name in SYSTEM)
    yield from (path for pattern in SETTINGS for path in Path("/").glob(pattern))
    found = [Path(path).absolute() for program in programs if (path := shutil.which(program))]
    prefixes = [Path(sys.prefix), Path(sys.base_prefix)]
    prefixes += [path.parent.parent for link in found for path in (link, link.resolve())]
    yield from (path for prefix in prefixes for part in INSTALLED_PARTS for path in prefix.glob(part))
    yield from found
    yield from (Path(path) for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    yield from (Path(str(files(package))) for package in PACKAGES)
    if "rustc" in programs:
        yield RUSTUP


def passed(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that a sandbox gets. The others may hold secrets."""
    return {name: value for name, value in variables.items() if name.startswith(PASSED_VARIABLES)}


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    places = {"HOME": SCRATCH, "MLPBENCH_CACHE": f"{SCRATCH}/cache", "RUSTUP_HOME": str(RUSTUP)}
    return passed(variables) | places | {"PYTHONUSERBASE": site.getuserbase()}


def give_up_rights(core: int) -> None:
    """The first step inside. No limit on processes binds root, so root becomes a user who owns nothing.

    That limit counts all of a user's processes, so sandboxes on different cores get different users.
    """
    if os.getuid() == 0:
        user = FIRST_SPARE_USER + core % 500
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    most = min(MOST_PROCESSES, resource.getrlimit(resource.RLIMIT_NPROC)[1] % 2**63)
    resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
