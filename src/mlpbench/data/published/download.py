"""The whole of a published data set: from the data folder, or else from its mirrors."""

import os
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from mlpbench.data.dataset import Dataset
from mlpbench.data.locate import idx_files
from mlpbench.data.published.known import FILE_NAMES, PUBLISHED, Published
from mlpbench.data.reading import read_dataset
from mlpbench.errors import InputError
from mlpbench.files import cache_folder

TIMEOUT_SECONDS = 15


def data_folder(name: str) -> Path:
    return Path(os.environ.get("MLPBENCH_DATA") or cache_folder() / "data").expanduser() / name


def read_published(name: str) -> Dataset:
    known, folder = PUBLISHED[name], data_folder(name)
    fetch_missing(known, folder)
    dataset = read_dataset(folder)
    if dataset.name != known.title:
        held = dataset.name if dataset.name != folder.resolve().name else "files with other contents"
        raise InputError(
            f"{folder} should hold {known.title}, but holds {held}. "
            "Remove them to download afresh, or use them as they are with --data."
        )
    return replace(dataset, notes=())


def fetch_missing(known: Published, folder: Path) -> None:
    present = idx_files(folder)
    missing = {
        file_name: checksum
        for (role, file_name), checksum in zip(FILE_NAMES.items(), known.downloads, strict=True)
        if role not in present
    }
    for file_name, checksum in list(missing.items()):
        failures = _fetch(known.mirrors, file_name, checksum, folder)
        if failures:
            sample = " To use the built-in subset, give --data sample." * (known.title == "MNIST")
            raise InputError(
                f"cannot download {known.title} ({'; '.join(failures)}). Put {', '.join(missing)} "
                f"in {folder}, or set MLPBENCH_DATA to a folder that holds {folder.name}/.{sample}"
            )
        del missing[file_name]


def _fetch(mirrors: tuple[str, ...], file_name: str, checksum: str, folder: Path) -> list[str]:
    """Why each mirror failed, or nothing once one has served the file. Pooch keeps only a verified file."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    failures = []
    for mirror in mirrors:
        try:
            with Console(stderr=True).status(f"Downloading {file_name}"):
                pooch.retrieve(
                    mirror + file_name, f"sha256:{checksum}", file_name, folder, downloader=downloader
                )
        except ValueError:
            failures.append(f"{mirror}: wrong checksum")
        except OSError as error:
            if error.errno:  # the disk's fault, not the mirror's
                raise
            status = getattr(getattr(error, "response", None), "status_code", None)
            failures.append(f"{mirror}: {f'status {status}' if status else 'no connection'}")
        else:
            return []
    return failures
