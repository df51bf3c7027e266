"""Files as each format version wrote them. They must open in every later release, so never edit them."""

import json
import re
import tomllib
from pathlib import Path

from mlpbench import Model
from mlpbench.harness import record
from mlpbench.harness.workload import read_workload
from mlpbench.network.model_file import load_model
from support import STORED, results, succeeds


def kept(stored, loaded):
    """Whether all that was stored is in what was loaded."""
    if isinstance(stored, dict):
        return all(kept(value, loaded[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(kept, stored, loaded))
    return stored == loaded


def test_run_version_1():
    folder = STORED / "run-v1"
    assert kept(json.loads((folder / "run.json").read_text()), record.load(folder).model_dump(mode="json"))
    succeeds("report", folder, "--out", ".")
    assert dict(results(".")["status"]) == {"c-O3": "ok", "numpy": "ok"}


def test_model_version_1():
    model = load_model(STORED / "model-v1.safetensors")
    outputs = Model(model.net, model.params).predict([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert outputs.ravel().round(6).tolist() == [0.019325, 0.981115, 0.981786, 0.01701]

    Path("checkpoint").write_bytes((STORED / "model-v1.safetensors").read_bytes())
    text = succeeds("train", "xor", "--impl", "numpy", "--resume", "--epochs", 200_001, "--out", "checkpoint")
    assert re.search(r"200,001 .* 100.00%", text)


def test_workload_version_1():
    path = STORED / "workload-v1.toml"
    assert kept(tomllib.loads(path.read_text()), read_workload(path).model_dump(mode="json"))
