"""Weights for a user's own burst network: from a run of `burstsr train`, or from anyone's checkpoint."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.factories import Factory
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.checkpoints import read_checkpoint
from burstsr_cli.engine.storage.model_files import ModelFile, check_finite, find_model, has_header, read_model

ARCHITECTURE = {"custom": True}  # all that a model file says of such a network: it never names code
NO_FILE = "none"  # as --model: the weights that the factory leaves
WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put into the weights' names


def read_burst_model(name: str | Path) -> ModelFile:
    """A model file of ours, or plain weights, which can only be for a network of the user's."""
    path = find_model(name)
    if has_header(path):
        return read_model(path, "burst")
    weights = read_checkpoint(path)
    check_finite(path, weights)
    return ModelFile(path, ARCHITECTURE, weights)


def check_owner(file: ModelFile, has_factory: bool) -> None:
    if has_factory and file.architecture != ARCHITECTURE:
        raise FileError(file.path, "holds burstsr's own network; leave out --network")
    if not has_factory and file.architecture == ARCHITECTURE:
        raise FileError(file.path, "holds a network of your own; name its code with --network")


def spellings(names: Collection[str]) -> list[dict[str, str]]:
    """Ways to shorten the names: not at all, without `WRAPPERS`, and without each prefix that all share."""
    parts = {name: [part for part in name.split(".") if part not in WRAPPERS] for name in names}
    shared = os.path.commonprefix([path[:-1] for path in parts.values()])  # noqa: RUF071 (lists, not paths)
    shorter = [{".".join(path[cut:]): name for name, path in parts.items()} for cut in range(len(shared) + 1)]
    return [{name: name for name in names}, *(each for each in shorter if len(each) == len(names))]


def renamed_for(network: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights under the network's names, where the two differ only in what they were wrapped in."""
    pairs = [(given, own) for given in spellings(weights) for own in spellings(network.state_dict())]
    given, own = max(pairs, key=lambda pair: len(pair[0].keys() & pair[1].keys()))
    return {own.get(short, name): weights[name] for short, name in given.items()}


def load_weights(file: ModelFile, network: nn.Module) -> None:
    """Strictly: every tensor of the file and of the network must have its match."""
    replace(file, weights=renamed_for(network, file.weights)).load_into(network)


def load_custom(factory: Factory, model: str | Path | None) -> nn.Module:
    """The network on the CPU, ready for inference, with the weights of `model`."""
    network = factory()
    if model is None and next(network.parameters(), None) is not None:
        raise UsageError(
            f"--network {factory.name} needs its weights: give them with --model, "
            f"or pass --model {NO_FILE} if its code loads them"
        )
    if model not in (None, NO_FILE):
        check_owner(file := read_burst_model(str(model)), has_factory=True)
        load_weights(file, network)
    return network.eval().requires_grad_(False)


def is_untrained(network: nn.Module, factory: Factory) -> bool:
    """Whether the factory leaves weights to chance, so that building the network again gives others."""
    pairs = zip(network.state_dict().values(), factory().state_dict().values())
    return not all(torch.equal(first.cpu(), second.cpu()) for first, second in pairs)
