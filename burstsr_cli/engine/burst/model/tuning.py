"""A trained network's convolutions in their fastest form for a device."""

import torch
from torch import nn

from burstsr_cli.engine.burst.model.winograd import use_winograd
from burstsr_cli.engine.runtime.devices import bfloat16_is_fast


def tune(network: nn.Module, device: torch.device) -> None:
    """In place, and for inference only. Positions and sums stay in float32."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if bfloat16_is_fast(device):
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.bfloat16()
    elif device.type == "cpu":
        use_winograd(network)
