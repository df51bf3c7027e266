"""A model file: safetensors, with the network's description in the metadata. It is also the checkpoint."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mlpbench.errors import InputError
from mlpbench.files import write_atomically
from mlpbench.network import raw
from mlpbench.network.params import Params, flatten, refuse_oversized, tensor_shapes, tensors, unflatten
from mlpbench.network.spec import Network

FORMAT, VERSION = "mlpbench", "1"


@dataclass(frozen=True)
class SavedModel:
    net: Network
    params: Params
    training: dict[str, Any] | None = None  # how it came about, if that is known


def checksum(params: Params) -> str:
    return hashlib.sha256(flatten(params).data).hexdigest()


def save_model(path: Path, model: SavedModel) -> None:
    metadata = {
        "format": FORMAT,
        "format_version": VERSION,
        "network": json.dumps(asdict(model.net)),
        "training": json.dumps(model.training, allow_nan=False),
        "checksum": checksum(model.params),
    }
    content = safetensors.numpy.save(
        {f"{layer}.{kind}": array for layer, kind, array in tensors(model.params)}, metadata
    )
    # The library writes the metadata in a random order. Sorted, equal models are equal files.
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content[:8] + header.ljust(end - 8) + content[end:])


def load_model(path: Path, raw_sizes: tuple[int, ...] | None = None) -> SavedModel:
    """A safetensors file, or a folder in the raw layer format."""
    if not path.exists():
        raise InputError(f"no such model: {path}")
    if path.is_dir() or path.name in raw.FILE_NAMES:
        model = SavedModel(*raw.read_raw(path if path.is_dir() else path.parent, raw_sizes))
    else:
        try:
            model = _read_safetensors(path)
        except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"{path} is damaged, or is not an mlpbench model: {error}") from error
    if not np.isfinite(flatten(model.params)).all():
        raise InputError(f"{path} is damaged: its parameters hold NaN or infinity")
    return model


def _read_safetensors(path: Path) -> SavedModel:
    with safetensors.safe_open(path, framework="numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT or "network" not in metadata:
            raise ValueError("its metadata does not describe a network")
        if (version := metadata.get("format_version")) != VERSION:
            raise ValueError(f"it has format version {version}, and this mlpbench reads version {VERSION}")
        net = Network(**json.loads(metadata["network"]))
        refuse_oversized(net)
        shapes = {f"{layer}.{kind}": shape for (layer, kind), shape in tensor_shapes(net).items()}
        if {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()} != shapes:  # noqa: SIM118
            raise ValueError(f"its tensors are not those of its network ({net})")
        flat = np.concatenate([file.get_tensor(name).ravel() for name in shapes])
    if flat.dtype != net.dtype:
        raise ValueError(f"its tensors are {flat.dtype}, and its network is {net.dtype}")
    params = unflatten(net, flat)
    if metadata.get("checksum", checksum(params)) != checksum(params):
        raise ValueError(
            "its parameters do not match its checksum. If you edited them, remove that entry of the metadata"
        )
    return SavedModel(net, params, json.loads(metadata.get("training", "null")))
