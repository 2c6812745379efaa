"""White balance's model files: which network one holds, and which serves a photo."""

from pathlib import Path
from typing import NamedTuple

import torch

from burstsr_cli.engine.colour.cast_network import TRUNK, CastNetwork, build_cast_network
from burstsr_cli.engine.colour.fc4 import Estimator, build_estimator
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.runtime.devices import pick_device
from burstsr_cli.engine.storage.model_files import BUNDLED, ModelFile, default_model, find_model, load_model

Network = Estimator | CastNetwork


class Loaded(NamedTuple):
    name: str  # to report: a bundled model's name, or else the path
    path: Path
    network: Network


def prepare_network(file: ModelFile, device: torch.device) -> Network:
    if file.architecture.get("trunk") == TRUNK:
        return file.build(build_cast_network).to(device)
    return file.build(build_estimator).to(device)


def load_network(model: str | Path | torch.nn.Module | None, developed: bool, device: str) -> Loaded:
    """`model`, or else the default for a sensor's data or for `developed` pictures."""
    if isinstance(model, Network):
        return Loaded(type(model).__name__, Path(), model)
    if isinstance(model, torch.nn.Module):
        raise UsageError(f"a {type(model).__name__} is not one of burstsr's white-balance networks")
    path = find_model(model or default_model("wb-developed" if developed else "wb"))
    name = path.stem if path.parent == BUNDLED else str(path)
    return Loaded(name, path, load_model(path, "wb", prepare_network, pick_device(device)))
