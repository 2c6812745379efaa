"""A user's own burst network, named on the command line as `package.module:factory`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

from torch import Tensor, nn

from burstsr_cli.engine.errors import BurstsrError, FileError, UsageError
from burstsr_cli.engine.storage.model_files import read_model

ARCHITECTURE = {"custom": True}  # all that a checkpoint says of such a network: it never names code


def import_factory(name: str) -> Callable[[], nn.Module]:
    """The function or class that builds the network. The current folder is searched too, last."""
    if ":" not in name:
        raise UsageError(f"--network takes package.module:factory, not '{name}'")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UsageError(f"--network {name}: {error}") from error

    def build() -> nn.Module:
        try:
            network = factory()
        except TypeError as error:
            raise UsageError(f"--network {name} cannot be called without arguments: {error}") from error
        if not isinstance(network, nn.Module):
            raise UsageError(f"--network {name} gave a {type(network).__name__}, not a torch.nn.Module")
        return network

    return build


def load_custom(name: str, model: str | Path | None) -> nn.Module:
    """The named network on the CPU, ready for inference, with the weights of `model` if there is one."""
    network = import_factory(name)()
    if model is not None:
        file = read_model(model, "burst")
        if file.architecture != ARCHITECTURE:
            raise FileError(file.path, "holds burstsr's own network; leave out --network")
        file.load_into(network)
    return network.eval().requires_grad_(False)


def run_custom(network: nn.Module, burst: Tensor, scale: int | None = None) -> Tensor:
    """(B, N, 4, h, w) to (B, 3, 2 scale h, 2 scale w), at any whole `scale` unless one is given."""
    image = network(burst)
    count, height, width = len(burst), 2 * burst.shape[-2], 2 * burst.shape[-1]
    found = tuple(image.shape) if isinstance(image, Tensor) else ()
    scale = scale or max(1, found[-1] // width if found else 1)
    if found != (expected := (count, 3, scale * height, scale * width)):
        gave = found or f"a {type(image).__name__}"
        raise BurstsrError(f"the network turned a {tuple(burst.shape)} burst into {gave}, not {expected}")
    return image.float()
