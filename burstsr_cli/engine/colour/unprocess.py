"""From sRGB photos back to a random camera's linear values (Brooks et al. 2019)."""

from functools import cache

import torch
from torch import Tensor

from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.runtime.random import Dice

XYZ_TO_CAMERAS = (
    ((1.0234, -0.2969, -0.2266), (-0.5625, 1.6328, -0.0469), (-0.0703, 0.2188, 0.6406)),
    ((0.4913, -0.0541, -0.0202), (-0.613, 1.3513, 0.2906), (-0.1564, 0.2151, 0.7183)),
    ((0.838, -0.263, -0.0639), (-0.2887, 1.0725, 0.2496), (-0.0627, 0.1427, 0.5438)),
    ((0.6596, -0.2079, -0.0562), (-0.4782, 1.3016, 0.1933), (-0.097, 0.1581, 0.5181)),
)


@cache  # copying to a GPU at every step would make the host wait for it
def srgb_to_cameras(device: torch.device) -> Tensor:
    return (torch.tensor(XYZ_TO_CAMERAS) @ torch.from_numpy(SRGB_TO_XYZ).float()).to(device)


def random_matrices(dice: Dice) -> Tensor:
    """Linear sRGB to balanced camera RGB, (B, 3, 3): a mix of four cameras, with rows that sum to 1."""
    matrices = (dice.uniform(0, 1, 4, 1, 1) * srgb_to_cameras(dice.device)).sum(1)
    return matrices / matrices.sum(-1, keepdim=True)


def random_gains(dice: Dice) -> Tensor:
    """What the camera would multiply R, G and B by to balance and brighten its picture, (B, 3)."""
    red, blue = dice.uniform(1.9, 2.4), dice.uniform(1.5, 1.9)
    return torch.stack([red, torch.ones_like(red), blue], 1) / (0.8 + 0.1 * dice.normal(1))


def unprocess(
    srgb: Tensor, matrices: Tensor, gains: Tensor, smoothstep: bool = True, gamma: bool = True
) -> Tensor:
    """(B, 3, H, W) sRGB to sensor values, both 0..1. Pixels near white keep their level."""
    linear = 0.5 - torch.sin(torch.asin(1 - 2 * srgb) / 3) if smoothstep else srgb
    if gamma:
        linear = linear.clamp(min=1e-8).log_().mul_(2.2).exp_()  # several times faster than a power
    linear = (matrices @ linear.flatten(2)).view(srgb.shape)
    near_white = ((linear.mean(1, keepdim=True) - 0.9).clamp_(min=0) / 0.1).square_()
    dimming = 1 / gains[..., None, None]
    return torch.addcmul(dimming, near_white, (1 - dimming).clamp(min=0)).mul_(linear).clamp_(0, 1)
