"""Merging bursts of the challenge's generator: affine motion, refined between the network's stages."""

import functools
import threading
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.tiles import MAX_TILE, AlignedBurst, Box, merge_image, tile_side
from burstsr_cli.engine.burst.model.loading import BurstModel, resample
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.burst.motion.affine import affine_motion, basis_of, moved_samples, pixel_grid, realign
from burstsr_cli.engine.burst.motion.periodic import is_doubtful, untangle
from burstsr_cli.engine.burst.motion.tracking import KNOT
from burstsr_cli.engine.reporting import QUIET

CHALLENGE_SCALE = 4


def merge_whole(network: BurstNet, bursts: Tensor, motion: Tensor) -> Tensor:
    positions = network.scale * moved_samples(motion, *bursts.shape[-2:]) + network.phase
    return network(bursts, positions, bursts.new_ones(*bursts.shape[:2], 1, 1, 1), realign)[0][-1]


@functools.lru_cache(1)
def as_cuda_graph(
    network: BurstNet, shape: torch.Size, device: torch.device
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Motion and merge in one launch: a single burst's time on a GPU is otherwise all launches."""
    given, graph, lock = torch.zeros(shape, device=device), torch.cuda.CUDAGraph(), threading.Lock()
    with torch.cuda.device(device):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            merge_whole(network, given, affine_motion(given))  # cuDNN and cuFFT plan before the capture
        side.synchronize()
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            motion = affine_motion(given)
            images = merge_whole(network, given, motion)

    def replay(bursts: Tensor) -> tuple[Tensor, Tensor]:
        with lock, torch.cuda.device(device):
            given.copy_(bursts)
            graph.replay()
            return motion.cpu(), images.clone()

    return replay


def merge_large(model: BurstModel, burst: Tensor, motion: Tensor, scale: int) -> Tensor:
    height, width = 2 * burst.shape[-2], 2 * burst.shape[-1]
    knots = KNOT * pixel_grid(height // KNOT + 1, width // KNOT + 1, burst.device) + (KNOT - 1) / 2
    flow = (motion @ basis_of(knots, height, width)).unflatten(-1, knots.shape[1:])
    mosaics = F.pad(F.pixel_shuffle(burst, 2)[:, 0], (0, width % 4, 0, height % 4), mode="reflect")
    aligned = AlignedBurst(list(mosaics), [1.0] * len(burst), flow, Box(0, 0, height, width), synthetic=True)
    return merge_image(model, aligned, scale, QUIET).permute(2, 0, 1)


def merge_challenge(
    model: BurstModel, bursts: Tensor, scale: int = CHALLENGE_SCALE, graph: bool = False
) -> Tensor:
    """(B, N, 4, h, w) on the CPU, with frame 0 the reference -> (B, 3, H, W) on the CPU.

    `graph` replays a CUDA graph where it can, which pays from the second call with one shape.
    """
    count, _, h, w = bursts.shape[1:]
    if not (network := model.ours):
        return model.run_without_motion(bursts, scale).cpu()
    side = min(1.2 * tile_side(count, model.device), MAX_TILE["cpu"])
    whole = 4 * h * w <= side**2 and not (h | w) * network.scale % 4
    on_device, merged = bursts.to(model.device), None
    if whole and graph and model.device.type == "cuda":
        motion, merged = as_cuda_graph(network, bursts.shape, model.device)(on_device)
    else:
        motion = affine_motion(on_device).cpu()
    for index, burst in enumerate(bursts):
        if is_doubtful(burst, motion[index]):
            motion[index], merged = untangle(burst, motion[index]), None
    if not whole:
        return torch.stack([merge_large(model, *pair, scale) for pair in zip(bursts, motion)])
    if merged is None:
        merged = merge_whole(network, on_device, motion.to(model.device))
    return resample(merged, (network.scale, network.phase), (scale, 0)).cpu()
