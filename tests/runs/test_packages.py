"""A run's requirements.txt."""

import re
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement

from mlpbench.outputs import REQUIREMENTS
from mlpbench.record.schema import Contender
from mlpbench.runs import packages
from support import invented_run


def written(run):
    packages.write_requirements(run.plan, Path())
    return Path(REQUIREMENTS).read_text()


def test_it_pins_what_a_run_needs_and_names_no_place():
    run = invented_run({"xor": {"numpy": 1}})
    Path("sources/impls").mkdir(parents=True)  # as a run of an earlier commit keeps its built-ins
    Path("sources/impls/unused.py").write_text("import pytest\n")
    text = written(run)
    pins = [Requirement(line.partition("#")[0]) for line in text.splitlines() if not line.startswith("#")]
    assert all(version(pin.name) in pin.specifier and str(pin.specifier).startswith("==") for pin in pins)
    assert {"numpy", "scipy", "pydantic-core"} <= {pin.name for pin in pins}  # the last is needed indirectly
    assert "/" not in text and "pytest" not in text and "mlpbench==" not in text


def test_it_pins_what_a_users_file_imports():
    run = invented_run({"xor": {"numpy": 1}})
    run.plan.impls.append(Contender(name="mine.py", source="sources/1/mine.py", is_file=True))
    Path("sources/1").mkdir(parents=True)
    Path("sources/1/mine.py").write_text("import os\nimport no_such_package\nfrom pytest import approx\n")
    assert f"\npytest=={version('pytest')}\n" in written(run)


def test_the_command_is_named_only_when_versions_differ():
    run = invented_run({"xor": {"numpy": 1}})
    run.environment.packages = {"numpy": version("numpy"), "mlpbench": "0.0.1"}
    text = written(run)
    assert packages.how_to_match(run, Path()) is None
    Path(REQUIREMENTS).write_text(re.sub("pandas==.*", "pandas==0.1\n--index-url==elsewhere", text))
    assert re.search(r"run's: pandas\. .*: pip install pandas==0.1$", packages.how_to_match(run, Path()))


def test_a_run_without_the_file_gets_a_command_from_its_record():
    run = invented_run({"xor": {"numpy": 1}})
    run.environment.packages = {"numpy": "1.0", "scipy": version("scipy"), "torch": "0.4+cpu"}
    assert packages.how_to_match(run, Path()).endswith("pip install numpy==1.0 torch==0.4")
