import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mlpbench.files import write_atomically
from mlpbench.timing import neighbours
from mlpbench.workers.launcher import why_no_sandbox

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """One for all workers, so that each library is compiled once."""
    base = tmp_path_factory.getbasetemp()
    os.environ["MLPBENCH_CACHE"] = str(
        (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    )
    os.chdir(tmp_path_factory.mktemp("cwd"))  # out of the repository, whose history a run would join


@pytest.fixture(scope="session", autouse=True)
def no_neighbours(own_cache):
    """No real probe beats this one, or looks strained beside it. So no test waits for a neighbour."""
    best, file = neighbours.Probe(counting=1e-9, dividing=1e-18), neighbours._file()
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, best.model_dump_json().encode())


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def sandbox():
    if reason := why_no_sandbox():
        pytest.skip(reason)


def _provided(variable, *below):
    if not (os.environ.get(variable) and (path := Path(os.environ[variable], *below)).is_dir()):
        pytest.skip(f"needs the folder {Path(f'${variable}', *below)}")
    return path


@pytest.fixture
def whole_mnist():
    return _provided("MLPBENCH_DATA", "mnist")


@pytest.fixture
def whole_fashion():
    return _provided("MLPBENCH_DATA", "fashion-mnist")


@pytest.fixture
def raw_model():
    return _provided("MLPBENCH_RAW_MODEL")
