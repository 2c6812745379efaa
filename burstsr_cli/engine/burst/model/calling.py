"""Running a burst network that is not ours, in whichever of the usual ways it is written."""

import traceback
from pathlib import Path

import torch
from torch import Tensor, nn

from burstsr_cli.engine.errors import BurstsrError, is_out_of_memory


def images_in(result: object) -> Tensor:
    """(B, 3, H, W) from what a network returns: that, (3, H, W), or a tuple whose first image it is."""
    items = result if isinstance(result, tuple | list) else [result]
    for item in items:
        if isinstance(item, Tensor) and item.ndim in (3, 4) and item.shape[-3] == 3:
            return item.reshape(-1, *item.shape[-3:])
    found = [
        str(tuple(item.shape)) if isinstance(item, Tensor) else f"a {type(item).__name__}" for item in items
    ]
    raise BurstsrError(f"the network gave {', '.join(found)}, and no (B, 3, H, W) image")


def place_of(error: Exception) -> str:
    """The last line outside torch that the error passed through, which is in the user's code."""
    libraries = str(Path(torch.__file__).parent)
    lines = [
        line for line in traceback.extract_tb(error.__traceback__) if not line.filename.startswith(libraries)
    ]
    return f"{lines[-1].filename}, line {lines[-1].lineno}"


class Caller:
    """Many published networks take one burst at a time: they begin with `burst[0]`, or have no batch axis."""

    def __init__(self, network: nn.Module):
        self.network = network
        self.takes_batches: bool | None = None

    def run_one(self, burst: Tensor) -> Tensor:
        failures = []
        for given in (burst[None], burst):
            try:
                return images_in(self.network(given))
            except Exception as error:  # the user's code can raise anything
                if isinstance(error, BurstsrError) or is_out_of_memory(error):
                    raise
                failures.append(error)
        first = failures[0]
        cause = f"{type(first).__name__}: {first} ({place_of(first)})"
        raise BurstsrError(f"the network failed on a {(1, *burst.shape)} burst: {cause}") from first

    @torch.no_grad()
    def try_batch(self, bursts: Tensor) -> bool:
        """The trial leaves the buffers and the random numbers as they were, so resuming stays exact."""
        buffers = [(buffer, buffer.clone()) for buffer in self.network.buffers() if self.network.training]
        try:
            with torch.random.fork_rng(devices=[]):
                return len(images_in(self.network(bursts))) == len(bursts)
        except Exception:  # if one burst fails too, that error is reported
            return False
        finally:
            for buffer, before in buffers:
                buffer.copy_(before)

    def __call__(self, bursts: Tensor, scale: int | None = None) -> Tensor:
        """(B, N, 4, h, w) to (B, 3, 2 scale h, 2 scale w), at any whole `scale` unless one is given."""
        if len(bursts) > 1 and self.takes_batches is None:
            self.takes_batches = self.try_batch(bursts[:2])
        if len(bursts) > 1 and self.takes_batches:
            images = images_in(self.network(bursts))
        else:
            images = torch.cat([self.run_one(burst) for burst in bursts])
        height, width = 2 * bursts.shape[-2], 2 * bursts.shape[-1]
        scale = scale or max(1, images.shape[-1] // width)
        if (found := tuple(images.shape)) != (expected := (len(bursts), 3, scale * height, scale * width)):
            raise BurstsrError(
                f"the network turned a {tuple(bursts.shape)} burst into {found}, not {expected}"
            )
        return images.float()
