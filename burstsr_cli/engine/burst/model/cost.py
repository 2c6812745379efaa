"""A network's size and work, as papers list them: parameters, and multiply-adds for one burst.

Convolutions and matrix products count. Sampling, splatting and all that works value by value do not.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from burstsr_cli.engine.burst.model.calling import Caller
from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.errors import BurstsrError

SAMPLE_SIDE = 4  # of the planes on which our own network is counted
MAX_COUNTED_SIDE = 256  # of the planes on which any other is: it has to run once more for that


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


@contextmanager
def plain_attention() -> Iterator[None]:
    """Attention as matrix products, since the counter does not see into all of torch's fused forms."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def deformable_flops(image: Sequence[int], weight: Sequence[int], *_: Any, out_shape: Sequence[int]) -> int:
    return 2 * math.prod(out_shape) * math.prod(weight[1:])


@torch.no_grad()
def multiply_adds_of_any(caller: Caller, shape: Sequence[int], device: torch.device) -> int | None:
    """For a burst of `shape` (N, 4, h, w), by torch's own counter."""
    from torch.utils.flop_counter import FlopCounterMode  # over a second, which our own network does without

    if max(shape[2:]) > MAX_COUNTED_SIDE:
        return None
    deformable = getattr(torch.ops.torchvision, "deform_conv2d", None)  # there once a network has imported it
    counter = FlopCounterMode(
        display=False, custom_mapping={deformable: deformable_flops} if deformable else {}
    )
    try:
        with counter, plain_attention():
            caller(torch.rand(1, *shape, device=device))
    except BurstsrError:  # some operation cannot be watched; the merge itself is done
        return None
    return counter.get_total_flops() // 2


@torch.no_grad()
def cost_of_ours(architecture: Mapping[str, Any], shape: Sequence[int]) -> tuple[int, int]:
    """Parameters and multiply-adds, of the network as trained. Its work grows with the frames' area."""
    network, counts = BurstNet(**architecture).eval(), []

    def count(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        values = inputs[0] if isinstance(layer, nn.ConvTranspose2d) else output
        counts.append(values.numel() * layer.weight[0].numel())

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.register_forward_hook(count)
    burst = torch.zeros(1, shape[0], 4, SAMPLE_SIDE, SAMPLE_SIDE)
    network(burst, torch.stack([burst, burst], 2), torch.ones_like(burst))
    return count_parameters(network), sum(counts) * shape[2] * shape[3] // SAMPLE_SIDE**2
