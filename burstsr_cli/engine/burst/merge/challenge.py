"""Merging bursts of the challenge's generator: affine motion, refined between the network's stages."""

import functools
import threading
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.merge.tiles import MAX_TILE, tile_side
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.motion.affine import affine_motion, basis_of, moved_samples, realign
from burstsr_cli.engine.burst.motion.periodic import is_doubtful, untangle
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.formats.camera.mosaics import RGGB, mosaic_of
from burstsr_cli.engine.runtime.graphs import Replayed
from burstsr_cli.engine.runtime.grids import pixel_grid

CHALLENGE_SCALE = 4
WITHOUT_MARGINS = 1.2  # a burst that is merged whole may be this much wider than a tile


def fits_whole(network: BurstNet, bursts: Tensor, device: torch.device) -> bool:
    """Whether each burst is small enough to go without tiles, and has sides that the network takes."""
    count, _, h, w = bursts.shape[1:]
    side = min(WITHOUT_MARGINS * tile_side(count, device), MAX_TILE["cpu"])
    return 4 * h * w <= side**2 and all(length * network.scale % 4 == 0 for length in (h, w))


def checked_motion(bursts: Tensor, first: Tensor) -> Tensor:
    """The `first` motion (B, N, 2, 3), but searched anew for bursts where a pattern may have misled it."""
    pairs = zip(bursts, first)
    return torch.stack([untangle(*pair) if is_doubtful(*pair) else pair[1] for pair in pairs])


def merge_whole(network: BurstNet, bursts: Tensor, motion: Tensor) -> Tensor:
    positions = network.scale * moved_samples(motion, *bursts.shape[-2:]) + network.phase
    return network(bursts, positions, bursts.new_ones(*bursts.shape[:2], 1, 1, 1), realign)[0][-1]


@functools.lru_cache(1)
def as_cuda_graph(
    network: BurstNet, shape: torch.Size, device: torch.device
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """First motion and merge in one launch: a single burst's time on a GPU is otherwise all launches."""

    def work(inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        motion = affine_motion(inputs[0])
        return motion, merge_whole(network, inputs[0], motion)

    with torch.cuda.device(device):
        replayed, turn = Replayed(work, torch.cuda.Stream(), warm_up=1), threading.Lock()

    def replay(bursts: Tensor) -> tuple[Tensor, Tensor]:
        with turn, torch.cuda.device(device):
            motion, images = replayed([bursts])
            return motion.cpu(), images.clone()

    return replay


def merge_small(network: BurstNet, bursts: Tensor, device: torch.device, replay: bool) -> Tensor:
    """Bursts that `fits_whole`, from the CPU, to images on `device` at the network's own scale."""
    on_device = bursts.to(device)
    if replay and device.type == "cuda":
        first, images = as_cuda_graph(network, bursts.shape, device)(on_device)
        motion = checked_motion(bursts, first)
        if torch.equal(motion, first):
            return images
    else:
        motion = checked_motion(bursts, affine_motion(on_device).cpu())
    return merge_whole(network, on_device, motion.to(device))


def align_large(burst: Tensor, device: torch.device) -> AlignedBurst:
    """One burst (N, 4, h, w), ready for tiles."""
    (motion,) = checked_motion(burst[None], affine_motion(burst[None].to(device)).cpu())
    height, width = 2 * burst.shape[-2], 2 * burst.shape[-1]
    knots = KNOT * pixel_grid(height // KNOT + 1, width // KNOT + 1, burst.device) + (KNOT - 1) / 2
    flow = (motion @ basis_of(knots, height, width)).unflatten(-1, knots.shape[1:])
    mosaics = F.pad(mosaic_of(burst), (0, width % 4, 0, height % 4), mode="reflect")
    frames = [Frame("", mosaic, Box(0, 0, height, width), RGGB) for mosaic in mosaics]
    return AlignedBurst(frames, [1.0] * len(frames), flow, challenge=True)
