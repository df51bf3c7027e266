"""The project's shape: its layers, its wheel and its docs."""

import ast
import os
import re
import shutil
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest

from mlpbench import __main__ as entry_point
from support import ROOT, needs, results, shell, succeeds

LAYERS = [
    {"network", "workers"},
    {"impls", "data"},
    {"toolchains", "workloads"},
    {"correctness", "models", "record"},
    {"timing"},
    {"profiling"},
    {"reports", "benchmarks"},
    {"runs"},
    {"grading"},
    {"cli"},
]
FOLDERS = {
    path.name: path
    for path in [ROOT / "impls", ROOT / "benchmarks", ROOT / "reports", *ROOT.glob("src/mlpbench/*")]
    if (path / "__init__.py").exists()
}
SOURCES = ("src", "impls", "benchmarks", "reports", "pyproject.toml", "README.md", "LICENSE")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)


@pytest.mark.parametrize("package", sorted(FOLDERS))
def test_imports_run_one_way(package):
    level = next(number for number, names in enumerate(LAYERS) if package in names)
    forbidden = tuple(f"mlpbench.{name}" for name in set().union(*LAYERS[level:]) - {package})
    names = [name for path in FOLDERS[package].rglob("*.py") for name in imports(path)]
    assert names
    assert [name for name in names if name.startswith(forbidden)] == []


def test_one_module_alone_touches_asv():
    files = [path for folder in (*FOLDERS.values(), ROOT / "src") for path in folder.rglob("*.py")]
    users = {path.name for path in files if any(name.startswith("asv") for name in imports(path))}
    assert users == {"asv_internals.py"}


def test_the_version_is_shown():
    assert (
        succeeds("--version")
        == f"mlpbench {tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}\n"
    )


def test_windows_is_told_to_use_wsl(monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(sys, "platform", "win32")
        entry_point.main()
    assert capsys.readouterr().err == "mlpbench needs Linux or macOS. On Windows, run it in WSL.\n"


def test_implementations_borrow_no_arithmetic():
    shared = r"mlpbench\.(errors|impls\.(protocol|threads)|network\.(params|spec))\."
    for folder in ("python", "numpy", "frameworks"):
        ours = [
            name
            for path in (ROOT / "impls" / folder).glob("*.py")
            for name in imports(path)
            if "mlpbench" in name
        ]
        assert ours and all(re.match(shared, name) for name in ours)


def test_importing_the_command_loads_nothing_heavy():
    loaded = shell(sys.executable, "-c", "import sys, mlpbench.cli; print(*sys.modules)").split()
    assert not {"torch", "jax", "sklearn", "numba", "pandas", "matplotlib"} & set(loaded)


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    linked = {
        (page.parent / target).resolve()
        for page in pages
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())
    }
    assert [path for path in linked if not path.exists()] == []
    assert set(pages[1:]) <= linked


@pytest.fixture
def copy_of_the_source():
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
            )
        else:
            shutil.copy(ROOT / name, "source")
    return Path("source").absolute()


def assert_runs_elsewhere(requirement):
    """In a fresh environment that borrows our libraries, but not our editable install."""
    shell(sys.executable, "-m", "venv", "--without-pip", "venv")
    site = next(Path("venv").glob("lib/python*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = os.path.abspath("venv/bin/python")
    shell(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        requirement,
    )
    shutil.rmtree("source")

    assert str(site.absolute()) in shell(
        python, "-c", "import mlpbench.impls; print(mlpbench.impls.__file__)"
    )
    shell(
        "venv/bin/mlpbench",
        "run",
        "--impl",
        "c-tuned",
        "--workload",
        "mnist-predict",
        "--rounds",
        1,
        "--out",
        "run",
    )
    assert dict(results("run")["status"]) == {"c-tuned": "ok", "numpy": "ok"}
    assert "the embedded MNIST sample (5,000 training" in Path("run/report.md").read_text()


@needs("cc")
@pytest.mark.slow
def test_the_wheel_is_whole_and_runs_outside_the_checkout(copy_of_the_source):
    files = [
        path.relative_to(copy_of_the_source) for path in copy_of_the_source.glob("*/**/*") if path.is_file()
    ]
    shell(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", copy_of_the_source)
    (wheel,) = Path().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {f"mlpbench/{path}".replace("mlpbench/src/", "") for path in files} <= set(archive.namelist())
    assert_runs_elsewhere(wheel)


@pytest.mark.slow
@needs("cc", "git")
def test_an_install_from_a_git_url_runs(copy_of_the_source):
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
        shell("git", *step, cwd=copy_of_the_source)
    assert_runs_elsewhere(f"git+{copy_of_the_source.as_uri()}")
