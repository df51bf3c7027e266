"""The sample of MNIST that ships in the package.

`python -m mlpbench.data.published.embedded` cuts it afresh.
"""

import gzip
from dataclasses import replace
from pathlib import Path

from mlpbench.data.dataset import Dataset
from mlpbench.data.formats.idx import idx_header
from mlpbench.data.published.download import read_published
from mlpbench.data.published.known import FILE_NAMES
from mlpbench.data.reading import read_dataset

FOLDER = Path(__file__).parents[1] / "sample"
TRAINING_ROWS, TEST_ROWS = 5000, 1000


def read_sample() -> Dataset:
    return replace(read_dataset(FOLDER), name="the built-in subset of MNIST", notes=())


def cut_sample(folder: Path) -> None:
    mnist = read_published("mnist")
    for part, split in (("train", mnist.train[:TRAINING_ROWS]), ("test", mnist.test[:TEST_ROWS])):
        for kind, array in (("images", split.values.reshape(-1, 28, 28)), ("labels", split.answers)):
            content = idx_header(array) + array.astype("u1").tobytes()
            (folder / FILE_NAMES[part, kind]).write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    cut_sample(FOLDER)
