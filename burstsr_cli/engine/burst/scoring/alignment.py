"""AlignedPSNR's alignment (Bhat et al. 2021): a prediction moved to the truth's geometry and colours."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.scoring.metrics import BORDER, inner
from burstsr_cli.engine.formats.datasets.burst_sets import RGB
from burstsr_cli.engine.runtime.grids import pixel_grid, read_at

FIT_MARGIN = 5  # frame pixels that the colour fit leaves out on each side
BLUR_RADIUS, BLUR_SIGMA = 3, 1.5
MAX_COLOUR_ERROR = 20 / 255

# (truth, prediction), each (B, 3, H, W) with a peak of 1 -> (B, 2, H, W): (dx, dy) from truth to prediction
Flow = Callable[[Tensor, Tensor], Tensor]


def warp(image: Tensor, flow: Tensor, span: tuple[int, int] | None = None) -> Tensor:
    """out(p) = image(p + flow(p)), bilinear, zero outside. A flow of `span` (x, y) crosses the image."""
    height, width = image.shape[2:]
    span_x, span_y = span or (width, height)
    x, y = pixel_grid(height, width, flow.device)
    x, y = x.add(flow[:, 0], alpha=width / span_x), y.add(flow[:, 1], alpha=height / span_y)
    return read_at(image, x, y, padding="zeros")


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(image, size, mode="bilinear", align_corners=False)


def blur_inside(image: Tensor) -> Tensor:
    """The Gaussian blur, less `FIT_MARGIN`. The margin is wider than the blur, so no edge rule matters."""
    taps = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1).to(image).square().div(-2 * BLUR_SIGMA**2).softmax(0)
    image = inner(image, FIT_MARGIN - BLUR_RADIUS)
    return (image.unfold(3, len(taps), 1) @ taps).unfold(2, len(taps), 1) @ taps


def recolour(image: Tensor, matrix: Tensor) -> Tensor:
    return (matrix @ image.flatten(2)).view_as(image)


@dataclass(frozen=True)
class Alignment:
    flow: Tensor  # (B, 2, H, W)
    matrix: Tensor  # (B, 3, 3), from the burst's colours to the truth's
    valid: Tensor  # (B, 1, H, W), true where the colour fit holds

    def apply(self, prediction: Tensor) -> Tensor:
        with torch.autocast(prediction.device.type, enabled=False):
            return recolour(warp(prediction.float(), self.flow), self.matrix)


@torch.no_grad()
def find_alignment(prediction: Tensor, truth: Tensor, first_frame: Tensor, flow: Flow) -> Alignment:
    """`prediction` and `truth` are (B, 3, H, W), and `first_frame` is (B, 4, h, w) RGGB, all linear."""
    with torch.autocast(truth.device.type, enabled=False):
        motion = flow(*(x / (x.amax((1, 2, 3), keepdim=True) + 1e-6) for x in (truth, prediction.float())))
        small = first_frame.shape[2:]
        frame = warp(first_frame[:, RGB], resize(motion, small) * small[1] / truth.shape[3])
        # The fit is tiny. It runs in float64 on the CPU, where a grey or black frame is no trouble.
        source, target = (
            blur_inside(x.cpu().double()).nan_to_num(0, 0, 0) for x in (frame, resize(truth, small))
        )
        matrix = torch.linalg.lstsq(
            source.flatten(2).mT, target.flatten(2).mT, 1e-7, driver="gelsd"
        ).solution.mT
        fits = (recolour(source, matrix) - target).square().sum(1, keepdim=True) < MAX_COLOUR_ERROR**2
        valid = resize(F.pad(fits.to(truth), [FIT_MARGIN] * 4), truth.shape[2:]) > 0.9
    return Alignment(motion, matrix.float().to(truth.device), valid)


def aligned_error(
    prediction: Tensor, truth: Tensor, first_frame: Tensor, flow: Flow, border: int = BORDER, power: int = 2
) -> tuple[Tensor, Tensor]:
    """Each image's mean |error|^power over its valid pixels, (B,), differentiable in `prediction`.

    The second result, (B,), is false where that means nothing: a flat truth, or no valid pixel.
    """
    return aligned_penalty(prediction, truth, first_frame, flow, lambda error: error.abs().pow(power), border)


def aligned_penalty(
    prediction: Tensor,
    truth: Tensor,
    first_frame: Tensor,
    flow: Flow,
    penalty: Callable[[Tensor], Tensor],
    border: int = BORDER,
) -> tuple[Tensor, Tensor]:
    """`aligned_error`, with any `penalty` on each value's error."""
    alignment = find_alignment(prediction, truth, first_frame, flow)
    valid, target = inner(alignment.valid, border), inner(truth, border)
    error = penalty(inner(alignment.apply(prediction), border) - target) * valid
    count = 3 * valid.sum((1, 2, 3))
    varies = (target.amax((2, 3)) > target.amin((2, 3))).any(1)
    return error.sum((1, 2, 3)) / count.clamp(min=1), varies & (count > 0)
