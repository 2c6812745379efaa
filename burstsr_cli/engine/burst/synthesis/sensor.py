"""What a real sensor makes of light: counted photons, untidy read noise, defects, rounding and clipping.

Samples are (B, N, 4, h, w), with white at 1.
"""

import torch
from torch import Tensor

from burstsr_cli.engine.burst.synthesis.camera import Options, noise_levels
from burstsr_cli.engine.formats.camera.mosaics import planes_of
from burstsr_cli.engine.runtime.random import Dice

EACH = (1, 1, 1, 1)  # one draw a burst
FEW_PHOTONS, MOST_COUNTED = 5, 16  # below this mean they are counted one by one, up to this many
LEAST_PHOTONS = 3  # on a white surface; with fewer there is no picture to learn from
# Shares of bursts
LOUD_READ_SHARE = 0.2  # where read noise rivals the shot noise
HEAVY_TAIL_SHARE, ROW_NOISE_SHARE, FIXED_NOISE_SHARE = 0.4, 0.3, 0.35
DEFECT_SHARE, PAIRED_SHARE, BLINKING_SHARE = 0.3, 0.3, 0.4
ROUNDED_SHARE, BLACK_CLIPPED_SHARE = 0.4, 0.25


def photons(mean: Tensor, dice: Dice) -> Tensor:
    """Poisson counts. `torch.poisson` would use up a varying number of draws, and MPS lacks it."""
    chance, few = dice.uniform(0, 1, *mean.shape[1:]), mean.clamp(max=FEW_PHOTONS)
    term = (-few).exp()
    below, counted = term.clone(), torch.zeros_like(mean)
    for count in range(1, MOST_COUNTED + 1):
        counted += chance > below
        below += term.mul_(few).div_(count)
    many = torch.addcmul(mean, mean.sqrt(), dice.normal(*mean.shape[1:])).clamp_(min=0)
    return counted.where(mean < FEW_PHOTONS, many)


def sensor_levels(brightness: Tensor, dice: Dice, options: Options) -> Tensor:
    """Shot and read noise (B, 2), for scenes whose white surfaces have this `brightness` (B,)."""
    levels = noise_levels(
        dice.log_uniform(1e-5, 0.02).minimum(brightness / LEAST_PHOTONS), 1.2, dice, options
    )
    loud, louder = dice.chance(LOUD_READ_SHARE), levels[:, 0] * brightness * dice.log_uniform(0.01, 0.5)
    if options.noise_level is None and options.read_noise is None:
        levels[:, 1] = louder.where(loud, levels[:, 1])
    return levels


def read_noise(frames: int, size: int, dice: Dice) -> Tensor:
    """Of about unit variance: with heavy tails, in rows, and with a part that is the same in every frame."""
    tails = dice.uniform(0.2, 0.45, *EACH) * dice.chance(HEAVY_TAIL_SHARE, *EACH)
    scales = (tails * dice.normal(frames, 4, size, size) - tails**2).exp()
    rows = planes_of(dice.normal(frames, 2 * size, 1).expand(-1, -1, -1, 2))
    rows = rows * dice.log_uniform(0.03, 0.25, *EACH) * dice.chance(ROW_NOISE_SHARE, *EACH)
    fixed = dice.log_uniform(0.05, 0.25, *EACH) * dice.chance(FIXED_NOISE_SHARE, *EACH)
    return dice.normal(frames, 4, size, size) * scales + rows + fixed * dice.normal(1, 4, size, size)


def with_defects(samples: Tensor, deviation: Tensor, dice: Dice) -> Tensor:
    """Hot, blinking and dead pixels, alone or in touching pairs. `deviation` is the read noise's."""
    frames, _, size = samples.shape[1:4]
    rate = dice.log_uniform(2e-4, 3e-3, 1, 1) * dice.chance(DEFECT_SHARE, 1, 1)
    faulty = dice.uniform(0, 1, 2 * size, 2 * size) < rate
    partners = torch.where(dice.chance(0.5, 1, 1), faulty.roll(1, 1), faulty.roll(1, 2))
    faulty = planes_of(faulty | (partners & dice.chance(PAIRED_SHARE, 1, 1)))[:, None]
    excess = (3 * deviation).clamp(1e-5, 1) ** dice.uniform(
        0, 1, 1, 4, size, size
    )  # from 3 sigma up to white
    duty = dice.uniform(0.2, 1, *EACH).where(dice.chance(BLINKING_SHARE, *EACH), 1)
    hot = faulty & (dice.uniform(0, 1, frames, 4, size, size) < duty)
    dead = faulty & dice.chance(0.25, 1, 4, size, size)
    return (samples + hot * excess).masked_fill_(dead, 0)


def digitised(samples: Tensor, deviation: Tensor, dice: Dice) -> Tensor:
    """Rounded to steps as coarse as the read noise, and cut off at or just below black, as phones do."""
    step = (deviation * dice.log_uniform(0.2, 1.2, *EACH)).clamp(min=1e-9)
    samples = ((samples / step).round() * step).where(dice.chance(ROUNDED_SHARE, *EACH), samples)
    floor = -deviation * dice.uniform(0, 1, *EACH) * dice.chance(0.3, *EACH)
    return samples.maximum(floor.where(dice.chance(BLACK_CLIPPED_SHARE, *EACH), -1))


def sense(light: Tensor, levels: Tensor, dice: Dice) -> Tensor:
    """`levels` (B, 2) are from `sensor_levels`. The result is not yet clipped at white."""
    shot, read = levels.T[..., None, None, None, None]
    deviation = read.sqrt()
    samples = shot * photons(light.clamp(min=0) / shot, dice)
    samples = samples + deviation * read_noise(light.shape[1], light.shape[-1], dice)
    return digitised(with_defects(samples, deviation, dice), deviation, dice)
