"""A merger from its name: ours, the bilinear baseline, or a user's own network."""

from pathlib import Path

import torch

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


def purpose_of(file: ModelFile) -> str:
    """A file that does not say was trained on RAW frames: the challenge's alone lie at phase 0."""
    if file.path.parent == BUNDLED:
        return file.path.stem.partition("-")[0]
    return file.purpose or ("handheld" if file.architecture["phase"] else "challenge")


def prepare_merger(file: ModelFile, device: torch.device) -> SplatMerger:
    custom.check_owner(file, has_factory=False)
    network = file.build(BurstNet)
    tune(network, device)
    name = file.path.stem if file.path.parent == BUNDLED else str(file.path)
    return SplatMerger(name, network, device, file.architecture, purpose_of(file), (file.path,))


def load_own(factory: Factory, model: str | Path | None, device: torch.device) -> PlainMerger:
    network = custom.load_custom(factory, model)
    untrained = model == custom.NO_FILE and custom.is_untrained(network, factory)
    weights = () if model in (None, custom.NO_FILE) else (find_model(str(model)),)
    files = (*weights, *factory.files())
    return PlainMerger(str(factory.name), Caller(network.to(device)), device, files, untrained)


def load_merger(
    role: Role, name: str | Path | None = None, device: str = "auto", network: str | None = None
) -> Merger:
    """`name` is `baseline`, a bundled model, a file or a run; without it, the default for this `role`."""
    where = pick_device(device)
    if network:
        return load_own(Factory(network), name, where)
    name = name or default_model(role)
    if name == BASELINE:
        return PlainMerger(BASELINE, Caller(Baseline()), where)
    return load_model(name, "burst", prepare_merger, where)
