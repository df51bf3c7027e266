"""The workload file."""

import re
from pathlib import Path

import numpy as np
import pytest

from mlpbench.asv import naming
from mlpbench.errors import InputError
from mlpbench.workloads import catalogue
from mlpbench.workloads.workload import read_workload
from support import ROOT, TINY, refused, succeeds, tiny


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "learning_rate",
            "learnig_rate",
            "training: unknown key 'learnig_rate'. Did you mean 'learning_rate'?",
        ),
        ("[training]", "[trianing]", "Did you mean 'training'?"),
        ('"relu"', '"rellu"', "Did you mean 'relu'?"),
        ('"random"', '"minst"', "data.source: unknown source 'minst'. Did you mean 'mnist'?"),
        ("batch_size = 16", "", "training.batch_size is missing"),
        ("= 16", "= 0", "training.batch_size: should be greater than or equal to 1"),
        ("= 16", "= true", "training.batch_size: should be a number, not true"),
        ("0.1", "nan", "training.learning_rate"),
        ("0.1", "0,1", "line 10"),
        ("rows = 300", "rows = 1_000_000_000_000", "data.rows"),
        ("[20, 7, 3]", "[20, 1_000_000_000, 3]", "past the limit of 50,000,000"),
        ("[20, 7, 3]", "[5_000_000, 1, 3]", "random values is past the limit"),
        (
            "3]\nactivations = [",
            "3" + ", 3" * 70 + "]\nactivations = [" + '"relu", ' * 70,
            "past the limit of 64",
        ),
        ('"random"', '"mnist-sample"', "784 values to a row, and the network 20 inputs"),
        ("[network]", "version = 2\n[network]", "reads version 1, not 2"),
        ("[network]", 'version = "1"\n[network]', "without quotes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_names_the_key(old, new, message):
    assert message in refused("run", "--workload", tiny(".", old, new))


def test_letter_case_hyphens_a_mark_and_crlf_change_nothing():
    typed = TINY.replace("relu", "ReLU").replace("_", "-").replace("[training]", "[Training]")
    clean = read_workload(tiny())
    Path("tiny.toml").write_bytes(typed.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_workload(Path("tiny.toml")) == clean


def test_a_data_path_is_relative_to_the_file():
    Path("course").mkdir()
    workload = read_workload(tiny("course", 'source = "random"', 'source = "path"\npath = "a.csv"'))
    assert workload.data.path == str(Path("course/a.csv").absolute())


def test_each_epoch_has_its_own_order_and_rate():
    work = catalogue.work_of(read_workload(tiny(".", "shuffle", "rate_decay = 0.9\nshuffle")))
    (first, rate), (second, lower) = work.job(600).calls
    assert (rate, lower) == pytest.approx((0.1, 0.09))
    assert sorted(first) == sorted(second) == list(range(300)) and list(first) != list(second)


def test_a_shorter_job_is_a_prefix_of_the_same_work():
    work = catalogue.work_of(read_workload(tiny()))
    whole, part = work.job(600), work.job(32)
    assert np.array_equal(part.rows.values[part.calls[0][0]], whole.rows.values[whole.calls[0][0][:32]])
    assert [work.rounded(samples) for samples in (1, 40, 299, 599, 10**6)] == [16, 32, 288, 300, 600]


def test_dense_batch_has_no_zeros():
    assert catalogue.work_of(catalogue.on_sample(catalogue.find_one("dense-batch"))).rows.values.all()


def test_list_shows_every_workload():
    assert {*catalogue.built_in(), "width-sweep", "c-tuned"} <= set(succeeds("list").split())


def test_the_examples_train():
    documented = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / "workloads.md").read_text(), re.DOTALL)[1]
    Path("documented.toml").write_text(documented)
    for file in ("documented.toml", ROOT / "examples" / "two_hidden_layers.toml"):
        assert float(re.findall(r"([\d.]+)%", succeeds("train", file, "--data", "sample"))[-1]) > 80


@pytest.mark.parametrize("gate", catalogue.GATES)
def test_a_shortened_gate_has_a_line_of_its_own_in_the_history(gate):
    whole = catalogue.find_one(gate)
    short = catalogue.on_sample(whole)
    assert short.training.epochs == 2000 and whole.training.epochs >= 100_000
    assert (naming.line_of(whole).identifier, naming.line_of(short).identifier) == (
        gate,
        f"{gate}_2000_epochs",
    )
    own = whole.changed(training={"epochs": 5000})
    assert catalogue.on_sample(own) == own


def test_prediction_on_the_sample_uses_the_training_images_and_a_line_of_its_own():
    whole = catalogue.find_one("mnist-predict")
    on_sample, as_released = catalogue.on_sample(whole), catalogue.with_less_data(whole)
    assert (catalogue.work_of(on_sample).samples, catalogue.work_of(as_released).samples) == (5000, 1000)
    assert naming.line_of(on_sample).identifier == "mnist_predict_training_images"
    assert naming.line_of(as_released).identifier == "mnist_predict"
    assert catalogue.on_sample(catalogue.on_data(whole, Path("sample"), None, resize=True)) == on_sample


def test_a_workload_that_names_the_test_rows_keeps_them_and_its_line():
    as_released = catalogue.with_less_data(catalogue.find_one("mnist-predict"))
    stated = catalogue.on_sample(as_released.changed(data={"split": "Test"}))
    assert catalogue.work_of(stated).samples == 1000
    assert stated.fingerprint() == as_released.fingerprint()


def test_a_split_is_refused_where_nothing_is_predicted():
    with pytest.raises(InputError, match=r"data\.split"):
        catalogue.find_one("mnist-batch").changed(data={"split": "train"})
