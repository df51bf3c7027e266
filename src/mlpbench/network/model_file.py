"""A model file: safetensors, with the network's description in the metadata. It is also the checkpoint."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mlpbench.errors import InputError
from mlpbench.files import write_atomically
from mlpbench.network import raw, torch_file
from mlpbench.network.encoding import Encoding, checked_scale
from mlpbench.network.params import Params, flatten, refuse_oversized, tensor_shapes, tensors, unflatten
from mlpbench.network.spec import Array, Network

FORMAT, VERSION = "mlpbench", "2"
READABLE_VERSIONS = ("1", VERSION)


@dataclass(frozen=True)
class SavedModel:
    net: Network
    params: Params
    training: dict[str, Any] | None = None  # how it came about, if that is known
    encoding: Encoding | None = field(default_factory=Encoding)  # None for a model from PyTorch


def checksum(params: Params) -> str:
    return hashlib.sha256(flatten(params).data).hexdigest()


def save_model(path: Path, model: SavedModel) -> None:
    metadata = {
        "format": FORMAT,
        "format_version": VERSION,
        "network": json.dumps(asdict(model.net)),
        "training": json.dumps(model.training, allow_nan=False),
        "checksum": checksum(model.params),
        **_encoding_entries(model.encoding or Encoding()),
    }
    arrays = {f"{layer}.{kind}": array for layer, kind, array in tensors(model.params)}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _safetensors(arrays, metadata))


def torch_bytes(model: SavedModel) -> bytes:
    """PyTorch ignores the metadata, which lets mlpbench open the file again unaided."""
    metadata = {"format": "pt", "activations": torch_file.activations_text(model.net)}
    if model.encoding:
        metadata |= _encoding_entries(model.encoding)
    return _safetensors(torch_file.state_dict(model.params), metadata)


def _encoding_entries(encoding: Encoding) -> dict[str, str]:
    return {"pixel_scale": json.dumps(encoding.scale), "class_names": json.dumps(encoding.classes)}


def _encoding_in(metadata: dict[str, str]) -> Encoding:
    scale, classes = json.loads(metadata["pixel_scale"]), json.loads(metadata["class_names"])
    return Encoding(checked_scale(*scale), tuple(map(str, classes)))


def _safetensors(arrays: dict[str, Array], metadata: dict[str, str]) -> bytes:
    content = safetensors.numpy.save(arrays, metadata)
    # The library writes the metadata in a random order. Sorted, equal models are equal files.
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":")).encode()
    return content[:8] + header.ljust(end - 8) + content[end:]


def load_model(
    path: Path, raw_sizes: tuple[int, ...] | None = None, activations: str | None = None
) -> SavedModel:
    """A safetensors file of ours or of PyTorch's, or a folder in the raw layer format."""
    if not path.exists():
        raise InputError(f"no such model: {path}")
    if path.is_dir() or path.name in raw.FILE_NAMES:
        model = SavedModel(*raw.read_raw(path if path.is_dir() else path.parent, raw_sizes))
    else:
        with _naming_damage(path), safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            from_torch = metadata.get("format") != FORMAT and torch_file.is_state_dict(file.keys())
        if from_torch:
            return _finite(path, _read_torch(path, metadata, activations))
        with _naming_damage(path):
            model = _read_safetensors(path)
    if activations:
        raise InputError(f"--activations is for a model from PyTorch. {path} has its own: {model.net}")
    return _finite(path, model)


def _finite(path: Path, model: SavedModel) -> SavedModel:
    if not np.isfinite(flatten(model.params)).all():
        raise InputError(f"{path} is damaged: its parameters hold NaN or infinity")
    return model


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        if zipfile.is_zipfile(path):
            raise InputError(
                f"{path} is a zip archive, as torch.save writes. Loading one can run code, so save the model "
                'with safetensors.torch.save_file(model.state_dict(), "model.safetensors") instead.'
            ) from error
        raise InputError(
            f"{path} is not a model, or is damaged. A model is a file of trained weights, which "
            f"`mlpbench train` makes. (The library that reads models said: {error})"
        ) from error


def _read_torch(path: Path, metadata: dict[str, str], activations: str | None) -> SavedModel:
    with _naming_damage(path):
        encoding = _encoding_in(metadata) if "pixel_scale" in metadata else None
    try:
        net, params = torch_file.read_state_dict(path, activations or metadata.get("activations"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SavedModel(net, params, None, encoding)


def _read_safetensors(path: Path) -> SavedModel:
    with safetensors.safe_open(path, framework="numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT or "network" not in metadata:
            raise ValueError("its metadata does not describe a network")
        if (version := metadata.get("format_version")) not in READABLE_VERSIONS:
            raise ValueError(
                f"it has format version {version}, and this mlpbench reads versions 1 to {VERSION}"
            )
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
    # Version 1 knew only pixels from 0 to 255, and labels that are the outputs' numbers.
    encoding = Encoding() if version == "1" else _encoding_in(metadata)
    return SavedModel(net, params, json.loads(metadata.get("training", "null")), encoding)
