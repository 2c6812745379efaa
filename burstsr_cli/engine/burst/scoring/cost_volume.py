"""PWC-Net's cost volume: in torch anywhere, and as one fused kernel on CUDA with CuPy installed."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

REACH = 4
SIDE = 2 * REACH + 1
SLOPE = 0.1
KERNEL_SOURCE = Path(__file__).with_suffix(".cu")
BLOCK = 256


def torch_cost_volume(first: Tensor, second: Tensor) -> Tensor:
    height, width = first.shape[2:]
    first, padded = first.contiguous(), F.pad(second.contiguous(), [REACH] * 4)
    shifted = (padded[..., y : y + height, x : x + width] for y in range(SIDE) for x in range(SIDE))
    return F.leaky_relu(torch.stack([(first * other).mean(1) for other in shifted], 1), SLOPE)


@cache
def kernel() -> Any:
    import cupy

    return cupy.RawKernel(KERNEL_SOURCE.read_text(), "cost_volume")


def fused_cost_volume(first: Tensor, second: Tensor) -> Tensor:
    """For float32 CUDA tensors. It has no gradient, and runs on torch's current stream."""
    import cupy

    batch, _, height, width = first.shape
    cost = first.new_empty(batch, SIDE**2, height, width)
    tensors = [first.contiguous(), second.contiguous(), cost]
    blocks = -(-batch * SIDE * height * width // BLOCK)
    stream = torch.cuda.current_stream(first.device)
    with torch.cuda.device(first.device), cupy.cuda.Stream.from_external(stream):
        pointers = [np.uintp(tensor.data_ptr()) for tensor in tensors]
        kernel()((blocks,), (BLOCK,), (*pointers, *map(np.int32, first.shape), np.float32(SLOPE)))
    return cost


def cost_volume(first: Tensor, second: Tensor) -> Tensor:
    """(B, C, H, W) twice -> (B, 81, H, W): the mean product at each shift of `second`, then a leaky ReLU.

    dy is the outer index and dx the inner one, each from -4 to 4. Beyond its edge `second` is zero.
    """
    fused = first.is_cuda and first.dtype == torch.float32 and not torch.is_grad_enabled()
    return (fused_cost_volume if fused and find_spec("cupy") else torch_cost_volume)(first, second)
