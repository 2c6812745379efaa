"""The bursts of the challenge track (NTIRE's track 1; Bhat et al. 2021).

Its generator warps whole 8-bit pictures, then drops most of their pixels. We compute only those that stay.
"""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.model.sampling import sample_grid
from burstsr_cli.engine.burst.synthesis import camera
from burstsr_cli.engine.burst.synthesis.camera import Bursts, ChallengeOptions
from burstsr_cli.engine.formats.camera.mosaics import RGGB, planes_of, seen_through
from burstsr_cli.engine.runtime.random import Dice

STILL = 0.01  # a smaller `max_shift` means that every frame gets the first one's shift


def random_warps(dice: Dice, options: ChallengeOptions) -> tuple[Tensor, Tensor]:
    """Frame pixel p shows the crop at `matrix @ p + offset`: (B, N, 2, 2) and (B, N, 2).

    This is the inverse of: shift, shear and turn about the centre, zoom about the corner.
    """
    moves = torch.arange(options.frames, device=dice.device)[:, None] > 0

    def jitter(limit: float, count: int) -> Tensor:
        return dice.uniform(-limit, limit, options.frames, count) * moves

    shift = torch.where(
        moves & (options.max_shift > STILL), jitter(options.max_shift, 2), (options.scale - 1) / 2
    )
    turn_back = camera.rotation(-jitter(options.max_rotation, 1)[..., 0])
    shear = jitter(options.max_shear, 2)
    zoom = (jitter(options.max_zoom, 1) + F.pad(jitter(options.max_aspect, 1), (1, 0))).exp()
    eye = torch.eye(2, device=dice.device)
    shear_back = (eye - shear[..., None] * (1 - eye)) / (1 - shear.prod(-1))[..., None, None]
    about_centre = shear_back @ turn_back
    return about_centre / zoom[..., None, :], options.crop / 2 * (1 - about_centre.sum(-1)) - shift


def bilinear_frames(levels: Tensor, matrix: Tensor, positions: Tensor, scale: int) -> Tensor:
    """Shrinking by an even factor averages 2 x 2 warped pixels, and by an odd one picks one. Both round."""
    if scale % 2:
        return camera.look_up(levels, positions, "zeros").round_()
    across, down = matrix[..., None, None, None].unbind(3)
    corners = [(across * x + down * y) for x in (-0.5, 0.5) for y in (-0.5, 0.5)]
    warped = torch.stack([camera.look_up(levels, positions + step, "zeros").round_() for step in corners])
    return ((warped.sum(0) + 2) / 4).floor_()


def lanczos_frames(levels: Tensor, matrix: Tensor, offset: Tensor, options: ChallengeOptions) -> Tensor:
    """Lanczos reads every warped pixel, and torch has no such warp, so OpenCV does it on the CPU."""
    offset = offset + options.border * matrix.sum(-1)
    warps = torch.cat([matrix, offset[..., None]], -1).cpu().numpy()
    frames = []
    for picture, own in zip(levels.byte().permute(0, 2, 3, 1).contiguous().cpu().numpy(), warps):
        for warp in own:
            flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
            moved = cv2.warpAffine(picture, warp, (options.size,) * 2, flags=flags)
            rgb = cv2.resize(moved, (2 * options.planes,) * 2, interpolation=cv2.INTER_LANCZOS4)
            frames.append(planes_of(seen_through(RGGB, rgb)))
    return torch.from_numpy(np.array(frames)).to(levels).unflatten(0, matrix.shape[:2])


def as_sensor_sees(truth: Tensor) -> Tensor:
    """The slight blur that warping and shrinking put on the frames."""
    taps = 1 + 5.0 * (torch.arange(3, device=truth.device) == 1)
    return camera.blur(truth, taps[None])


def challenge_bursts(srgb: Tensor, generator: torch.Generator, options: ChallengeOptions) -> Bursts:
    """From (B, 3, crop, crop) sRGB in 0..1. Frame 0's mosaic pixel u lies at `scale * u` in the truth."""
    dice = Dice(generator, len(srgb))
    scene, matrices, gains = camera.expose(srgb, dice, options)
    levels = (scene * 255).floor_()
    matrix, offset = random_warps(dice, options)
    grid = options.scale * sample_grid(options.planes, options.planes, srgb.device)
    positions = camera.transform(matrix, offset, grid + (options.scale - 1) / 2 + options.border)
    if options.interpolation == "lanczos":
        clean = lanczos_frames(levels, matrix, offset, options)
    else:
        clean = bilinear_frames(levels, matrix, positions, options.scale)
    frames, noise = camera.add_noise(clean / 255, dice.log_uniform(1e-4, 0.012), 0.26, dice, options)
    blurred = as_sensor_sees(camera.without_border(levels, options) / 255)
    positions = positions - options.border
    truth = camera.without_border(scene, options)
    return Bursts(frames.clamp_(0, 1), truth, blurred, positions, positions, matrices, gains, noise)
