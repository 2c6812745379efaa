"""A merger from its name: ours, the bilinear baseline, or a user's own network."""

from pathlib import Path

import torch
from torch import nn

from burstsr_cli.engine.burst.merge.merger import Baseline, Merger, PlainMerger
from burstsr_cli.engine.burst.merge.splat_merger import SplatMerger
from burstsr_cli.engine.burst.model import custom
from burstsr_cli.engine.burst.model.calling import Caller
from burstsr_cli.engine.burst.model.factories import Factory
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.model.tuning import tune
from burstsr_cli.engine.runtime.devices import pick_device
from burstsr_cli.engine.storage.model_files import BUNDLED, ModelFile, default_model, find_model, load_model
from burstsr_cli.engine.storage.settings import Role

BASELINE = "baseline"
FAST_MODELS: dict[Role, str] = {"handheld": "fast-x2", "real": "fast-x2"}


def purpose_by_phase(phase: float) -> str:
    """A model that does not say was trained on RAW frames, and the challenge's alone lie at phase 0."""
    return "handheld" if phase else "challenge"


def prepare_merger(file: ModelFile, device: torch.device) -> SplatMerger:
    custom.check_owner(file, has_factory=False)
    network = file.build(BurstNet)
    tune(network, device)
    name = file.path.stem if file.path.parent == BUNDLED else str(file.path)
    purpose = file.purpose or purpose_by_phase(network.phase)
    return SplatMerger(name, network, device, file.architecture, purpose, (file.path,))


def load_own(factory: Factory, model: str | Path | None, device: torch.device) -> PlainMerger:
    network = custom.load_custom(factory, model)
    untrained = model == custom.NO_FILE and custom.is_untrained(network, factory)
    weights = () if model in (None, custom.NO_FILE) else (find_model(str(model)),)
    files = (*weights, *factory.files())
    return PlainMerger(str(factory.name), Caller(network.to(device)), device, files, untrained)


def adopt(network: nn.Module, device: torch.device) -> Merger:
    """A module that the caller holds. It is neither moved nor tuned."""
    name, where = type(network).__name__, next((each.device for each in network.parameters()), device)
    if isinstance(network, BurstNet):
        return SplatMerger(name, network, where, {}, purpose_by_phase(network.phase))
    return PlainMerger(name, Caller(network), where)


def load_merger(
    role: Role, name: str | Path | nn.Module | None = None, device: str = "auto", network: str | None = None
) -> Merger:
    """`name` is `baseline`, a bundled model, a file, a run or a module. The default depends on `role`."""
    where = pick_device(device)
    if isinstance(name, nn.Module):
        return adopt(name, where)
    if network:
        return load_own(Factory(network), name, where)
    name = name or default_model(role)
    if name == BASELINE:
        return PlainMerger(BASELINE, Caller(Baseline()), where)
    return load_model(name, "burst", prepare_merger, where)
