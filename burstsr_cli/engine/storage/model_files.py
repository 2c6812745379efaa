"""Model files: safetensors that say which task and architecture they hold. Nothing in them is run."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from burstsr_cli.engine.errors import FileError, some_of
from burstsr_cli.engine.runtime.devices import bfloat16_is_fast, int8_is_fast
from burstsr_cli.engine.storage.fingerprints import stamp
from burstsr_cli.engine.storage.folders import user_folder
from burstsr_cli.engine.storage.settings import Role, configured_path, load_settings

FORMAT_VERSION = 1
BUNDLED = Path(__file__).parents[2] / "models"
BUNDLED_FOR: dict[Role, str] = {
    "challenge": "challenge-x4",
    "real": "handheld-x2",
    "handheld": "handheld-x2",
    "developed": "developed-x2",
    "wb": "wb-universal",
    "wb-developed": "wb-developed",
    "depth": "depth-experts",
}
MODELS_KEPT = 4  # loaded, so that a program which calls the library in a loop reads each file once

Network = TypeVar("Network", bound=nn.Module)
Loaded = TypeVar("Loaded")


def encode_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> bytes:
    """Each is copied, as safetensors refuses a weight that two layers share."""
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(copies, metadata)


def encode_model(
    weights: Mapping[str, Tensor], task: str, architecture: Mapping[str, Any], purpose: str | None = None
) -> bytes:
    """`task` is burst, wb or depth; `architecture` holds the network's keyword arguments.

    A burst model's `purpose` is the kind of frames that it was trained on.
    """
    header = {"version": FORMAT_VERSION, "task": task, "architecture": dict(architecture)}
    header |= {"purpose": purpose} if purpose else {}
    return encode_tensors(weights, {"burstsr": json.dumps(header)})


def find_model(name: str | Path) -> Path:
    """The file meant by a bundled model's name, a path, or a training run (its best checkpoint)."""
    bundled = {path.stem: path for path in sorted(BUNDLED.glob("*.safetensors"))}
    if str(name) in bundled:
        return bundled[str(name)]
    for path in (Path(name), user_folder("checkpoints") / name):
        for file in (path, path / "best.safetensors", path / "last.safetensors"):
            if file.is_file():
                return file
    raise FileError(name, f"not a model file, a training run or a bundled model ({', '.join(bundled)})")


def default_model(role: Role) -> str | Path:
    """The config's checkpoint for this role, or else the bundled model."""
    value = load_settings().checkpoints.get(role, BUNDLED_FOR[role])
    return configured_path(value) if configured_path(value).exists() else value


def differences(found: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str:
    """How a file's weights differ from a network's, by name. Empty if they fit."""
    kinds = {
        "missing": [name for name in wanted if name not in found],
        "not in the network": [name for name in found if name not in wanted],
        "of another shape": [
            f"{name} {tuple(found[name].shape)} for {tuple(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in found and found[name].shape != tensor.shape
        ],
    }
    return "; ".join(f"{kind}: {some_of(names)}" for kind, names in kinds.items() if names)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    architecture: dict[str, Any]
    weights: dict[str, Tensor]
    purpose: str | None = None

    def load_into(self, network: Network) -> Network:
        if wrong := differences(self.weights, network.state_dict()):
            raise FileError(self.path, f"its weights do not fit the network ({wrong})")
        network.load_state_dict(self.weights)
        return network

    def build(self, factory: Callable[..., Network]) -> Network:
        """`factory(**architecture)` with these weights, on the CPU, ready for inference."""
        try:
            network = factory(**self.architecture)
        except (TypeError, ValueError, RuntimeError) as error:
            raise FileError(self.path, "its architecture is not one that burstsr can build") from error
        return self.load_into(network).eval().requires_grad_(False)


def has_header(path: Path) -> bool:
    """Whether burstsr wrote this file."""
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        return "burstsr" in (file.metadata() or {})
    return False


def check_finite(path: Path, weights: Mapping[str, Tensor]) -> None:
    if not all(torch.isfinite(tensor.float().sum()) for tensor in weights.values()):
        raise FileError(path, "holds weights that are not finite")


def read_model(name: str | Path, task: str) -> ModelFile:
    path = find_model(name)
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["burstsr"])
            version, found, architecture = (
                int(header["version"]),
                header["task"],
                dict(header["architecture"]),
            )
            weights = {key: file.get_tensor(key).clone() for key in file.offset_keys()}  # frees the file
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        advice = "; other networks' weights need --network" if task == "burst" else ""
        raise FileError(path, f"not a burstsr model file, or a damaged one{advice}") from error
    if version > FORMAT_VERSION:
        raise FileError(path, f"has format version {version}, which needs a newer burstsr")
    if found != task:
        raise FileError(path, f"is a {found} model, and this job needs a {task} model")
    check_finite(path, weights)
    return ModelFile(path, architecture, weights, header.get("purpose"))


def load_model(
    name: str | Path, task: str, prepare: Callable[[ModelFile, torch.device], Loaded], device: torch.device
) -> Loaded:
    """What `prepare` makes of a model file for `device`. It is made once, until the file changes."""
    path = find_model(name)
    return prepared(
        path, (stamp(path), bfloat16_is_fast(device), int8_is_fast(device)), task, prepare, device
    )


@lru_cache(MODELS_KEPT)
def prepared(
    path: Path, version: object, task: str, prepare: Callable[..., Any], device: torch.device
) -> Any:
    return prepare(read_model(path, task), device)
