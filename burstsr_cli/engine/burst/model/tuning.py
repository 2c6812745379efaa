"""A trained network in its fastest form for a device."""

import torch
from torch import nn

from burstsr_cli.engine.burst.model.network import BurstNet
from burstsr_cli.engine.runtime.devices import bfloat16_is_fast, int8_is_fast


def tune(network: BurstNet, device: torch.device) -> None:
    """In place, and for inference only. Positions and sums stay in float32.

    The CPU's compiled parts are imported late, so that a GPU and other commands never wait for Numba.
    """
    network.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type == "cpu":
        from burstsr_cli.engine.burst.model.fused import FusedSampler, fused_enter

        network.sampler = FusedSampler
        for stage in network.stages:
            stage.enter = fused_enter(stage.enter)
    if int8_is_fast(device):
        from burstsr_cli.engine.burst.model.int8 import use_int8

        use_int8(network)
    elif bfloat16_is_fast(device):
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.bfloat16()
        return
    if device.type == "cpu":
        from burstsr_cli.engine.burst.model.winograd import use_winograd

        use_winograd(network)
