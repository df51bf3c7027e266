"""A model remembers the scale of its pixels and the names of its classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mlpbench.network.encoding import BYTES, Encoding, Scale
from mlpbench.network.model_file import load_model, save_model
from mlpbench.record import store
from support import STORED, refused, succeeds, tiny

ROWS = np.arange(60)
CLASSES = ROWS % 3
# 4×4 pixels from 0 to 16. The row of pixels that is lit gives the class.
PIXELS = np.where(np.arange(16) // 4 == CLASSES[:, None], 16 - ROWS[:, None] % 7, ROWS[:, None] % 4)
NAMES = np.array(["top", "upper", "lower"])[CLASSES]


def write_bars(labels=CLASSES, pixels=PIXELS, path="bars.csv"):
    header = ",".join(["label", *(f"pixel{n}" for n in range(16))])
    np.savetxt(path, np.column_stack([labels, pixels]), "%s", ",", header=header, comments="")
    return path


def scored(model, *options):
    return json.loads(succeeds("evaluate", model, "--json", *options))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    options = "--impl", "numpy", "--epochs", 15, "--out", folder / "m"
    text = succeeds("train", "mnist-batch", "--data", write_bars(NAMES, path=folder / "bars.csv"), *options)
    assert "4×4 pixels from 0 to 16" in text and "3 classes (lower, top, upper)" in text
    return folder / "m"


def test_other_files_are_read_as_the_training_files_were(model):
    assert scored(model)["accuracy"] == 1
    tops = NAMES == "top"
    found = scored(model, "--data", write_bars(NAMES[tops], PIXELS[tops].clip(0, 12), "dim.csv"))
    assert found["confusion"] == [[0, 0, 0], [0, 20, 0], [0, 0, 0]]
    assert found["classes"] == ["lower", "top", "upper"]
    assert "pixels from 0 to 16" in found["notes"][0]


def test_other_classes_are_refused(model):
    assert "trained on are lower, top, upper" in refused("evaluate", model, "--data", write_bars())
    assert "classes are lower, top, upper" in refused("evaluate", model, "--data", "sample")


def test_training_files_that_have_changed_are_noticed():
    model = load_model(STORED / "model-v2.safetensors")
    model.training["workload"]["data"]["path"] = str(Path(write_bars()).absolute())
    save_model(Path("m"), model)
    assert "have changed since the training" in refused("evaluate", "m")


def test_an_export_says_how_to_feed_it(model):
    for form in ("c", "torch"):
        text = succeeds("export", model, "--format", form)
        assert "Divide pixels by 16" in text and "stand for: lower, top, upper" in text
    assert "Divide pixels by 16" in Path("m.c").read_text()
    assert scored("m-torch.safetensors", "--data", write_bars(NAMES))["accuracy"] == 1


def test_a_stated_scale_outlasts_a_resume():
    train = "train", "mnist-batch", "--impl", "numpy", "--data", write_bars(), "--out", "m"
    succeeds(*train, "--scale", "0,20", "--epochs", 1)
    succeeds(*train, "--resume", "--epochs", 2)
    assert load_model(Path("m")).encoding.scale == (0, 20)


def test_a_workload_file_states_a_scale():
    data = f'source = "path"\npath = "{write_bars()}"\nscale = [0, 32]'
    assert "from 0 to 32" in succeeds(
        "train", tiny(".", "20", "16", 'source = "random"', data), "--impl", "numpy"
    )
    assert 'scale needs source = "path"' in refused("train", tiny(".", "rows = 300", "scale = [0, 1]"))


def test_check_and_run_say_how_the_data_was_understood():
    options = "--workload", "mnist-predict", "--data", write_bars(), "--scale", "0,20"
    assert "pixels from 0 to 20" in succeeds("check", "numpy", *options)
    text = succeeds("run", "--impl", "numpy", "--profile", "quick", "--rounds", 1, "--out", "run", *options)
    assert "pixels from 0 to 20" in " ".join(text.split())
    assert store.load(Path("run")).plan.check_arguments["mnist-predict"][-2:] == ["--scale", "0.0,20.0"]


def test_a_version_1_model_keeps_dividing_by_255():
    shutil.copy(STORED / "model-v1-bars.safetensors", "old")
    assert load_model(Path("old")).encoding == Encoding(BYTES)
    assert "pixels from 0 to 255" in scored("old", "--data", write_bars())["notes"][0]
    succeeds("train", tiny(".", "20", "16"), "--data", "bars.csv", "--resume", "--epochs", 3, "--out", "old")
    assert load_model(Path("old")).encoding == Encoding(BYTES)


def test_a_version_2_model():
    path = STORED / "model-v2.safetensors"
    assert load_model(path).encoding == Encoding(Scale(0, 16), ("lower", "top", "upper"))
    assert scored(path, "--data", write_bars(NAMES))["accuracy"] == 1
