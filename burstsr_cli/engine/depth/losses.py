"""What training minimises. Images are (B, 1, H, W) inverse depth, and the truth is 0 where it is unknown."""

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.depth.network import Frames
from burstsr_cli.engine.depth.snapping import NO_OFFER, Choices

# A flying pixel halfway between two surfaces is as far from the truth, on average, on either of them. It
# is still worse where it is, as a point in mid-air. So moving it to the wrong one costs only this share.
FORGIVEN = 0.08


def robust(errors: Tensor) -> Tensor:
    """Of errors in units of the noise: their size, but growing slowly for a pixel on the wrong surface."""
    return 4 * ((errors.square() + 1e-3).sqrt() / 4).log1p()


def true_noise(frames: Frames, truth: Tensor) -> Tensor:
    """The surveyed noise, put right by the truth. Or harm would be cheap where shapes pass for noise."""
    surveyed, known = frames.noise * frames.blotchiness, truth > 0
    sizes = ((frames.inverse - truth).abs() / surveyed).clamp(max=3) * known
    mean = sizes.sum((1, 2, 3), True) / known.sum((1, 2, 3), True).clamp(min=1)
    return surveyed * (mean / 0.8).clamp(min=0.3)  # a unit Gaussian's mean size is 0.8


def surface_loss(surface: Tensor, frames: Frames, truth: Tensor, squared: bool) -> Tensor:
    known = truth > 0
    errors = (surface - truth) / true_noise(frames, truth) * known
    if squared:
        return errors.square().mean()
    # The errors' slopes count too: they are what shading and normals show.
    across = errors.diff(dim=3) * (known[..., 1:] & known[..., :-1])
    down = errors.diff(dim=2) * (known[:, :, 1:] & known[:, :, :-1])
    return robust(errors).mean() + (robust(across).mean() + robust(down).mean()) / 2


def is_flying(choices: Choices, own: Tensor, noise: Tensor, truth: Tensor) -> Tensor:
    """(N, 1): whether a reading lies between the true surfaces around it, and on none of them."""
    around = F.pad(truth, [1] * 4).unfold(2, 3, 1).unfold(3, 3, 1)[choices.places].flatten(1)
    around = torch.where(around > 0, around, torch.inf)
    near, far = around.nan_to_num(posinf=0).amax(1, True), around.amin(1, True)
    clearance = (around - own).abs().amin(1, True)
    return (far < own) & (own < near) & (clearance > torch.maximum(4 * noise, (near - far) / 10))


def choice_loss(choices: Choices, frames: Frames, truth: Tensor) -> Tensor:
    """Cross entropy of whether each offer is nearer the truth, weighed by how much it matters."""
    images = frames.inverse, frames.noise * frames.blotchiness, truth
    own, noise, true = (image[choices.places][:, None] for image in images)
    gain = ((own - true).abs() - (choices.values - true).abs()).nan_to_num(0) * (true > 0)
    weights = (gain.abs() / (noise + 0.01 * own)).clamp(max=25).sqrt() * (choices.logits > NO_OFFER)
    weights = torch.where(is_flying(choices, own, noise, truth) & (gain < 0), FORGIVEN * weights, weights)
    # A wrong move does the most harm in a frame whose outlines were right, so such frames count for more.
    item, totals = choices.places[0], weights.new_zeros(len(truth))
    due, offered = (totals.index_add(0, item, part.sum(1)) for part in (weights * (gain > 0), weights))
    weights = weights * (0.2 / (due / (offered + 1) + 0.01)).sqrt()[item, None]
    return F.binary_cross_entropy_with_logits(choices.logits, (gain > 0).float(), weights, reduction="sum")
