"""Keras's mnist.npz: the arrays x_train, y_train, x_test and y_test in a zip file."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from mlpbench.data.dataset import MAX_VALUES, Split, labelled_images
from mlpbench.data.idx import refuse_web_page
from mlpbench.errors import InputError

DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    MemoryError,
    RuntimeError,
    TokenError,
)


def read_npz(path: Path) -> dict[str, Split]:
    with path.open("rb") as file:
        refuse_web_page(path, file.peek(16))
        try:
            with zipfile.ZipFile(file) as archive:
                members = {Path(member.filename).stem.lower(): member for member in archive.infolist()}
                if (size := sum(member.file_size for member in members.values())) > MAX_VALUES:
                    raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {MAX_VALUES:,}")
                arrays = {
                    name: np.lib.format.read_array(archive.open(member), allow_pickle=False)
                    for name, member in members.items()
                    if name.startswith(("x_", "y_"))
                }
        except DAMAGE as error:
            raise InputError(f"{path} is truncated, damaged or not a plain .npz file: {error}") from error

    splits: dict[str, Split] = {}
    for part in ("train", "test"):
        images, labels = arrays.get(f"x_{part}"), arrays.get(f"y_{part}")
        if images is None and labels is None and (splits or "x_test" in arrays):
            continue
        if images is None or labels is None:
            raise InputError(
                f"{path} must hold x_{part} and y_{part}, but holds: {', '.join(members) or 'nothing'}"
            )
        grey = images.ndim in (2, 3) or images.shape[3:] == (1,)
        if not grey or images.dtype.kind not in "biuf":
            raise InputError(
                f"{path}: x_{part} must be grey images, not {images.dtype} of shape {images.shape}"
            )
        if not labels.ndim or labels.size != len(labels) or labels.dtype.kind not in "iuf":
            raise InputError(
                f"{path}: y_{part} must be a label per image, not {labels.dtype} of shape {labels.shape}"
            )
        splits[part] = labelled_images(f"{path} ({part})", images, labels.ravel())
    return splits
