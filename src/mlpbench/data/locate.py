"""Finds the one data set in a file or folder, under the names and layouts that people really have."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mlpbench.data.dataset import Dataset, Split, hold_out, labelled_images
from mlpbench.data.idx import read_idx
from mlpbench.data.known import identify
from mlpbench.data.npz import read_npz
from mlpbench.errors import InputError
from mlpbench.network.spec import Array

MAX_DEPTH = 3  # of folders: enough for data/MNIST/raw/
MAX_FILES = 20_000
IDX_NAME = re.compile(r"(.*?)(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE)
CSV_SUFFIXES = (".csv", ".tsv")
PART_IN_NAME = re.compile("train|test|t10k", re.IGNORECASE)
WHOLE = "whole"  # the part of a file that does not say whether it is for training or for testing


@dataclass(frozen=True)
class Found:
    """The parts that are there: train, test, both, or WHOLE."""

    name: str
    parts: dict[str, Split]
    notes: tuple[str, ...] = ()


def read_dataset(path: Path, test_path: Path | None = None) -> Dataset:
    """For training, which needs both parts."""
    found = read_parts(path)
    train, test = found.parts.get("train") or found.parts.get(WHOLE), found.parts.get("test")
    if train is None:
        raise InputError(f"{path} has test files but no training files")
    if test_path is not None:
        others = read_parts(test_path).parts
        test = others.get("test") or next(iter(others.values()))
    if test is None:
        return hold_out(found.name, train, found.notes)
    if train.values.shape[1] != test.values.shape[1]:
        raise InputError(
            f"{path}: training images have {train.values.shape[1]} pixels, "
            f"and test images {test.values.shape[1]}"
        )
    return Dataset(found.name, train, test, found.notes)


def read_parts(path: Path) -> Found:
    path = path.expanduser()
    files = _the_only_set(path)
    if IDX_NAME.fullmatch(files[0].name):
        parts = _read_idx_set(files)
    elif files[0].suffix.lower() == ".npz":
        parts = read_npz(files[0])
    else:
        from mlpbench.data.table import read_csv  # pandas is slow to import

        parts = {_part(file) if len(files) > 1 else WHOLE: read_csv(file) for file in files}
        if len(parts) < len(files):
            raise _two_candidates(path, files)
    found = Found(identify(parts.values()) or path.resolve().name, parts)
    return (
        _upright(found, files[0].name.lower())
        if re.search(r"(?<![a-z])emnist", files[0].name.lower())
        else found
    )


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """By (part, kind)."""
    return {_idx_role(path): path for path in _walk(folder) if IDX_NAME.fullmatch(path.name)}


def _the_only_set(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"no such file or folder: {path}")
    if path.is_file():
        if IDX_NAME.fullmatch(path.name):  # one file stands for its set
            return [file for file in _walk(_set_of(path)[0]) if _set_of(file) == _set_of(path)]
        if path.suffix.lower() not in (".npz", ".txt", *CSV_SUFFIXES):
            raise InputError(
                f"{path} is not named like IDX, .npz or .csv data. If it is an archive, unpack it."
            )
        return [path]
    sets = defaultdict(list)
    for file in _walk(path):
        if IDX_NAME.fullmatch(file.name) or file.suffix.lower() in (".npz", *CSV_SUFFIXES):
            sets[_set_of(file)].append(file)
    if not sets:
        raise InputError(
            f"{path} holds no data: no IDX files such as t10k-images-idx3-ubyte, no .npz and no .csv"
        )
    if len(sets) > 1:
        raise _two_candidates(path, [files[0] for files in sets.values()])
    return sets.popitem()[1]


def _two_candidates(path: Path, examples: list[Path]) -> InputError:
    listed = ", ".join(map(str, examples[:5]))
    return InputError(f"{path} holds more than one candidate data set: {listed}. Give --data one of them.")


def _walk(folder: Path) -> Iterator[Path]:
    seen = 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        shallow = len(Path(parent).relative_to(folder).parts) < MAX_DEPTH
        folders[:] = sorted(name for name in folders if shallow and not name.startswith((".", "__")))
        if (seen := seen + len(files) + 1) > MAX_FILES:
            raise InputError(
                f"{folder} holds more than {MAX_FILES:,} files. Give the folder that holds the data."
            )
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _set_of(file: Path) -> tuple[Path, str]:
    if match := IDX_NAME.fullmatch(file.name):
        in_own_folder = IDX_NAME.fullmatch(file.parent.name)
        return file.parent.parent if in_own_folder else file.parent, match[1].lower()
    if file.suffix.lower() == ".npz":
        return file.parent, file.name
    return file.parent, PART_IN_NAME.sub("*", file.name.lower())


def _part(file: Path) -> str:
    return "train" if PART_IN_NAME.findall(file.name)[-1].lower() == "train" else "test"


def _idx_role(file: Path) -> tuple[str, str]:
    return _part(file), re.findall("images|labels", file.name.lower())[-1]


def _read_idx_set(files: list[Path]) -> dict[str, Split]:
    arrays: dict[tuple[str, str], tuple[Path, Array]] = {}
    for file in files:  # torchvision keeps each file twice, packed and unpacked
        role = _idx_role(file)
        array = read_idx(file, role[1])
        twin, twin_array = arrays.setdefault(role, (file, array))
        if twin != file and not np.array_equal(twin_array, array):
            raise InputError(
                f"{twin} and {file} are two candidates for one file, and they differ. Remove one."
            )
    parts = {}
    for (part, kind), (file, array) in arrays.items():
        other = "labels" if kind == "images" else "images"
        if (part, other) not in arrays:
            raise InputError(f"{file} has no file of {other} beside it")
        if kind == "images":
            parts[part] = labelled_images(str(file), array, arrays[part, other][1])
    return parts


def _upright(found: Found, file_name: str) -> Found:
    """EMNIST stores each image by columns, and numbers its letters from 1."""
    first_label = int(
        "letters" in file_name and all(split.answers.min() > 0 for split in found.parts.values())
    )
    parts = {}
    for part, split in found.parts.items():
        if split.image_shape is None:
            raise InputError(f"{file_name} is named like EMNIST, but its images are not square")
        images = split.values.reshape(-1, *split.image_shape).transpose(0, 2, 1)
        parts[part] = Split(
            images.reshape(len(split), -1), split.answers - first_label, split.image_shape[::-1]
        )
    note = "EMNIST: transposed the images" + (", and moved the letters' labels to start at 0" * first_label)
    return replace(found, parts=parts, notes=(note,))
