"""A burst model made ready for one device: ours, the bilinear baseline, or a user's own network."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.burst.model import custom
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.model.winograd import use_winograd
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.runtime.devices import bfloat16_is_fast, pick_device
from burstsr_cli.engine.storage.model_files import default_model, find_model, read_model
from burstsr_cli.engine.storage.outputs import stamp
from burstsr_cli.engine.storage.settings import Role

BASELINE = "baseline"
BUNDLED_FOR = {"challenge": "challenge-x4", "real": "handheld-x2", "handheld": "handheld-x2"}


class Baseline(nn.Module):
    """The NTIRE toolkit's: the first frame's red, first green and blue planes, enlarged bilinearly."""

    def forward(self, burst: Tensor) -> Tensor:
        return F.interpolate(burst[:, 0, [0, 1, 3]], scale_factor=8, mode="bilinear")


@dataclass(frozen=True, eq=False)
class BurstModel:
    name: str
    network: nn.Module
    device: torch.device
    files: tuple[Path, ...] = ()

    @property
    def ours(self) -> BurstNet | None:
        """The network if it is one that takes motion. Any other gets just the burst."""
        return self.network if isinstance(self.network, BurstNet) else None

    def run_without_motion(self, bursts: Tensor, scale: int) -> Tensor:
        """For a network that is not `ours`: (B, N, 4, h, w) -> (B, 3, H, W), resized to `scale`."""
        images = custom.run_custom(self.network, bursts.to(self.device))
        made = images.shape[-1] // (2 * bursts.shape[-1])
        return resample(images, (made, centred(made)), (scale, centred(scale)))


def tune(network: BurstNet, device: torch.device) -> None:
    """Put the convolutions in their fastest form. Positions and sums stay in float32."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if bfloat16_is_fast(device):
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.bfloat16()
    elif device.type == "cpu":
        use_winograd(network)


@functools.lru_cache(2)
def load_file(path: Path, device: torch.device, _stamp: object) -> BurstModel:
    file = read_model(path, "burst")
    if file.architecture == custom.ARCHITECTURE:
        raise FileError(path, "holds a network of your own; name its code with --network")
    network = file.build(BurstNet)
    tune(network, device)
    return BurstModel(path.stem if path.stem in BUNDLED_FOR.values() else str(path), network, device, (path,))


def load_model(
    role: Role, name: str | Path | None = None, device: str = "auto", network: str | None = None
) -> BurstModel:
    """`name` is `baseline`, a bundled model, a file or a run; without it, the default for this `role`."""
    where = pick_device(device)
    if network:
        files = (find_model(name),) if name else ()
        return BurstModel(network, custom.load_custom(network, name).to(where), where, files)
    name = name or default_model(role, BUNDLED_FOR[role])
    if name == BASELINE:
        return BurstModel(BASELINE, Baseline(), where)
    path = find_model(name)
    return load_file(path, where, stamp(path))


def centred(scale: int) -> float:
    """The phase at which an image `scale` times the size covers exactly the mosaic's area."""
    return (scale - 1) / 2


def resample(image: Tensor, have: tuple[int, float], want: tuple[int, float]) -> Tensor:
    """(B, 3, H, W) from one (scale, phase) to another: mosaic pixel u lies at `scale * u + phase`."""
    height, width = (side * want[0] // have[0] for side in image.shape[2:])
    shift = have[1] - centred(have[0]) - (want[1] - centred(want[0])) * have[0] / want[0]
    if shift:
        move = torch.eye(2, 3, device=image.device)
        move[:, 2] = 2 * shift / torch.tensor(image.shape[:1:-1], device=image.device)
        grid = F.affine_grid(move.expand(len(image), 2, 3), list(image.shape), align_corners=False)
        image = F.grid_sample(image, grid, "bicubic", "border", align_corners=False)
    if want[0] == have[0]:
        return image
    return F.interpolate(image, (height, width), mode="bicubic" if want[0] > have[0] else "area")
