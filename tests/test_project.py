"""The project's shape: its layers, its wheel and its docs."""

import ast
import os
import re
import shutil
import sys
import sysconfig
import tarfile
import tomllib
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mlpbench import __main__ as entry_point
from mlpbench.impls.registry import BUILT_IN
from support import IMPLS, ROOT, needs, results, shell, succeeds

# From the bottom up. Each may import only from the layers before it. docs/architecture.md draws them.
LAYERS = [
    {"failures"},
    {"wording"},
    {"errors"},
    {"text"},
    {"files", "git", "toml_file"},
    {"network", "workers"},
    {"impls", "data"},
    {"workloads"},
    {"programs"},
    {"languages"},
    {"correctness", "record"},
    {"timing"},
    {"profiling", "benchmarks"},
    {"reports", "asv"},
    {"bench"},
    {"outputs"},
    {"runs", "check", "tuning", "grading", "models"},
    {"guard"},
]
# They may import anything, and only each other may import them.
DOORS = ("cli", "api", "__main__", "benchmarks.checked", "record.asv_plugin")
FOLDERS = {
    path.name: path
    for path in [ROOT / "impls", ROOT / "benchmarks", ROOT / "reports", *ROOT.glob("src/mlpbench/*")]
    if (path / "__init__.py").exists()
}
SOURCES = ("src", "impls", "benchmarks", "reports", "pyproject.toml", "README.md", "LICENSE")


MODULES = {
    ".".join((name, *path.relative_to(folder).with_suffix("").parts)): path
    for name, folder in FOLDERS.items()
    for path in folder.rglob("*.py")
} | {path.stem: path for path in ROOT.glob("src/mlpbench/*.py") if path.stem != "__init__"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)


def uses(path):
    """What it imports of mlpbench, also by a name in a string, as for importlib or a launcher."""
    nodes = ast.walk(ast.parse(path.read_text()))
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    names = [*imports(path), *(text for text in strings if re.fullmatch(r"[\w.:]+", text))]
    found = [name.removeprefix("mlpbench.") for name in names if name.startswith("mlpbench.")]
    return [name for name in found if re.split("[.:]", name)[0] in FOLDERS | MODULES]


def level_of(name):
    if f"{name}.".startswith(tuple(f"{door}." for door in DOORS)):
        return len(LAYERS)
    return next(number for number, names in enumerate(LAYERS) if re.split("[.:]", name)[0] in names)


def test_imports_run_one_way():
    upward = [
        (module, name)
        for module, path in MODULES.items()
        for name in uses(path)
        if level_of(module) < len(LAYERS)
        and level_of(name) >= level_of(module)
        and (name.split(".")[0] != module.split(".")[0] or level_of(name) == len(LAYERS))
    ]
    assert upward == []


def test_the_test_of_layers_sees_an_import_by_name():
    Path("low.py").write_text('resolve_name(f"mlpbench.benchmarks.{suite}")')
    assert [level_of(name) for name in uses(Path("low.py"))] == [level_of("benchmarks")]


def test_one_folder_imports_asv():
    users = [
        module for module, path in MODULES.items() if any(name.startswith("asv") for name in imports(path))
    ]
    assert {module.partition(".")[0] for module in users} == {"asv"}


def test_no_two_classes_have_one_name():
    names = [
        node.name
        for module, path in MODULES.items()
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef) and not module.startswith("impls.")
    ]
    assert [name for name, count in Counter(names).items() if count > 1] == []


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


def test_no_built_in_escapes_the_agreement_tests():
    assert sorted(impl.values[0] for impl in IMPLS) == sorted(BUILT_IN)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.14"])
@pytest.mark.parametrize("system", ["linux", "darwin"])
def test_the_lock_pins_every_dependency_and_names_no_host(python, system):
    def applicable(lines):
        setting = {"python_version": python, "python_full_version": f"{python}.0", "sys_platform": system}
        parsed = [Requirement(line) for line in lines if not line.startswith("#")]
        return {canonicalize_name(r.name): r for r in parsed if not r.marker or r.marker.evaluate(setting)}

    lock = (ROOT / "requirements.lock").read_text()
    pins = applicable(lock.splitlines())
    wanted = applicable(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert "/" not in lock
    assert wanted.keys() - pins.keys() == set(), "run `nox -s lock`"
    for name, requirement in wanted.items():
        (pin,) = pins[name].specifier
        assert pin.operator == "==" and pin.version in requirement.specifier, "run `nox -s lock`"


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


def test_links_to_a_section_find_its_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    assert [
        (page.name, target, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for target, anchor in re.findall(r"\]\(([^):#]*)#([^)]+)\)", page.read_text())
        if anchor not in anchors(page.parent / target if target else page)
    ] == []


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


@pytest.mark.slow
@needs("git")
def test_the_source_distribution_holds_the_whole_project():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a checkout, to know what the whole project is")
    tracked = set(shell("git", "ls-files", "-z", cwd=ROOT).split("\0")) - {""}
    for name in tracked:
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, Path("source", name))
    shell(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", ".", "source")
    with tarfile.open(next(Path().glob("*.tar.gz"))) as archive:
        assert tracked - {name.partition("/")[2] for name in archive.getnames()} == set()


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
    assert "the built-in subset of MNIST (5,000 training" in Path("run/report.md").read_text()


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
