"""A merger from its name: ours, the bilinear baseline, or a user's own network."""

from pathlib import Path

import torch

from burstsr_cli.engine.burst.merge.merger import Baseline, Merger, PlainMerger
from burstsr_cli.engine.burst.merge.splat_merger import SplatMerger
from burstsr_cli.engine.burst.model import custom
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.model.tuning import tune
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.runtime.devices import pick_device
from burstsr_cli.engine.storage.model_files import BUNDLED, ModelFile, default_model, find_model, load_model
from burstsr_cli.engine.storage.settings import Role

BASELINE = "baseline"


def prepare_merger(file: ModelFile, device: torch.device) -> SplatMerger:
    if file.architecture == custom.ARCHITECTURE:
        raise FileError(file.path, "holds a network of your own; name its code with --network")
    network = file.build(BurstNet)
    tune(network, device)
    name = file.path.stem if file.path.parent == BUNDLED else str(file.path)
    return SplatMerger(name, network, device, (file.path,))


def load_merger(
    role: Role, name: str | Path | None = None, device: str = "auto", network: str | None = None
) -> Merger:
    """`name` is `baseline`, a bundled model, a file or a run; without it, the default for this `role`."""
    where = pick_device(device)
    if network:
        files = (find_model(name),) if name else ()
        return PlainMerger(network, custom.load_custom(network, name).to(where), where, files)
    name = name or default_model(role)
    if name == BASELINE:
        return PlainMerger(BASELINE, Baseline(), where)
    return load_model(name, "burst", prepare_merger, where)
